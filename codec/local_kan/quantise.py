"""From a chunk's coefficients to its payload, at a given price of error in bits."""

from dataclasses import dataclass

import numpy as np

from neaf.codec import range_coder as rc
from neaf.codec.kernel import float_kernel, kernel
from neaf.codec.local_kan.chunk import Chunk
from neaf.codec.local_kan.context import Points
from neaf.codec.local_kan.grid import (
    AMPLITUDES,
    FULL_SCALE_LEVEL,
    LEVELS_PER_OCTAVE,
    MAX_LEVEL,
    Floats,
    Grid,
    Ints,
    Knots,
)
from neaf.codec.local_kan.hearing import quiet_power
from neaf.codec.local_kan.levels import BLOCK, cell_sums
from neaf.codec.local_kan.logarithms import rough_log2
from neaf.codec.local_kan.settings import Settings
from neaf.codec.local_kan.trellis import choose_points

STEP_PRICE = 2.6  # the bits that an error of one step is worth; more gives coarser steps
DEAD_ZONE = 1.1  # in steps: smaller coefficients are guessed to end up as zeros
PENALTY = 0.2  # bits for leaving zero, since that makes later coefficients dearer
TOP_BIN_BITS, TOP_BAND_BITS, TOP_CHANGE_BITS = 0.01, 1.0, 1.0
WORTHWHILE = 5.0
STEP_IMPORTANCE = 1.7e-4  # bits per coefficient for a squared level of error in its step
ENVELOPE = 0.15
ENVELOPE_POWER = 0.5
ENVELOPE_LOUDNESS = 0.1
RESTORE = 0.7  # the share of a cell's lost energy that noise makes up
MOST_FILL = 1.5
FIELDS = dict(
    step_quantum=40,
    step_bins=12,
    step_bands=2,
    noise_quantum=20,
    between_quantum=32,
    noise_bins=4,
    noise_bands=1,
    dense=5,
    lift=0,
)


@dataclass(frozen=True)
class Analysis:
    """A chunk in the terms that it is coded in. Only the price of error is left to choose."""

    index: int
    grid: Grid
    knots: Knots
    angles: Ints
    coefficients: Floats  # (channels, span), turned by the angles
    weight: Floats  # (blocks, channels, bands): the price of squared error, up to a factor


def level_of(amplitude: Floats) -> Floats:
    level = FULL_SCALE_LEVEL + LEVELS_PER_OCTAVE * np.log2(np.maximum(amplitude, AMPLITUDES[1]))
    return np.asarray(np.minimum(level, MAX_LEVEL), np.float32)


def quantise(analysis: Analysis, settings: Settings, price: float, trace=None) -> Chunk:
    """Write the chunk. Its payload is `rc.finish(chunk.stream)`."""
    target, weight = analysis.coefficients, analysis.weight * np.float32(price)
    chunk = Chunk(rc.writer(12 * target.size + 1024), settings, analysis.grid, len(target))
    mark = lambda name: trace is not None and trace.append((name, int(chunk.stream[0][2])))
    chunk.code_knots(target.shape[1], analysis.knots)
    mark("knots")
    chunk.code_angles(analysis.angles)
    mark("angles")
    gain, active = _band_gains(target, chunk.knots.at, chunk.bins, weight, WORTHWHILE)
    widths = np.diff(chunk.bins)[:, None]
    gain -= TOP_BIN_BITS * widths + TOP_BAND_BITS * (widths > 0) * (1 if settings.shaped else 0.2)
    tops = _choose_tops(gain, TOP_CHANGE_BITS)
    steps = level_of(np.sqrt(STEP_PRICE / weight))

    def step_wishes(places: Ints) -> tuple[Floats, Floats]:
        mass = cell_sums(active + 0.01, places)
        return cell_sums((active + 0.01) * steps, places) / mass, STEP_IMPORTANCE * mass

    chunk.code_fields(FIELDS | {"step": round(steps[0, 0, 0])})
    chunk.code_steps(tops, step_wishes)
    mark("steps")
    if trace is not None and settings.shaped:
        trace.append(("taps", chunk.taps[0]))
    tables, moves, no_guess = settings.tables, settings.moves, np.zeros((0, 0), np.int32)
    chunk.code_points(
        choose_points(chunk.frame, tables, moves, target, weight, DEAD_ZONE, PENALTY, no_guess)
    )
    mark("points")
    if settings.shaped:
        _fill(chunk, analysis, weight)
        if trace is not None:
            trace.append(("taps2", chunk.taps[1:]))
    else:
        chunk.code_noise()
    mark("noise")
    return chunk


