"""What the network sees of a coefficient's decoded neighbours. Integers only."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.format.entropy_model import MIDDLE, Features, to_input
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.runtime.elementary import eighths
from neaf.codec.runtime.kernel import inline, kernel, subroutine

Quantised = NDArray[np.int32]  # signed multiples of the step
# A block's neighbours, each channel's average magnitudes, and (length, top, claim) of those.
Memory = tuple[Quantised, Quantised, Ints]
Running = tuple[int, int, int, int]

ECHO, LAG = range(2)  # the columns of the hints
MAX_LAG = 255
_FRACTION = 6  # magnitudes carry this many fractional bits
_LARGEST = 1 << 22  # and are capped here, so that sums of them fit 32 bits
_FAINT = 4  # added before a logarithm: 1/16 of a step
_MARGIN = 2  # rows of neighbours have this many zeros before bin 0
_PREVIOUS, _AVERAGE, _OTHER, _ECHO, _COMB = range(5)
# What does not depend on the block's own values is worked out ahead, in loops that vectorise. All
# of these rows but the first hold logarithms.
_MIX, _PREVIOUS_LOG, _PREVIOUS_SIDES, _PREVIOUS_FAR, _AVERAGE_LOG, _AHEAD = range(5, 11)
_OTHER_LOG, _OTHER_FAR, _ECHO_LOG, _ECHO_SIDES, _ECHO_FAR, _ROWS = range(11, 17)


class SideInfo(NamedTuple):
    """All that is known of a chunk before its coefficients."""

    unit: int
    bounds: Ints  # the block boundaries
    overlap: Ints
    bins: Ints  # (blocks, bands + 1)
    bandwidths: Ints  # (blocks, channels): how many bands have coefficients
    steps: Ints  # (blocks, channels, bands) in scale factors
    # (blocks, channels, 2): a like block lies ECHO + 2 back, and peaks recur every LAG bins.
    hints: Ints


@inline
def longest_block(side: SideInfo) -> int:
    longest = 0
    for block in range(len(side.bandwidths)):
        longest = max(longest, side.bounds[block + 1] - side.bounds[block])
    return longest


@kernel
def new_memory(channels: int, longest: int) -> Memory:
    neighbours = np.zeros((_ROWS, longest + 2 * _MARGIN + 2), np.int32)
    return neighbours, np.zeros((channels, longest), np.int32), np.zeros((channels, 3), np.int64)


@inline
def _magnitude(value: int) -> int:
    return min(abs(int(value)), _LARGEST - 1) << _FRACTION


@subroutine
def _stretch(
    source: Quantised, scale: int, length: int, count: int, rows: Quantised, row: int
) -> None:
    """Interpolate magnitudes onto the first `count` bins of a block of another length."""
    stride, cap = (len(source) << 16) // length, (_LARGEST << _FRACTION >> scale) - 1
    sizes, out = rows[_MIX], rows[row, _MARGIN:]
    needed = min(((count * stride) >> 16) + 2, len(source))
    for n in range(needed):
        sizes[n] = min(abs(source[n]), cap) << scale
    sizes[needed] = sizes[needed - 1]
    for n in range(count):
        place = max(n * stride + (stride >> 1) - 32768, 0)
        low, high = int(sizes[np.uint64(place >> 16)]), int(sizes[np.uint64((place >> 16) + 1)])
        out[n] = low + ((high - low) * ((place >> 12) & 15) >> 4)


@subroutine
def _filter(
    rows: Quantised, source: int, taps: tuple[int, int, int, int], row: int, count: int
) -> None:
    """The logarithm of a mean of the bins from one below to two above; `taps` are in quarters."""
    near, out = rows[source, _MARGIN - 1 :], rows[row, _MARGIN:]
    a, b, c, d = np.int32(taps[0]), np.int32(taps[1]), np.int32(taps[2]), np.int32(taps[3])
    for n in range(count):
        total = np.int32(a * near[n] + b * near[n + 1] + c * near[n + 2] + d * near[n + 3])
        out[n] = _vector_log(np.int32(total >> 2))


@inline
def _vector_log(magnitude: np.int32) -> np.int32:
    """`_log` in 32 bits. Clearing the ninth bit from the top keeps the float from rounding up."""
    value = np.int32(magnitude + _FAINT)
    bits = np.float32(np.int32(value & ~(value >> 8))).view(np.int32)
    return np.int32((bits >> 20) - 127 * 8)


@subroutine
def gather(side: SideInfo, quantised: Quantised, block: int, channel: int, memory: Memory) -> None:
    """Line up earlier blocks, the average and the channel before with this block."""
    rows, average, extent = memory
    bounds, bandwidth = side.bounds, side.bins[block, side.bandwidths[block, channel]]
    start, length = bounds[block], bounds[block + 1] - bounds[block]
    count, echo = min(bandwidth + 3, length), block - 2 - side.hints[block, channel, ECHO]
    for row in range(_MIX):
        for n in range(bandwidth + 3):
            rows[row, np.uint64(_MARGIN + n)] = 0
    for row, earlier in (_PREVIOUS, block - 1), (_ECHO, echo):
        if earlier >= 0:
            source = quantised[channel, bounds[earlier] : bounds[earlier + 1]]
            _stretch(source, _FRACTION, length, count, rows, row)
    if block:
        _stretch(average[channel, : extent[channel, 0]], 0, length, count, rows, _AVERAGE)
    if channel:
        other, row_of_other = quantised[channel - 1, start:], rows[_OTHER, _MARGIN:]
        for n in range(count):
            row_of_other[n] = _magnitude(other[n])
    _look_ahead(rows, bandwidth)


@inline
def _look_ahead(rows: Quantised, count: int) -> None:
    _filter(rows, _PREVIOUS, (0, 4, 0, 0), _PREVIOUS_LOG, count)
    _filter(rows, _PREVIOUS, (2, 0, 2, 0), _PREVIOUS_SIDES, count)
    _filter(rows, _AVERAGE, (0, 4, 0, 0), _AVERAGE_LOG, count)
    _filter(rows, _AVERAGE, (0, 0, 2, 2), _AHEAD, count)
    _filter(rows, _OTHER, (1, 2, 1, 0), _OTHER_LOG, count)
    _filter(rows, _ECHO, (0, 4, 0, 0), _ECHO_LOG, count)
    _filter(rows, _ECHO, (2, 0, 2, 0), _ECHO_SIDES, count)
    near, average, mix = (
        rows[_PREVIOUS, _MARGIN - 1 :],
        rows[_AVERAGE, _MARGIN:],
        rows[_MIX, _MARGIN:],
    )
    for n in range(count):
        mix[n] = near[n] + 2 * near[n + 1] + near[n + 2] + 3 * average[n]
    previous, other = int(rows[_PREVIOUS, _MARGIN]), int(rows[_OTHER, _MARGIN])
    echo = int(rows[_ECHO, _MARGIN])
    for n in range(np.uint64(_MARGIN), np.uint64(_MARGIN + count)):
        rows[_PREVIOUS_FAR, n], rows[_OTHER_FAR, n], rows[_ECHO_FAR, n] = previous, other, echo
        previous = (int(rows[_PREVIOUS, n]) + 15 * previous) >> 4
        other, echo = (
            (int(rows[_OTHER, n]) + 15 * other) >> 4,
            (int(rows[_ECHO, n]) + 15 * echo) >> 4,
        )
    for row in _PREVIOUS_FAR, _OTHER_FAR, _ECHO_FAR:
        far = rows[row, _MARGIN:]
        for n in range(count):
            far[n] = _vector_log(far[n])


@subroutine
def update_average(
    side: SideInfo, quantised: Quantised, block: int, channel: int, memory: Memory
) -> None:
    """Fold a finished block into the average. A burst of short blocks does not blur it at once."""
    neighbours, average, extent = memory
    bandwidth = side.bins[block, side.bandwidths[block, channel]]
    start, length = side.bounds[block], side.bounds[block + 1] - side.bounds[block]
    if 3 * length <= extent[channel, 2]:
        extent[channel, 2] -= length
        return
    own, old, new = quantised[channel, start:], neighbours[_AVERAGE, _MARGIN:], average[channel]
    for n in range(bandwidth):
        new[n] = (3 * int(old[n]) + _magnitude(own[n])) >> 2 if block else _magnitude(own[n])
    for n in range(bandwidth, extent[channel, 1]):
        new[n] = 0
    extent[channel, 0], extent[channel, 1], extent[channel, 2] = length, bandwidth, length


@subroutine
def block_features(side: SideInfo, block: int, channel: int) -> Features:
    """Inputs 16, 17 and 23 to 25, for `band_features`."""
    unit, bounds, overlap, _, _, _, hints = side
    before, frames = max(block - 1, 0), bounds[block + 1] - bounds[block]
    length = eighths(frames // unit)
    growth = length - eighths((bounds[before + 1] - bounds[before]) // unit)
    hinted = min(hints[block, channel, ECHO], 1) + 2 * min(hints[block, channel, LAG], 1)
    left, right = 64 * overlap[block] // frames, 64 * overlap[block + 1] // frames
    return length, (MIDDLE + growth) * (block > 0), left, right, 21 * hinted


@inline
def band_features(
    side: SideInfo, block: int, channel: int, band: int, of_block: Features
) -> Features:
    """The inputs that hold for a whole band."""
    before, own = max(block - 1, 0), side.steps[block, channel]
    length, growth, left, right, hinted = of_block
    return (
        band * 3 // 2,
        length,
        growth,
        MIDDLE + ((own[band] - side.steps[before, channel, band]) >> 3),
        MIDDLE + ((own[band] - own[max(band - 1, 0)]) >> 3),
        MIDDLE + ((own[band] - own[min(band + 2, len(own) - 1)]) >> 3),
        to_input(8 * (side.bandwidths[block, channel] - 1 - band)),
        21 * (int(band >= side.bandwidths[before, channel]) + 2 * (channel & 1)),
        left,
        right,
        hinted,
    )


@inline
def begin(rows: Quantised) -> Running:
    """The running values at bin 0, which has nothing below it but what the last block had."""
    guess = int(rows[_PREVIOUS, _MARGIN])
    return guess, guess, guess, guess


@inline
def advance(running: Running, rows: Quantised, n: int, lag: int, value: int) -> Running:
    last, second, near, far = running
    own = _magnitude(value)
    if lag:
        earlier = int(rows[_COMB, _MARGIN + n - lag]) if n >= lag else own
        rows[_COMB, _MARGIN + n] = (own + earlier) >> 1
    return own, last, (2 * second + 6 * near) >> 3, (own + 15 * far) >> 4


@inline
def _log(magnitude: int) -> int:
    return eighths(magnitude + _FAINT)


@inline
def bin_features(running: Running, rows: Quantised, n: int, lag: int) -> tuple[int, Features]:
    """How many low bits of a bin's index are beyond prediction, and the bin's inputs."""
    (last, second, near, far), here = running, np.uint64(_MARGIN + n)
    base = _log((4 * last + 2 * second + 3 * near + int(rows[_MIX, here])) >> 4)
    shift, zero, far_log = max((base >> 3) - _FRACTION - 2, 0), MIDDLE - base, _log(far)
    echo_zero, other_far = zero + far_log - int(rows[_ECHO_FAR, here]), int(rows[_OTHER_FAR, here])
    comb = MIDDLE
    if 0 < lag <= n:
        lagged = rows[_COMB, _MARGIN + n - lag - 1 :]
        comb = zero + _log((int(lagged[0]) + 2 * int(lagged[1]) + int(lagged[2])) >> 2)
    return shift, (
        base - 8 * shift - 16,
        zero + _log(last),
        zero + _log(second),
        zero + _log(near),
        zero + far_log,
        zero + int(rows[_PREVIOUS_LOG, here]),
        zero + int(rows[_PREVIOUS_SIDES, here]),
        zero + int(rows[_AVERAGE_LOG, here]),
        zero + int(rows[_AHEAD, here]),
        MIDDLE + far_log - int(rows[_PREVIOUS_FAR, here]),
        MIDDLE + int(rows[_OTHER_LOG, here]) - other_far,
        MIDDLE + ((other_far - base) >> 1),
        echo_zero + int(rows[_ECHO_LOG, here]),
        echo_zero + int(rows[_ECHO_SIDES, here]),
        comb,
    )
