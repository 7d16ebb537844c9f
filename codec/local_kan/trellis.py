"""Choosing the coefficients: the path through the trellis with the least bits plus distortion."""

import numpy as np

from neaf.codec.kernel import inline, kernel
from neaf.codec.local_kan import context
from neaf.codec.local_kan.coefficients import MAX_INDEX, Frame, point_of
from neaf.codec.local_kan.context import UNARY, Bytes, Points
from neaf.codec.local_kan.grid import AMPLITUDES, Floats, Ints
from neaf.codec.local_kan.prior import DECISION_BITS, INPUTS, Tables

_ESCAPE_BITS = np.float32(6)
# An example for the network is its inputs, then these.
QUANTISER, COARSE = INPUTS, INPUTS + 1


@inline
def _index_bits(logits: int, shift: int, index: int) -> tuple[np.float32, np.float32]:
    """The bits of `index` and of the next one up, signs included, less what all indices cost."""
    coarse, passed = min(index >> shift, UNARY), np.float32(0)
    for decision in range(coarse):
        passed += DECISION_BITS[context.logit_slot(logits, decision), 1]
    if coarse == UNARY:
        return passed + _ESCAPE_BITS, passed + _ESCAPE_BITS
    slot = context.logit_slot(logits, coarse)
    own = above = passed + DECISION_BITS[slot, 0]
    if (index + 1) >> shift > coarse:
        above = passed + DECISION_BITS[slot, 1]
        above += DECISION_BITS[context.logit_slot(logits, coarse + 1), 0]
    return own + np.float32(index > 0), above + np.float32(1)


@inline
def _offer(
    logits: int,
    shift: int,
    quantiser: int,
    size: np.float32,
    price: np.float32,
    penalty: np.float32,
    costs: Floats,
    indices: Points,
) -> None:
    """One quantiser's best index of each parity, for a coefficient of `size` steps."""
    below = min(int((size + np.float32(quantiser)) * np.float32(0.5)), MAX_INDEX - 1)
    own_bits, above_bits = _index_bits(logits, shift, below)
    miss = size - np.float32(point_of(below, quantiser))
    own = price * miss * miss + own_bits + (penalty if below else np.float32(0))
    miss = size - np.float32(point_of(below + 1, quantiser))
    above = price * miss * miss + above_bits + penalty
    odd, even = 2 * quantiser + (below & 1), 2 * quantiser + 1 - (below & 1)
    costs[odd], indices[odd], costs[even], indices[even] = own, below, above, below + 1
    if below == 1:
        silent = price * size * size + DECISION_BITS[context.logit_slot(logits, 0), 0]
        if silent < above:
            costs[even], indices[even] = silent, 0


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
def choose_points(
    frame: Frame,
    tables: Tables,
    moves: Ints,
    target: Floats,
    weight: Floats,
    dead_zone: float,
    penalty: float,
    guess: Points,
) -> Points:
    """Quantise `target` (channels, span); `weight` is the bits that a squared error is worth.

    Earlier blocks give exact contexts. Lower bins of the same block are not chosen yet, so `guess`
    stands in for them, or plain rounding if it is empty.
    """
    unit, at, bins, tops, steps = frame
    first, second = tables
    points, longest = np.zeros(target.shape, np.int32), np.diff(at).max()
    memory = context.new_memory(len(points), longest)
    neighbours, seen = memory[0], np.zeros(INPUTS, np.uint8)
    sources = np.empty_like(moves)
    for state in range(len(moves)):
        sources[moves[state, 0], 0] = sources[moves[state, 1], 1] = state
    costs, totals = np.zeros(4, np.float32), np.zeros((2, len(moves)), np.float32)
    indices, parities = np.zeros((longest, 4), np.int32), np.zeros((longest, len(moves)), np.uint8)
    for block in range(len(tops)):
        for channel in range(len(points)):
            top, start = bins[block, tops[block, channel]], at[block]
            context.gather(points, at, block, channel, top, memory)
            wanted, running = target[channel, start:], context.begin(neighbours)
            totals[0, :] = 1e6
            totals[0, 0] = 0
            for band in range(tops[block, channel]):
                place = block, channel, band
                from_band = context.see_band(first, steps, tops, at, unit, place, seen)
                step = AMPLITUDES[steps[place]]
                per_step, price = np.float32(1) / step, np.float32(weight[place] * step * step)
                for n in range(bins[block, band], bins[block, band + 1]):
                    shift = context.see_bin(running, neighbours, n, seen)
                    hidden = context.hidden_layer(first, from_band, seen)
                    size = min(abs(wanted[np.uint64(n)]) * per_step, np.float32(2 * MAX_INDEX))
                    for quantiser in range(2):
                        logits = context.output_layer(second, hidden, quantiser)
                        row = indices[np.uint64(n)]
                        _offer(
                            logits, shift, quantiser, size, price, np.float32(penalty), costs, row
                        )
                    _extend(sources, costs, totals[n & 1], totals[~n & 1], parities[np.uint64(n)])
                    likely = int(size + np.float32(0.5)) if size > dead_zone else 0
                    if len(guess):
                        likely = int(guess[channel, start + n])
                    running = context.advance(running, neighbours, n, likely)
            state = int(np.argmin(totals[top & 1]))
            for n in range(top - 1, -1, -1):
                parity = int(parities[np.uint64(n), np.uint64(state)])
                state = sources[np.uint64(state), parity]
                point = point_of(int(indices[np.uint64(n), 2 * (state & 1) + parity]), state & 1)
                points[channel, start + n] = -point if wanted[np.uint64(n)] < 0 else point
            context.settle(points, at, block, channel, top, memory)
    return points


@kernel
def collect_examples(
    frame: Frame, tables: Tables, moves: Ints, points: Points, stride: int
) -> Bytes:
    """What the network saw of every `stride`th coefficient, and what it had to predict."""
    unit, at, bins, tops, steps = frame
    memory = context.new_memory(len(points), np.diff(at).max())
    neighbours, seen = memory[0], np.zeros(COARSE + 1, np.uint8)
    examples, count, wait = np.zeros((points.size // stride + 1, len(seen)), np.uint8), 0, 0
    for block in range(len(tops)):
        for channel in range(len(points)):
            top = bins[block, tops[block, channel]]
            context.gather(points, at, block, channel, top, memory)
            own, running, state = points[channel, at[block] :], context.begin(neighbours), 0
            for band in range(tops[block, channel]):
                context.see_band(tables[0], steps, tops, at, unit, (block, channel, band), seen)
                for n in range(bins[block, band], bins[block, band + 1]):
                    index = (abs(int(own[n])) + 1) >> 1
                    if wait == 0:
                        shift = context.see_bin(running, neighbours, n, seen)
                        seen[QUANTISER], seen[COARSE] = state & 1, min(index >> shift, UNARY)
                        for column in range(len(seen)):
                            examples[count, column] = seen[column]
                        count, wait = count + 1, stride
                    wait -= 1
                    running = context.advance(running, neighbours, n, int(own[n]))
                    state = moves[state, index & 1]
            context.settle(points, at, block, channel, top, memory)
    return examples[:count]
