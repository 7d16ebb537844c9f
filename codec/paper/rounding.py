"""One way of rounding a batch's weights: its bytes and its error, each worked out on demand."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from neaf.codec.paper import syntax
from neaf.codec.paper.grid import Grid


@dataclass(frozen=True)
class Rounding:
    grid: Grid
    level: int
    exponents: list[Tensor]
    steps: list[Tensor]
    values: list[Tensor]

    @cached_property
    def live(self) -> Tensor:
        """Which segments still make a sound."""
        decisive = self.values[0 if self.grid.batch.layout.periodic else -1]
        return decisive.flatten(1).any(1)

    @cached_property
    def payloads(self) -> list[bytes]:
        def joined(tensors: list[Tensor]) -> syntax.Integers:
            return torch.cat([tensor.flatten(1).long() for tensor in tensors], 1).cpu().numpy()

        batch = self.grid.batch
        symbols = syntax.Symbols(
            np.full(len(batch.live), self.level),
            batch.live * joined([self.live[:, None]]),
            batch.gains,
            joined([self.grid.tolerance.bands]),
            joined(self.exponents),
            joined(self.values),
        )
        count = batch.layout.chunk_segments
        starts = range(0, len(batch.live), count)
        return [syntax.write(batch.layout, symbols[start : start + count]) for start in starts]

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads))

    @cached_property
    def _errors(self) -> tuple[Tensor, float]:
        weights = [value * step for value, step in zip(self.values, self.steps, strict=True)]
        return self.grid.batch.errors(self.grid.outputs(weights) * self.live[:, None, None])

    @property
    def error(self) -> float:
        return self._errors[1]

    @property
    def weighted_error(self) -> float:
        """The error as the tune counts it."""
        return float((self._errors[0] / self.grid.tolerance.segment[:, 0].square()).sum())
