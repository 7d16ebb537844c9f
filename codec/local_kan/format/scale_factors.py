"""Coding a field of levels over time and frequency: the steps, and the noise that fills zeros.

Each cell is predicted from its neighbours by a linear filter that learns as it goes, in integers,
and only a rounded correction is sent.
"""

from typing import NamedTuple

import numpy as np

from neaf.codec.bitstream.range_coder import Odds, Stream, code_integer, is_writing
from neaf.codec.local_kan.format.grid import MAX_LEVEL, Floats, Ints
from neaf.codec.runtime.kernel import inline, kernel

BLOCK, CHANNEL, LOW, HIGH = range(4)  # a cell's columns; it spans the bands from LOW up to HIGH
STEP, NOISE_ALONE, NOISE_BETWEEN, UNSENT = range(4)  # a cell's kinds
CONTEXTS = 5
_STICKINESS = 1.1  # bits that a writer charges for correcting a level at all
_FIRST_LEVEL = 1500
_MAX_TAP = 1 << 17
# (kind, second of a pair, feature) in 1/256: where each filter starts.
TAPS = np.array(
    [
        [
            [143, 25, 31, 52, 35, 0, 0, 0, 53, 0, 0, -13],
            [89, 22, 16, 33, 8, 119, 64, 0, 30, -49, 0, -17],
        ],
        [
            [96, 79, 47, 94, 31, 0, 0, 0, 83, 0, 0, -35],
            [64, 51, 30, 78, 29, 41, 45, 0, 71, -1, 0, -58],
        ],
        [
            [64, 47, 9, 37, 21, 0, 0, 73, 26, 0, 70, -81],
            [49, 33, 6, 42, 14, 47, 19, 48, 29, 5, 67, -68],
        ],
    ]
)
_FEATURES = TAPS.shape[2]
_LATEST, _SLOW, _CHANGE, _ANCHOR, _EFFORT = range(5)


class Cells(NamedTuple):
    places: Ints  # (cells, 4), in coding order
    kinds: Ints
    anchors: Ints  # what the coefficients suggest for the cell
    quanta: Ints  # the levels that one unit of correction is worth


@kernel
def cut_cells(bins: Ints, tops: Ints, least_bins: int, least_bands: int) -> Ints:
    """Group each block's bands below its top, from the lowest up, until a group is wide enough."""
    places, count = np.empty((tops.sum(), 4), np.int64), 0
    for block in range(len(tops)):
        for channel in range(tops.shape[1]):
            low, top = 0, tops[block, channel]
            for high in range(1, top + 1):
                wide = bins[block, high] - bins[block, low] >= least_bins
                if high == top or (wide and high - low >= least_bands):
                    places[count, BLOCK], places[count, CHANNEL] = block, channel
                    places[count, LOW], places[count, HIGH] = low, high
                    low, count = high, count + 1
    return places[:count]


@kernel
def cell_sums(values: Floats, places: Ints) -> Floats:
    sums = np.zeros(len(places), np.float32)
    for cell in range(len(places)):
        for band in range(places[cell, LOW], places[cell, HIGH]):
            sums[cell] += values[places[cell, BLOCK], places[cell, CHANNEL], band]
    return sums


@inline
def _mean(row: Ints, low: int, high: int) -> int:
    total = 0
    for band in range(low, high):
        total += row[band]
    return total // (high - low)


@inline
def _choose(miss: float, importance: float, quantum: int) -> int:
    """The correction that is worth its bits: the nearest, one nearer to zero, or none."""
    size, price = abs(miss) / quantum, importance * quantum * quantum
    best, least = 0, price * size * size
    for correction in range(max(int(size - 0.5 / max(price, 1e-9)), 1), int(size) + 2):
        cost = price * (size - correction) ** 2 + _STICKINESS + min(correction, 4 + correction / 4)
        if cost < least:
            best, least = correction, cost
    return best if miss > 0 else -best


