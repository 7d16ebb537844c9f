"""What the sign network sees. A steady tone ties a coefficient's sign to its neighbours' signs, in
a way that their magnitudes give away. Integers only."""

import numpy as np

from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.entropy_model import MIDDLE, Bytes, to_input
from neaf.codec.runtime.elementary import eighths
from neaf.codec.runtime.kernel import inline, kernel

# How often, of late, a sign has matched the last bin's, the one's before, and the other channel's.
Agreement = tuple[int, int, int]

SIGN_CONTEXTS = 8


@inline
def _value(quantised: Quantised, n: int) -> int:
    return int(quantised[np.uint64(n)]) if 0 <= n < len(quantised) else 0


@inline
def _size(value: int) -> int:
    return eighths(2 * abs(value) + 1)


@kernel
def sign_rows(
    side: SideInfo, quantised: Quantised, block: int, channel: int
) -> tuple[Quantised, Quantised, Quantised]:
    """The block, the one before it, and the same block of the channel before."""
    before, start, stop = side.bounds[max(block - 1, 0)], side.bounds[block], side.bounds[block + 1]
    other = quantised[max(channel - 1, 0), start : stop if channel else start]
    return quantised[channel, start:stop], quantised[channel, before:start], other


@inline
def sign_features(
    rows: tuple[Quantised, Quantised, Quantised],
    n: int,
    agreement: Agreement,
    features: Bytes,
    signs: Quantised,
) -> None:
    """Write the inputs for bin `n`, and the signs that the network's outputs weigh."""
    own, previous, other = rows
    place = 32 * (2 * n + 1) * len(previous) // len(own) - 32
    zero = MIDDLE - _size(int(own[np.uint64(n)]))
    for neighbour in range(SIGN_CONTEXTS):
        if neighbour < 3:
            value = _value(own, n - 1 - neighbour)
        elif neighbour < 7:
            near = (place >> 6) + neighbour - 4
            value = _value(previous, near) * (1 - 2 * (near & 1))
        else:
            value = _value(other, n)
        features[neighbour] = to_input(zero + _size(value))
        signs[neighbour] = int(value > 0) - int(value < 0)
    features[8] = to_input(MIDDLE - zero)
    features[9] = to_input(zero + _size(_value(own, n + 1)))
    features[10] = to_input(zero + _size(_value(own, n + 2)))
    features[11] = place & 63
    for index in range(3):
        features[12 + index] = to_input(MIDDLE + (agreement[index] >> 4))


@inline
def agree(agreement: Agreement, signs: Quantised, sign: int) -> Agreement:
    last, second, other = agreement
    return (
        last + ((512 * sign * int(signs[0]) - last) >> 4),
        second + ((512 * sign * int(signs[1]) - second) >> 4),
        other + ((512 * sign * int(signs[7]) - other) >> 4),
    )
