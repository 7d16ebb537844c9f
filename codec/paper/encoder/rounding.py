"""One way of rounding a batch's weights: its bytes and its error, each worked out on demand."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from neaf.codec.paper.encoder.quantiser import DEAD_ZONE, Quantiser
from neaf.codec.paper.format import syntax
from neaf.codec.runtime.threads import map_ahead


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
            return (
                torch.cat([tensor.flatten(1).int() for tensor in tensors], 1).cpu().long().numpy()
            )

        batch = self.quantiser.batch
        exponents, values = (
            self.in_order() if batch.segmentation.ordered else (self.exponents, self.values)
        )
        symbols = syntax.Symbols(
            np.full(len(batch.live), self.scale_factor),
            batch.live * joined([self.live[:, None]]),
            batch.gains,
            joined([self.quantiser.tolerance.bands]),
            joined(exponents),
            joined(values),
            joined([batch.shaping]),
        )
        count = batch.segmentation.chunk_segments
        chunks = [symbols.select(slice(s, s + count)) for s in range(0, len(batch.live), count)]
        write = partial(syntax.write, batch.segmentation)
        if batch.scales.is_cpu:
            return [*map(write, chunks)]
        return [*map_ahead(write, chunks, chunks[0].values.size)]  # on all cores: the GPU waits

    def in_order(self) -> tuple[list[Tensor], list[Tensor]]:
        """Exponents and values, with the hidden units by frequency and the silent ones last."""
        units, outputs = self.values
        speeds = (units * self.step_sizes[0])[..., 1].where(units.any(2), torch.inf)
        order = speeds.argsort(dim=1, stable=True)
        amplitudes = outputs[..., 1:].take_along_dim(order[:, None], 2)
        return (
            [self.exponents[0].gather(1, order), self.exponents[1]],
            [
                units.take_along_dim(order[..., None], 1),
                torch.cat([outputs[..., :1], amplitudes], 2),
            ],
        )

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
