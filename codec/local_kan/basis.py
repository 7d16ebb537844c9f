"""The windowed Fourier layer. On the sample grid it is an orthonormal MDCT with free knots."""

from functools import cache

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from neaf.codec.kernel import float_kernel
from neaf.codec.local_kan.grid import REACHES, Floats, Grid, Ints, Knots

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
    """Signals are (channels, frames), with `grid.spill_frames` more at each end of the span."""

    def __init__(self, grid: Grid, steepness: int) -> None:
        self.grid, self.steepness = grid, steepness
        self._gains, self._starts = _slope_table(grid.unit, steepness)

    def blocks(self, signal: Floats, length: int, at: Ints, left: Ints, right: Ints) -> Floats:
        """(blocks, channels, length): the coefficients of any blocks of one length."""
        folded = np.empty((len(at), len(signal), length), np.float32)
        _fold(signal, at + self.grid.spill_frames, left, right, self._gains, self._starts, folded)
        return _cosine_transform(folded)

    def analyse(self, signal: Floats, knots: Knots) -> Floats:
        """(channels, span): each block's coefficients, in the place of its frames."""
        coefficients = np.empty((len(signal), knots.at[-1]), np.float32)
        for length, which in by_length(knots.lengths):
            at = knots.at[which]
            blocks = self.blocks(signal, length, at, knots.reach[which], knots.reach[which + 1])
            _place(blocks, at, coefficients)
        return coefficients

    def synthesise(self, coefficients: Floats, knots: Knots) -> Floats:
        spill = self.grid.spill_frames
        signal = np.zeros((len(coefficients), knots.at[-1] + 2 * spill), np.float32)
        for length, which in by_length(knots.lengths):
            blocks = np.stack([coefficients[:, at : at + length] for at in knots.at[which]])
            _place(_cosine_transform(blocks), knots.at[which] + spill, signal)
        _unfold(signal, knots.at + spill, knots.reach, self._gains, self._starts)
        return signal

    def evaluate(self, coefficients: Floats, knots: Knots, times: NDArray[np.float64]) -> Floats:
        """(times, channels): the layer's sum at ascending times, in frames from the chunk's start."""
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
def _unfold(signal: Floats, at: Ints, reach: Ints, gains: Floats, starts: Ints) -> None:
    for knot in range(len(at)):
        size = reach[knot]
        near, far = gains[0, starts[size] :], gains[1, starts[size] :]
        for channel in range(len(signal)):
            before, after = signal[channel, at[knot] - size :], signal[channel, at[knot] :]
            for n in range(size):
                mirrored = np.uint64(size - 1 - n)
                odd, even = before[mirrored], after[n]
                before[mirrored] = near[n] * odd + far[n] * even
                after[n] = near[n] * even - far[n] * odd


@float_kernel
def _place(blocks: Floats, at: Ints, signal: Floats) -> None:
    for block in range(len(at)):
        for channel in range(len(signal)):
            source, target = blocks[block, channel], signal[channel, at[block] :]
            for n in range(len(source)):
                target[n] = source[n]
