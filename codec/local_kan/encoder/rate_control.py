"""The course of a fit: survey the recording, fit the network, then code it section by section."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType
from typing import TypeVar

import numpy as np

from neaf.codec.audio.recording import Source
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.bitstream.container import Fitted
from neaf.codec.local_kan.encoder import search as budget
from neaf.codec.local_kan.encoder.analysis import Analyser, Analysis
from neaf.codec.local_kan.encoder.network_fit import fit_network
from neaf.codec.local_kan.encoder.presets import PRESETS, Preset
from neaf.codec.local_kan.encoder.quantise import hints_for, quantise
from neaf.codec.local_kan.encoder.refinement import Descent
from neaf.codec.local_kan.encoder.search import XS, Coded, Search, Trial
from neaf.codec.local_kan.encoder.stage import Stage
from neaf.codec.local_kan.encoder.survey import survey
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.coefficients import Examples
from neaf.codec.local_kan.format.grid import Floats
from neaf.codec.local_kan.format.parameters import Settings
from neaf.codec.model import Task
from neaf.codec.runtime.threads import map_ahead
from neaf.spec.options import EncodeOptions

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECTION_SAMPLES = 6_400_000  # held in memory at once, and saved as one checkpoint
_MOST_PILOT_SAMPLES = 1_500_000  # of more than this, only some become examples
_AMPLE_EXAMPLES = 200_000  # a clip with fewer has less to teach, and gets fewer steps
_SLACK = 0.008  # of the bytes may stay unspent; less takes more trials
_HEADER_SPARE = 4  # bytes that the container may set aside and not use
_FLOAT_NOISE = 1e-13  # of the signal's energy is lost to float32 between coefficients and samples
_STEEPNESS = 4  # more keeps a loud tone from far bins, and less from near ones


def estimate_s(source: Source, options: EncodeOptions) -> float:
    return 0.1 + PRESETS[options.effort].seconds_per_million * source.frames * source.channels / 1e6


def fit(task: Task) -> Fitted:
    return Course(task, PRESETS[task.options.effort]).run()


class Course:
    def __init__(self, task: Task, preset: Preset) -> None:
        self.task, self.preset = task, preset
        self.for_snr = task.options.snr is not None
        exponent, shaped = math.frexp(task.recording.peak)[1], int(task.options.for_listening)
        self.settings = Settings(exponent, shaped, _STEEPNESS, self.preset.trellis)
        self.analyser = Analyser(task.recording, self.settings)
        self.chunk_frames = self.analyser.basis.grid.chunk_frames
        self.chunk_samples = self.chunk_frames * task.recording.source.channels
        self.section_chunks = max(_SECTION_SAMPLES // self.chunk_samples, 1)
        self.analyses: dict[int, Analysis] = {}
        self.guides: list[Trial] = []
        self.done = 0.0
        self._survey()

    def run(self) -> Fitted:
        count = self.analyser.chunk_count
        sections = np.array_split(np.arange(count), -(-count // self.section_chunks))
        keep = len(sections) > 1
        stage = self._stage("network", keep, self._fit_network)
        [weights], self.settings = stage.parts, Settings.from_bytes(stage.parts[0])
        left = self.allowance - (0 if self.for_snr else len(weights))
        payloads: list[bytes] = []
        for number, section in enumerate(sections):
            goal = self.done + (1 - self.done) / (len(sections) - number)
            work = partial(self._code_section, section.tolist(), left, stage.bias, goal)
            stage = self._stage(f"section-{number}", keep, work)
            payloads, left = payloads + stage.parts, left - stage.spent
            self._advance(goal - self.done)
        return Fitted(weights, self.chunk_frames, payloads)

    def _survey(self) -> None:
        listening = bool(self.settings.shaped)

        def look(index: int) -> tuple[Floats, float]:
            samples = self.analyser.samples(index)
            energy = float(np.square(samples, dtype=np.float64).sum()) if self.for_snr else 0
            return survey(samples, self.analyser.basis, listening), energy

        looks = self._each(look, range(self.analyser.chunk_count), 0.03)
        surveys = np.array([counts for counts, _ in looks])
        self.curves = budget.forecast(surveys, self.for_snr, listening)
        self.limits = budget.bounds(surveys.sum(axis=0), self.for_snr)
        self.loudest = int(np.argmax([np.flatnonzero(each).max(initial=0) for each in surveys]))
        # The bytes, or the squared error, that the whole recording may spend.
        if self.task.options.snr is None:
            assert self.task.room is not None
            self.allowance: float = self.task.room(len(surveys))
        else:
            share = 10 ** (-self.task.options.snr / 10) * (1 - 1e-4) - _FLOAT_NOISE
            self.allowance = share * sum(energy for _, energy in looks)
        self.forecast_x = self._clip(budget.solve(self.curves.sum(axis=0), self.allowance))

    def pilot(self, share: float) -> tuple[float, float, list[tuple[Examples, Examples]]]:
        """Code a few chunks with the built-in weights. Returns the forecast's bias, those chunks'
        share of all spending, and what the networks had to predict in each."""
        expected = np.array([np.interp(self.forecast_x, XS, curve) for curve in self.curves])
        size = min(self.preset.pilot_chunks, self.section_chunks)
        marks = np.searchsorted(
            np.cumsum(expected), (np.arange(size) + 0.5) / size * expected.sum()
        )
        indices = sorted(set(marks.tolist())) if len(expected) > size else [*range(len(expected))]
        span = min(
            self.chunk_frames, self.task.recording.source.frames + self.analyser.basis.grid.hop
        )
        samples = span * self.task.recording.source.channels
        stride = 1 + len(indices) * samples // _MOST_PILOT_SAMPLES
        examples: dict[int, tuple[Examples, Examples]] = {}

        def attempt(x: float) -> Trial:
            for index in indices:
                examples[index] = Examples.room(samples, stride), Examples.room(samples, stride)
            self.analyses.clear()
            self._analyse(indices, x, share / 2)
            self.guides.append(self._attempt(indices, x, x, 0, examples))
            return self.guides[-1]

        first, aim = attempt(self.forecast_x), expected[indices].sum()
        bias = _bias(first, self.curves[indices].sum(axis=0))
        if abs(bias) > 1.5:  # below this, knots and network hardly depend on the price
            second = attempt(self._clip(first.x + bias))
            bias = second.x + budget.secant_stride(second, first, aim) - first.x
        return bias, aim / expected.sum(), list(examples.values())

    def _fit_network(self) -> Stage:
        whole = min(self.preset.pilot_chunks / self.analyser.chunk_count, 1)
        bias, share, examples = self.pilot(0.4 * whole)
        rows = np.concatenate([magnitudes.kept() for magnitudes, _ in examples])
        if len(rows):
            # What is learnt from some chunks holds only in part for the rest.
            total = round(len(rows) * examples[0][0].stride / share**0.5)
            steps = min(
                self.preset.network_steps, 4 + self.preset.network_steps * total // _AMPLE_EXAMPLES
            )
            device = self.task.device
            self.settings = fit_network(self.settings, rows, total, steps, device, self._advance)
        return Stage(bias, 0, [self.settings.to_bytes()])

    def _code_section(self, section: list[int], left: float, bias: float, goal: float) -> Stage:
        curve, rest = self.curves[section].sum(axis=0), self.curves[section[0] :].sum(axis=0)
        x = budget.solve(rest, left)
        quota = left * float(np.interp(x, XS, curve) / np.interp(x, XS, rest))
        # Later sections make up for a miss, if they are large enough.
        later = left - quota
        leeway = min(max(0.08 * quota, 0.01 * later), 0.08 * later)
        x = self._clip(x + bias)
        if len(section) < len(self.curves):  # so that a resumed fit gives the same bytes
            self.analyses, self.guides = {}, []
        self._analyse(section, x, (goal - self.done) / 2)
        slack = _SLACK if self.settings.shaped else self.preset.waveform_slack
        search = Search(self._attempt, curve, self.limits, self.guides)
        share = 0.7 * (goal - self.done)
        if self.preset.rounds and self.settings.shaped:
            x = search.meet(self._attempt(section, x, x), 0.95 * quota, quota).x
            analyses = [self.analyses[index] for index in section]
            analyses = self._descent(share).refine(analyses, self._price(x))
            self.analyses = dict(zip(section, analyses, strict=True))
            search = replace(search, attempt=self._polish)
            first = self._polish(section, x, x)
        else:
            first = self._attempt(section, x, x, share)
        least = quota * (1 - slack)
        least = least if self.for_snr else min(least + _HEADER_SPARE, quota - 1)
        trial = search.meet(first, least - leeway, quota + leeway)
        if trial.spent > 0.1 * self.allowance * len(section) / len(self.curves):
            bias = _bias(trial, curve)
        return Stage(bias, trial.spent, [trial.chunks[index].payload for index in section])

    def _analyse(self, indices: Sequence[int], x: float, share: float) -> None:
        price, join_price = self._price(x), self._price(self.forecast_x)

        def analyse(index: int) -> Analysis:
            found = self.analyser.analyse(index, price, self.preset.knot_sweeps, join_price)
            hints = hints_for(found, self.settings, price) if self.preset.hints else None
            return replace(found, hints=hints)

        missing = [index for index in indices if index not in self.analyses]
        self.analyses |= zip(missing, self._each(analyse, missing, share), strict=True)

    def _attempt(
        self,
        indices: Sequence[int],
        x: float,
        points_x: float,
        share: float = 0,
        examples: Mapping[int, tuple[Examples, Examples]] = MappingProxyType({}),
    ) -> Trial:
        price, sweeps = self._price(x), self.preset.gain_sweeps

        def code(analysis: Analysis) -> Coded:
            chunk = quantise(analysis, self.settings, price, sweeps, examples.get(analysis.index))
            return self._coded(chunk, analysis)

        coded = self._each(code, self._leaning(indices, points_x - x), share)
        return Trial(points_x, dict(zip(indices, coded, strict=True)))

    def _polish(self, indices: Sequence[int], x: float, points_x: float) -> Trial:
        analyses = self._leaning(indices, points_x - x)
        chunks = self._descent(0).write(analyses, self._price(x))
        return Trial(points_x, dict(zip(indices, map(self._coded, chunks, analyses), strict=True)))

    def _leaning(self, indices: Sequence[int], x: float) -> list[Analysis]:
        return [replace(self.analyses[index], lean=self._price(x)) for index in indices]

    def _descent(self, share: float) -> Descent:
        # A CPU maps once over the chunks, and a GPU twice in each round.
        maps = 1 if self.task.device == "cpu" else 2 * self.preset.rounds
        in_threads = partial(self._each, share=share / maps)
        return Descent(self.settings, self.preset, self.task.device, in_threads)

    def _coded(self, chunk: Chunk, analysis: Analysis) -> Coded:
        payload = rc.finish(chunk.stream) if chunk.points.any() or chunk.noise.any() else b""
        if self.for_snr:
            error = chunk.coefficients(chunk.carrier(analysis.index)) - analysis.coefficients
            return Coded(payload, float(np.square(error, out=error).sum(dtype=np.float64)), True)
        may_be_silent = analysis.index != self.loudest or not self.task.recording.peak
        return Coded(payload, len(payload), bool(payload) or may_be_silent)

    def _stage(self, key: str, keep: bool, work: Callable[[], Stage]) -> Stage:
        checkpoints = self.task.checkpoints if keep else None
        if checkpoints is not None and (saved := checkpoints.get(key)) is not None:
            return Stage.from_bytes(saved)
        stage = work()
        if checkpoints is not None:
            checkpoints[key] = stage.to_bytes()
        return stage

    def _clip(self, x: float) -> float:
        return min(max(x, self.limits[0]), self.limits[1])

    def _price(self, x: float) -> float:
        return math.exp2(-x if self.for_snr else x)

    def _each(
        self, work: Callable[[Item], Result], items: Sequence[Item], share: float
    ) -> list[Result]:
        """Work on chunks in threads, as `share` of the whole fit."""
        results = []
        for result in map_ahead(work, items, self.chunk_samples, waiting=self._advance):
            results.append(result)
            self._advance(share / len(items))
        return results

    def _advance(self, share: float = 0) -> None:
        self.done += share
        self.task.progress(self.done)


def _bias(trial: Trial, curve: budget.Curve) -> float:
    """How far the forecast's `x` for this much spending lies below the real one."""
    return min(max(trial.x - budget.solve(curve, trial.spent), -8), 8)
