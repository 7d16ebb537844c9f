"""What the network sees of a coefficient's decoded neighbours. Integers only."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.format.entropy_model import BIN_INPUTS, MIDDLE, Bytes, to_input
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.runtime.elementary import eighths
from neaf.codec.runtime.kernel import inline, kernel

Quantised = NDArray[np.int32]  # signed multiples of the step
# A block's neighbours, each channel's average magnitudes, and (length, top, claim) of those.
Memory = tuple[Quantised, Quantised, Ints]
Running = tuple[int, int, int, int, int, int, int]

ECHO, LAG = range(2)  # the columns of the hints
MAX_LAG = 255
_FRACTION = 6  # magnitudes carry this many fractional bits
_LARGEST = 1 << 22  # and are capped here, so that sums of them fit 32 bits
_FAINT = 4  # added before a logarithm: 1/16 of a step
_MARGIN = 2  # rows of neighbours have this many zeros before bin 0
_PREVIOUS, _AVERAGE, _OTHER, _ECHO, _COMB = range(5)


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


@kernel
def new_memory(channels: int, longest: int) -> Memory:
    neighbours = np.zeros((5, longest + 2 * _MARGIN + 2), np.int32)
    return neighbours, np.zeros((channels, longest), np.int32), np.zeros((channels, 3), np.int64)


@inline
def _magnitude(value: int) -> int:
    return min(abs(int(value)), _LARGEST - 1) << _FRACTION


@inline
def _stretch(source: Quantised, scale: int, length: int, count: int, row: Quantised) -> None:
    """Interpolate magnitudes onto the first `count` bins of a block of another length."""
    last, cap = len(source) - 1, (_LARGEST << _FRACTION >> scale) - 1
    stride = (len(source) << 16) // length
    for n in range(count):
        place = max(n * stride + (stride >> 1) - 32768, 0)
        below, part = place >> 16, (place >> 12) & 15
        low = min(abs(int(source[np.uint64(below)])), cap)
        high = min(abs(int(source[np.uint64(min(below + 1, last))])), cap)
        row[np.uint64(_MARGIN + n)] = (low * (16 - part) + high * part) << scale >> 4


@kernel
def gather(side: SideInfo, quantised: Quantised, block: int, channel: int, memory: Memory) -> None:
    """Line up earlier blocks, the average average and the channel before with this block."""
    neighbours, average, extent = memory
    bounds, bandwidth = side.bounds, side.bins[block, side.bandwidths[block, channel]]
    start, length = bounds[block], bounds[block + 1] - bounds[block]
    count, echo = min(bandwidth + 3, length), block - 2 - side.hints[block, channel, ECHO]
    for row in range(len(neighbours)):
        for n in range(bandwidth + 3):
            neighbours[row, np.uint64(_MARGIN + n)] = 0
    for row, earlier in (_PREVIOUS, block - 1), (_ECHO, echo):
        if earlier >= 0:
            source = quantised[channel, bounds[earlier] : bounds[earlier + 1]]
            _stretch(source, _FRACTION, length, count, neighbours[row])
    if block:
        _stretch(average[channel, : extent[channel, 0]], 0, length, count, neighbours[_AVERAGE])
    if channel:
        other, row_of_other = quantised[channel - 1, start:], neighbours[_OTHER, _MARGIN:]
        for n in range(count):
            row_of_other[n] = _magnitude(other[n])


@kernel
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


@inline
def band_features(side: SideInfo, block: int, channel: int, band: int, features: Bytes) -> None:
    """Write the inputs that hold for a whole band."""
    unit, bounds, overlap, _, bandwidths, steps, hints = side
    before, own = max(block - 1, 0), steps[block, channel]
    frames, step, above = bounds[block + 1] - bounds[block], own[band], min(band + 2, len(own) - 1)
    length, length_before = (
        eighths(frames // unit),
        eighths((bounds[before + 1] - bounds[before]) // unit),
    )
    inputs = features[BIN_INPUTS:]
    inputs[0] = to_input(band * 3 // 2)
    inputs[1] = to_input(length)
    inputs[2] = to_input(MIDDLE + length - length_before) if block else 0
    inputs[3] = to_input(MIDDLE + ((step - steps[before, channel, band]) >> 3))
    inputs[4] = to_input(MIDDLE + ((step - own[max(band - 1, 0)]) >> 3))
    inputs[5] = to_input(MIDDLE + ((step - own[above]) >> 3))
    inputs[6] = to_input(8 * (bandwidths[block, channel] - 1 - band))
    inputs[7] = 21 * (int(band >= bandwidths[before, channel]) + 2 * (channel & 1))
    inputs[8] = to_input(64 * overlap[block] // frames)
    inputs[9] = to_input(64 * overlap[block + 1] // frames)
    inputs[10] = 21 * (min(hints[block, channel, ECHO], 1) + 2 * min(hints[block, channel, LAG], 1))


@inline
def begin(neighbours: Quantised) -> Running:
    """The running values at bin 0, which has nothing below it but what the last block had."""
    guess = int(neighbours[_PREVIOUS, _MARGIN])
    other, echo = int(neighbours[_OTHER, _MARGIN]), int(neighbours[_ECHO, _MARGIN])
    return guess, guess, guess, guess, guess, other, echo


@inline
def advance(running: Running, neighbours: Quantised, n: int, lag: int, value: int) -> Running:
    last, second, near, far, previous_far, other_far, echo_far = running
    here, own = np.uint64(_MARGIN + n), _magnitude(value)
    if lag:
        earlier = int(neighbours[_COMB, _MARGIN + n - lag]) if n >= lag else own
        neighbours[_COMB, here] = (own + earlier) >> 1
    return (
        own,
        last,
        (2 * second + 6 * near) >> 3,
        (own + 15 * far) >> 4,
        (int(neighbours[_PREVIOUS, here]) + 15 * previous_far) >> 4,
        (int(neighbours[_OTHER, here]) + 15 * other_far) >> 4,
        (int(neighbours[_ECHO, here]) + 15 * echo_far) >> 4,
    )


@inline
def _around(neighbours: Quantised, row: int, n: int) -> tuple[int, int]:
    """A row's magnitude at bin `n`, and the sum of the two beside it."""
    below, above = np.uint64(_MARGIN + n - 1), np.uint64(_MARGIN + n + 1)
    sides = int(neighbours[row, below]) + int(neighbours[row, above])
    return int(neighbours[row, np.uint64(_MARGIN + n)]), sides


