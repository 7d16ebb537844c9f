"""Block switching: dynamic programming over halvings, then local moves, on a rate estimate."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.encoder.block_means import under_windows
from neaf.codec.local_kan.encoder.presets import Tuning
from neaf.codec.local_kan.encoder.psychoacoustics import Masking
from neaf.codec.local_kan.format.basis import Basis, by_length
from neaf.codec.local_kan.format.grid import (
    LENGTHS,
    MAX_BLOCK_UNITS,
    OVERLAPS,
    Floats,
    Ints,
    Partition,
)
from neaf.codec.runtime.elementary import rough_log2
from neaf.codec.runtime.kernel import float_kernel, kernel

Costs = NDArray[np.float64]
Blocks = tuple[Ints, Ints, Ints, Ints]  # start, end, left overlap, right overlap

BLOCK_BITS = 14.0  # what a block's side information costs before any scale factors
SCALE_FACTOR_BITS = 14.0  # and what its scale factors add, for each channel
SMEAR_BITS = 0.0025  # per band and unit, for a squared octave of loudness that a block evens out
JOIN_UNITS = 64  # a join's overlap is chosen on blocks of this length
_ALLOWED = np.isin(np.arange(2 * MAX_BLOCK_UNITS + 1), LENGTHS)
_HALVINGS = (2, 4, 8, 16, 32, 64, 128)


class BlockCost:
    """Costs candidate blocks of one signal, in bits."""

    def __init__(
        self, signal: Floats, basis: Basis, masking: Masking, lmbda: float, tuning: Tuning
    ):
        listening = tuning.listening
        self.signal, self.basis, self.grid = signal, basis, basis.grid
        self._weight = masking.weight * np.float32(lmbda * tuning.block_knee)
        self._moments = (
            np.concatenate([masking.loudness, masking.loudness**2]) if listening else None
        )
        self._blur = tuning.bin_blur
        self._block_bits = BLOCK_BITS + listening * SCALE_FACTOR_BITS * len(signal)

    def __call__(self, blocks: Blocks) -> Costs:
        start, end, left, right = blocks
        weight = under_windows(self._weight, self.grid, blocks)
        bins = self.grid.band_bins(end - start)
        costs = np.full(len(start), self._block_bits)
        for length, which in by_length(end - start):
            spectra = self.basis.blocks(
                self.signal, length, start[which], left[which], right[which]
            )
            costs[which] += _spectrum_bits(spectra, weight[which], bins[which[0]], self._blur)
        if self._moments is not None:
            mean, square = np.split(under_windows(self._moments, self.grid, blocks), 2, axis=1)
            smear = np.sum(square - mean**2, axis=(1, 2))
            costs += SMEAR_BITS * smear * (end - start) / self.grid.unit
        return costs


@float_kernel
def _spectrum_bits(spectra: Floats, weight: Floats, bins: Ints, blur: float) -> Costs:
    """A pair goes as it is or as sum and difference, whichever is cheaper in a band."""
    blocks, channels, length = spectra.shape
    costs, power = np.zeros(blocks), np.empty((4, length + 2), np.float32)
    blurred, one, half = np.empty((4, length), np.float32), np.float32(1), np.float32(0.5)
    own, beside = np.float32(1 - 2 * blur), np.float32(blur)
    for block in range(blocks):
        for first in range(0, channels, 2):
            second = min(first + 1, channels - 1)
            a, b = spectra[block, first], spectra[block, second]
            for n in range(length):
                power[0, n + 1], power[1, n + 1] = a[n] * a[n], b[n] * b[n]
            for n in range(length):
                power[2, n + 1] = half * (a[n] + b[n]) ** 2
                power[3, n + 1] = half * (a[n] - b[n]) ** 2
            for axis in range(4):
                row, out = power[axis], blurred[axis]
                row[0], row[length + 1] = row[1], row[length]
                for n in range(length):
                    out[n] = own * row[n + 1] + beside * (row[n] + row[n + 2])
            left, right, mid, side = blurred[0], blurred[1], blurred[2], blurred[3]
            for band in range(len(bins) - 1):
                on_a, on_b = weight[block, first, band], weight[block, second, band]
                on_both, apart, joint = half * (on_a + on_b), np.float32(0), np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    apart += rough_log2((one + on_a * left[n]) * (one + on_b * right[n]))
                    joint += rough_log2((one + on_both * mid[n]) * (one + on_both * side[n]))
                costs[block] += apart / 4 if first == second else min(apart, joint) / 2
    return costs


def choose_partition(
    block_cost: BlockCost, span: int, joins: tuple[int, int], sweeps: int
) -> Partition:
    """`joins` are the overlaps at the chunk's two ends, which its neighbours share."""
    partition = _best_halving(block_cost, span, joins)
    costs = block_cost(partition.blocks) if sweeps else np.zeros(0)
    random = np.random.default_rng(0)
    for _ in range(sweeps):
        for parity in 1, 2:
            partition, costs = _move(block_cost, partition, costs, parity, random)
        partition, costs = _split(block_cost, partition, costs, random)
    return partition


