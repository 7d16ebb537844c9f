"""Meeting a bitrate or an SNR: share the allowance out by the forecast, then search for lambda."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neaf.codec.local_kan.encoder import forecast
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.constant_quality import log_lambda_of
from neaf.codec.local_kan.encoder.forecast import CONTROLS, Curve
from neaf.codec.local_kan.encoder.quantise import EncodedChunk
from neaf.codec.local_kan.encoder.search import (
    Calibration,
    Coded,
    Search,
    Section,
    Trial,
    secant_stride,
)
from neaf.codec.local_kan.encoder.section import SectionCoder
from neaf.codec.local_kan.format.grid import Floats
from neaf.codec.model import Task
from neaf.codec.runtime.progress import ProgressMeter

_HEADER_SPARE = 4  # bytes that the container may set aside and not use
_SNR_MARGIN = 1e-4  # of the allowed error, for the decoder's float sums
_FLOAT_NOISE = 1e-13  # of the signal's energy is lost to float32 between coefficients and samples
_RECALIBRATE_OCTAVES = 1.5  # nearer than this, blocks and networks hardly depend on lambda
_MOST_BIAS_OCTAVES = 8
# A section may miss its quota by this share of it, or by the second share of all later ones. More
# takes fewer trials, and lets the quality wander.
_LEEWAY, _LATER_LEEWAY = 0.08, 0.01
_TELLING_SHARE = 0.1  # a section that spends less of an even share says little about the bias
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
            return forecast.survey(samples, analyser.basis, analyser.config.listener), energy

        surveyed = meter.map(survey, range(analyser.chunk_count), _SURVEY_SHARE)
        surveys, for_snr = np.array([counts for counts, _ in surveyed]), snr is not None
        if snr is None:
            assert task.room is not None
            allowance: float = task.room(len(surveys))
        else:
            share = 10 ** (-snr / 10) * (1 - _SNR_MARGIN) - _FLOAT_NOISE
            allowance = share * sum(energy for _, energy in surveyed)
        loudest = int(np.argmax([np.flatnonzero(each).max(initial=0) for each in surveys]))
        low, high = forecast.limits(surveys.sum(axis=0), for_snr)
        if task.options.quality is not None:  # then the bitrate is only a ceiling
            high = max(min(high, log_lambda_of(task.options.quality)), low)
        return RateControl(
            for_snr,
            forecast.spending(surveys, for_snr, tuning),
            (low, high),
            loudest if task.recording.peak else None,
            allowance,
        )

    @property
    def join_lambda(self) -> float:
        return self._lambda(self._clip(self._forecast))

    def calibrate(self, coder: SectionCoder, size: int, progress: float) -> Calibration:
        """Code a few chunks, to see how far off the forecast is."""
        first = self._clip(self._forecast)
        expected = np.array([np.interp(first, CONTROLS, curve) for curve in self.curves])
        quantiles = (np.arange(size) + 0.5) / size * expected.sum()
        marks = np.searchsorted(np.cumsum(expected), quantiles)
        indices = sorted(set(marks.tolist())) if len(expected) > size else [*range(len(expected))]
        share, curve = expected[indices].sum() / expected.sum(), self.curves[indices].sum(axis=0)
        if self._forecast > first + _RECALIBRATE_OCTAVES:  # the ceiling is far above the quality
            return Calibration(indices, self._lambda(first), share, 0)
        quick = replace(coder.config, preset=replace(coder.config.preset, rounds=0))

        def attempt(control: float) -> Trial:
            coder.analyses.clear()
            coder.analyse(indices, self._lambda(control), progress / 2)
            coder.guides.append(
                self._trial(replace(coder, config=quick), indices, control, control)
            )
            return coder.guides[-1]

        trial = attempt(first)
        bias = _bias(trial, curve)
        if abs(self._clip(self._forecast + bias) - first) > _RECALIBRATE_OCTAVES:
            second = attempt(self._clip(self._forecast + bias))
            aim = float(np.interp(self._forecast, CONTROLS, curve))
            bias = second.control + secant_stride(second, trial, aim) - self._forecast
        return Calibration(indices, self._lambda(self._clip(self._forecast + bias)), share, bias)

    def code_section(
        self, coder: SectionCoder, indices: list[int], spent: float, bias: float, goal: float
    ) -> Section:
        """Spend these chunks' part of what the earlier ones have not."""
        curve, rest = self.curves[indices].sum(axis=0), self.curves[indices[0] :].sum(axis=0)
        left = self.allowance - spent
        control = forecast.solve(rest, left)
        quota = left * float(
            np.interp(control, CONTROLS, curve) / np.interp(control, CONTROLS, rest)
        )
        # Later sections make up for a miss, if they are large enough.
        later = left - quota
        leeway = min(max(_LEEWAY * quota, _LATER_LEEWAY * later), _LEEWAY * later)
        control = self._clip(control + bias)
        coder.analyse(indices, self._lambda(control), (goal - coder.meter.done) / 2)
        first = self._trial(
            coder, indices, control, control, _CODING_SHARE * (goal - coder.meter.done)
        )
        least = quota * (1 - coder.config.preset.slack)
        least = least if self.for_snr else min(least + _HEADER_SPARE, quota - 1)
        search = Search(partial(self._trial, coder), curve, self.limits, coder.guides)
        trial = search.meet(first, least - leeway, quota + leeway)
        if trial.spent > _TELLING_SHARE * self.allowance * len(indices) / len(self.curves):
            bias = _bias(trial, curve)
        coded = [trial.chunks[index] for index in indices]
        error = sum(each.error for each in coded)
        return Section([each.payload for each in coded], bias, trial.spent, error)

    def _trial(
        self,
        coder: SectionCoder,
        indices: Sequence[int],
        control: float,
        rdoq_control: float,
        share: float = 0,
    ) -> Trial:
        def keep(encoded: EncodedChunk) -> Coded:
            analysis, chunk, payload = encoded.analysis, encoded.chunk, encoded.payload
            if self.for_snr:  # the caller decodes the result, to be sure of it
                error = chunk.coefficients(chunk.carrier(analysis.index)) - analysis.coefficients
                spent = float(np.square(error, out=error).sum(dtype=np.float64))
                return Coded(payload, math.nan, spent, True)
            usable = bool(payload) or analysis.index != self.loudest
            return Coded(payload, coder.error(encoded), len(payload), usable)

        rdoq_scale = self._lambda(rdoq_control - control)
        coded = coder.code(indices, self._lambda(control), keep, rdoq_scale, share)
        return Trial(rdoq_control, dict(zip(indices, coded, strict=True)))

    @property
    def _forecast(self) -> float:
        return forecast.solve(self.curves.sum(axis=0), self.allowance)

    def _clip(self, control: float) -> float:
        return min(max(control, self.limits[0]), self.limits[1])

    def _lambda(self, control: float) -> float:
        return math.exp2(-control if self.for_snr else control)


def _bias(trial: Trial, curve: Curve) -> float:
    """How far the forecast's control value for this much spending lies below the real one."""
    bias = trial.control - forecast.solve(curve, trial.spent)
    return min(max(bias, -_MOST_BIAS_OCTAVES), _MOST_BIAS_OCTAVES)
