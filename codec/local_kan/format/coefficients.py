"""Coding the coefficients: two interleaved quantisers, chosen by a trellis, under the networks.

The even quantiser has the points 0, 2, 4, ... steps and the odd one 0, 1, 3, 5, ... An index says
which point, and its parity moves the trellis on.
"""

from typing import NamedTuple

import numpy as np

from neaf.codec.bitstream.range_coder import Odds, Stream, code_bits, code_flag, code_integer
from neaf.codec.local_kan.format import context
from neaf.codec.local_kan.format import network as prior
from neaf.codec.local_kan.format.context import LAG, Frame, Points
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.network import INPUTS, ZERO_SHARES, Bytes, Tables
from neaf.codec.local_kan.format.signs import WITNESSES, agree, see_sign
from neaf.codec.runtime.kernel import inline, kernel

UNARY = 12  # decisions that the network prices; larger magnitudes escape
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
# An example of a magnitude is the network's inputs and then these. One of a sign has instead, for
# each witness, 0 if its sign was the opposite, 1 if it had none and 2 if it was the same.
QUANTISER, COARSE = INPUTS, INPUTS + 1


class Examples(NamedTuple):
    """Room for every `stride`th thing that a network had to predict."""

    rows: Bytes
    stride: int
    offered: Ints  # one number, which kernels count up

    @staticmethod
    def room(size: int = 0, stride: int = 1) -> "Examples":
        rows = np.empty((-(-size // stride), INPUTS + WITNESSES), np.uint8)
        return Examples(rows, stride, np.zeros(1, np.int64))

    def kept(self) -> Bytes:
        return self.rows[: -(-int(self.offered[0]) // self.stride)]


def transitions(trellis: int) -> Ints:
    """(states, parity): the next state. Odd states use the odd quantiser."""
    own, fed = PARITY_CHECKS[trellis]
    state = np.arange(4 << trellis)[:, None]
    return np.asarray((state ^ (state & 1) * own ^ np.array([0, fed])) >> 1)


@inline
def point_of(index: int, quantiser: int) -> int:
    return max(2 * index - quantiser, 0)


@inline
def decision_slot(logits: int, decision: int) -> np.uint64:
    """The slot for "is the magnitude above `decision`?". From 2 on, two outputs are blended."""
    logit = prior.output(logits, min(decision, 2))
    if decision > 2:
        logit += (prior.output(logits, 3) - logit) * min(decision - 2, 8) >> 3
    return prior.slot(logit)


@inline
def _keep(examples: Examples, seen: Bytes) -> None:
    rows, stride, offered = examples
    if offered[0] % stride == 0 and offered[0] // stride < len(rows):
        for column in range(len(seen)):
            rows[offered[0] // stride, column] = seen[column]
    offered[0] += 1


@inline
def _code_index(stream: Stream, logits: int, shift: int, escapes: Odds, index: int) -> int:
    coarse = 0
    while coarse < UNARY and code_flag(
        stream, int(ZERO_SHARES[decision_slot(logits, coarse)]), int(index >> shift > coarse)
    ):
        coarse += 1
    if coarse == UNARY:
        coarse += abs(code_integer(stream, escapes, (index >> shift) - UNARY))
    return min((coarse << shift) + code_bits(stream, shift, index), MAX_INDEX)


@kernel
def _code_signs(
    stream: Stream,
    frame: Frame,
    tables: Tables,
    block: int,
    channel: int,
    points: Points,
    examples: Examples,
) -> None:
    first, second = tables
    start, stop = frame.at[block], frame.at[block + 1]
    own, previous = (
        points[channel, start:stop],
        points[channel, frame.at[max(block - 1, 0)] : start],
    )
    rows = own, previous, points[max(channel - 1, 0), start : stop if channel else start]
    seen, signs = np.zeros(INPUTS + WITNESSES, np.uint8), np.zeros(WITNESSES, np.int32)
    agreement = 0, 0, 0
    for band in range(frame.tops[block, channel]):
        context.see_band(frame, block, channel, band, seen)
        from_band = prior.band_part(first, seen)
        for n in range(frame.bins[block, band], frame.bins[block, band + 1]):
            point = int(own[np.uint64(n)])
            if not point:
                continue
            see_sign(rows, n, agreement, seen, signs)
            hidden, logit = prior.hidden_layer(first, from_band, seen), 0
            for half in range(2):
                word = prior.output_layer(second, hidden, half)
                for lane in range(4):
                    logit += int(signs[4 * half + lane]) * prior.output(word, lane)
            sign = 2 * code_flag(stream, int(ZERO_SHARES[prior.slot(logit)]), int(point > 0)) - 1
            own[np.uint64(n)] = sign * abs(point)
            agreement = agree(agreement, signs, sign)
            if len(examples.rows):
                for witness in range(WITNESSES):
                    seen[INPUTS + witness] = 1 + sign * signs[witness]
                _keep(examples, seen)


@kernel
def code_points(
    stream: Stream,
    frame: Frame,
    tables: tuple[Tables, Tables],
    moves: Ints,
    escapes: Odds,
    points: Points,
    examples: tuple[Examples, Examples],
) -> None:
    """Write `points` (channels, span), or read them into zeros. Pairs are (magnitudes, signs)."""
    first, second = tables[0]
    memory = context.new_memory(len(points), (frame.at[1:] - frame.at[:-1]).max())
    neighbours, seen, kept = memory[0], np.zeros(INPUTS + 2, np.uint8), examples[0]
    for block in range(len(frame.tops)):
        for channel in range(len(points)):
            context.gather(frame, points, block, channel, memory)
            own, running = points[channel, frame.at[block] :], context.begin(neighbours)
            state, lag = 0, int(frame.hints[block, channel, LAG])
            for band in range(frame.tops[block, channel]):
                context.see_band(frame, block, channel, band, seen)
                from_band = prior.band_part(first, seen)
                for n in range(frame.bins[block, band], frame.bins[block, band + 1]):
                    shift = context.see_bin(running, neighbours, n, lag, seen)
                    hidden = prior.hidden_layer(first, from_band, seen)
                    logits = prior.output_layer(second, hidden, state & 1)
                    known = int(own[np.uint64(n)])
                    index = _code_index(stream, logits, shift, escapes, (abs(known) + 1) >> 1)
                    point = point_of(index, state & 1)
                    own[np.uint64(n)] = -point if known < 0 else point
                    if len(kept.rows):
                        seen[QUANTISER], seen[COARSE] = state & 1, min(index >> shift, UNARY)
                        _keep(kept, seen)
                    running = context.advance(running, neighbours, n, lag, point)
                    state = int(moves[np.uint64(state), index & 1])
            _code_signs(stream, frame, tables[1], block, channel, points, examples[1])
            context.settle(frame, points, block, channel, memory)
