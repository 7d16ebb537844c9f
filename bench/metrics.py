"""Objective estimates of listening quality. The encoder never sees them."""

from dataclasses import dataclass
from functools import cache
from itertools import starmap
from statistics import fmean

import numpy as np
import soxr
import zimtohrli
from visqol import VisqolApi

from neaf.codec.audio.recording import Samples

SCORED_S = 8
SCORING_RATE_HZ = 48_000


@dataclass(frozen=True)
class Listening:
    zimtohrli: float
    visqol: float


def listening_scores(reference: Samples, decoded: Samples, rate: int) -> Listening:
    """Both scores of the first 8 s at 48 kHz, each averaged over the channels."""
    pairs = _scored_pairs(reference, decoded, rate)
    scores = [_visqol().measure_from_arrays(*pair, SCORING_RATE_HZ).moslqo for pair in pairs]
    return Listening(zimtohrli_score(reference, decoded, rate), fmean(scores))


def zimtohrli_score(reference: Samples, decoded: Samples, rate: int) -> float:
    return fmean(starmap(zimtohrli.mos_from_signals, _scored_pairs(reference, decoded, rate)))


def _scored_pairs(reference: Samples, decoded: Samples, rate: int) -> list[tuple[Samples, Samples]]:
    return [*zip(_scored_channels(reference, rate), _scored_channels(decoded, rate), strict=True)]


def _scored_channels(samples: Samples, rate: int) -> Samples:
    resampled = soxr.resample(samples[: SCORED_S * rate], rate, SCORING_RATE_HZ)
    return np.ascontiguousarray(resampled.T)


@cache
def _visqol() -> VisqolApi:
    api = VisqolApi()
    api.create(mode="audio")
    return api
