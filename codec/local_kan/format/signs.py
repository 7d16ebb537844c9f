"""What the sign network sees. A steady tone ties a coefficient's sign to its neighbours' signs, in
a way that their magnitudes give away. Integers only."""

import numpy as np

from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.entropy_model import MIDDLE, Features
from neaf.codec.runtime.elementary import eighths
from neaf.codec.runtime.kernel import inline

# How often, of late, a sign has matched the last bin's, the one's before, and the other channel's.
Agreement = tuple[int, int, int]

SIGN_CONTEXTS = 8


@inline
def _value(quantised: Quantised, n: int) -> int:
    return int(quantised[np.uint64(n)]) if 0 <= n < len(quantised) else 0


@inline
def _sign(value: int) -> int:
    return int(value > 0) - int(value < 0)


@inline
def _size(value: int) -> int:
    return eighths(2 * abs(value) + 1)


@inline
def sign_features(
    side: SideInfo, quantised: Quantised, place: tuple[int, int, int], agreement: Agreement
) -> tuple[Features, Features]:
    """For a (block, channel, bin): its inputs, and the signs that the network's outputs weigh."""
    (block, channel, n), bounds = place, side.bounds
    own = quantised[channel, bounds[block] : bounds[block + 1]]
    previous = quantised[channel, bounds[max(block - 1, 0)] : bounds[block]]
    position = int(np.uint64(32 * (2 * n + 1) * len(previous)) // np.uint64(len(own))) - 32
    zero, first = MIDDLE - _size(int(own[np.uint64(n)])), (position >> 6) - 1
    turn = 1 - 2 * (first & 1)
    a, b, c = _value(own, n - 1), _value(own, n - 2), _value(own, n - 3)
    d, e = turn * _value(previous, first), -turn * _value(previous, first + 1)
    f, g = turn * _value(previous, first + 2), -turn * _value(previous, first + 3)
    h = int(quantised[channel - 1, np.uint64(bounds[block] + n)]) if channel else 0
    features = (
        zero + _size(a),
        zero + _size(b),
        zero + _size(c),
        zero + _size(d),
        zero + _size(e),
        zero + _size(f),
        zero + _size(g),
        zero + _size(h),
        MIDDLE - zero,
        zero + _size(_value(own, n + 1)),
        zero + _size(_value(own, n + 2)),
        position & 63,
        MIDDLE + (agreement[0] >> 4),
        MIDDLE + (agreement[1] >> 4),
        MIDDLE + (agreement[2] >> 4),
    )
    return features, (
        _sign(a),
        _sign(b),
        _sign(c),
        _sign(d),
        _sign(e),
        _sign(f),
        _sign(g),
        _sign(h),
    )


@inline
def agree(agreement: Agreement, signs: Features, sign: int) -> Agreement:
    last, second, other = agreement
    return (
        last + ((512 * sign * signs[0] - last) >> 4),
        second + ((512 * sign * signs[1] - second) >> 4),
        other + ((512 * sign * signs[7] - other) >> 4),
    )