def _fill(chunk: Chunk, analysis: Analysis, weight: Floats) -> None:
    """Choose the noise that brings each cell back to its energy."""
    frame, grid = chunk.frame, analysis.grid
    sums = _band_energies(
        analysis.coefficients,
        chunk.points,
        frame.at,
        frame.bins,
        frame.steps,
        chunk.fields["lift"] / 64,
    )
    widths = np.broadcast_to(np.diff(frame.bins)[:, None], weight.shape).astype(np.float32)
    quiet = widths * quiet_power(grid)
    audible = (sums[0] > 0.03 * quiet).any(axis=2)
    ever = (sums[0] > 0.3 * quiet).any(axis=0)
    tops = audible * np.max(ever * np.arange(1, grid.bands + 1), axis=1)
    density = (sums[0] + quiet) / np.maximum(widths, 1)
    # How finely the chunk is coded: the weighted power of its middle bands.
    fineness = np.average(np.log2(1e-3 + weight * density), weights=sums[0] ** 0.25 + 1e-9)
    loudness = (density / np.max(density)) ** ENVELOPE_LOUDNESS
    care = ENVELOPE * 2 ** (ENVELOPE_POWER * min(fineness - 5, 6)) * loudness
    care *= (np.diff(frame.at) / grid.rate)[:, None, None] * (sums[0] / (sums[0] + quiet + 1e-30))

    def wishes(places: Ints) -> tuple[Floats, Floats]:
        whole, kept, dropped, zeros = (cell_sums(each, places) for each in sums)
        floor = cell_sums(quiet, places) * 0.03 + 1e-30
        wanted = dropped * (1 - RESTORE) + RESTORE * (whole - kept)
        wanted = np.clip(wanted, 0.1 * dropped, MOST_FILL * dropped) + floor
        share = wanted / (wanted + kept)
        importance = cell_sums(care.astype(np.float32), places) * share**2 + 3e-5
        return level_of(np.sqrt(wanted / np.maximum(zeros, 1))), importance

    chunk.code_noise(tops, wishes)


@float_kernel
def _band_gains(
    target: Floats, at: Ints, bins: Ints, weight: Floats, worthwhile: float
) -> tuple[Floats, Floats]:
    """For each band: what coding it saves over dropping it, and how many coefficients take part."""
    gain, active = np.zeros_like(weight), np.zeros_like(weight)
    threshold, one = np.float32(worthwhile), np.float32(1)
    for block in range(len(weight)):
        for channel in range(len(target)):
            own = target[channel, at[block] :]
            for band in range(weight.shape[2]):
                price, saved, count = weight[block, channel, band], np.float32(0), np.float32(0)
                for n in range(np.uint64(bins[block, band]), np.uint64(bins[block, band + 1])):
                    worth = price * own[n] * own[n]
                    saved += max(worth - threshold, np.float32(0))
                    count += worth / (worth + one)
                gain[block, channel, band], active[block, channel, band] = saved, count
    return gain, active


@kernel
def _choose_tops(gain: Floats, change_bits: float) -> Ints:
    blocks, channels, bands = gain.shape
    tops = np.zeros((blocks, channels), np.int64)
    for block in range(blocks):
        for channel in range(channels):
            before, lost, least = tops[max(block - 1, 0), channel], 0.0, np.inf
            for top in range(bands, -1, -1):
                cost = lost + change_bits * 2 * np.log2(1 + abs(top - before)) * (block > 0)
                if cost <= least:
                    tops[block, channel], least = top, cost
                lost += gain[block, channel, top - 1]
    return tops


@float_kernel
def _band_energies(
    target: Floats, points: Points, at: Ints, bins: Ints, steps: Ints, lift: float
) -> Floats:
    """For each band: its energy, the energy coded, the energy where points are zero, their count."""
    sums = np.zeros((4, *steps.shape), np.float32)
    for block in range(len(steps)):
        for channel in range(len(target)):
            own, coded = target[channel, at[block] :], points[channel, at[block] :]
            for band in range(steps.shape[2]):
                whole = kept = dropped = zeros = np.float32(0)
                for n in range(np.uint64(bins[block, band]), np.uint64(bins[block, band + 1])):
                    zero, size = (
                        np.float32(coded[n] == 0),
                        abs(np.float32(coded[n])) + np.float32(lift),
                    )
                    whole += own[n] * own[n]
                    kept += (np.float32(1) - zero) * size * size
                    dropped += zero * own[n] * own[n]
                    zeros += zero
                step = AMPLITUDES[steps[block, channel, band]]
                sums[0, block, channel, band], sums[1, block, channel, band] = (
                    whole,
                    kept * step * step,
                )
                sums[2, block, channel, band], sums[3, block, channel, band] = dropped, zeros
    return sums