@inline
def _log(magnitude: int) -> int:
    return eighths(magnitude + _FAINT)


@inline
def bin_features(running: Running, neighbours: Quantised, n: int, lag: int, features: Bytes) -> int:
    """Write a bin's inputs, and return how many low bits of its index are beyond prediction."""
    last, second, near, far, previous_far, other_far, echo_far = running
    previous, previous_sides = _around(neighbours, _PREVIOUS, n)
    other, other_sides = _around(neighbours, _OTHER, n)
    echo, echo_sides = _around(neighbours, _ECHO, n)
    average = int(neighbours[_AVERAGE, np.uint64(_MARGIN + n)])
    ahead = int(neighbours[_AVERAGE, np.uint64(_MARGIN + n + 1)])
    ahead += int(neighbours[_AVERAGE, np.uint64(_MARGIN + n + 2)])
    base = _log(
        (4 * last + 2 * second + 3 * near + 2 * previous + previous_sides + 3 * average) >> 4
    )
    shift, zero = max((base >> 3) - _FRACTION - 2, 0), MIDDLE - base
    echo_zero = zero + _log(far) - _log(echo_far)
    features[0] = to_input(base - 8 * shift - 16)
    features[1] = to_input(zero + _log(last))
    features[2] = to_input(zero + _log(second))
    features[3] = to_input(zero + _log(near))
    features[4] = to_input(zero + _log(far))
    features[5] = to_input(zero + _log(previous))
    features[6] = to_input(zero + _log(previous_sides >> 1))
    features[7] = to_input(zero + _log(average))
    features[8] = to_input(zero + _log(ahead >> 1))
    features[9] = to_input(MIDDLE + _log(far) - _log(previous_far))
    features[10] = to_input(MIDDLE + _log((2 * other + other_sides) >> 2) - _log(other_far))
    features[11] = to_input(MIDDLE + ((_log(other_far) - base) >> 1))
    features[12] = to_input(echo_zero + _log(echo))
    features[13] = to_input(echo_zero + _log(echo_sides >> 1))
    features[14] = MIDDLE
    if 0 < lag <= n:
        comb, comb_sides = _around(neighbours, _COMB, n - lag)
        features[14] = to_input(zero + _log((2 * comb + comb_sides) >> 2))
    return shift
