"""Quantisation-aware fitting: each weight's step, the rate term, and rounding by degrees.

A row's step is inversely proportional to how much its weights move the output, so every rounded
weight adds the same error, which one scale factor sets for the whole batch.
"""

import copy
import math
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor

from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.encoder.spectrum import Tolerance, mix_exponent
from neaf.codec.paper.format import syntax
from neaf.codec.paper.format.network import evaluate, piece_length
from neaf.codec.paper.format.sinusoids import MAX_VALUE
from neaf.codec.paper.format.syntax import SCALE_FACTORS_PER_OCTAVE
from neaf.models.field import CoordinateNetwork
from neaf.models.layers import LinearLayer

DEAD_ZONE = 0.6  # in steps: a smaller weight is not worth its bits
_ERROR_PER_BIT = math.log(2) / 6  # in squared steps: the slope of a fine uniform quantiser
_RATE_WEIGHT = 1.8  # bits per unit of log(1/2 + |weight in steps|)
_UNIT_BITS = 4  # what a hidden unit costs beyond its weights
_ORDERED_BITS = 6  # more, for a frequency that is coded as a gap
_PROBES = 2048  # samples of each segment from which sensitivity is measured
_SHAPE_STEP = 2.0**-13  # of an activation's own parameters, which are too few to matter
_LEAST_STEP = 2.0**-50
_HEADROOM = 4  # how many times a weight may still grow before it outgrows the format
_VALUE_CODES = 4  # a value of size n costs about log2(1 + this * n) bits
_EXPONENT_RANGE = 120


def scale_factor_at(lmbda: float) -> int:
    """Where a bit buys 1 / `lmbda` of weighted squared error."""
    return round(-SCALE_FACTORS_PER_OCTAVE / 2 * math.log2(_ERROR_PER_BIT * lmbda))


