"""Choosing the coefficients: the path through the trellis with the least bits plus distortion."""

from typing import NamedTuple

import numpy as np

from neaf.codec.bitstream.range_coder import TOTAL
from neaf.codec.local_kan.format import context, entropy_model
from neaf.codec.local_kan.format.coefficients import MAX_INDEX, UNARY, decision_slot, value_of
from neaf.codec.local_kan.format.context import LAG, Quantised, SideInfo
from neaf.codec.local_kan.format.entropy_model import (
    BIN_INPUTS,
    ZERO_SHARES,
    Bytes,
    Tables,
    add_inputs,
)
from neaf.codec.local_kan.format.grid import AMPLITUDES, Floats, Ints
from neaf.codec.runtime.elementary import argmin
from neaf.codec.runtime.kernel import inline, kernel

_DEAD_ZONE = np.float32(1.1)  # in steps: smaller coefficients are guessed to end up as zeros
_ESCAPE_BITS = np.float32(6)
DECISION_BITS = -np.log2(np.stack([ZERO_SHARES, TOTAL - ZERO_SHARES], 1) / TOTAL).astype("f4")


class Targets(NamedTuple):
    values: Floats  # (channels, span)
    dropped: Floats  # the squared error if a value is quantised to zero
    weight: Floats  # (blocks, channels, bands): the bits that a squared error is worth

    @staticmethod
    def plain(coefficients: Floats, weight: Floats) -> "Targets":
        return Targets(coefficients, np.square(coefficients), weight)


@inline
def _index_bits(logits: int, shift: int, index: int) -> tuple[np.float32, np.float32]:
    """The bits of `index` and of the next one up, signs included, less what all indices cost."""
    coarse, passed = min(index >> shift, UNARY), np.float32(0)
    for decision in range(coarse):
        passed += DECISION_BITS[decision_slot(logits, decision), 1]
    if coarse == UNARY:
        return passed + _ESCAPE_BITS, passed + _ESCAPE_BITS
    slot = decision_slot(logits, coarse)
    own = above = passed + DECISION_BITS[slot, 0]
    if (index + 1) >> shift > coarse:
        above = passed + DECISION_BITS[slot, 1]
        above += DECISION_BITS[decision_slot(logits, coarse + 1), 0]
    return own + np.float32(index > 0), above + np.float32(1)


@inline
def _offer(
    logits: int,
    shift: int,
    quantiser: int,
    size: np.float32,
    dropped: np.float32,
    lmbda: np.float32,
    costs: Floats,
    indices: Quantised,
) -> None:
    """One quantiser's best index of each parity, for a coefficient of `size` steps."""
    below = min(int((size + np.float32(quantiser)) * np.float32(0.5)), MAX_INDEX - 1)
    own_bits, above_bits = _index_bits(logits, shift, below)
    miss = size - np.float32(value_of(below, quantiser))
    own = (lmbda * miss * miss if below else dropped) + own_bits
    miss = size - np.float32(value_of(below + 1, quantiser))
    above = lmbda * miss * miss + above_bits
    alike, unlike = 2 * quantiser + (below & 1), 2 * quantiser + 1 - (below & 1)
    costs[alike], indices[alike], costs[unlike], indices[unlike] = own, below, above, below + 1
    if below == 1:
        silent = dropped + DECISION_BITS[decision_slot(logits, 0), 0]
        if silent < above:
            costs[unlike], indices[unlike] = silent, 0


@inline
def _extend(sources: Ints, costs: Floats, totals: Floats, fresh: Floats, parities: Bytes) -> None:
    """One Viterbi step. A state's top bit is the quantiser that led to it."""
    half, least = len(totals) >> 1, totals[0]
    for quantiser in range(2):
        even, odd = costs[2 * quantiser] - least, costs[2 * quantiser + 1] - least
        for state in range(np.uint64(quantiser * half), np.uint64(quantiser * half + half)):
            by_even = totals[np.uint64(sources[state, 0])] + even
            by_odd = totals[np.uint64(sources[state, 1])] + odd
            fresh[state] = min(by_even, by_odd)
            parities[state] = by_odd < by_even


@kernel
def choose_coefficients(
    side: SideInfo, tables: Tables, transitions: Ints, targets: Targets
) -> Quantised:
    """Earlier blocks give exact contexts. Lower bins of the same block are not chosen yet, so plain
    rounding stands in for them.
    """
    (first, second), (target, zero_error, weight) = tables, targets
    quantised, longest = (
        np.zeros(target.shape, np.int32),
        context.longest_block(side),
    )
    memory = context.new_memory(len(quantised), longest)
    neighbours = memory[0]
    sources = np.empty_like(transitions)
    for state in range(len(transitions)):
        sources[transitions[state, 0], 0] = sources[transitions[state, 1], 1] = state
    costs, totals = np.zeros(4, np.float32), np.zeros((2, len(transitions)), np.float32)
    indices, parities = (
        np.empty((longest, 4), np.int32),
        np.empty((longest, len(transitions)), np.uint8),
    )
    for block in range(len(side.bandwidths)):
        start, bins = side.bounds[block], side.bins[block]
        for channel in range(len(quantised)):
            context.gather(side, quantised, block, channel, memory)
            of_block = context.block_features(side, block, channel)
            wanted, running = target[channel, start:], context.begin(neighbours)
            bandwidth, lag = side.bandwidths[block, channel], side.hints[block, channel, LAG]
            for state in range(len(transitions)):
                totals[0, state] = 1e6 if state else 0
            for band in range(bandwidth):
                of_band = context.band_features(side, block, channel, band, of_block)
                from_band = add_inputs(first, (0, 0), BIN_INPUTS, of_band)
                step = AMPLITUDES[side.steps[block, channel, band]]
                per_step, lmbda = np.float32(1) / step, weight[block, channel, band] * step * step
                for n in range(bins[band], bins[band + 1]):
                    shift, features = context.bin_features(running, neighbours, n, lag)
                    hidden, here = (
                        add_inputs(first, from_band, 0, features),
                        np.uint64(n),
                    )
                    size = min(abs(wanted[here]) * per_step, np.float32(2 * MAX_INDEX))
                    dropped = weight[block, channel, band] * zero_error[channel, start + n]
                    for quantiser in range(2):
                        logits = entropy_model.output_layer(second, hidden, quantiser)
                        _offer(logits, shift, quantiser, size, dropped, lmbda, costs, indices[here])
                    _extend(sources, costs, totals[n & 1], totals[~n & 1], parities[here])
                    likely = int(size + np.float32(0.5)) if size > _DEAD_ZONE else 0
                    running = context.advance(running, neighbours, n, lag, likely)
            state = argmin(totals[bins[bandwidth] & 1])
            for n in range(bins[bandwidth] - 1, -1, -1):
                parity = int(parities[np.uint64(n), np.uint64(state)])
                state = sources[np.uint64(state), parity]
                value = value_of(int(indices[np.uint64(n), 2 * (state & 1) + parity]), state & 1)
                quantised[channel, start + n] = -value if wanted[np.uint64(n)] < 0 else value
            context.update_average(side, quantised, block, channel, memory)
    return quantised
