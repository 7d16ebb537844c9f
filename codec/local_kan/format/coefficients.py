"""Coding the coefficients: trellis-coded quantisation, with probabilities from the networks.

The even quantiser has the values 0, 2, 4, ... steps and the odd one 0, 1, 3, 5, ... An index says
which value, and its parity gives the trellis's next state.
"""

import numpy as np

from neaf.codec.bitstream.range_coder import Contexts, Stream, code_bits, code_flag, code_integer
from neaf.codec.local_kan.format import context, entropy_model
from neaf.codec.local_kan.format.context import LAG, Quantised, SideInfo
from neaf.codec.local_kan.format.entropy_model import BIN_INPUTS, ZERO_SHARES, Tables, add_inputs
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.signs import agree, sign_features
from neaf.codec.runtime.kernel import inline, kernel, subroutine

UNARY = 12  # decisions that the network predicts; larger magnitudes escape
MAX_INDEX = 1 << 28
# Ungerboeck's (1987) parity checks for amplitude modulation, for 4, 8, ... 256 states.
PARITY_CHECKS = (
    (0o5, 0o2),
    (0o13, 0o4),
    (0o23, 0o4),
    (0o45, 0o10),
    (0o103, 0o24),
    (0o235, 0o126),
    (0o515, 0o362),
)


def state_transitions(trellis: int) -> Ints:
    """(states, parity): the next state. Odd states use the odd quantiser."""
    own, fed = PARITY_CHECKS[trellis]
    state = np.arange(4 << trellis)[:, None]
    return np.asarray((state ^ (state & 1) * own ^ np.array([0, fed])) >> 1)


@inline
def value_of(index: int, quantiser: int) -> int:
    return max(2 * index - quantiser, 0)


@inline
def decision_slot(logits: int, decision: int) -> np.uint64:
    """The slot for "is the magnitude above `decision`?". From 2 on, two outputs are blended."""
    logit = entropy_model.output(logits, min(decision, 2))
    if decision > 2:
        logit += (entropy_model.output(logits, 3) - logit) * min(decision - 2, 8) >> 3
    return entropy_model.slot(logit)


@inline
def _code_index(stream: Stream, logits: int, shift: int, escapes: Contexts, index: int) -> int:
    coarse = 0
    while coarse < UNARY and code_flag(
        stream, int(ZERO_SHARES[decision_slot(logits, coarse)]), int(index >> shift > coarse)
    ):
        coarse += 1
    if coarse == UNARY:
        coarse += abs(code_integer(stream, escapes, (index >> shift) - UNARY))
    return min((coarse << shift) + code_bits(stream, shift, index), MAX_INDEX)


@subroutine
def _code_signs(
    stream: Stream, side: SideInfo, tables: Tables, block: int, channel: int, quantised: Quantised
) -> None:
    (first, second), own, agreement = tables, quantised[channel, side.bounds[block] :], (0, 0, 0)
    of_block = context.block_features(side, block, channel)
    for band in range(side.bandwidths[block, channel]):
        of_band = context.band_features(side, block, channel, band, of_block)
        from_band = add_inputs(first, (0, 0), BIN_INPUTS, of_band)
        for n in range(side.bins[block, band], side.bins[block, band + 1]):
            value = int(own[np.uint64(n)])
            if not value:
                continue
            features, signs = sign_features(side, quantised, (block, channel, n), agreement)
            hidden, logit = add_inputs(first, from_band, 0, features), 0
            for half in range(2):
                word = entropy_model.output_layer(second, hidden, half)
                for lane in range(4):
                    logit += signs[4 * half + lane] * entropy_model.output(word, lane)
            zero_share = int(ZERO_SHARES[entropy_model.slot(logit)])
            sign = 2 * code_flag(stream, zero_share, int(value > 0)) - 1
            own[np.uint64(n)] = sign * abs(value)
            agreement = agree(agreement, signs, sign)


@kernel
def code_coefficients(
    stream: Stream,
    side: SideInfo,
    tables: tuple[Tables, Tables],
    transitions: Ints,
    escapes: Contexts,
    quantised: Quantised,
) -> None:
    """Write `quantised` (channels, span), or read them into zeros."""
    first, second = tables[0]
    memory = context.new_memory(len(quantised), context.longest_block(side))
    neighbours = memory[0]
    for block in range(len(side.bandwidths)):
        for channel in range(len(quantised)):
            context.gather(side, quantised, block, channel, memory)
            of_block = context.block_features(side, block, channel)
            own, running = quantised[channel, side.bounds[block] :], context.begin(neighbours)
            state, lag = 0, int(side.hints[block, channel, LAG])
            for band in range(side.bandwidths[block, channel]):
                of_band = context.band_features(side, block, channel, band, of_block)
                from_band = add_inputs(first, (0, 0), BIN_INPUTS, of_band)
                for n in range(side.bins[block, band], side.bins[block, band + 1]):
                    shift, features = context.bin_features(running, neighbours, n, lag)
                    hidden = add_inputs(first, from_band, 0, features)
                    logits = entropy_model.output_layer(second, hidden, state & 1)
                    known = int(own[np.uint64(n)])
                    index = _code_index(stream, logits, shift, escapes, (abs(known) + 1) >> 1)
                    value = value_of(index, state & 1)
                    own[np.uint64(n)] = -value if known < 0 else value
                    running = context.advance(running, neighbours, n, lag, value)
                    state = int(transitions[np.uint64(state), index & 1])
            _code_signs(stream, side, tables[1], block, channel, quantised)
            context.update_average(side, quantised, block, channel, memory)
