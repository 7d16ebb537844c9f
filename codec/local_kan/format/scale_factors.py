"""Coding scale factors over time and frequency: step sizes, and the noise that fills zeros.

Each cell is predicted from its neighbours by a linear filter that learns as it goes, in integers,
and only a rounded correction is sent. In version 2, a network gives the correction's probabilities.
"""

from typing import NamedTuple

import numpy as np

from neaf.codec.bitstream.range_coder import Contexts, Stream, code_flag, code_integer
from neaf.codec.local_kan.format import entropy_model
from neaf.codec.local_kan.format.entropy_model import (
    INPUTS,
    MIDDLE,
    ZERO_SHARES,
    Bytes,
    Tables,
    to_input,
)
from neaf.codec.local_kan.format.grid import MAX_SCALE_FACTOR, Ints
from neaf.codec.runtime.kernel import inline, kernel

BLOCK, CHANNEL, LOW, HIGH = range(4)  # a cell's columns; it spans the bands from LOW up to HIGH
STEP, NOISE_ALONE, NOISE_BETWEEN, UNSENT = range(4)  # a cell's kinds
CONTEXTS = 5
UNARY = 8  # sizes that the network predicts; larger ones escape
_FIRST_SCALE_FACTOR = 1500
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
_LATEST, _SLOW, _CHANGE, _ANCHOR, _ACTIVITY, _MISS = range(6)


# What runs along a block's cells.
_LOWER, _LOWER_CHANGE, _DRIFT, _LOWER_SLOW, _OTHER_CHANGE, _LOWER_ACTIVITY, _BASE, _LOWER_MISS = (
    range(8)
)


class Cells(NamedTuple):
    places: Ints  # (cells, 4), in coding order
    kinds: Ints
    anchors: Ints  # what the coefficients suggest for the cell
    quanta: Ints  # what one unit of correction is worth
    lengths: Ints  # of each block, as eighths of an octave above a unit
    steps: Ints  # under a cell of noise; 0 for a cell of steps
    heights: Ints  # the cell's lowest band less the bandwidth of the coefficients
    shape: tuple[int, int, int]  # blocks, channels, bands


class Predictor(NamedTuple):
    past: Ints  # (channels, 6, bands)
    started: Ints  # for each channel: whether a block of it is complete
    taps: Ints
    inputs: Ints
    running: Ints
    result: Ints  # (blocks, channels, bands)


@kernel
def cut_cells(bins: Ints, bandwidths: Ints, least_bins: int, least_bands: int) -> Ints:
    """Group each block's coded bands, from the lowest up, until a group is wide enough."""
    places, count = np.empty((bandwidths.size * bins.shape[1], 4), np.int64), 0
    for block in range(len(bandwidths)):
        for channel in range(bandwidths.shape[1]):
            low, bandwidth = 0, bandwidths[block, channel]
            for high in range(1, bandwidth + 1):
                wide = bins[block, high] - bins[block, low] >= least_bins
                if high == bandwidth or (wide and high - low >= least_bands):
                    places[count, BLOCK], places[count, CHANNEL] = block, channel
                    places[count, LOW], places[count, HIGH] = low, high
                    low, count = high, count + 1
    return places[:count]


@inline
def _mean(row: Ints, low: int, high: int) -> int:
    total = 0
    for band in range(low, high):
        total += row[band]
    return total // (high - low)


@kernel
def new_predictor(cells: Cells) -> Predictor:
    _, channels, bands = cells.shape
    past, started = np.zeros((channels, 6, bands), np.int64), np.zeros(channels, np.int64)
    inputs, running = np.zeros(_FEATURES, np.int64), np.zeros(8, np.int64)
    return Predictor(past, started, TAPS << 8, inputs, running, np.zeros(cells.shape, np.int64))


