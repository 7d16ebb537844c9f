"""The encoder's centre: from a chunk's analysis and a lambda to its payload."""

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.analysis import Analysis
from neaf.codec.local_kan.encoder.gain_fit import GainFit
from neaf.codec.local_kan.encoder.hints import find_hints
from neaf.codec.local_kan.encoder.noise_fill import fill
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.scale_factor_fit import cell_sums, choose_corrections
from neaf.codec.local_kan.encoder.trellis import choose_coefficients
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.grid import Floats, Ints, per_bin, scale_factor_of
from neaf.codec.local_kan.format.scale_factors import Cells
from neaf.codec.runtime.kernel import float_kernel, kernel

EMPTY_BIN_BITS, BANDWIDTH_CHANGE_BITS = 0.003, 2.0
WORTHWHILE = 5.6  # a coefficient is coded if dropping it would cost more bits than this
STEP_IMPORTANCE = 0.00024  # bits per coefficient for a squared scale factor of error in its step
# The weight of errors in the envelope follows the waveform's at this power, until they are too
# small to hear.
ENVELOPE_LAMBDA, ENVELOPE_POWER, FINEST = 140.6, 0.71, 13.5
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


def encode_chunk(analysis: Analysis, config: Config, lmbda: float) -> Chunk:
    if analysis.heard is not None:
        return draft(analysis, config, lmbda).write()
    chunk = _write_coefficients(analysis, config, lmbda)
    chunk.code_noise()
    return chunk


def draft(analysis: Analysis, config: Config, lmbda: float) -> GainFit:
    """Write a chunk for listening up to its gain field, which is fitted but left open."""
    assert analysis.heard is not None
    chunk = _write_coefficients(analysis, config, lmbda)
    fineness = np.log2(lmbda) + (1 - psychoacoustics.COMPRESSION) * analysis.heard.reference
    envelope_lambda = ENVELOPE_LAMBDA * 2 ** (ENVELOPE_POWER * min(fineness, FINEST))
    kept = fill(chunk, analysis.coefficients, analysis.heard.reference, envelope_lambda)
    worth = kept * analysis.weight * np.float32(lmbda)
    gain_fit = GainFit(chunk, analysis.heard, envelope_lambda, worth)
    for _ in range(config.preset.gain_sweeps):
        gain_fit.step()
    return gain_fit


def _write_coefficients(analysis: Analysis, config: Config, lmbda: float) -> Chunk:
    parameters, tuning = config.parameters, config.tuning
    target, weight = analysis.target, analysis.weight * np.float32(lmbda)
    steps = scale_factor_of(np.sqrt(tuning.step_cost / weight))
    chunk = Chunk(rc.writer(12 * target.size + 1024), parameters, analysis.grid, len(target))
    own = {"hinted": analysis.hints is not None, "offset": tuning.offset}
    chunk.code_fields(FIELDS | own | {"step": round(steps[0, 0, 0])})
    chunk.code_partition(target.shape[1], analysis.partition)
    chunk.code_angles(analysis.angles)
    gain, active = _band_gains(target, chunk.partition.bounds, chunk.bins, weight, WORTHWHILE)
    widths = np.diff(chunk.bins)[:, None].astype(np.float32)
    gain -= EMPTY_BIN_BITS * widths + tuning.empty_band_bits * np.minimum(widths, 1)

    def correct(cells: Cells) -> Ints:
        mass = cell_sums(active, cells.places)
        targets = cell_sums(active * steps, cells.places) / mass
        return choose_corrections(cells, targets, STEP_IMPORTANCE * mass)

    chunk.code_steps(_choose_bandwidths(gain, BANDWIDTH_CHANGE_BITS), analysis.hints, correct)
    weight = weight * np.float32(analysis.rdoq_scale)
    tables, transitions = parameters.tables[0], parameters.transitions
    chunk.code_coefficients(choose_coefficients(chunk.side, tables, transitions, target, weight))
    return chunk


def hints_for(analysis: Analysis, config: Config, lmbda: float) -> Ints:
    per_step = np.sqrt(analysis.weight * np.float32(lmbda / config.tuning.step_cost))
    per_step = per_bin(per_step, analysis.grid.band_bins(analysis.partition.lengths))
    return find_hints(np.abs(analysis.coefficients) * per_step, analysis.partition.bounds)


@float_kernel
def _band_gains(
    target: Floats, bounds: Ints, bins: Ints, weight: Floats, worthwhile: float
) -> tuple[Floats, Floats]:
    """For each band: what coding it saves over dropping it, and how many coefficients take part."""
    gain, active = np.zeros_like(weight), np.zeros_like(weight)
    threshold, one = np.float32(worthwhile), np.float32(1)
    for block in range(len(weight)):
        for channel in range(len(target)):
            own = target[channel, bounds[block] :]
            for band in range(weight.shape[2]):
                lmbda, saved, count = weight[block, channel, band], np.float32(0), np.float32(0.01)
                for n in range(np.uint64(bins[block, band]), np.uint64(bins[block, band + 1])):
                    worth = lmbda * own[n] * own[n]
                    saved += max(worth - threshold, np.float32(0))
                    count += worth / (worth + one)
                gain[block, channel, band], active[block, channel, band] = saved, count
    return gain, active


@kernel
def _choose_bandwidths(gain: Floats, change_bits: float) -> Ints:
    blocks, channels, bands = gain.shape
    bandwidths, moving = np.zeros((blocks, channels), np.int64), np.zeros(bands + 1)
    for change in range(bands + 1):
        moving[change] = change_bits * np.log2(1 + change)
    for block in range(blocks):
        for channel in range(channels):
            before, lost, least = bandwidths[max(block - 1, 0), channel], 0.0, np.inf
            for bandwidth in range(bands, -1, -1):
                cost = lost + moving[abs(bandwidth - before)] * (block > 0)
                if cost <= least:
                    bandwidths[block, channel], least = bandwidth, cost
                lost += gain[block, channel, bandwidth - 1]
    return bandwidths
