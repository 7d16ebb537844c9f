"""Coding the coefficients: two interleaved quantisers, chosen by a trellis, under the network.

The even quantiser has the points 0, 2, 4, ... steps and the odd one 0, 1, 3, 5, ... An index says
which point, and its parity moves the trellis on.
"""

from typing import NamedTuple

import numpy as np

from neaf.codec.kernel import inline, kernel
from neaf.codec.local_kan import context
from neaf.codec.local_kan.context import UNARY, Points
from neaf.codec.local_kan.grid import Ints
from neaf.codec.local_kan.prior import INPUTS, STOP_SHARES, Tables
from neaf.codec.range_coder import Odds, Stream, code_bits, code_flag, code_integer

MAX_INDEX = 1 << 28
# Ungerboeck's (1987) parity checks for amplitude modulation, by the number of states.
PARITY_CHECKS = {
    4: (0o5, 0o2),
    8: (0o13, 0o4),
    16: (0o23, 0o4),
    32: (0o45, 0o10),
    64: (0o103, 0o24),
    128: (0o235, 0o126),
    256: (0o515, 0o362),
}


class Frame(NamedTuple):
    """All that is known of a chunk before its coefficients."""

    unit: int
    at: Ints  # the knots
    bins: Ints  # (blocks, bands + 1)
    tops: Ints  # (blocks, channels): how many bands have coefficients
    steps: Ints  # (blocks, channels, bands) in levels


def transitions(states: int) -> Ints:
    """(states, parity): the next state. Odd states use the odd quantiser."""
    own, fed = PARITY_CHECKS[states]
    state = np.arange(states)[:, None]
    return np.asarray((state ^ (state & 1) * own ^ np.array([0, fed])) >> 1)


@inline
def point_of(index: int, quantiser: int) -> int:
    return max(2 * index - quantiser, 0)


@inline
def _code_index(stream: Stream, logits: int, shift: int, escapes: Odds, index: int) -> int:
    coarse = 0
    while coarse < UNARY and code_flag(
        stream, STOP_SHARES[context.logit_slot(logits, coarse)], int(index >> shift > coarse)
    ):
        coarse += 1
    if coarse == UNARY:
        coarse += abs(code_integer(stream, escapes, (index >> shift) - UNARY))
    return min((coarse << shift) + code_bits(stream, shift, index), MAX_INDEX)


@kernel
def code_points(
    stream: Stream, frame: Frame, tables: Tables, moves: Ints, escapes: Odds, points: Points
) -> None:
    """Write `points` (channels, span), or read them into zeros."""
    unit, at, bins, tops, steps = frame
    first, second = tables
    memory = context.new_memory(len(points), np.diff(at).max())
    neighbours, seen = memory[0], np.zeros(INPUTS, np.uint8)
    for block in range(len(tops)):
        for channel in range(len(points)):
            top = bins[block, tops[block, channel]]
            context.gather(points, at, block, channel, top, memory)
            own, running, state = points[channel, at[block] :], context.begin(neighbours), 0
            for band in range(tops[block, channel]):
                place = block, channel, band
                from_band = context.see_band(first, steps, tops, at, unit, place, seen)
                for n in range(bins[block, band], bins[block, band + 1]):
                    shift = context.see_bin(running, neighbours, n, seen)
                    hidden = context.hidden_layer(first, from_band, seen)
                    logits = context.output_layer(second, hidden, state & 1)
                    point = int(own[np.uint64(n)])
                    index = _code_index(stream, logits, shift, escapes, (abs(point) + 1) >> 1)
                    if index:
                        negative = code_bits(stream, 1, int(point < 0))
                        point = point_of(index, state & 1) * (1 - 2 * negative)
                        own[np.uint64(n)] = point
                    running = context.advance(running, neighbours, n, point)
                    state = moves[np.uint64(state), index & 1]
            context.settle(points, at, block, channel, top, memory)
