"""Fitting `local-kan`: survey the recording, fit the network, then code it section by section."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from safetensors import numpy as safetensors

from neaf.codec import range_coder as rc
from neaf.codec.local_kan import budget
from neaf.codec.local_kan.analysis import Analyser
from neaf.codec.local_kan.budget import XS, Trial
from neaf.codec.local_kan.chunk import Chunk
from neaf.codec.local_kan.field import scale
from neaf.codec.local_kan.network import fit_changes
from neaf.codec.local_kan.quantise import Analysis, quantise
from neaf.codec.local_kan.settings import Settings
from neaf.codec.local_kan.trellis import collect_examples
from neaf.codec.model import Fitted, Task
from neaf.codec.parallel import map_ahead
from neaf.codec.recording import Source
from neaf.spec.options import EncodeOptions

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECTION_SAMPLES = 6_400_000  # held in memory at once, and saved as one checkpoint
_PILOT_CHUNKS = 6  # of a long recording, spread over it, are what the network is fitted to
_MOST_EXAMPLES = 600_000
_FLOAT_NOISE = 1e-13  # of the signal's energy is lost to float32 between coefficients and samples
_STEEPNESS = 3


@dataclass(frozen=True)
class Preset:
    sweeps: int  # of local moves over the knots
    trellis: int
    network_steps: int
    seconds_per_million: float  # samples, on two cores


PRESETS = {
    "fast": Preset(sweeps=0, trellis=0, network_steps=10, seconds_per_million=0.3),
    "normal": Preset(sweeps=2, trellis=1, network_steps=10, seconds_per_million=0.6),
    "best": Preset(sweeps=12, trellis=4, network_steps=10, seconds_per_million=10),
}


def estimate_s(source: Source, options: EncodeOptions) -> float:
    return 0.1 + PRESETS[options.effort].seconds_per_million * source.frames * source.channels / 1e6


def fit(task: Task) -> Fitted:
    return _Fit(task).run()


class _Fit:
    def __init__(self, task: Task) -> None:
        self.task, self.preset = task, PRESETS[task.options.effort]
        self.for_snr = task.options.snr is not None
        exponent, shaped = math.frexp(task.recording.peak)[1], int(task.options.for_listening)
        self.settings = Settings(exponent, shaped, _STEEPNESS, self.preset.trellis)
        self.analyser = Analyser(task.recording, self.settings)
        self.chunk_samples = self.analyser.grid.chunk_frames * task.recording.source.channels
        count = self.analyser.chunk_count
        section_count = -(-count // max(_SECTION_SAMPLES // self.chunk_samples, 1))
        self.sections = [part.tolist() for part in np.array_split(np.arange(count), section_count)]
        self.done = 0.0

    def run(self) -> Fitted:
        indices = range(self.analyser.chunk_count)
        surveys = np.array(self._each(self.analyser.survey, indices, 0.05))
        self.limits = budget.bounds(surveys.sum(axis=0), self.for_snr)
        self.loudest = int(np.argmax([np.flatnonzero(each).max(initial=0) for each in surveys]))
        curves = np.array([surveys[section].sum(axis=0) for section in self.sections])
        curves = budget.forecast(curves, self.for_snr)
        left = self._allowance()
        self.first_x = self._solve(curves, left)
        analyses = self._fit_network()
        weights = self.settings.to_bytes()
        left -= 0 if self.for_snr else len(weights)
        payloads: list[bytes] = []
        error = 0.0  # of the forecast's x, as the last section showed
        for number, section in enumerate(self.sections):
            x = self._solve(curves[number:], left)
            expected = [np.interp(x, XS, curve) for curve in curves[number:]]
            quota = left * (expected[0] / sum(expected))
            trial = self._code_section(
                number, analyses, self._clip(x + error), quota, curves[number]
            )
            payloads += trial.result
            left -= trial.spent
            error, analyses = min(max(trial.x - x, -2), 2), []
        return Fitted(weights, self.analyser.grid.chunk_frames, payloads)

    def _allowance(self) -> float:
        """The bytes, or the squared error, that the whole recording may spend."""
        if self.task.options.snr is None:
            assert self.task.room is not None
            return self.task.room(self.analyser.chunk_count)
        length = self.analyser.grid.chunk_frames

        def energy(index: int) -> float:
            samples = self.task.recording.read(index * length, (index + 1) * length)
            return float(np.square(scale(samples, -self.settings.exponent), dtype=np.float64).sum())

        total = sum(self._each(energy, range(self.analyser.chunk_count), 0))
        return float(total * (10 ** (-self.task.options.snr / 10) * (1 - 1e-4) - _FLOAT_NOISE))

    def _fit_network(self) -> list[Analysis]:
        """Settle the weights. If the pilot was the whole recording, return it for reuse."""
        if (saved := self._saved("weights")) is not None:
            self.settings = Settings.from_bytes(saved)
            return []
        count, whole = self.analyser.chunk_count, len(self.sections) == 1
        size = count if whole else min(_PILOT_CHUNKS, len(self.sections[0]))
        pilot = [(2 * part + 1) * count // (2 * size) for part in range(size)]
        analyses = self._analyse(pilot, self.first_x, 0.4 if whole else 0)
        settings, price = self.settings, self._price(self.first_x)
        stride = 1 + sum(each.coefficients.size for each in analyses) // (2 * _MOST_EXAMPLES)

        def examples_of(analysis: Analysis) -> np.ndarray:
            chunk = quantise(analysis, settings, price)
            return collect_examples(
                chunk.frame, settings.tables, settings.moves, chunk.points, stride
            )

        examples = np.concatenate(self._each(examples_of, analyses, 0))
        if len(examples):
            total, steps = len(examples) * stride * count // size, self.preset.network_steps
            grain, changes = fit_changes(
                examples, total, settings.weights, steps, self.task.device, self._advance
            )
            self.settings = replace(settings, grain=grain, changes=changes)
        self._save("weights", self.settings.to_bytes())
        return analyses if whole else []

    def _code_section(
        self, number: int, analyses: list[Analysis], x: float, quota: float, curve: budget.Curve
    ) -> Trial[list[bytes]]:
        section, share = self.sections[number], (1 - self.done) / (len(self.sections) - number)
        if (saved := self._saved(f"section-{number}")) is not None:
            self._advance(share)
            return _unpack_trial(saved)
        finish = self.done + share
        analyses = analyses or self._analyse(section, x, share / 2)

        def attempt(x: float) -> Trial[list[bytes]]:
            def code(analysis: Analysis) -> tuple[bytes, float, bool]:
                chunk = quantise(analysis, self.settings, self._price(x))
                payload = rc.finish(chunk.stream)
                spent = _squared_error(chunk, analysis) if self.for_snr else len(payload)
                return payload, spent, bool(chunk.noise.any() or chunk.points.any())

            coded = self._each(code, analyses, (finish - self.done) / 2)
            payloads, spent, sounding = zip(*coded, strict=True)
            may_be_silent = self.loudest not in section or not self.task.recording.peak
            return Trial(
                x, sum(spent), any(sounding) or may_be_silent or self.for_snr, list(payloads)
            )

        trial = budget.spend(attempt, quota, attempt(x), curve, self.limits)
        self._save(f"section-{number}", _pack_trial(trial))
        self._advance(finish - self.done)
        return trial

    def _analyse(self, indices: Sequence[int], x: float, share: float) -> list[Analysis]:
        price, join_price = self._price(x), self._price(self.first_x)
        return self._each(
            lambda index: self.analyser.analyse(index, price, self.preset.sweeps, join_price),
            indices,
            share,
        )

    def _solve(self, curves: budget.Curve, allowance: float) -> float:
        return self._clip(float(np.interp(allowance, curves.sum(axis=0), XS)))

    def _clip(self, x: float) -> float:
        return min(max(x, self.limits[0]), self.limits[1])

    def _price(self, x: float) -> float:
        return math.exp2(-x if self.for_snr else x)

    def _each(
        self, work: Callable[[Item], Result], items: Sequence[Item], share: float
    ) -> list[Result]:
        """Work on chunks in threads, as `share` of the whole fit."""
        results = []
        for result in map_ahead(work, items, self.chunk_samples):
            results.append(result)
            self._advance(share / len(items))
        return results

    def _advance(self, share: float = 0) -> None:
        self.done += share
        self.task.progress(self.done)

    def _saved(self, key: str) -> bytes | None:
        return None if self.task.checkpoints is None else self.task.checkpoints.get(key)

    def _save(self, key: str, value: bytes) -> None:
        if self.task.checkpoints is not None and len(self.sections) > 1:
            self.task.checkpoints[key] = value


def _squared_error(chunk: Chunk, analysis: Analysis) -> float:
    error = chunk.turned(analysis.index) - analysis.coefficients
    return float(np.square(error, out=error).sum(dtype=np.float64))


def _pack_trial(trial: Trial[list[bytes]]) -> bytes:
    return safetensors.save(
        {
            "outcome": np.array([trial.x, trial.spent], np.float64),
            "ends": np.cumsum([len(payload) for payload in trial.result]),
            "payloads": np.frombuffer(b"".join(trial.result), np.uint8),
        }
    )


def _unpack_trial(saved: bytes) -> Trial[list[bytes]]:
    parts = safetensors.load(saved)
    payloads = [payload.tobytes() for payload in np.split(parts["payloads"], parts["ends"][:-1])]
    x, spent = parts["outcome"].tolist()
    return Trial(x, spent, True, payloads)
