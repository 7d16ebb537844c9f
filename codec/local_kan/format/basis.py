"""The windowed Fourier layer. On the sample grid it is an orthonormal MDCT with free boundaries."""

from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.fftpack import dct  # scipy.fft's has more overhead than a short block has work

from neaf.codec.local_kan.format.grid import OVERLAPS, Floats, Grid, Ints, Partition
from neaf.codec.runtime.kernel import float_kernel

MAX_STEEPNESS = 8


def slope(progress: NDArray[np.float64], steepness: int) -> NDArray[np.float64]:
    """A window's rise from 0 to 1: the sine window at steepness 0, Vorbis's at the most."""
    progress = np.clip(progress, 0, 1)
    bend = np.sin(np.pi / 2 * progress) ** 2 - progress
    return np.asarray(np.sin(np.pi / 2 * (progress + steepness / MAX_STEEPNESS * bend)))


@cache
def _slope_table(unit: int, steepness: int) -> tuple[Floats, Ints]:
    """(near and far gain, distance from the boundary) for all overlaps, and where each starts."""
    overlaps = OVERLAPS * unit // 2
    away = np.concatenate([(np.arange(overlap) + 0.5) / (2 * overlap) for overlap in overlaps])
    starts = np.zeros(overlaps[-1] + 1, np.int64)
    starts[overlaps] = np.cumsum(overlaps) - overlaps
    gains = np.stack([slope(0.5 + away, steepness), slope(0.5 - away, steepness)])
    return gains.astype(np.float32), starts


