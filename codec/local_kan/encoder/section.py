"""Coding some chunks at one lambda, in threads. Their analyses are kept for the next lambda."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from neaf.codec.local_kan.encoder.analysis import Analyser, Analysis
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.quantise import encode_chunk, hints_for
from neaf.codec.local_kan.encoder.refinement import Refinement
from neaf.codec.local_kan.encoder.search import Trial
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.runtime.progress import ProgressMeter


@dataclass(frozen=True)
class SectionCoder:
    """Each `share` is the part of the whole fit's progress that a call stands for."""

    analyser: Analyser
    config: Config
    join_lambda: float
    device: str
    meter: ProgressMeter
    analyses: dict[int, Analysis] = field(default_factory=dict)
    guides: list[Trial] = field(default_factory=list)

    def analyse(self, indices: Sequence[int], lmbda: float, share: float) -> None:
        def analyse(index: int) -> Analysis:
            found = self.analyser.analyse(index, lmbda, self.join_lambda)
            hints = hints_for(found, self.config, lmbda) if self.config.preset.hints else None
            return replace(found, hints=hints)

        missing = [index for index in indices if index not in self.analyses]
        self.analyses.update(zip(missing, self.meter.map(analyse, missing, share), strict=True))

    def refine(self, indices: Sequence[int], lmbda: float, share: float) -> None:
        refined = self._refinement(share).refine(self._scaled(indices, 1), lmbda)
        self.analyses.update(zip(indices, refined, strict=True))

    def code(
        self, indices: Sequence[int], lmbda: float, rdoq_scale: float, share: float = 0
    ) -> list[Chunk]:
        code = partial(encode_chunk, config=self.config, lmbda=lmbda)
        return self.meter.map(code, self._scaled(indices, rdoq_scale), share)

    def polish(self, indices: Sequence[int], lmbda: float, rdoq_scale: float) -> list[Chunk]:
        """`code`, with descent on the gain field."""
        return self._refinement(0).write(self._scaled(indices, rdoq_scale), lmbda)

    def _scaled(self, indices: Sequence[int], rdoq_scale: float) -> list[Analysis]:
        return [replace(self.analyses[index], rdoq_scale=rdoq_scale) for index in indices]

    def _refinement(self, share: float) -> Refinement:
        # A CPU maps once over the chunks, and a GPU twice in each round.
        maps = 1 if self.device == "cpu" else 2 * self.config.preset.rounds
        return Refinement(self.config, self.device, partial(self.meter.map, share=share / maps))