@inline
def predict(predictor: Predictor, cells: Cells, cell: int) -> tuple[int, int]:
    """A cell's expected scale factor, and the context of its correction."""
    past, started, taps, inputs, running, _ = predictor
    channel, low, high = (
        cells.places[cell, CHANNEL],
        cells.places[cell, LOW],
        cells.places[cell, HIGH],
    )
    kind, anchor = cells.kinds[cell], cells.anchors[cell]
    own, other, paired, known = past[channel], past[channel & ~1], channel & 1, started[channel]
    if low == 0:
        for index in range(len(running)):
            running[index] = 0
        running[_LOWER] = own[_LATEST, 0] if known else _FIRST_SCALE_FACTOR
    base = running[_BASE] = _mean(own[_LATEST], low, high) if known else running[_LOWER]
    inputs[0], inputs[1], inputs[2] = (
        running[_LOWER_CHANGE],
        running[_DRIFT],
        running[_LOWER] - base,
    )
    inputs[3] = (_mean(own[_SLOW], low, high) - base) * known
    inputs[4] = (own[_LATEST, min(high, own.shape[1] - 1)] - base) * known
    inputs[5] = _mean(other[_CHANGE], low, high) * paired
    inputs[6] = (_mean(other[_LATEST], low, high) - base) * paired * started[channel & ~1]
    inputs[7] = (anchor - base) * (anchor > 0)
    inputs[8], inputs[9] = -running[_LOWER_SLOW], running[_OTHER_CHANGE]
    inputs[10] = (anchor - own[_ANCHOR, low]) * (anchor > 0 and own[_ANCHOR, low] > 0)
    inputs[11] = 32
    if kind == UNSENT:
        return anchor, 0
    total = 0
    for index in range(_FEATURES):
        total += taps[kind, paired, index] * inputs[index]
    activity = running[_LOWER_ACTIVITY] + own[_ACTIVITY, low] + other[_ACTIVITY, low] * paired
    return base + ((total + 32_768) >> 16), kind * CONTEXTS + min((activity + 3) >> 3, CONTEXTS - 1)


@inline
def update(predictor: Predictor, cells: Cells, cell: int, expected: int, correction: int) -> None:
    """Learn from the cell that was just predicted, and store its scale factor."""
    past, started, taps, inputs, running, result = predictor
    places, kind = cells.places, cells.kinds[cell]
    block, channel = places[cell, BLOCK], places[cell, CHANNEL]
    low, high, own, known = places[cell, LOW], places[cell, HIGH], past[channel], started[channel]
    value, activity = expected, 0
    if kind != UNSENT:
        value = min(max(expected + correction * cells.quanta[cell], 1), MAX_SCALE_FACTOR)
        activity = (running[_LOWER_ACTIVITY] + 12 * min(abs(correction), 4)) >> 1
        own_taps, power = taps[kind, channel & 1], 20_000
        for index in range(_FEATURES):
            power += inputs[index] * inputs[index]
        pull = ((value - expected) << 20) // power
        for index in range(_FEATURES):
            tap = own_taps[index] + ((pull * inputs[index] + 512) >> 10)
            own_taps[index] = min(max(tap, -_MAX_TAP), _MAX_TAP)
    change = (value - running[_BASE]) * known
    drift = (running[_DRIFT] + inputs[0]) >> 1 if low else change
    running[_LOWER], running[_LOWER_CHANGE], running[_DRIFT] = value, change, drift
    running[_LOWER_SLOW], running[_OTHER_CHANGE] = inputs[3], inputs[5]
    running[_LOWER_ACTIVITY], running[_LOWER_MISS] = activity, value - expected
    last = cell + 1 == len(places) or places[cell + 1, LOW] == 0
    for band in range(low, own.shape[1] if last else high):
        # Bands above the bandwidth keep their shape, and move with the last cell.
        moved = value if band < high or not known else own[_LATEST, band] + drift
        moved = min(max(moved, 1), MAX_SCALE_FACTOR)
        own[_SLOW, band] = (3 * own[_SLOW, band] + moved + 2) >> 2 if known else moved
        own[_LATEST, band], own[_CHANGE, band] = moved, change
        own[_ANCHOR, band], own[_MISS, band] = cells.anchors[cell], value - expected
        own[_ACTIVITY, band] = (own[_ACTIVITY, band] + activity) >> 1
        if kind == STEP or (band < high and kind != UNSENT):
            result[block, channel, band] = moved
    if last:
        started[channel] = 1


