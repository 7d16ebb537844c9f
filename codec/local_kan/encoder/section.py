"""Coding some chunks at one lambda, in threads. Their analyses are kept for the next lambda."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

import numpy as np

from neaf.codec.local_kan.encoder.analysis import Analyser, Analysis
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.quantise import EncodedChunk, encode_chunk, with_hints
from neaf.codec.local_kan.encoder.search import Trial
from neaf.codec.runtime.progress import ProgressMeter

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class SectionCoder:
    """Each `share` is the part of the whole fit's progress that a call stands for."""

    analyser: Analyser
    config: Config
    join_lambda: float
    meter: ProgressMeter
    analyses: dict[int, Analysis] = field(default_factory=dict)
    guides: list[Trial] = field(default_factory=list)

    def analyse(self, indices: Sequence[int], lmbda: float, share: float) -> None:
        def analyse(index: int) -> Analysis:
            found = self.analyser.analyse(index, lmbda, self.join_lambda)
            return with_hints(found, self.config, lmbda) if self.config.preset.hints else found

        missing = [index for index in indices if index not in self.analyses]
        self.analyses.update(zip(missing, self.meter.map(analyse, missing, share), strict=True))

    def code(
        self,
        indices: Sequence[int],
        lmbda: float,
        keep: Callable[[EncodedChunk], Kept],
        rdoq_scale: float = 1,
        share: float = 0,
    ) -> list[Kept]:
        """What `keep` takes of each chunk. The rest is freed at once."""

        def code(index: int) -> Kept:
            analysis = replace(self.analyses[index], rdoq_scale=rdoq_scale)
            return keep(encode_chunk(analysis, self.config, lmbda))

        return self.meter.map(code, indices, share)

    def error(self, encoded: EncodedChunk) -> float:
        """The squared error that a chunk leaves in the recording, at the scale that it is coded
        at. Folding keeps energy, unless it mixes in frames past the end: then this is NaN."""
        analysis, frames = encoded.analysis, self.analyser.recording.source.frames
        start = self.config.grid.start(analysis.index)
        if analysis.partition.overlap[0] > frames - start:
            return math.nan
        error = (encoded.signal() - analysis.signal)[:, max(-start, 0) : frames - start]
        return float(np.square(error, out=error).sum(dtype=np.float64))
