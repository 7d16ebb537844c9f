"""What the network sees of a coefficient's decoded neighbours, and its answer. Integers only."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.kernel import inline, kernel
from neaf.codec.local_kan.grid import Ints
from neaf.codec.local_kan.logarithms import eighths
from neaf.codec.local_kan.prior import (
    BIN_INPUTS,
    HIDDEN,
    HIDDEN_STEPS,
    INPUT_STEPS,
    INPUTS,
    LANE_BITS,
    MAX_LOGIT,
    TURN,
)

Points = NDArray[np.int32]  # signed multiples of the step
Bytes = NDArray[np.uint8]
Running = tuple[int, int, int, int, int, int]

UNARY = 12  # decisions that the network prices; larger magnitudes escape
_FRACTION = 6  # magnitudes carry this many fractional bits
_LARGEST = 1 << 22  # and are capped here, so that sums of them fit 32 bits
_FAINT = 4  # added before a logarithm: 1/16 of a step
_MARGIN = 2  # rows of neighbours have this many zeros before bin 0
_MIDDLE = INPUT_STEPS // 2
_LANE = (1 << LANE_BITS) - 1
_ANGLE_LANES = sum((TURN - 1) << LANE_BITS * lane for lane in range(4))
_HIDDEN_SHIFT = (TURN // HIDDEN_STEPS).bit_length() - 1
PREVIOUS, SETTLED, OTHER = range(3)


@kernel
def new_memory(channels: int, longest: int) -> tuple[Points, Points, Ints]:
    """A block's neighbours, each channel's settled magnitudes, and (length, top, claim) of those."""
    neighbours = np.zeros((3, longest + 2 * _MARGIN + 2), np.int32)
    return neighbours, np.zeros((channels, longest), np.int32), np.zeros((channels, 3), np.int64)


@inline
def magnitude(point: int) -> int:
    return min(abs(int(point)), _LARGEST - 1) << _FRACTION


@inline
def _stretch(source: Points, scale: int, length: int, count: int, row: Points) -> None:
    """Interpolate magnitudes onto the first `count` bins of a block of another length."""
    last, cap = len(source) - 1, (_LARGEST << _FRACTION >> scale) - 1
    stride = (len(source) << 16) // length
    for n in range(count):
        place = max(n * stride + (stride >> 1) - 32768, 0)
        below, part = place >> 16, (place >> 12) & 15
        low = min(abs(int(source[np.uint64(below)])), cap)
        high = min(abs(int(source[np.uint64(min(below + 1, last))])), cap)
        row[np.uint64(_MARGIN + n)] = (low * (16 - part) + high * part) << scale >> 4


@inline
def gather(
    points: Points,
    at: Ints,
    block: int,
    channel: int,
    top: int,
    memory: tuple[Points, Points, Ints],
) -> None:
    """Line up the previous block, the settled average and the channel before with this block."""
    neighbours, settled, extent = memory
    start, length = at[block], at[block + 1] - at[block]
    count = min(top + 3, length)
    for row in range(3):
        for n in range(top + 3):
            neighbours[row, _MARGIN + n] = 0
    if block:
        previous = points[channel, at[block - 1] : start]
        _stretch(previous, _FRACTION, length, count, neighbours[PREVIOUS])
        _stretch(settled[channel, : extent[channel, 0]], 0, length, count, neighbours[SETTLED])
    if channel:
        other, row_of_other = points[channel - 1, start:], neighbours[OTHER, _MARGIN:]
        for n in range(count):
            row_of_other[n] = magnitude(other[n])


@inline
def settle(
    points: Points,
    at: Ints,
    block: int,
    channel: int,
    top: int,
    memory: tuple[Points, Points, Ints],
) -> None:
    """Fold a finished block into the average. A burst of short blocks does not blur it at once."""
    neighbours, settled, extent = memory
    length = at[block + 1] - at[block]
    if 3 * length <= extent[channel, 2]:
        extent[channel, 2] -= length
        return
    own, old, new = points[channel, at[block] :], neighbours[SETTLED, _MARGIN:], settled[channel]
    for n in range(top):
        new[n] = (3 * int(old[n]) + magnitude(own[n])) >> 2 if block else magnitude(own[n])
    for n in range(top, extent[channel, 1]):
        new[n] = 0
    extent[channel, 0], extent[channel, 1], extent[channel, 2] = length, top, length


@inline
def _input(value: int) -> int:
    return min(max(value, 0), INPUT_STEPS - 1)


@inline
def see_band(
    first: Ints,
    steps: Ints,
    tops: Ints,
    at: Ints,
    unit: int,
    place: tuple[int, int, int],
    seen: Bytes,
) -> tuple[int, int]:
    """The inputs that hold for a whole band, and their part of the hidden layer."""
    block, channel, band = place
    before, step = max(block - 1, 0), steps[block, channel, band]
    length = eighths((at[block + 1] - at[block]) // unit)
    above = min(band + 2, steps.shape[2] - 1)
    seen[BIN_INPUTS] = _input(band * 3 // 2)
    seen[BIN_INPUTS + 1] = _input(length)
    length_before = eighths((at[before + 1] - at[before]) // unit)
    seen[BIN_INPUTS + 2] = _input(_MIDDLE + length - length_before) if block else 0
    seen[BIN_INPUTS + 3] = _input(_MIDDLE + ((step - steps[before, channel, band]) >> 3))
    seen[BIN_INPUTS + 4] = _input(_MIDDLE + ((step - steps[block, channel, max(band - 1, 0)]) >> 3))
    seen[BIN_INPUTS + 5] = _input(_MIDDLE + ((step - steps[block, channel, above]) >> 3))
    seen[BIN_INPUTS + 6] = _input(8 * (tops[block, channel] - 1 - band))
    known = (band >= tops[before, channel]) + 2 * (channel & 1)
    seen[BIN_INPUTS + 7] = 21 * known
    low = high = 0
    for index in range(BIN_INPUTS, INPUTS):
        low += first[index, seen[index], 0]
        high += first[index, seen[index], 1]
    return low & _ANGLE_LANES, high & _ANGLE_LANES


@inline
def begin(neighbours: Points) -> Running:
    """The running values at bin 0, which has nothing below it but what the last block had."""
    guess = int(neighbours[PREVIOUS, _MARGIN])
    return guess, guess, guess, guess, guess, int(neighbours[OTHER, _MARGIN])


@inline
def advance(running: Running, neighbours: Points, n: int, point: int) -> Running:
    last, second, near, far, previous_far, other_far = running
    here, own = np.uint64(_MARGIN + n), magnitude(point)
    return (
        own,
        last,
        (2 * second + 6 * near) >> 3,
        (own + 15 * far) >> 4,
        (int(neighbours[PREVIOUS, here]) + 15 * previous_far) >> 4,
        (int(neighbours[OTHER, here]) + 15 * other_far) >> 4,
    )


@inline
def see_bin(running: Running, neighbours: Points, n: int, seen: Bytes) -> int:
    """Write a bin's inputs, and return how many low bits of its index are beyond prediction."""
    last, second, near, far, previous_far, other_far = running
    below, here = np.uint64(_MARGIN + n - 1), np.uint64(_MARGIN + n)
    above, beyond = np.uint64(_MARGIN + n + 1), np.uint64(_MARGIN + n + 2)
    previous, settled = int(neighbours[PREVIOUS, here]), int(neighbours[SETTLED, here])
    sides = int(neighbours[PREVIOUS, below]) + int(neighbours[PREVIOUS, above])
    ahead = int(neighbours[SETTLED, above]) + int(neighbours[SETTLED, beyond])
    other = 2 * int(neighbours[OTHER, here]) + int(neighbours[OTHER, below])
    other += int(neighbours[OTHER, above])
    mixed = 4 * last + 2 * second + 3 * near + 2 * previous + sides + 3 * settled
    base = eighths((mixed >> 4) + _FAINT)
    shift = max((base >> 3) - _FRACTION - 2, 0)
    zero = _MIDDLE - base
    log_far, log_other_far = eighths(far + _FAINT), eighths(other_far + _FAINT)
    seen[0] = _input(base - 8 * shift - 16)
    seen[1] = _input(zero + eighths(last + _FAINT))
    seen[2] = _input(zero + eighths(second + _FAINT))
    seen[3] = _input(zero + eighths(near + _FAINT))
    seen[4] = _input(zero + log_far)
    seen[5] = _input(zero + eighths(previous + _FAINT))
    seen[6] = _input(zero + eighths((sides >> 1) + _FAINT))
    seen[7] = _input(zero + eighths(settled + _FAINT))
    seen[8] = _input(zero + eighths((ahead >> 1) + _FAINT))
    seen[9] = _input(_MIDDLE + log_far - eighths(previous_far + _FAINT))
    seen[10] = _input(_MIDDLE + eighths((other >> 2) + _FAINT) - log_other_far)
    seen[11] = _input(_MIDDLE + ((log_other_far - base) >> 1))
    return shift