@inline
def cell_features(
    predictor: Predictor, cells: Cells, cell: int, expected: int, features: Bytes
) -> None:
    """Write the network's inputs for the cell that was just predicted."""
    past, started, _, inputs, running, _ = predictor
    block, channel, low = (
        cells.places[cell, BLOCK],
        cells.places[cell, CHANNEL],
        cells.places[cell, LOW],
    )
    own, other, paired, step = past[channel], past[channel & ~1], channel & 1, cells.steps[cell]
    for index in range(_FEATURES - 1):
        features[index] = to_input(MIDDLE + (inputs[index] >> 3))
    features[11] = to_input(MIDDLE + ((expected - running[_BASE]) >> 2))
    features[12] = 12 * (2 * cells.kinds[cell] + paired)
    features[13], features[14] = to_input(3 * low // 2), to_input(cells.lengths[block])
    features[15] = to_input(MIDDLE + cells.lengths[block] - cells.lengths[max(block - 1, 0)])
    features[16], features[17] = running[_LOWER_ACTIVITY], own[_ACTIVITY, low]
    features[18] = to_input((expected - 1000) >> 4)
    features[19] = to_input(MIDDLE + (running[_LOWER_MISS] >> 3))
    features[20] = to_input(MIDDLE + (own[_MISS, low] >> 3))
    features[21] = to_input(MIDDLE + (other[_MISS, low] >> 3) * paired)
    features[22] = to_input(cells.quanta[cell] >> 1)
    features[23] = to_input(MIDDLE + ((step - expected) >> 3)) if step else 0
    features[24] = to_input(MIDDLE + 3 * cells.heights[cell])
    features[25] = 21 * (started[channel] + 2 * (low == 0))


@inline
def size_slot(logits: tuple[int, int], negative: int, size: int) -> np.uint64:
    """The slot for "is the correction's size above `size`?"."""
    which = 1 + 3 * negative + min(size, 3)
    word = logits[1] if which > 3 else logits[0]
    return entropy_model.slot(entropy_model.output(word, which & 3))


@inline
def _code_by_network(stream: Stream, logits: tuple[int, int], escapes: Contexts, value: int) -> int:
    any_slot = entropy_model.slot(entropy_model.output(logits[0], 0))
    if not code_flag(stream, int(ZERO_SHARES[any_slot]), int(value != 0)):
        return 0
    sign_slot = entropy_model.slot(entropy_model.output(logits[0], 1))
    negative, size = code_flag(stream, int(ZERO_SHARES[sign_slot]), int(value < 0)), 1
    while size <= UNARY and code_flag(
        stream, int(ZERO_SHARES[size_slot(logits, negative, size)]), int(abs(value) > size)
    ):
        size += 1
    if size > UNARY:
        size += abs(code_integer(stream, escapes, abs(value) - size))
    return -size if negative else size


@kernel
def code_corrections(
    stream: Stream, contexts: Contexts, tables: Tables, by_network: bool, cells: Cells, values: Ints
) -> Ints:
    """Returns the scale factors, (blocks, channels, bands)."""
    predictor, features = new_predictor(cells), np.zeros(INPUTS, np.uint8)
    for cell in range(len(values)):
        expected, context = predict(predictor, cells, cell)
        if cells.kinds[cell] != UNSENT and by_network:
            cell_features(predictor, cells, cell, expected, features)
            logits = entropy_model.run(tables, features)
            values[cell] = _code_by_network(stream, logits, contexts[0], values[cell])
        elif cells.kinds[cell] != UNSENT:
            values[cell] = code_integer(stream, contexts[context], values[cell])
        update(predictor, cells, cell, expected, values[cell])
    return predictor.result
