"""Objective estimates of listening quality. The encoder never sees them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from statistics import fmean

import numpy as np
import soxr
import zimtohrli
from pystoi import stoi
from visqol import VisqolApi

from neaf.bench import judges
from neaf.bench.distortion import pesq_wb
from neaf.codec.audio.recording import Samples

SCORING_RATE_HZ = judges.RATE


@dataclass(frozen=True)
class Reference:
    """A recording at the rate where it is scored."""

    samples: Samples

    @cached_property
    def nmr(self) -> Callable[[Samples], float]:
        return judges.nmr_against(self.samples)

    def by_channel(self, score: Callable[[Samples, Samples], float], decoded: Samples) -> float:
        channels = (np.ascontiguousarray(each.T) for each in (self.samples, decoded))
        return fmean(map(score, *channels))


@dataclass(frozen=True)
class Judge:
    title: str
    sign: int  # 1 if higher is better
    score: Callable[[Reference, Samples], float]
    channels: range = range(1, 9)


def for_scoring(samples: Samples, rate: int) -> Samples:
    return samples if rate == SCORING_RATE_HZ else soxr.resample(samples, rate, SCORING_RATE_HZ)


@cache
def _visqol_api() -> VisqolApi:
    api = VisqolApi()
    api.create(mode="audio")
    return api


def _visqol(reference: Samples, decoded: Samples) -> float:
    return float(_visqol_api().measure_from_arrays(reference, decoded, SCORING_RATE_HZ).moslqo)


def _estoi(reference: Samples, decoded: Samples) -> float:
    return float(stoi(reference, decoded, SCORING_RATE_HZ, extended=True))


JUDGES = {
    "zimtohrli": Judge("Zimtohrli", 1, lambda x, y: x.by_channel(zimtohrli.mos_from_signals, y)),
    "visqol": Judge("ViSQOL", 1, lambda x, y: x.by_channel(_visqol, y)),
    "nmr": Judge("NMR, dB", -1, lambda x, y: x.nmr(y)),
    "tonality": Judge("Tonality, dB", -1, lambda x, y: judges.tonality(x.samples, y)),
    "image": Judge("Image", -1, lambda x, y: judges.image(x.samples, y), range(2, 3)),
    "pesq": Judge("PESQ", 1, lambda x, y: pesq_wb(x.samples, y, SCORING_RATE_HZ)),
    "estoi": Judge("ESTOI", 1, lambda x, y: x.by_channel(_estoi, y)),
}
GENERAL_JUDGES = "zimtohrli,visqol,nmr,tonality,image"
