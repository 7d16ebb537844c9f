"""One way of rounding a batch's weights: its bytes and its error, each worked out on demand."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from neaf.codec.paper.encoder.quantiser import DEAD_ZONE, Quantiser
from neaf.codec.paper.format import syntax


@dataclass(frozen=True)
class Rounding:
    quantiser: Quantiser
    scale_factor: int
    exponents: list[Tensor]
    step_sizes: list[Tensor]
    values: list[Tensor]

    @classmethod
    def at(cls, quantiser: Quantiser, scale_factor: int) -> Self:
        """The weights as they stand, rounded at this scale factor."""
        exponents = quantiser.exponents(scale_factor)
        step_sizes = quantiser.step_sizes_at(scale_factor, exponents)
        return cls(
            quantiser,
            scale_factor,
            exponents,
            step_sizes,
            quantiser.round(step_sizes, DEAD_ZONE, quantiser.weights),
        )

    @cached_property
    def live(self) -> Tensor:
        """Which segments still make a sound."""
        decisive = self.values[0 if self.quantiser.batch.segmentation.periodic else -1]
        return decisive.flatten(1).any(1)

    @cached_property
    def payloads(self) -> list[bytes]:
        def joined(tensors: list[Tensor]) -> syntax.Integers:
            return torch.cat([tensor.flatten(1).long() for tensor in tensors], 1).cpu().numpy()

        batch = self.quantiser.batch
        symbols = syntax.Symbols(
            np.full(len(batch.live), self.scale_factor),
            batch.live * joined([self.live[:, None]]),
            batch.gains,
            joined([self.quantiser.tolerance.bands]),
            joined(self.exponents),
            joined(self.values),
        )
        count = batch.segmentation.chunk_segments
        starts = range(0, len(batch.live), count)
        return [
            syntax.write(batch.segmentation, symbols.select(slice(s, s + count))) for s in starts
        ]

    @property
    def size(self) -> int:
        return sum(map(len, self.payloads))

    @cached_property
    def _errors(self) -> tuple[float, float]:
        weights = [value * step for value, step in zip(self.values, self.step_sizes, strict=True)]
        return self.quantiser.batch.errors(
            self.quantiser.outputs(weights) * self.live[:, None, None]
        )

    @property
    def error(self) -> float:
        return self._errors[1]

    @property
    def weighted_error(self) -> float:
        """The error as the tune counts it."""
        return self._errors[0]
