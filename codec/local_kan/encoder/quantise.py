"""The encoder's centre: from a chunk's analysis and a lambda to its payload."""

import copy
import math
from dataclasses import dataclass, replace

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.analysis import Analysis
from neaf.codec.local_kan.encoder.bandwidth import band_gains, choose_bandwidths
from neaf.codec.local_kan.encoder.gain_fit import GainFit
from neaf.codec.local_kan.encoder.hints import find_hints
from neaf.codec.local_kan.encoder.noise_fill import choose_noise
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.refinement import Refinement
from neaf.codec.local_kan.encoder.scale_factor_fit import cell_sums, choose_corrections
from neaf.codec.local_kan.encoder.trellis import Targets, choose_coefficients
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.context import Quantised
from neaf.codec.local_kan.format.grid import Floats, Ints, per_bin, scale_factor_of
from neaf.codec.local_kan.format.scale_factors import Cells

STEP_IMPORTANCE = 0.0003  # bits per coefficient for a squared error of 1 in its scale factor
# The envelope's lambda follows the waveform's at this power, for a chunk of this loudness.
ENVELOPE_LAMBDA, ENVELOPE_POWER, LAMBDA_PER_LOUDNESS = 112.0, 0.6, 0.2
_MOST_ENVELOPE_OCTAVES = 14  # of lambda; finer errors in the envelope cannot be heard
FIELDS = {
    "step_quantum": 45,
    "step_bins": 7,
    "step_bands": 2,
    "noise_quantum": 69,
    "between_quantum": 62,
    "noise_bins": 5,
    "noise_bands": 1,
    "dense": 4,
}


@dataclass(frozen=True)
class EncodedChunk:
    analysis: Analysis
    chunk: Chunk
    payload: bytes
    gain_fit: GainFit | None

    def signal(self) -> Floats:
        """What the decoder will make of the payload, with the joins still folded."""
        if self.gain_fit is not None:
            return self.gain_fit.signal()
        return self.chunk.signal(self.chunk.carrier(self.analysis.index))


def encode_chunk(analysis: Analysis, config: Config, lmbda: float) -> EncodedChunk:
    """The chunk with the least bits + lambda * weight * error^2."""
    if analysis.heard is not None:
        gain_fit = _write_up_to_gains(analysis, config, lmbda)
        chunk = gain_fit.write(config.preset)
        return EncodedChunk(analysis, chunk, chunk.finish(), gain_fit)
    chunk, weight = _write_side_info(analysis, config, lmbda)
    targets = Targets.plain(analysis.coefficients, weight)
    chunk.code_coefficients(_quantise(chunk, targets, analysis))
    chunk.code_noise()
    return EncodedChunk(analysis, chunk, chunk.finish(), None)


def _write_up_to_gains(analysis: Analysis, config: Config, lmbda: float) -> GainFit:
    heard, rounds = analysis.heard, config.preset.rounds
    assert heard is not None
    lmbda *= heard.lambda_scale
    octaves = math.log2(lmbda) + LAMBDA_PER_LOUDNESS * heard.reference
    envelope_lambda = ENVELOPE_LAMBDA * 2 ** (ENVELOPE_POWER * min(octaves, _MOST_ENVELOPE_OCTAVES))
    chunk, weight = _write_side_info(analysis, config, lmbda)

    def tried(targets: Targets) -> Chunk:
        trial = copy.copy(chunk)
        trial.quantised = _quantise(chunk, targets, analysis)
        trial.noise = choose_noise(trial, analysis, weight, envelope_lambda).scale_factors
        return trial

    targets, states = Targets.plain(analysis.coefficients, weight), []
    refinement = Refinement(analysis, chunk.basis, weight) if rounds else None
    for _ in range(rounds):
        assert refinement is not None
        trial = tried(targets)
        targets, loss = refinement.step(trial)
        states.append((loss, trial))
    if rounds > 1:  # one round always helps, but later ones may overshoot
        quantised = min(states, key=lambda state: state[0] + _bits(state[1]))[1].quantised
    else:
        quantised = _quantise(chunk, targets, analysis)
    chunk.code_coefficients(quantised)
    noise = choose_noise(chunk, analysis, weight, envelope_lambda)
    chunk.code_noise(noise.bandwidths, lambda _: noise.corrections)
    return GainFit(chunk, heard, envelope_lambda, noise.coded_power * weight)


def with_hints(analysis: Analysis, config: Config, lmbda: float) -> Analysis:
    per_step = np.sqrt(analysis.weight * np.float32(lmbda / config.tuning.step_cost))
    per_step = per_bin(per_step, config.grid.band_bins(analysis.partition.lengths))
    hints = find_hints(np.abs(analysis.coefficients) * per_step, analysis.partition.bounds)
    return replace(analysis, hints=hints)


def _write_side_info(analysis: Analysis, config: Config, lmbda: float) -> tuple[Chunk, Floats]:
    """Also returns the bits that a squared error in each band is worth."""
    tuning, coefficients = config.tuning, analysis.coefficients
    weight = for_steps = analysis.weight * np.float32(lmbda)
    if heard := analysis.heard:
        weight, for_steps = psychoacoustics.adapt(
            analysis.weight, heard.peakiness, config.grid, lmbda, heard.listener
        )
    # A finer step could not reach the largest coefficient.
    finest = max(coefficients.max(), -coefficients.min(), 1e-9) * tuning.finest_step
    most = np.float32(tuning.step_cost / float(finest) ** 2)
    weight, for_steps = np.minimum(weight, most), np.minimum(for_steps, most)
    steps = scale_factor_of(np.sqrt(tuning.step_cost / for_steps))

    stream = rc.writer(12 * coefficients.size + 1024)
    chunk = Chunk(stream, config.parameters, config.grid, len(coefficients))
    own = {"hinted": analysis.hints is not None, "offset": tuning.offset}
    chunk.code_fields(FIELDS | own | {"step": round(steps[0, 0, 0])})
    chunk.code_partition(coefficients.shape[1], analysis.partition)
    chunk.code_angles(analysis.angles)
    gain, active = band_gains(coefficients, chunk.partition.bounds, chunk.bins, weight, tuning)

    def correct(cells: Cells) -> Ints:
        mass = cell_sums(active, cells.places)
        targets = cell_sums(active * steps, cells.places) / mass
        return choose_corrections(cells, targets, STEP_IMPORTANCE * mass)[0]

    chunk.code_steps(choose_bandwidths(gain), analysis.hints, correct)
    return chunk, weight


def _quantise(chunk: Chunk, targets: Targets, analysis: Analysis) -> Quantised:
    targets = targets._replace(weight=targets.weight * np.float32(analysis.rdoq_scale))
    parameters = chunk.parameters
    return choose_coefficients(
        chunk.side, parameters.magnitude_tables, parameters.transitions, targets
    )


def _bits(trial: Chunk) -> float:
    trial.stream = rc.writer(0)
    trial.code_coefficients(trial.quantised)
    return 8 * rc.bytes_coded(trial.stream)
