"""Fitting the knots: dynamic programming over halvings, then local moves, on a rate estimate."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.encoder.psychoacoustics import Masking, under_windows
from neaf.codec.local_kan.format.basis import Basis, by_length
from neaf.codec.local_kan.format.grid import LENGTHS, MAX_BLOCK_UNITS, REACHES, Floats, Ints, Knots
from neaf.codec.local_kan.format.logarithms import rough_log2
from neaf.codec.runtime.kernel import float_kernel, kernel

Costs = NDArray[np.float64]
Blocks = tuple[Ints, Ints, Ints, Ints]  # start, end, left reach, right reach

KNOT_BITS = 14.0  # what a block's side information costs before any levels
LEVEL_BITS = 22.0  # and what its levels add, for each channel
SMEAR_BITS = 0.0061  # per band and unit, for a squared octave of loudness that a block evens out
# For (tune=waveform, tune=listening): scales weighted energy so that log2(1 + x) / 2 follows
# bits plus distortion.
SHARPNESS = 4.0, 9.3
# For tune=waveform, each neighbour's share in a bin's power. The coder knows the envelope only, so
# a coefficient that is small by chance saves it nothing.
BIN_BLUR = 0.125
_AXES = np.array([[1, 0], [0, 1], [0.5**0.5] * 2, [0.5**0.5, -(0.5**0.5)]], np.float32)
_HALVINGS = (2, 4, 8, 16, 32, 64, 128)


class Judge:
    """Prices candidate blocks of one signal, in bits."""

    def __init__(
        self, signal: Floats, basis: Basis, masking: Masking, price: float, listening: bool
    ):
        self.signal, self.basis, self.grid = signal, basis, basis.grid
        self._weight = masking.weight * np.float32(price * SHARPNESS[listening])
        self._moments = (
            np.concatenate([masking.loudness, masking.loudness**2]) if listening else None
        )
        self._bits = _spectrum_bits if listening else _blurred_bits
        self._block_bits = KNOT_BITS + listening * LEVEL_BITS * len(signal)

    def __call__(self, blocks: Blocks) -> Costs:
        start, end, left, right = blocks
        weight = under_windows(self._weight, self.grid, blocks)
        bins = self.grid.band_bins(end - start)
        costs = np.full(len(start), self._block_bits)
        for length, which in by_length(end - start):
            spectra = self.basis.blocks(
                self.signal, length, start[which], left[which], right[which]
            )
            costs[which] += self._bits(spectra, weight[which], bins[which[0]])
        if self._moments is not None:
            mean, square = np.split(under_windows(self._moments, self.grid, blocks), 2, axis=1)
            smear = np.sum(square - mean**2, axis=(1, 2))
            costs += SMEAR_BITS * smear * (end - start) / self.grid.unit
        return costs


@float_kernel
def _spectrum_bits(spectra: Floats, weight: Floats, bins: Ints) -> Costs:
    """A pair goes as it is or as sum and difference, whichever is cheaper in a band."""
    blocks, channels, _ = spectra.shape
    costs, one = np.zeros(blocks), np.float32(1)
    for block in range(blocks):
        for first in range(0, channels, 2):
            second = min(first + 1, channels - 1)
            a, b = spectra[block, first], spectra[block, second]
            for band in range(len(bins) - 1):
                low, high = np.uint64(bins[band]), np.uint64(bins[band + 1])
                on_a, on_b = weight[block, first, band], weight[block, second, band]
                on_both = (on_a + on_b) * np.float32(0.25)
                apart = joint = np.float32(0)
                if first == second:
                    for n in range(low, high):
                        apart += rough_log2(one + on_a * a[n] * a[n])
                    joint = apart
                else:
                    for n in range(low, high):
                        x, y = a[n], b[n]
                        apart += rough_log2((one + on_a * x * x) * (one + on_b * y * y))
                        x, y = x + y, x - y
                        joint += rough_log2((one + on_both * x * x) * (one + on_both * y * y))
                costs[block] += min(apart, joint) / 2
    return costs


@float_kernel
def _blurred_bits(spectra: Floats, weight: Floats, bins: Ints) -> Costs:
    """`_spectrum_bits` on a blurred spectrum, where all weights in a block are alike."""
    blocks, channels, length = spectra.shape
    costs, power = np.zeros(blocks), np.empty(length + 2, np.float32)
    own, beside = np.float32(1 - 2 * BIN_BLUR), np.float32(BIN_BLUR)
    ways = np.empty((2, len(bins) - 1), np.float32)  # as it is, and as sum and difference
    for block in range(blocks):
        for first in range(0, channels, 2):
            second = min(first + 1, channels - 1)
            a, b, price = spectra[block, first], spectra[block, second], weight[block, 0, 0]
            ways[:] = 0
            for axis in range(1 if first == second else len(_AXES)):
                for n in range(length):
                    power[n + 1] = price * (_AXES[axis, 0] * a[n] + _AXES[axis, 1] * b[n]) ** 2
                power[0], power[-1] = power[1], power[-2]
                below, here, above = power[:-2], power[1:-1], power[2:]
                for band in range(len(bins) - 1):
                    total = np.float32(0)
                    for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                        blurred = own * here[n] + beside * (below[n] + above[n])
                        total += rough_log2(np.float32(1) + blurred)
                    ways[axis >> 1, band] += total
            for apart, joint in zip(ways[0], ways[1]):  # noqa: B905, as numba has no `strict`
                costs[block] += (apart if first == second else min(apart, joint)) / 2
    return costs


def fit_knots(judge: Judge, span: int, joins: tuple[int, int], sweeps: int) -> Knots:
    """`joins` are the reaches at the chunk's two ends, which its neighbours share."""
    knots = _best_halving(judge, span, joins)
    costs = judge(knots.blocks) if sweeps else np.zeros(0)
    random = np.random.default_rng(0)
    for _ in range(sweeps):
        for parity in 1, 2:
            knots, costs = _move(judge, knots, costs, parity, random)
        knots, costs = _split(judge, knots, costs, random)
    return knots