@kernel
def code_levels(
    stream: Stream,
    cells: Cells,
    odds: Odds,
    taps: Ints,
    wanted: Floats,
    importance: Floats,
    levels: Ints,
) -> None:
    """Fill `levels` (blocks, channels, bands). A writer comes as near to `wanted` as is worth it:
    `importance` is the bits that a cell's squared miss costs."""
    places, kinds, anchors, quanta = cells
    _, channels, bands = levels.shape
    past, started = np.zeros((channels, 5, bands), np.int64), np.zeros(channels, np.bool_)
    features = np.zeros(_FEATURES, np.int64)
    lower = change = drift = lower_slow = other_change = effort = 0
    for cell in range(len(places)):
        block, channel = places[cell, BLOCK], places[cell, CHANNEL]
        low, high, kind = places[cell, LOW], places[cell, HIGH], kinds[cell]
        own, other, paired = past[channel], past[channel & ~1], channel & 1
        if low == 0:
            lower = own[_LATEST, 0] if started[channel] else _FIRST_LEVEL
            change = drift = lower_slow = other_change = effort = 0
        base = _mean(own[_LATEST], low, high) if started[channel] else lower
        slow = _mean(own[_SLOW], low, high) - base if started[channel] else 0
        anchored = anchors[cell] > 0
        features[0], features[1], features[2], features[3] = change, drift, lower - base, slow
        features[4] = own[_LATEST, min(high, bands - 1)] - base if started[channel] else 0
        features[5] = _mean(other[_CHANGE], low, high) * paired
        features[6] = (_mean(other[_LATEST], low, high) - base) * (paired & started[channel & ~1])
        features[7] = (anchors[cell] - base) * anchored
        features[8], features[9] = -lower_slow, other_change
        last_anchor = own[_ANCHOR, low]
        features[10] = (anchors[cell] - last_anchor) * (anchored and last_anchor > 0)
        features[11] = 32
        if kind == UNSENT:
            level, effort = anchors[cell], 0
        else:
            filter_taps, total, power = taps[kind, paired], 0, 20_000
            for index in range(_FEATURES):
                total += filter_taps[index] * features[index]
                power += features[index] * features[index]
            expected, correction = base + ((total + 32_768) >> 16), 0
            if is_writing(stream):
                miss = wanted[cell] - expected
                correction = _choose(miss, importance[cell], quanta[cell])
            unrest = effort + own[_EFFORT, low] + other[_EFFORT, low] * paired
            context = min((unrest + 3) >> 3, CONTEXTS - 1)
            correction = code_integer(stream, odds[kind * CONTEXTS + context], correction)
            level = min(max(expected + correction * quanta[cell], 1), MAX_LEVEL)
            effort = (effort + 12 * min(abs(correction), 4)) >> 1
            pull = ((level - expected) << 20) // power
            for index in range(_FEATURES):
                tap = filter_taps[index] + ((pull * features[index] + 512) >> 10)
                filter_taps[index] = min(max(tap, -_MAX_TAP), _MAX_TAP)
        change = (level - base) * started[channel]
        drift = (drift + features[0]) >> 1 if low else change
        lower, lower_slow, other_change = level, slow, features[5]
        last = cell + 1 == len(places) or places[cell + 1, LOW] == 0
        for band in range(low, bands if last else high):
            # Bands above the top keep their shape, and move with the last cell.
            moved = level if band < high or not started[channel] else own[_LATEST, band] + drift
            moved = min(max(moved, 1), MAX_LEVEL)
            own[_SLOW, band] = (
                (3 * own[_SLOW, band] + moved + 2) >> 2 if started[channel] else moved
            )
            own[_LATEST, band], own[_CHANGE, band] = moved, change
            own[_ANCHOR, band], own[_EFFORT, band] = (
                anchors[cell],
                (own[_EFFORT, band] + effort) >> 1,
            )
            if kind == STEP or (band < high and kind != UNSENT):
                levels[block, channel, band] = moved
        if last:
            started[channel] = True