class Quantiser:
    """A network's step sizes. As a training constraint it also adds the rate term."""

    def __init__(
        self,
        network: CoordinateNetwork,
        batch: SegmentBatch,
        tolerance: Tolerance,
        *,
        in_steps: bool,
        max_activations: int,
        tick: Callable[[], None],
    ) -> None:
        self.network, self.batch, self.tolerance = network, batch, tolerance
        self.max_activations, self.tick = max_activations, tick
        self.trial = copy.deepcopy(network)
        self.in_steps = in_steps  # the learning rate is in steps, not in the weights' own units
        self.weights = [parameter.detach() for parameter in network.body.parameters()]
        owners = [module for module in network.body for _ in module.parameters()]
        self.layers = {i: owner for i, owner in enumerate(owners) if isinstance(owner, LinearLayer)}
        self.free = [torch.ones_like(weight) for weight in self.weights]
        if batch.segmentation.shaped:
            self.free[-1].zero_()
        self.sensitivities: dict[int, Tensor] = {}
        self.row_exponents: dict[int, Tensor] = {}
        self.step_sizes: list[Tensor] = []  # those that the rate term and `settle` use

    def outputs(self, weights: list[Tensor]) -> Tensor:
        """What a network with these weights gives for the whole batch."""
        for parameter, weight in zip(self.trial.body.parameters(), weights, strict=True):
            parameter.data = weight
        return evaluate(self.trial, self.batch.examples.times, self.max_activations, self.tick)

    def measure(self, generator: torch.Generator) -> None:
        """Find each row's sensitivity: the error, on the recording's scale, per squared change."""
        examples = self.batch.examples
        count = len(examples.times)
        chosen = torch.randperm(count, generator=generator)[:_PROBES].to(examples.times.device)
        signs = torch.randint(2, (examples.targets.shape[1], len(chosen)), generator=generator)
        probes = self.batch.windows[..., chosen] * (2 * signs.to(chosen) - 1)
        piece = piece_length(self.network, self.max_activations)
        parts = [
            self._sensitivities(examples.times[indices], probe)
            for indices, probe in zip(chosen.split(piece), probes.split(piece, 2), strict=True)
        ]
        for index, *terms in zip(self.layers, *parts, strict=True):
            total = torch.stack(terms).sum(0) * (count / len(chosen))
            self.sensitivities[index] = total.nan_to_num(0, 0)
            scaled = total.double() * self.batch.scales[..., 0].double().square()
            halves = 2 * self._tolerance(index).log2() - scaled.log2()
            halves = halves.nan_to_num(0).round().clamp(-_EXPONENT_RANGE, _EXPONENT_RANGE)
            self.row_exponents[index] = halves.long()

    def _sensitivities(self, times: Tensor, probe: Tensor) -> list[Tensor]:
        self.tick()
        x, outputs, powers = self.network.encode(times), [], []
        for module in self.network.body:
            if isinstance(module, LinearLayer):
                powers.append(module.feature_power(x.detach())[:, None])
                outputs.append(x := module(x))
            else:
                x = module(x)
        slopes = torch.autograd.grad((self.network.head(x) * probe).sum(), outputs)
        return [slope.square().sum(2) * power for slope, power in zip(slopes, powers, strict=True)]

    def _tolerance(self, index: int) -> Tensor:
        return self.tolerance.segment if index else self.tolerance.first_rows

    def exponents(self, scale_factor: int) -> list[Tensor]:
        """Each row's exponent, raised where the row would otherwise outgrow the format."""
        result = []
        for index, weight in enumerate(self.weights):
            flat = torch.zeros_like(weight[..., 0])
            banded = syntax.step_sizes(
                self.batch.segmentation, index, 0, flat, self.tolerance.bands
            )
            largest = (weight / banded).abs().amax(2)
            finest = 2 * (largest * (_HEADROOM / MAX_VALUE)).clamp(min=_LEAST_STEP).log2()
            if index not in self.layers:
                finest = finest.clamp(min=2 * math.log2(_SHAPE_STEP))
            least = (finest - 2 * scale_factor / SCALE_FACTORS_PER_OCTAVE).ceil().long()
            exponents = torch.maximum(self.row_exponents.get(index, least), least)
            result.append(exponents.clamp(-_EXPONENT_RANGE, _EXPONENT_RANGE))
        if self.batch.segmentation.shaped:
            result[-1].fill_(mix_exponent(result[-1].shape[1]))
        return result

    def step_sizes_at(self, scale_factor: int, exponents: list[Tensor]) -> list[Tensor]:
        segmentation, bands = self.batch.segmentation, self.tolerance.bands
        return [
            syntax.step_sizes(segmentation, i, scale_factor, rows, bands)
            for i, rows in enumerate(exponents)
        ]

    def round(
        self, step_sizes: list[Tensor], dead_zone: float, sizes: list[Tensor]
    ) -> list[Tensor]:
        """The weights in whole steps, less those whose `sizes` lie in the dead zone and less the
        hidden units that remove less error than their bits would elsewhere."""
        self.tick()
        values = []
        for index, (weight, step, size) in enumerate(
            zip(self.weights, step_sizes, sizes, strict=True)
        ):
            whole = (weight / step).nan_to_num(0).round().clamp(-MAX_VALUE, MAX_VALUE)
            kept = size.abs() >= step * (dead_zone if index in self.layers else 0)
            values.append(whole * kept)
        for index, outgoing, alive in self._units(values):
            values[index] *= alive[..., None]
            outgoing *= alive[:, None, None]
        return values

    def _units(self, values: list[Tensor]) -> list[tuple[int, Tensor, Tensor]]:
        """For each hidden layer: its index, a view of the next layer's weights on its units, and
        which of the units earn their bits."""
        order, result = list(self.layers), []
        for index, next_index in pairwise(order):
            rows = values[index]
            outgoing = values[next_index][..., 1:].unflatten(2, (-1, rows.shape[1]))
            benefit = outgoing.square().sum((1, 2)) * self.tolerance.segment.square()
            bits = _UNIT_BITS + (1 + _VALUE_CODES * rows.abs()).log2().sum(2)
            if self.batch.segmentation.ordered:  # a frequency costs only its gap to the last
                bits += _ORDERED_BITS - (1 + _VALUE_CODES * rows[..., 1].abs()).log2()
            cost = _ERROR_PER_BIT * bits * self._tolerance(index).square()
            earns = rows.any(2) if self.batch.segmentation.shaped else benefit > cost
            result.append((index, outgoing, earns))
        return result

    def gradient(self, index: int, gradient: Tensor) -> Tensor:
        if index in self.layers:
            step, weight = self.step_sizes[index], self.weights[index]
            # A step's error, weighted as in the loss. That is the same in all of a row's bands.
            weighted = step[..., 0] * self.tolerance.segment / self._tolerance(index)
            lambdas = (self.sensitivities[index] * weighted.square())[..., None] * _ERROR_PER_BIT
            gradient = gradient + lambdas * _RATE_WEIGHT * weight.sign() / (step / 2 + weight.abs())
        return gradient.nan_to_num(0, 0, 0) * self.free[index]

    def move(self, index: int, change: Tensor) -> None:
        change = change * self.free[index]
        self.weights[index] += change * self.step_sizes[index] if self.in_steps else change

    def drop_units(self, values: list[Tensor]) -> None:
        """Silence for good the hidden units that rounding removes."""
        for index, next_index in pairwise(self.layers):
            alive = values[index].any(2)[:, None, None]
            for tensor in self.weights[next_index], self.free[next_index]:
                tensor[..., 1:].unflatten(2, (-1, alive.shape[3])).mul_(alive)

    def drop_zeros(self, values: list[Tensor]) -> None:
        """Fix at zero the weights that round to it, so that the others make up for them."""
        for weight, free, value in zip(self.weights, self.free, values, strict=True):
            free *= value != 0
            weight *= value != 0

    def settle(self, radius: float) -> None:
        """Fix each weight that is within `radius` steps of a whole number of them."""
        for weight, free, step in zip(self.weights, self.free, self.step_sizes, strict=True):
            nearest = (weight / step).round() * step
            caught = (weight - nearest).abs() <= radius * step
            weight.copy_(torch.where(caught, nearest, weight))
            free *= ~caught