def fit_join(judge: Judge, room: int) -> int:
    """The reach for a knot in the middle of the judge's signal, with `room` frames to each side."""
    reach = REACHES[REACHES * judge.grid.unit <= room] * judge.grid.unit // 2
    zero, outer = np.zeros_like(reach), np.full_like(reach, reach[-1])
    before = judge((zero, zero + room, outer, reach))
    return int(reach[np.argmin(before + judge((zero + room, zero + 2 * room, reach, outer)))])


def _best_halving(judge: Judge, span: int, joins: tuple[int, int]) -> Knots:
    """Blocks of 2**k units, each priced as if its neighbours were as long as itself."""
    unit = judge.grid.unit
    sizes = [units * unit for units in _HALVINGS]
    starts = [np.arange(0, span - size + 1, size) for size in sizes]
    start = np.concatenate(starts)
    end = start + np.repeat(sizes, [len(each) for each in starts])
    left = np.where(start == 0, joins[0], (end - start) // 2)
    right = np.where(end == span, joins[1], (end - start) // 2)
    fits = left + right <= end - start
    start, end, left, right = start[fits], end[fits], left[fits], right[fits]
    at = _cheapest_path(start // unit, end // unit, judge((start, end, left, right))) * unit
    lengths = np.diff(at)
    return Knots(at, np.array([joins[0], *np.minimum(lengths[1:], lengths[:-1]) // 2, joins[1]]))


@kernel
def _cheapest_path(start: Ints, end: Ints, costs: Costs) -> Ints:
    best = np.full(end.max() + 1, np.inf)
    previous = np.zeros(len(best), np.int64)
    best[0] = 0
    for edge in np.argsort(start, kind="mergesort"):
        if best[start[edge]] + costs[edge] < best[end[edge]]:
            best[end[edge]] = best[start[edge]] + costs[edge]
            previous[end[edge]] = start[edge]
    path = [len(best) - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    return np.array(path[::-1])


def _possible(blocks: Blocks, unit: int) -> NDArray[np.bool_]:
    start, end, left, right = blocks
    return np.asarray(np.isin((end - start) // unit, LENGTHS) & (left + right <= end - start))


def _widest(room: Ints, unit: int) -> Ints:
    """The index of the largest reach that fits in `room` frames."""
    return np.maximum(np.searchsorted(REACHES * unit // 2, room, side="right") - 1, 0)


def _price(judge: Judge, *sides: Blocks) -> Costs:
    """(sides, ...): the cost of each side's blocks; infinite wherever any side cannot be coded."""
    possible = np.all([_possible(side, judge.grid.unit) for side in sides], axis=0)
    start, end, left, right = (
        np.concatenate([np.broadcast_to(part, possible.shape)[possible] for part in parts])
        for parts in zip(*sides, strict=True)
    )
    costs = np.full((len(sides), *possible.shape), np.inf)
    costs[:, possible] = judge((start, end, left, right)).reshape(len(sides), -1)
    return costs


def _move(
    judge: Judge, knots: Knots, costs: Costs, parity: int, random: np.random.Generator
) -> tuple[Knots, Costs]:
    """Try every other knot wider, narrower, earlier, later and gone, while its neighbours stay."""
    unit, at, reach, costs = judge.grid.unit, knots.at.copy(), knots.reach.copy(), costs.copy()
    knot = np.arange(parity, len(at) - 1, 2)
    start, end, left, right = at[knot - 1], at[knot + 1], reach[knot - 1], reach[knot + 1]
    stride = random.uniform(0.1, 0.5, len(knot)) * np.minimum(at[knot] - start, end - at[knot])
    earlier = _nearest_cut(start, end, at[knot] - stride, start, at[knot], unit)
    later = _nearest_cut(start, end, at[knot] + stride, at[knot], end, unit)
    place = np.stack([at[knot], at[knot], earlier, later])
    rung = _widest(reach[knot], unit) + np.outer([1, -1, 0, 0], random.integers(1, 4, len(knot)))
    rung = np.clip(rung, 1, _widest(np.minimum(place - start - left, end - place - right), unit))
    width = REACHES[rung] * unit // 2
    place = np.where((place == at[knot]) & (width == reach[knot]), start, place)
    tried = _price(judge, (start, place, left, width), (place, end, width, right))
    merged = _price(judge, (start, end, left, right))[0]
    choice = np.argmin([*tried.sum(axis=0), merged, costs[knot - 1] + costs[knot]], axis=0)
    moved, gone = np.flatnonzero(choice < len(place)), choice == len(place)
    how = choice[moved], moved
    at[knot[moved]], reach[knot[moved]] = place[how], width[how]
    costs[knot[moved] - 1], costs[knot[moved]] = tried[0][how], tried[1][how]
    costs[knot[gone] - 1] = merged[gone]
    kept = Knots(np.delete(at, knot[gone]), np.delete(reach, knot[gone]))
    return kept, np.delete(costs, knot[gone])


def _split(
    judge: Judge, knots: Knots, costs: Costs, random: np.random.Generator
) -> tuple[Knots, Costs]:
    """Try one more knot inside each block."""
    unit = judge.grid.unit
    start, end, left, right = knots.blocks
    wanted = start + left + random.uniform(0.3, 0.7, len(start)) * (end - right - start - left)
    place = _nearest_cut(start, end, wanted, start + left, end - right, unit)
    width = (
        REACHES[_widest(np.minimum(place - start - left, end - place - right), unit)] * unit // 2
    )
    first, second = _price(judge, (start, place, left, width), (place, end, width, right))
    split = np.flatnonzero((first + second < costs) & (width > 0))
    costs = costs.copy()
    costs[split] = first[split]
    at = np.insert(knots.at, split + 1, place[split])
    reach = np.insert(knots.reach, split + 1, width[split])
    return Knots(at, reach), np.insert(costs, split + 1, second[split])


_ALLOWED = np.isin(np.arange(2 * MAX_BLOCK_UNITS + 1), LENGTHS)


def _nearest_cut(start: Ints, end: Ints, wanted: Costs, low: Ints, high: Ints, unit: int) -> Ints:
    """The knot nearest `wanted`, strictly between `low` and `high`, that leaves allowed lengths."""
    cuts = start[:, None] + LENGTHS * unit
    allowed = _ALLOWED[np.maximum(end[:, None] - cuts, 0) // unit]
    allowed &= (cuts > low[:, None]) & (cuts < high[:, None])
    nearest = np.argmin(np.where(allowed, np.abs(cuts - wanted[:, None]), np.inf), axis=1)
    return np.where(allowed.any(axis=1), start + LENGTHS[nearest] * unit, start)