class Basis:
    """Signals are (channels, span), with their joins folded in. Extended ones are not folded, and
    have `grid.overlap_frames` more at each end."""

    def __init__(self, grid: Grid, steepness: int) -> None:
        self.grid, self.steepness = grid, steepness
        self._gains, self._starts = _slope_table(grid.unit, steepness)

    def blocks(self, signal: Floats, length: int, bounds: Ints, left: Ints, right: Ints) -> Floats:
        """(blocks, channels, length): the coefficients of any blocks of one length, extended."""
        folded = np.empty((len(bounds), len(signal), length), np.float32)
        _fold(
            signal,
            bounds + self.grid.overlap_frames,
            left,
            right,
            self._gains,
            self._starts,
            folded,
        )
        return _cosine_transform(folded)

    def fold_joins(self, extended: Floats, partition: Partition) -> Floats:
        margin, signal = self.grid.overlap_frames, extended.copy()
        self._turn(signal, partition.bounds[[0, -1]] + margin, partition.overlap[[0, -1]], -1)
        return np.ascontiguousarray(signal[:, margin:-margin])

    def unfold_joins(self, signal: Floats, partition: Partition) -> Floats:
        margin = self.grid.overlap_frames
        extended = np.pad(signal, ((0, 0), (margin, margin)))
        self._turn(extended, partition.bounds[[0, -1]] + margin, partition.overlap[[0, -1]], 1)
        return extended

    def analyse(self, signal: Floats, partition: Partition) -> Floats:
        """Turn a signal, in place, into each block's coefficients in the place of its frames."""
        self._turn(signal, partition.bounds[1:-1], partition.overlap[1:-1], -1)
        return _transform_blocks(signal, partition)

    def synthesise(self, coefficients: Floats, partition: Partition) -> Floats:
        """Undo `analyse`, also in place."""
        signal = _transform_blocks(coefficients, partition)
        self._turn(signal, partition.bounds[1:-1], partition.overlap[1:-1], 1)
        return signal

    def to_short(self, signal: Floats, length: int) -> Floats:
        """`analyse` for blocks of one length that overlap fully: (channels, blocks, length)."""
        self._turn_evenly(signal, length, -1)
        return _cosine_transform(signal.reshape(len(signal), -1, length))

    def from_short(self, spectra: Floats) -> Floats:
        signal = _cosine_transform(spectra).reshape(len(spectra), -1)
        self._turn_evenly(signal, spectra.shape[2], 1)
        return signal

    def _turn_evenly(self, signal: Floats, length: int, direction: int) -> None:
        bounds = np.arange(length, signal.shape[1], length)
        self._turn(signal, bounds, np.full_like(bounds, length // 2), direction)

    def _turn(self, signal: Floats, bounds: Ints, overlap: Ints, direction: int) -> None:
        _turn_boundaries(signal, bounds, overlap, self._gains, self._starts, np.float32(direction))

    def evaluate(
        self, coefficients: Floats, partition: Partition, times: NDArray[np.float64]
    ) -> Floats:
        """(times, channels): the layer's sum at ascending times, in frames from its start."""
        values = np.zeros((len(times), len(coefficients)), np.float32)
        times = times + 0.5  # block boundaries lie halfway between samples
        firsts = np.searchsorted(times, partition.bounds[:-1] - partition.overlap[:-1])
        lasts = np.searchsorted(times, partition.bounds[1:] + partition.overlap[1:])
        for block in np.flatnonzero(firsts < lasts):
            (start, stop), overlaps = (
                partition.bounds[block : block + 2],
                partition.overlap[block : block + 2],
            )
            here = times[firsts[block] : lasts[block]]
            window = np.ones(len(here))
            for inside, overlap in zip((here - start, stop - here), overlaps, strict=True):
                if overlap:
                    window *= slope(0.5 + inside / (2 * overlap), self.steepness)
            series = _cosine_series(coefficients[:, start:stop], here - start)
            values[firsts[block] : lasts[block]] += window[:, None] * series
        return values


def by_length(lengths: Ints) -> list[tuple[int, Ints]]:
    """The blocks of each length, so that they transform as one batch."""
    order = np.argsort(lengths, kind="stable")
    ends = [0, *(np.flatnonzero(np.diff(lengths[order])) + 1).tolist(), len(order)]
    return [(int(lengths[order[a]]), order[a:b]) for a, b in pairwise(ends) if a < b]


def _transform_blocks(values: Floats, partition: Partition) -> Floats:
    for length, which in by_length(partition.lengths):
        blocks = np.empty((len(which), len(values), length), np.float32)
        _exchange(blocks, partition.bounds[which], values, False)
        _exchange(_cosine_transform(blocks), partition.bounds[which], values, True)
    return values


def _cosine_transform(blocks: Floats) -> Floats:
    return np.asarray(dct(blocks, type=4, norm="ortho", overwrite_x=True))


def _cosine_series(coefficients: Floats, times: NDArray[np.float64]) -> Floats:
    """Sum the series on a fine grid by FFT and interpolate: within -100 dB of the direct sum."""
    fineness, taps = 8, np.arange(-2, 4)
    length = coefficients.shape[1]
    fine = length * fineness
    period = dct(coefficients, type=4, n=fine).T / np.float32(np.sqrt(2 * length))
    period = np.concatenate([period, -period[::-1], -period, period[::-1]])
    place = times * fineness - 0.5
    below = np.floor(place).astype(np.int64)
    fraction = (place - below).astype(np.float32)
    values = np.zeros((len(times), len(coefficients)), np.float32)
    for tap in taps:
        lagrange = np.prod([(fraction - other) / (tap - other) for other in taps[taps != tap]], 0)
        values += lagrange[:, None] * period.take(below + tap, axis=0, mode="wrap")
    return values


@float_kernel
def _fold(
    signal: Floats,
    bounds: Ints,
    left: Ints,
    right: Ints,
    gains: Floats,
    starts: Ints,
    folded: Floats,
) -> None:
    """Mirror each window's tails into its block: evenly at its left, oddly at its right."""
    blocks, channels, length = folded.shape
    for block in range(blocks):
        start, before, after = bounds[block], left[block], right[block]
        for channel in range(channels):
            inside, out = signal[channel, start : start + length], folded[block, channel]
            for n in range(length):
                out[n] = inside[n]
            near, far = gains[0, starts[before] :], gains[1, starts[before] :]
            outside = signal[channel, start - before : start]
            for n in range(before):
                out[n] = near[n] * inside[n] + far[n] * outside[np.uint64(before - 1 - n)]
            near, far = gains[0, starts[after] :], gains[1, starts[after] :]
            outside = signal[channel, start + length :]
            for n in range(after):
                mirrored = np.uint64(length - 1 - n)
                out[mirrored] = near[n] * inside[mirrored] - far[n] * outside[n]


@float_kernel
def _turn_boundaries(
    signal: Floats, bounds: Ints, overlap: Ints, gains: Floats, starts: Ints, direction: np.float32
) -> None:
    """Fold (-1) or unfold (1) in place: rotate the samples that face each other at a boundary."""
    for channel in range(len(signal)):
        for boundary in range(len(bounds)):
            size = overlap[boundary]
            near, far = gains[0, starts[size] :], gains[1, starts[size] :]
            before, after = (
                signal[channel, bounds[boundary] - size :],
                signal[channel, bounds[boundary] :],
            )
            for n in range(size):
                mirrored = np.uint64(size - 1 - n)
                odd, even = before[mirrored], after[n]
                before[mirrored] = near[n] * odd + direction * far[n] * even
                after[n] = near[n] * even - direction * far[n] * odd


@float_kernel
def _exchange(blocks: Floats, bounds: Ints, signal: Floats, put_back: bool) -> None:
    for block in range(len(bounds)):
        for channel in range(len(signal)):
            apart, within = blocks[block, channel], signal[channel, bounds[block] :]
            source, target = (apart, within) if put_back else (within, apart)
            for n in range(len(apart)):
                target[n] = source[n]