def fit_join(block_cost: BlockCost, room: int) -> int:
    """The overlap for a boundary in the middle of the signal, with `room` frames to each side."""
    overlap = OVERLAPS[OVERLAPS * block_cost.grid.unit <= room] * block_cost.grid.unit // 2
    zero, outer = np.zeros_like(overlap), np.full_like(overlap, overlap[-1])
    before = block_cost((zero, zero + room, outer, overlap))
    return int(
        overlap[np.argmin(before + block_cost((zero + room, zero + 2 * room, overlap, outer)))]
    )


def _best_halving(block_cost: BlockCost, span: int, joins: tuple[int, int]) -> Partition:
    """Blocks of 2**k units, each costed as if its neighbours were as long as itself."""
    unit = block_cost.grid.unit
    sizes = [units * unit for units in _HALVINGS]
    origin = span % (JOIN_UNITS * unit) if joins[1] else 0  # a long block must end at a join
    starts = [np.arange(origin % size, span - size + 1, size) for size in sizes]
    start = np.concatenate(starts)
    end = start + np.repeat(sizes, [len(each) for each in starts])
    left = np.where(start == 0, joins[0], (end - start) // 2)
    right = np.where(end == span, joins[1], (end - start) // 2)
    margin = block_cost.grid.overlap_frames  # the signal goes no further past the chunk's ends
    left = np.where(left > start + margin, margin, left)
    right = np.where(right > span - end + margin, margin, right)
    fits = left + right <= end - start
    start, end, left, right = start[fits], end[fits], left[fits], right[fits]
    bounds = (
        _cheapest_path(start // unit, end // unit, block_cost((start, end, left, right))) * unit
    )
    lengths = np.diff(bounds)
    return Partition(
        bounds, np.array([joins[0], *np.minimum(lengths[1:], lengths[:-1]) // 2, joins[1]])
    )


def _cheapest_path(start: Ints, end: Ints, costs: Costs) -> Ints:
    order, best = np.argsort(start, kind="stable"), np.full(end.max() + 1, np.inf)
    previous = np.zeros(len(best), np.int64)
    best[0] = 0
    _relax(start[order], end[order], costs[order], best, previous)
    path = [len(best) - 1]
    while path[-1]:
        path.append(previous[path[-1]])
    return np.array(path[::-1])


@kernel
def _relax(start: Ints, end: Ints, costs: Costs, best: Costs, previous: Ints) -> None:
    for edge in range(len(start)):
        if best[start[edge]] + costs[edge] < best[end[edge]]:
            best[end[edge]], previous[end[edge]] = best[start[edge]] + costs[edge], start[edge]


def _possible(blocks: Blocks, unit: int) -> NDArray[np.bool_]:
    start, end, left, right = blocks
    return np.asarray(_ALLOWED[np.maximum(end - start, 0) // unit] & (left + right <= end - start))


def _widest(room: Ints, unit: int) -> Ints:
    """The index of the largest overlap that fits in `room` frames."""
    return np.maximum(np.searchsorted(OVERLAPS * unit // 2, room, side="right") - 1, 0)


def _side_costs(block_cost: BlockCost, *sides: Blocks) -> Costs:
    """(sides, ...): the cost of each side's blocks; infinite wherever any side cannot be coded."""
    possible = np.all([_possible(side, block_cost.grid.unit) for side in sides], axis=0)
    start, end, left, right = (
        np.concatenate([np.broadcast_to(part, possible.shape)[possible] for part in parts])
        for parts in zip(*sides, strict=True)
    )
    costs = np.full((len(sides), *possible.shape), np.inf)
    costs[:, possible] = block_cost((start, end, left, right)).reshape(len(sides), -1)
    return costs


def _move(
    block_cost: BlockCost,
    partition: Partition,
    costs: Costs,
    parity: int,
    random: np.random.Generator,
) -> tuple[Partition, Costs]:
    """Try every other boundary wider, narrower, earlier, later and gone; its neighbours stay."""
    unit, bounds, overlap, costs = (
        block_cost.grid.unit,
        partition.bounds.copy(),
        partition.overlap.copy(),
        costs.copy(),
    )
    boundary = np.arange(parity, len(bounds) - 1, 2)
    start, end, left, right = (
        bounds[boundary - 1],
        bounds[boundary + 1],
        overlap[boundary - 1],
        overlap[boundary + 1],
    )
    stride = random.uniform(0.1, 0.5, len(boundary)) * np.minimum(
        bounds[boundary] - start, end - bounds[boundary]
    )
    earlier = _nearest_cut(start, end, bounds[boundary] - stride, start, bounds[boundary], unit)
    later = _nearest_cut(start, end, bounds[boundary] + stride, bounds[boundary], end, unit)
    place = np.stack([bounds[boundary], bounds[boundary], earlier, later])
    rung = _widest(overlap[boundary], unit) + np.outer(
        [1, -1, 0, 0], random.integers(1, 4, len(boundary))
    )
    rung = np.clip(rung, 1, _widest(np.minimum(place - start - left, end - place - right), unit))
    width = OVERLAPS[rung] * unit // 2
    place = np.where((place == bounds[boundary]) & (width == overlap[boundary]), start, place)
    tried = _side_costs(block_cost, (start, place, left, width), (place, end, width, right))
    merged = _side_costs(block_cost, (start, end, left, right))[0]
    choice = np.argmin([*tried.sum(axis=0), merged, costs[boundary - 1] + costs[boundary]], axis=0)
    moved, gone = np.flatnonzero(choice < len(place)), choice == len(place)
    how = choice[moved], moved
    bounds[boundary[moved]], overlap[boundary[moved]] = place[how], width[how]
    costs[boundary[moved] - 1], costs[boundary[moved]] = tried[0][how], tried[1][how]
    costs[boundary[gone] - 1] = merged[gone]
    kept = Partition(np.delete(bounds, boundary[gone]), np.delete(overlap, boundary[gone]))
    return kept, np.delete(costs, boundary[gone])


def _split(
    block_cost: BlockCost, partition: Partition, costs: Costs, random: np.random.Generator
) -> tuple[Partition, Costs]:
    """Try one more boundary inside each block."""
    unit = block_cost.grid.unit
    start, end, left, right = partition.blocks
    wanted = start + left + random.uniform(0.3, 0.7, len(start)) * (end - right - start - left)
    place = _nearest_cut(start, end, wanted, start + left, end - right, unit)
    width = (
        OVERLAPS[_widest(np.minimum(place - start - left, end - place - right), unit)] * unit // 2
    )
    first, second = _side_costs(block_cost, (start, place, left, width), (place, end, width, right))
    split = np.flatnonzero((first + second < costs) & (width > 0))
    costs = costs.copy()
    costs[split] = first[split]
    bounds = np.insert(partition.bounds, split + 1, place[split])
    overlap = np.insert(partition.overlap, split + 1, width[split])
    return Partition(bounds, overlap), np.insert(costs, split + 1, second[split])


def _nearest_cut(start: Ints, end: Ints, wanted: Costs, low: Ints, high: Ints, unit: int) -> Ints:
    """The cut nearest `wanted`, strictly between `low` and `high`, that leaves allowed lengths."""
    cuts = start[:, None] + LENGTHS * unit
    allowed = _ALLOWED[np.maximum(end[:, None] - cuts, 0) // unit]
    allowed &= (cuts > low[:, None]) & (cuts < high[:, None])
    nearest = np.argmin(np.where(allowed, np.abs(cuts - wanted[:, None]), np.inf), axis=1)
    return np.where(allowed.any(axis=1), start + LENGTHS[nearest] * unit, start)
