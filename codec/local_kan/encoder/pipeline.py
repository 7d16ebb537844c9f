"""A whole fit: settle lambda, fit the networks, then code section after section."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from neaf.codec.audio.recording import Recording, Source
from neaf.codec.bitstream.container import Fitted
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.constant_quality import ConstantQuality, log_lambda_of
from neaf.codec.local_kan.encoder.examples import magnitude_examples
from neaf.codec.local_kan.encoder.presets import PRESETS, TUNINGS, Config, Preset
from neaf.codec.local_kan.encoder.psychoacoustics import listener_for
from neaf.codec.local_kan.encoder.quantise import EncodedChunk
from neaf.codec.local_kan.encoder.rate_control import RateControl
from neaf.codec.local_kan.encoder.search import Calibration
from neaf.codec.local_kan.encoder.section import SectionCoder
from neaf.codec.local_kan.encoder.voice import speech_share
from neaf.codec.local_kan.format.grid import HOP_UNITS, LEAST_CHUNK_UNITS, MOST_CHUNK_UNITS, Grid
from neaf.codec.local_kan.format.parameters import FRACTIONS, Parameters
from neaf.codec.model import Task
from neaf.codec.runtime.checkpoints import Checkpoint, resume
from neaf.codec.runtime.progress import ProgressMeter
from neaf.spec.options import EncodeOptions, Tune

SECTION_SAMPLES = 6_400_000  # held in memory at once, and saved as one checkpoint
_CHUNK_ROUNDING_UNITS = 16 * HOP_UNITS  # whole tiles of the gain field, and long blocks
_LEAST_FIT_S = 2  # a shorter clip cannot repay the weights, nor the time to load torch
_MOST_EXAMPLES = {"magnitudes": 1_500_000, "envelope": 400}
# A clip with fewer has less to teach, and gets fewer steps.
_AMPLE_EXAMPLES = {"magnitudes": 200_000, "envelope": 300}
_CALIBRATION_SHARE = 0.4  # of the progress, if all chunks take part

Control = RateControl | ConstantQuality


def estimate_s(source: Source, options: EncodeOptions) -> float:
    return 0.1 + _preset(options).seconds_per_million * source.frames * source.channels / 1e6


def uses_torch(source: Source, options: EncodeOptions) -> bool:
    return _preset(options).network_steps > 0 and source.duration_s >= _LEAST_FIT_S


def configure(recording: Recording, options: EncodeOptions) -> Config:
    preset, tuning = _preset(options), TUNINGS[_tune(options)]
    mantissa, exponent = math.frexp(recording.peak)
    # With the peak always near 1, the level of a recording does not change what is heard of it.
    fraction = int(-FRACTIONS * math.log2(mantissa or 1)) * tuning.listening
    parameters = Parameters(
        exponent, tuning.listening, tuning.steepness, preset.trellis, min(fraction, FRACTIONS - 1)
    )
    rate, units = recording.source.rate, MOST_CHUNK_UNITS
    if options.chunk_s is not None:
        tiles = round(options.chunk_s * rate / Grid(rate).unit / _CHUNK_ROUNDING_UNITS)
        units = min(max(tiles * _CHUNK_ROUNDING_UNITS, LEAST_CHUNK_UNITS), MOST_CHUNK_UNITS)
    listener = listener_for(speech_share(recording)) if tuning.listening else None
    return Config(parameters, parameters.grid(rate, units), preset, tuning, listener)


def fit(task: Task) -> Fitted:
    config = configure(task.recording, task.options)
    chunk_samples = config.grid.chunk_frames * task.recording.source.channels
    analyser, meter = Analyser(task.recording, config), ProgressMeter(task.progress, chunk_samples)
    control: Control
    if task.room is None and task.options.quality is not None:
        control = ConstantQuality(2 ** log_lambda_of(task.options.quality))
    else:
        control = RateControl.plan(task, analyser, meter)
    coder = SectionCoder(analyser, config, control.join_lambda, meter)

    count, section_chunks = analyser.chunk_count, max(SECTION_SAMPLES // chunk_samples, 1)
    sections = np.array_split(np.arange(count), -(-count // section_chunks))
    store = task.checkpoints if len(sections) > 1 else None
    first = resume(store, "weights", partial(_fit_weights, task, control, coder, section_chunks))
    [weights], [bias] = first.payloads, first.state
    parameters = Parameters.from_bytes(weights)
    coder = replace(coder, config=replace(config, parameters=parameters))
    spent: float = len(weights) if task.options.snr is None else 0
    payloads: list[bytes] = []
    error = 0.0
    for number, section in enumerate(sections):
        goal = meter.done + (1 - meter.done) / (len(sections) - number)
        if len(sections) > 1:  # so that a resumed fit gives the same bytes
            coder = replace(coder, analyses={}, guides=[])
        work = partial(_code_section, control, coder, section.tolist(), spent, bias, goal)
        done = resume(store, f"section-{number}", work)
        payloads += done.payloads
        bias, spent, error = done.state[0], spent + done.state[1], error + done.state[2]
        meter.advance(goal - meter.done)
    known = None if math.isnan(error) else error * 4**parameters.octaves
    return Fitted(weights, config.grid.chunk_frames, payloads, known, bool(parameters.updates))


def _tune(options: EncodeOptions) -> Tune:
    return "listening" if options.for_listening else "waveform"


def _preset(options: EncodeOptions) -> Preset:
    return PRESETS[_tune(options)][options.effort]


def _code_section(
    control: Control,
    coder: SectionCoder,
    indices: list[int],
    spent: float,
    bias: float,
    goal: float,
) -> Checkpoint:
    section = control.code_section(coder, indices, spent, bias, goal)
    return Checkpoint(section.payloads, [section.bias, section.spent, section.error])


def _fit_weights(
    task: Task, control: Control, coder: SectionCoder, section_chunks: int
) -> Checkpoint:
    config, preset = coder.config, coder.config.preset
    size = min(
        preset.calibration_chunks * MOST_CHUNK_UNITS // config.grid.chunk_units, section_chunks
    )
    progress = _CALIBRATION_SHARE * min(size / coder.analyser.chunk_count, 1)
    calibration = control.calibrate(coder, size, progress / 2)
    if uses_torch(task.recording.source, task.options):
        coder.analyse(calibration.indices, calibration.lmbda, progress / 2)
        # The first pass needs only the values' statistics, which a quick one has too.
        config = replace(config, preset=replace(preset, rounds=0, gain_sweeps=0))
        for _ in range(preset.network_passes):
            parameters = _fit_networks(replace(coder, config=config), calibration, task.device)
            config = replace(config, parameters=parameters, preset=replace(preset, gain_sweeps=0))
    return Checkpoint([config.parameters.to_bytes()], [calibration.bias])


def _fit_networks(coder: SectionCoder, calibration: Calibration, device: str) -> Parameters:
    from neaf.codec.local_kan.encoder.network_fit import fit_network

    parameters, indices = coder.config.parameters, calibration.indices

    def examples(encoded: EncodedChunk) -> dict[str, tuple[int, NDArray[np.generic]]]:
        """For each network, how many the chunk has, and those that are kept."""
        found: dict[str, NDArray[np.generic]] = {"magnitudes": magnitude_examples(encoded.chunk)}
        if encoded.gain_fit is not None:
            found["envelope"] = encoded.gain_fit.examples()
        return {
            kind: (len(rows), rows[:: 1 + len(rows) * len(indices) // _MOST_EXAMPLES[kind]].copy())
            for kind, rows in found.items()
        }

    chunks = coder.code(indices, calibration.lmbda, examples)
    for kind in chunks[0]:
        rows = np.concatenate([chunk[kind][1] for chunk in chunks])
        # What is learnt from some chunks holds only in part for the rest.
        total = sum(chunk[kind][0] for chunk in chunks) / math.sqrt(calibration.share)
        most = coder.config.preset.network_steps
        steps = min(most, 4 + int(most * total / _AMPLE_EXAMPLES[kind]))
        name = parameters.magnitude_network if kind == "magnitudes" else kind
        if len(rows):
            tick = coder.meter.advance
            parameters = fit_network(parameters, name, rows, total, steps, device, tick)
    return parameters
