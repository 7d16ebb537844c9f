"""Constant quality: one lambda for every chunk, so there is nothing to forecast or search."""

from dataclasses import dataclass

import numpy as np

from neaf.codec.local_kan.encoder.search import Calibration, Section
from neaf.codec.local_kan.encoder.section import SectionCoder

_LEAST_OCTAVES, _OCTAVES_PER_STEP = 3.8, 1.0  # of lambda


def log_lambda_of(quality: float) -> float:
    return _LEAST_OCTAVES + _OCTAVES_PER_STEP * quality


@dataclass(frozen=True)
class ConstantQuality:
    join_lambda: float

    def calibrate(self, coder: SectionCoder, size: int, progress: float) -> Calibration:
        count = coder.analyser.chunk_count
        indices = sorted(set(((np.arange(size) + 0.5) * count // size).astype(int).tolist()))
        return Calibration(indices, self.join_lambda, len(indices) / count, 0)

    def code_section(
        self, coder: SectionCoder, indices: list[int], spent: float, bias: float, goal: float
    ) -> Section:
        share = (goal - coder.meter.done) / 2
        coder.analyse(indices, self.join_lambda, share)
        coded = coder.code(
            indices, self.join_lambda, lambda each: (each.payload, coder.error(each)), share=share
        )
        return Section([payload for payload, _ in coded], 0, 0, sum(error for _, error in coded))
