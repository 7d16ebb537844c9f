"""A whole fit: forecast the bytes, fit the networks, then code section after section."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from neaf.codec.audio.recording import Source
from neaf.codec.bitstream.container import Fitted
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.examples import magnitude_examples
from neaf.codec.local_kan.encoder.network_fit import fit_network
from neaf.codec.local_kan.encoder.presets import PRESETS, TUNINGS, Config, Preset
from neaf.codec.local_kan.encoder.rate_control import RateControl
from neaf.codec.local_kan.encoder.section import SectionCoder
from neaf.codec.local_kan.format.grid import Grid
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.codec.model import Task
from neaf.codec.runtime.checkpoints import Checkpoint, resume
from neaf.codec.runtime.progress import ProgressMeter
from neaf.spec.options import EncodeOptions

SECTION_SAMPLES = 6_400_000  # held in memory at once, and saved as one checkpoint
_MOST_EXAMPLES = 1_500_000  # of more samples than this, only some become examples
_AMPLE_EXAMPLES = 200_000  # a clip with fewer has less to teach, and gets fewer steps
_STEEPNESS = 4  # more keeps a loud tone from far bins, and less from near ones
_CALIBRATION_SHARE = 0.4  # of the progress, if all chunks take part


def estimate_s(source: Source, options: EncodeOptions) -> float:
    return 0.1 + PRESETS[options.effort].seconds_per_million * source.frames * source.channels / 1e6


def fit(task: Task, preset: Preset | None = None) -> Fitted:
    source, listening = task.recording.source, task.options.for_listening
    preset, grid = preset or PRESETS[task.options.effort], Grid(source.rate)
    exponent = math.frexp(task.recording.peak)[1]
    parameters = Parameters(exponent, listening, _STEEPNESS, preset.trellis)
    config = Config(parameters, preset, TUNINGS["listening" if listening else "waveform"])
    meter = ProgressMeter(task.progress, grid.chunk_frames * source.channels)
    analyser = Analyser(task.recording, config)
    control = RateControl.plan(task, analyser, meter)
    coder = SectionCoder(analyser, config, control.join_lambda, task.device, meter)

    count = analyser.chunk_count
    section_chunks = max(SECTION_SAMPLES // (grid.chunk_frames * source.channels), 1)
    sections = np.array_split(np.arange(count), -(-count // section_chunks))
    store = task.checkpoints if len(sections) > 1 else None
    first = resume(store, "weights", partial(_fit_weights, control, coder, section_chunks))
    [weights], [bias] = first.payloads, first.state
    coder = replace(coder, config=replace(config, parameters=Parameters.from_bytes(weights)))
    left = control.allowance - (0 if control.for_snr else len(weights))
    payloads: list[bytes] = []
    for number, section in enumerate(sections):
        goal = meter.done + (1 - meter.done) / (len(sections) - number)
        if len(sections) > 1:  # so that a resumed fit gives the same bytes
            coder = replace(coder, analyses={}, guides=[])
        work = partial(control.code_section, coder, section.tolist(), left, bias, goal)
        done = resume(store, f"section-{number}", work)
        bias, spent = done.state
        payloads, left = payloads + done.payloads, left - spent
        meter.advance(goal - meter.done)
    return Fitted(weights, grid.chunk_frames, payloads)


def _fit_weights(control: RateControl, coder: SectionCoder, section_chunks: int) -> Checkpoint:
    analyser, preset, parameters = coder.analyser, coder.config.preset, coder.config.parameters
    progress = _CALIBRATION_SHARE * min(preset.calibration_chunks / analyser.chunk_count, 1)
    size = min(preset.calibration_chunks, section_chunks)
    bias, share, chunks = control.calibrate(coder, size, progress)
    grid, source = analyser.basis.grid, analyser.recording.source
    samples = min(grid.chunk_frames, source.frames + grid.hop) * source.channels
    stride = 1 + len(chunks) * samples // _MOST_EXAMPLES
    rows = np.concatenate([each[::stride] for each in coder.meter.map(magnitude_examples, chunks)])
    if len(rows):
        # What is learnt from some chunks holds only in part for the rest.
        total = round(len(rows) * stride / share**0.5)
        steps = min(preset.network_steps, 4 + preset.network_steps * total // _AMPLE_EXAMPLES)
        parameters = fit_network(parameters, rows, total, steps, coder.device, coder.meter.advance)
    return Checkpoint([parameters.to_bytes()], [bias])
