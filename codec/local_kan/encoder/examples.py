"""What the networks had to predict in a coded chunk, as rows to train them on."""

import numpy as np

from neaf.codec.local_kan.format import context, scale_factors
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.coefficients import UNARY
from neaf.codec.local_kan.format.context import LAG, Quantised, SideInfo
from neaf.codec.local_kan.format.entropy_model import BIN_INPUTS, INPUTS, Bytes, Features, to_input
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.scale_factors import UNSENT, Cells
from neaf.codec.local_kan.format.signs import SIGN_CONTEXTS, agree, sign_features
from neaf.codec.runtime.kernel import inline, kernel

# A magnitude's row is the network's inputs and then these. A sign's has instead, for each sign
# context, 0 if that sign was the opposite, 1 if it had none and 2 if it was the same.
# A scale factor's has whether its correction was negative, and that correction's size.
QUANTISER, COARSE = INPUTS, INPUTS + 1


def magnitude_examples(chunk: Chunk) -> Bytes:
    return _magnitude_examples(chunk.side, chunk.parameters.transitions, chunk.quantised)


def sign_examples(chunk: Chunk) -> Bytes:
    return _sign_examples(chunk.side, chunk.quantised)


def scale_factor_examples(chunk: Chunk) -> Bytes:
    return np.concatenate([_scale_factor_examples(*field) for field in chunk.corrections])


@kernel
def _scale_factor_examples(cells: Cells, corrections: Ints) -> Bytes:
    rows, count = np.empty((len(corrections), INPUTS + 2), np.uint8), 0
    predictor = scale_factors.new_predictor(cells)
    for cell, correction in enumerate(corrections):
        expected, _ = scale_factors.predict(predictor, cells, cell)
        if cells.kinds[cell] != UNSENT:
            scale_factors.cell_features(predictor, cells, cell, expected, rows[count])
            rows[count, INPUTS], rows[count, INPUTS + 1] = correction < 0, min(abs(correction), 255)
            count += 1
        scale_factors.update(predictor, cells, cell, expected, correction)
    return rows[:count]


@inline
def _store(row: Bytes, start: int, features: Features) -> None:
    for index in range(len(features)):
        row[start + index] = to_input(features[index])


@kernel
def _magnitude_examples(side: SideInfo, transitions: Ints, quantised: Quantised) -> Bytes:
    rows, count = np.empty((quantised.size, INPUTS + 2), np.uint8), 0
    memory = context.new_memory(len(quantised), context.longest_block(side))
    neighbours = memory[0]
    for block in range(len(side.bandwidths)):
        for channel in range(len(quantised)):
            context.gather(side, quantised, block, channel, memory)
            own, running = quantised[channel, side.bounds[block] :], context.begin(neighbours)
            state, lag = 0, int(side.hints[block, channel, LAG])
            of_block = context.block_features(side, block, channel)
            for band in range(side.bandwidths[block, channel]):
                of_band = context.band_features(side, block, channel, band, of_block)
                for n in range(side.bins[block, band], side.bins[block, band + 1]):
                    row, value = rows[count], abs(int(own[n]))
                    shift, features = context.bin_features(running, neighbours, n, lag)
                    _store(row, 0, features)
                    _store(row, BIN_INPUTS, of_band)
                    index = (value + 1) >> 1
                    row[QUANTISER], row[COARSE] = state & 1, min(index >> shift, UNARY)
                    running = context.advance(running, neighbours, n, lag, value)
                    state, count = int(transitions[state, index & 1]), count + 1
            context.update_average(side, quantised, block, channel, memory)
    return rows[:count]


@kernel
def _sign_examples(side: SideInfo, quantised: Quantised) -> Bytes:
    rows, count = np.empty((quantised.size, INPUTS + SIGN_CONTEXTS), np.uint8), 0
    for block in range(len(side.bandwidths)):
        for channel in range(len(quantised)):
            of_block, agreement = context.block_features(side, block, channel), (0, 0, 0)
            for band in range(side.bandwidths[block, channel]):
                of_band = context.band_features(side, block, channel, band, of_block)
                for n in range(side.bins[block, band], side.bins[block, band + 1]):
                    value = int(quantised[channel, side.bounds[block] + n])
                    if not value:
                        continue
                    features, signs = sign_features(side, quantised, (block, channel, n), agreement)
                    row, sign = rows[count], 2 * int(value > 0) - 1
                    _store(row, 0, features)
                    _store(row, BIN_INPUTS, of_band)
                    for neighbour in range(SIGN_CONTEXTS):
                        row[INPUTS + neighbour] = 1 + sign * signs[neighbour]
                    agreement = agree(agreement, signs, sign)
                    count += 1
    return rows[:count]