@inline
def hidden_layer(first: Ints, from_band: tuple[int, int], seen: Bytes) -> tuple[int, int]:
    low, high = from_band
    for index in range(BIN_INPUTS):
        low += first[index, seen[index], 0]
        high += first[index, seen[index], 1]
    return low, high


@inline
def output_layer(second: Ints, hidden: tuple[int, int], quantiser: int) -> int:
    """Four logits in the lanes of one word."""
    logits, which = 0, np.uint64(quantiser)
    for lane in range(HIDDEN // 2):
        shift = LANE_BITS * lane + _HIDDEN_SHIFT
        logits += second[which, lane, (hidden[0] >> shift) & (HIDDEN_STEPS - 1)]
        logits += second[which, HIDDEN // 2 + lane, (hidden[1] >> shift) & (HIDDEN_STEPS - 1)]
    return logits


@inline
def logit_slot(logits: int, decision: int) -> np.uint64:
    """The slot for "is the magnitude above `decision`?". From 2 on, lanes 2 and 3 are blended."""
    logit = (logits >> LANE_BITS * min(decision, 2)) & _LANE
    if decision > 2:
        logit += ((logits >> 3 * LANE_BITS) - logit) * min(decision - 2, 8) >> 3
    return np.uint64(min(max((logit - (HIDDEN - 1) * (MAX_LOGIT + 1)) >> 3, 0), 511))
