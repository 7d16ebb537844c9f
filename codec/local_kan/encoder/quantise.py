"""From a chunk's coefficients to its payload, at a given price of error in bits."""

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.encoder import psychoacoustics as hearing
from neaf.codec.local_kan.encoder.analysis import Analysis
from neaf.codec.local_kan.encoder.gain_fit import Shaping
from neaf.codec.local_kan.encoder.hints import find_hints
from neaf.codec.local_kan.encoder.noise_fill import fill
from neaf.codec.local_kan.encoder.trellis import choose_points
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.coefficients import Examples
from neaf.codec.local_kan.format.grid import Floats, Ints, level_of, per_bin
from neaf.codec.local_kan.format.parameters import Settings
from neaf.codec.local_kan.format.scale_factors import cell_sums
from neaf.codec.runtime.kernel import float_kernel, kernel

# Pairs are for (tune=waveform, tune=listening).
STEP_PRICE = 3.5, 2.6  # the bits that an error of one step is worth; more gives coarser steps
TOP_BAND_BITS = [0.2, 1.1]  # what a band below the top costs if it is empty
LIFT = [1, 10]  # moving points away from zero gives back some of the energy that is dropped
TOP_BIN_BITS, TOP_CHANGE_BITS = 0.003, 2.0
WORTHWHILE = 5.6  # a coefficient is coded if dropping it would cost more bits than this
STEP_IMPORTANCE = 0.00024  # bits per coefficient for a squared level of error in its step
# The price of errors in the envelope follows the waveform's at this power, until they are too
# small to hear.
CARE, CARE_POWER, FINEST = 140.6, 0.71, 13.5
FIELDS = {
    "step_quantum": 58,
    "step_bins": 5,
    "step_bands": 2,
    "noise_quantum": 56,
    "between_quantum": 45,
    "noise_bins": 5,
    "noise_bands": 1,
    "dense": 2,
}


def quantise(
    analysis: Analysis,
    settings: Settings,
    price: float,
    gain_sweeps: int,
    examples: tuple[Examples, Examples] | None = None,
) -> Chunk:
    """Write the chunk. Its payload is `rc.finish(chunk.stream)`."""
    if analysis.heard is not None:
        return draft(analysis, settings, price, gain_sweeps, examples).write()
    chunk = _write_points(analysis, settings, price, examples)
    chunk.code_noise()
    return chunk


def draft(
    analysis: Analysis,
    settings: Settings,
    price: float,
    gain_sweeps: int,
    examples: tuple[Examples, Examples] | None = None,
) -> Shaping:
    """Write a chunk for listening up to its gain field, which is fitted but left open."""
    assert analysis.heard is not None
    chunk = _write_points(analysis, settings, price, examples)
    fineness = np.log2(price) + (1 - hearing.COMPRESSION) * analysis.heard.reference
    care = CARE * 2 ** (CARE_POWER * min(fineness, FINEST))
    kept = fill(chunk, analysis.coefficients, analysis.heard.reference, care)
    shaping = Shaping(chunk, analysis.heard, care, kept * analysis.weight * np.float32(price))
    for _ in range(gain_sweeps):
        shaping.step()
    return shaping


def _write_points(
    analysis: Analysis,
    settings: Settings,
    price: float,
    examples: tuple[Examples, Examples] | None,
) -> Chunk:
    target, weight = analysis.aim, analysis.weight * np.float32(price)
    steps = level_of(np.sqrt(STEP_PRICE[settings.shaped] / weight))
    chunk = Chunk(rc.writer(12 * target.size + 1024), settings, analysis.grid, len(target))
    own = {"hinted": analysis.hints is not None, "lift": LIFT[settings.shaped]}
    chunk.code_fields(FIELDS | own | {"step": round(steps[0, 0, 0])})
    chunk.code_knots(target.shape[1], analysis.knots)
    chunk.code_angles(analysis.angles)
    gain, active = _band_gains(target, chunk.knots.at, chunk.bins, weight, WORTHWHILE)
    widths = np.diff(chunk.bins)[:, None].astype(np.float32)
    gain -= TOP_BIN_BITS * widths + TOP_BAND_BITS[settings.shaped] * np.minimum(widths, 1)

    def wishes(places: Ints) -> tuple[Floats, Floats]:
        mass = cell_sums(active, places)
        return cell_sums(active * steps, places) / mass, STEP_IMPORTANCE * mass

    chunk.code_steps(_choose_tops(gain, TOP_CHANGE_BITS), analysis.hints, wishes)
    points = choose_points(
        chunk.frame, settings.tables[0], settings.moves, target, weight * np.float32(analysis.lean)
    )
    chunk.code_points(points, examples)
    return chunk


def hints_for(analysis: Analysis, settings: Settings, price: float) -> Ints:
    per_step = np.sqrt(analysis.weight * np.float32(price / STEP_PRICE[settings.shaped]))
    per_step = per_bin(per_step, analysis.grid.band_bins(analysis.knots.lengths))
    return find_hints(np.abs(analysis.coefficients) * per_step, analysis.knots.at)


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
                price, saved, count = weight[block, channel, band], np.float32(0), np.float32(0.01)
                for n in range(np.uint64(bins[block, band]), np.uint64(bins[block, band + 1])):
                    worth = price * own[n] * own[n]
                    saved += max(worth - threshold, np.float32(0))
                    count += worth / (worth + one)
                gain[block, channel, band], active[block, channel, band] = saved, count
    return gain, active


@kernel
def _choose_tops(gain: Floats, change_bits: float) -> Ints:
    blocks, channels, bands = gain.shape
    tops, moving = np.zeros((blocks, channels), np.int64), np.zeros(bands + 1)
    for change in range(bands + 1):
        moving[change] = change_bits * np.log2(1 + change)
    for block in range(blocks):
        for channel in range(channels):
            before, lost, least = tops[max(block - 1, 0), channel], 0.0, np.inf
            for top in range(bands, -1, -1):
                cost = lost + moving[abs(top - before)] * (block > 0)
                if cost <= least:
                    tops[block, channel], least = top, cost
                lost += gain[block, channel, top - 1]
    return tops
