"""Objective estimates of listening quality. The encoder never sees them."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import soxr
import zimtohrli
from visqol import VisqolApi

from neaf.codec.recording import Samples

SCORED_S = 8
SCORING_RATE_HZ = 48_000


@dataclass(frozen=True)
class Listening:
    zimtohrli: float
    visqol: float


def listening_scores(reference: Samples, decoded: Samples, rate: int) -> Listening:
    """Both scores of the first 8 s at 48 kHz, each averaged over the channels."""
    pairs = zip(_scored_channels(reference, rate), _scored_channels(decoded, rate), strict=True)
    scores = [
        (
            zimtohrli.mos_from_signals(clean, coded),
            _visqol().measure_from_arrays(clean, coded, SCORING_RATE_HZ).moslqo,
        )
        for clean, coded in pairs
    ]
    return Listening(*map(float, np.mean(scores, axis=0)))


def _scored_channels(samples: Samples, rate: int) -> Samples:
    resampled = soxr.resample(samples[: SCORED_S * rate], rate, SCORING_RATE_HZ)
    return np.ascontiguousarray(resampled.T)


@cache
def _visqol() -> VisqolApi:
    api = VisqolApi()
    api.create(mode="audio")
    return api
