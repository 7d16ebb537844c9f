"""Meeting a bitrate or an SNR: share the allowance out by the forecast, then search for lambda."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from neaf.codec.local_kan.encoder import forecast
from neaf.codec.local_kan.encoder.analysis import Analyser, Analysis
from neaf.codec.local_kan.encoder.forecast import CONTROLS, Curve
from neaf.codec.local_kan.encoder.search import Coded, Search, Trial, secant_stride
from neaf.codec.local_kan.encoder.section import SectionCoder
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.grid import Floats
from neaf.codec.model import Task
from neaf.codec.runtime.checkpoints import Checkpoint
from neaf.codec.runtime.progress import ProgressMeter

_SLACK = 0.008  # of the bytes may stay unspent; less takes more trials
_HEADER_SPARE = 4  # bytes that the container may set aside and not use
_SNR_MARGIN = 1e-4  # of the allowed error, for the decoder's float sums
_FLOAT_NOISE = 1e-13  # of the signal's energy is lost to float32 between coefficients and samples
_RECALIBRATE_OCTAVES = 1.5  # nearer than this, blocks and networks hardly depend on lambda
_MOST_BIAS_OCTAVES = 8
# A section may miss its quota by this share of it, or by the second share of all later ones. More
# takes fewer trials, and lets the quality wander.
_LEEWAY, _LATER_LEEWAY = 0.08, 0.01
_TELLING_SHARE = 0.1  # a section that spends less of an even share says little about the bias
_REFINED_SLACK = 0.05  # before refinement, which moves the size anyway
_SURVEY_SHARE, _CODING_SHARE = 0.03, 0.7  # of the progress: of all, and of what analysis leaves


@dataclass(frozen=True)
class RateControl:
    """A control value is log2 lambda, negated for an SNR, so that spending always grows with it."""

    for_snr: bool
    curves: Curve  # (chunks, CONTROLS)
    limits: tuple[float, float]
    loudest: int | None  # the chunk that must not be silence
    allowance: float  # the bytes, or the squared error, that the whole recording may spend

    @staticmethod
    def plan(task: Task, analyser: Analyser, meter: ProgressMeter) -> "RateControl":
        snr, tuning = task.options.snr, analyser.config.tuning

        def survey(index: int) -> tuple[Floats, float]:
            samples = analyser.samples(index)
            energy = 0 if snr is None else float(np.square(samples, dtype=np.float64).sum())
            return forecast.survey(samples, analyser.basis, tuning.listening), energy

        surveyed = meter.map(survey, range(analyser.chunk_count), _SURVEY_SHARE)
        surveys, for_snr = np.array([counts for counts, _ in surveyed]), snr is not None
        if snr is None:
            assert task.room is not None
            allowance: float = task.room(len(surveys))
        else:
            share = 10 ** (-snr / 10) * (1 - _SNR_MARGIN) - _FLOAT_NOISE
            allowance = share * sum(energy for _, energy in surveyed)
        loudest = int(np.argmax([np.flatnonzero(each).max(initial=0) for each in surveys]))
        return RateControl(
            for_snr,
            forecast.spending(surveys, for_snr, tuning),
            forecast.limits(surveys.sum(axis=0), for_snr),
            loudest if task.recording.peak else None,
            allowance,
        )

    @property
    def join_lambda(self) -> float:
        return self._lambda(self._forecast)

    def calibrate(
        self, coder: SectionCoder, size: int, progress: float
    ) -> tuple[float, float, list[Chunk]]:
        """Code a few chunks. Returns the forecast's bias, their share of all spending, and them."""
        expected = np.array([np.interp(self._forecast, CONTROLS, curve) for curve in self.curves])
        quantiles = (np.arange(size) + 0.5) / size * expected.sum()
        marks = np.searchsorted(np.cumsum(expected), quantiles)
        indices = sorted(set(marks.tolist())) if len(expected) > size else [*range(len(expected))]

        def attempt(control: float) -> tuple[Trial, list[Chunk]]:
            coder.analyses.clear()
            coder.analyse(indices, self._lambda(control), progress / 2)
            chunks = coder.code(indices, self._lambda(control), 1)
            coder.guides.append(self._trial(coder, control, indices, chunks))
            return coder.guides[-1], chunks

        (first, chunks), aim = attempt(self._forecast), expected[indices].sum()
        bias = _bias(first, self.curves[indices].sum(axis=0))
        if abs(bias) > _RECALIBRATE_OCTAVES:
            second, chunks = attempt(self._clip(first.control + bias))
            bias = second.control + secant_stride(second, first, aim) - first.control
        return bias, aim / expected.sum(), chunks

    def code_section(
        self, coder: SectionCoder, section: list[int], left: float, bias: float, goal: float
    ) -> Checkpoint:
        """Spend the section's part of what is `left`. Its state is the new bias, and that part."""
        curve, rest = self.curves[section].sum(axis=0), self.curves[section[0] :].sum(axis=0)
        control = forecast.solve(rest, left)
        quota = left * float(
            np.interp(control, CONTROLS, curve) / np.interp(control, CONTROLS, rest)
        )
        # Later sections make up for a miss, if they are large enough.
        later = left - quota
        leeway = min(max(_LEEWAY * quota, _LATER_LEEWAY * later), _LEEWAY * later)
        control, config = self._clip(control + bias), coder.config
        coder.analyse(section, self._lambda(control), (goal - coder.meter.done) / 2)
        share = _CODING_SHARE * (goal - coder.meter.done)
        attempt = partial(self._attempt, coder, coder.code)
        if config.preset.rounds and config.tuning.listening:
            rough = Search(attempt, curve, self.limits, coder.guides)
            first = attempt(section, control, control)
            control = rough.meet(first, (1 - _REFINED_SLACK) * quota, quota).control
            coder.refine(section, self._lambda(control), share)
            attempt = partial(self._attempt, coder, coder.polish)
            first = attempt(section, control, control)
        else:
            chunks = coder.code(section, self._lambda(control), 1, share)
            first = self._trial(coder, control, section, chunks)
        least = quota * (1 - (_SLACK if config.tuning.listening else config.preset.waveform_slack))
        least = least if self.for_snr else min(least + _HEADER_SPARE, quota - 1)
        search = Search(attempt, curve, self.limits, coder.guides)
        trial = search.meet(first, least - leeway, quota + leeway)
        if trial.spent > _TELLING_SHARE * self.allowance * len(section) / len(self.curves):
            bias = _bias(trial, curve)
        return Checkpoint([trial.chunks[index].payload for index in section], [bias, trial.spent])

    def _attempt(
        self,
        coder: SectionCoder,
        code: Callable[[Sequence[int], float, float], list[Chunk]],
        indices: Sequence[int],
        control: float,
        rdoq_control: float,
    ) -> Trial:
        chunks = code(indices, self._lambda(control), self._lambda(rdoq_control - control))
        return self._trial(coder, rdoq_control, indices, chunks)

    def _trial(
        self, coder: SectionCoder, control: float, indices: Sequence[int], chunks: list[Chunk]
    ) -> Trial:
        analyses = [coder.analyses[index] for index in indices]
        return Trial(control, dict(zip(indices, map(self._coded, chunks, analyses), strict=True)))

    def _coded(self, chunk: Chunk, analysis: Analysis) -> Coded:
        payload = chunk.finish()
        if self.for_snr:
            error = chunk.coefficients(chunk.carrier(analysis.index)) - analysis.coefficients
            return Coded(payload, float(np.square(error, out=error).sum(dtype=np.float64)), True)
        return Coded(payload, len(payload), bool(payload) or analysis.index != self.loudest)

    @property
    def _forecast(self) -> float:
        return self._clip(forecast.solve(self.curves.sum(axis=0), self.allowance))

    def _clip(self, control: float) -> float:
        return min(max(control, self.limits[0]), self.limits[1])

    def _lambda(self, control: float) -> float:
        return math.exp2(-control if self.for_snr else control)


def _bias(trial: Trial, curve: Curve) -> float:
    """How far the forecast's control value for this much spending lies below the real one."""
    bias = trial.control - forecast.solve(curve, trial.spent)
    return min(max(bias, -_MOST_BIAS_OCTAVES), _MOST_BIAS_OCTAVES)
