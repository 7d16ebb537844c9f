"""The windowed Fourier layer. On the sample grid it is an orthonormal MDCT with free knots."""

from functools import cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from neaf.codec.local_kan.format.grid import REACHES, Floats, Grid, Ints, Knots
from neaf.codec.runtime.kernel import float_kernel

MAX_STEEPNESS = 8


def slope(progress: NDArray[np.float64], steepness: int) -> NDArray[np.float64]:
    """A window's rise from 0 to 1: the sine window at steepness 0, Vorbis's at the most."""
    progress = np.clip(progress, 0, 1)
    bend = np.sin(np.pi / 2 * progress) ** 2 - progress
    return np.asarray(np.sin(np.pi / 2 * (progress + steepness / MAX_STEEPNESS * bend)))


@cache
def _slope_table(unit: int, steepness: int) -> tuple[Floats, Ints]:
    """(near and far gain, distance from the knot) for all reaches, and where each reach starts."""
    reaches = REACHES * unit // 2
    away = np.concatenate([(np.arange(reach) + 0.5) / (2 * reach) for reach in reaches])
    starts = np.zeros(reaches[-1] + 1, np.int64)
    starts[reaches] = np.cumsum(reaches) - reaches
    gains = np.stack([slope(0.5 + away, steepness), slope(0.5 - away, steepness)])
    return gains.astype(np.float32), starts


class Basis:
    """Signals are (channels, span), with their joins folded in. Spilled ones are not folded, and
    have `grid.overlap_frames` more at each end."""

    def __init__(self, grid: Grid, steepness: int) -> None:
        self.grid, self.steepness = grid, steepness
        self._gains, self._starts = _slope_table(grid.unit, steepness)

    def blocks(self, signal: Floats, length: int, at: Ints, left: Ints, right: Ints) -> Floats:
        """(blocks, channels, length): the coefficients of any blocks of one length, spilled."""
        folded = np.empty((len(at), len(signal), length), np.float32)
        _fold(signal, at + self.grid.overlap_frames, left, right, self._gains, self._starts, folded)
        return _cosine_transform(folded)

    def fold_joins(self, spilled: Floats, knots: Knots) -> Floats:
        spill, signal = self.grid.overlap_frames, spilled.copy()
        self._turn(signal, knots.at[[0, -1]] + spill, knots.reach[[0, -1]], -1)
        return np.ascontiguousarray(signal[:, spill:-spill])

    def unfold_joins(self, signal: Floats, knots: Knots) -> Floats:
        spill = self.grid.overlap_frames
        spilled = np.pad(signal, ((0, 0), (spill, spill)))
        self._turn(spilled, knots.at[[0, -1]] + spill, knots.reach[[0, -1]], 1)
        return spilled

    def analyse(self, signal: Floats, knots: Knots) -> Floats:
        """Turn a signal, in place, into each block's coefficients in the place of its frames."""
        self._turn(signal, knots.at[1:-1], knots.reach[1:-1], -1)
        return _transform_blocks(signal, knots)

    def synthesise(self, coefficients: Floats, knots: Knots) -> Floats:
        """Undo `analyse`, also in place."""
        signal = _transform_blocks(coefficients, knots)
        self._turn(signal, knots.at[1:-1], knots.reach[1:-1], 1)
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
        at = np.arange(length, signal.shape[1], length)
        self._turn(signal, at, np.full_like(at, length // 2), direction)

    def _turn(self, signal: Floats, at: Ints, reach: Ints, direction: int) -> None:
        _turn_knots(signal, at, reach, self._gains, self._starts, np.float32(direction))

    def evaluate(self, coefficients: Floats, knots: Knots, times: NDArray[np.float64]) -> Floats:
        """(times, channels): the layer's sum at ascending times, in frames from its start."""
        values = np.zeros((len(times), len(coefficients)), np.float32)
        times = times + 0.5  # knots lie halfway between samples
        firsts = np.searchsorted(times, knots.at[:-1] - knots.reach[:-1])
        lasts = np.searchsorted(times, knots.at[1:] + knots.reach[1:])
        for block in np.flatnonzero(firsts < lasts):
            (start, stop), reaches = knots.at[block : block + 2], knots.reach[block : block + 2]
            here = times[firsts[block] : lasts[block]]
            window = np.ones(len(here))
            for inside, reach in zip((here - start, stop - here), reaches, strict=True):
                if reach:
                    window *= slope(0.5 + inside / (2 * reach), self.steepness)
            series = _cosine_series(coefficients[:, start:stop], here - start)
            values[firsts[block] : lasts[block]] += window[:, None] * series
        return values


def by_length(lengths: Ints) -> list[tuple[int, Ints]]:
    """The blocks of each length, so that they transform as one batch."""
    return [(length, np.flatnonzero(lengths == length)) for length in set(lengths.tolist())]


def _transform_blocks(values: Floats, knots: Knots) -> Floats:
    for length, which in by_length(knots.lengths):
        blocks = np.empty((len(which), len(values), length), np.float32)
        _exchange(blocks, knots.at[which], values, False)
        _exchange(_cosine_transform(blocks), knots.at[which], values, True)
    return values


def _cosine_transform(blocks: Floats) -> Floats:
    return np.asarray(scipy.fft.dct(blocks, type=4, norm="ortho", overwrite_x=True))


def _cosine_series(coefficients: Floats, times: NDArray[np.float64]) -> Floats:
    """Sum the series on a fine grid by FFT and interpolate: within -100 dB of the direct sum."""
    fineness, taps = 8, np.arange(-2, 4)
    length = coefficients.shape[1]
    fine = length * fineness
    period = scipy.fft.dct(coefficients, type=4, n=fine).T / np.float32(np.sqrt(2 * length))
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
    signal: Floats, at: Ints, left: Ints, right: Ints, gains: Floats, starts: Ints, folded: Floats
) -> None:
    """Mirror each window's tails into its block: evenly at the left knot, oddly at the right."""
    blocks, channels, length = folded.shape
    for block in range(blocks):
        start, before, after = at[block], left[block], right[block]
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
def _turn_knots(
    signal: Floats, at: Ints, reach: Ints, gains: Floats, starts: Ints, direction: np.float32
) -> None:
    """Fold (-1) or unfold (1) in place: a rotation of samples that face each other at a knot."""
    for channel in range(len(signal)):
        for knot in range(len(at)):
            size = reach[knot]
            near, far = gains[0, starts[size] :], gains[1, starts[size] :]
            before, after = signal[channel, at[knot] - size :], signal[channel, at[knot] :]
            for n in range(size):
                mirrored = np.uint64(size - 1 - n)
                odd, even = before[mirrored], after[n]
                before[mirrored] = near[n] * odd + direction * far[n] * even
                after[n] = near[n] * even - direction * far[n] * odd


@float_kernel
def _exchange(blocks: Floats, at: Ints, signal: Floats, put_back: bool) -> None:
    for block in range(len(at)):
        for channel in range(len(signal)):
            apart, within = blocks[block, channel], signal[channel, at[block] :]
            source, target = (apart, within) if put_back else (within, apart)
            for n in range(len(apart)):
                target[n] = source[n]
