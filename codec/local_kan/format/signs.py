"""What the sign network sees. A steady tone ties a coefficient's sign to its neighbours' signs, in
a way that their magnitudes give away. Integers only."""

import numpy as np

from neaf.codec.local_kan.format.context import Points
from neaf.codec.local_kan.format.logarithms import eighths
from neaf.codec.local_kan.format.network import MIDDLE, Bytes, to_input
from neaf.codec.runtime.kernel import inline

# How often, of late, a sign has matched the last bin's, the one's before, and the other channel's.
Agreement = tuple[int, int, int]

WITNESSES = 8


@inline
def _point(points: Points, n: int) -> int:
    return int(points[np.uint64(n)]) if 0 <= n < len(points) else 0


@inline
def _size(point: int) -> int:
    return eighths(2 * abs(point) + 1)


@inline
def see_sign(
    rows: tuple[Points, Points, Points], n: int, agreement: Agreement, seen: Bytes, signs: Points
) -> None:
    """Write the inputs for bin `n`, and the signs that the network's outputs weigh."""
    own, previous, other = rows
    place = 32 * (2 * n + 1) * len(previous) // len(own) - 32
    zero = MIDDLE - _size(int(own[np.uint64(n)]))
    for witness in range(WITNESSES):
        if witness < 3:
            point = _point(own, n - 1 - witness)
        elif witness < 7:
            near = (place >> 6) + witness - 4
            point = _point(previous, near) * (1 - 2 * (near & 1))
        else:
            point = _point(other, n)
        seen[witness] = to_input(zero + _size(point))
        signs[witness] = int(point > 0) - int(point < 0)
    seen[8] = to_input(MIDDLE - zero)
    seen[9] = to_input(zero + _size(_point(own, n + 1)))
    seen[10] = to_input(zero + _size(_point(own, n + 2)))
    seen[11] = place & 63
    for index in range(3):
        seen[12 + index] = to_input(MIDDLE + (agreement[index] >> 4))


@inline
def agree(agreement: Agreement, signs: Points, sign: int) -> Agreement:
    last, second, other = agreement
    return (
        last + ((512 * sign * int(signs[0]) - last) >> 4),
        second + ((512 * sign * int(signs[1]) - second) >> 4),
        other + ((512 * sign * int(signs[7]) - other) >> 4),
    )
