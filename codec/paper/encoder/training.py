"""The one fitting loop. Nothing in it reads a value back from the device."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from neaf.codec.paper.encoder.recipes import Recipe
from neaf.codec.paper.encoder.soap import Soap
from neaf.codec.paper.format.network import evaluate, piece_length
from neaf.codec.runtime.device import one_thread
from neaf.codec.runtime.threads import map_ahead
from neaf.models.field import CoordinateNetwork

_REVIEW_STEPS = 25  # steps between looks at the loss: enough to average out the sampling
_DIVERGED = 4.0  # times the best loss so far; a fit recovers sooner from a lesser spike by itself
_FOCUS_SAMPLES = 128  # the error is tracked in blocks of this length
_FOCUS_FLOOR = 0.02  # of the mean error, so that a well-fitted block is still sampled
_MOST_GRADIENT = 1e15  # its square still fits in float32
_THREAD_PRODUCTS = 1 << 26  # a piece with fewer multiplications does not repay a thread
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class TrainingSet:
    times: Tensor  # (samples,), float64
    targets: Tensor  # (segments, channels, samples)
    weights: Tensor  # likewise: how much the loss at each counts
    # (segments, 1, frequencies): how much the error counts there. For fits on whole segments.
    spectral_weights: Tensor | None = None

    def reweighted(self, outputs: Tensor) -> "TrainingSet":
        """Targets whose plain error, at these outputs, has the gradient of the weighted one."""
        assert self.spectral_weights is not None
        windows = self.weights.sqrt()
        spectra = torch.fft.rfft((outputs - self.targets) * windows) * self.spectral_weights
        errors = torch.fft.irfft(spectra, len(self.times)) * windows
        return TrainingSet(self.times, outputs - errors, torch.ones_like(errors))


class Constraint(Protocol):
    """What else acts on the weights: for the codec, the rate term and the rounding."""

    def gradient(self, index: int, gradient: Tensor) -> Tensor: ...
    def move(self, index: int, change: Tensor) -> None: ...


class _Sampler:
    """Picks one sample from each of `batch` strata, which are narrower where the error is large."""

    def __init__(self, times: Tensor, recipe: Recipe, generator: torch.Generator) -> None:
        self.count, self.focus = len(times), recipe.focus
        self.batch = min(recipe.batch, self.count)
        self.offsets = torch.rand(self.batch, generator=generator).to(times)
        self.strata = torch.arange(self.batch, device=times.device)
        self.errors = torch.zeros_like(times, dtype=torch.float32)
        self._set_density(torch.ones_like(times))

    def _set_density(self, density: Tensor) -> None:
        self.density = density / density.sum()
        self.cumulative = self.density.cumsum(0)

    def draw(self) -> tuple[Tensor, Tensor]:
        """The samples' indices, and how many samples each stands for."""
        if self.batch == self.count:
            return self.strata, torch.ones_like(self.errors)
        self.offsets = (self.offsets + _GOLDEN).frac()
        chosen = torch.searchsorted(self.cumulative, (self.strata + self.offsets) / self.batch)
        chosen = chosen.clamp(max=self.count - 1)
        return chosen, (1 / (self.batch * self.density[chosen])).float()

    def review(self) -> None:
        if self.focus:
            blocks = functional.avg_pool1d(self.errors[None], _FOCUS_SAMPLES, ceil_mode=True)[0]
            density = (blocks + _FOCUS_FLOOR * blocks.mean() + 1e-30).double() ** self.focus
            self._set_density(density.repeat_interleave(_FOCUS_SAMPLES)[: self.count])


class Training:
    """A fit in progress. `max_activations` bounds a piece's memory and changes nothing else.

    The network is a `CoordinateNetwork`, or any module with its `loss`, taken as one segment.
    """

    def __init__(
        self,
        network: nn.Module,
        examples: TrainingSet,
        recipe: Recipe,
        generator: torch.Generator,
        max_activations: int,
    ) -> None:
        self.network, self.examples, self.recipe = (
            cast(CoordinateNetwork, network),
            examples,
            recipe,
        )
        self.step, self.max_activations = 0, max_activations
        self.constraint: Constraint | None = None
        self.parameters = [p for p in network.parameters() if p.requires_grad]
        self.matrices = [self._as_matrices(p.detach()) for p in self.parameters]
        self.optimisers = [Soap(matrix, recipe.betas, recipe.rotate) for matrix in self.matrices]
        self.sampler = _Sampler(examples.times, recipe, generator)
        # Pieces are even, and the same for any number of cores, so the result is too.
        batch, count = self.sampler.batch, 1
        if isinstance(network, CoordinateNetwork):
            count = -(-batch // piece_length(network, max_activations))
        self.pieces = [slice(i * batch // count, (i + 1) * batch // count) for i in range(count)]
        products = sum(p.numel() for p in self.parameters) * batch // count
        self.in_threads = examples.times.is_cpu and count > 1 and products >= _THREAD_PRODUCTS
        self.rate_scale = examples.targets.new_ones(len(examples.targets), 1, 1)
        self.loss = torch.full_like(self.rate_scale, math.inf)  # by segment, at the last review
        self.loss_sum = torch.zeros_like(self.rate_scale)  # since then
        self.step_loss = self.loss_sum.clone()
        self.best_loss = self.loss.clone()
        self.best = [matrix.clone() for matrix in self.matrices]

    def _as_matrices(self, tensor: Tensor) -> Tensor:
        """A view as (segments, rows, columns)."""
        if isinstance(self.network, CoordinateNetwork):
            return tensor
        real = torch.view_as_real(tensor) if tensor.is_complex() else tensor
        return torch.atleast_2d(real).flatten(1)[None]

    # On one thread, a large network's pieces get a core each.
    @one_thread()
    def run(
        self,
        until: int | None = None,
        after_step: Callable[[float], None] = lambda share: None,
        tick: Callable[[], None] = lambda: None,
    ) -> None:
        """Fit on to step `until`, or to the recipe's last.

        `after_step` takes the share of the recipe that is done. `tick` is called within steps.
        """
        while self.step < (self.recipe.steps if until is None else until):
            self.step_loss, gradients = self._gradients(tick)
            self.step += 1
            self.loss_sum += self.step_loss
            self._update(gradients, self.recipe.rate_at(self.step))
            if self.step % _REVIEW_STEPS == 0:
                self.loss = self.loss_sum / _REVIEW_STEPS
                self.loss_sum.zero_()
                self.sampler.review()
                if self.recipe.back_off and not self.constraint:
                    self._back_off()
            after_step(self.step / self.recipe.steps)

    def _gradients(self, tick: Callable[[], None]) -> tuple[Tensor, list[Tensor]]:
        examples, total = self.examples, torch.zeros_like(self.rate_scale)
        gradients = [torch.zeros_like(p) for p in self.parameters]
        indices, counts = self.sampler.draw()
        if examples.spectral_weights is not None:
            outputs = evaluate(self.network, examples.times, self.max_activations, tick)
            examples = examples.reweighted(outputs)

        def work(piece: slice) -> tuple[Tensor, Tensor, tuple[Tensor, ...]]:
            chosen = indices[piece]
            losses = self.network.loss(examples.times[chosen], examples.targets[..., chosen])
            losses = losses * examples.weights[..., chosen]
            loss = (losses * counts[piece]).sum((1, 2), keepdim=True)
            slopes = torch.autograd.grad(loss.sum(), self.parameters, materialize_grads=True)
            return losses.detach(), loss.detach(), slopes

        size = examples.targets[..., self.pieces[0]].numel()
        results = map_ahead(work, self.pieces, size) if self.in_threads else map(work, self.pieces)
        for piece, (losses, loss, parts) in zip(self.pieces, results, strict=True):
            for gradient, part in zip(gradients, parts, strict=True):
                gradient += part
            total += loss
            if self.recipe.focus:
                self.sampler.errors[indices[piece]] = losses.sum((0, 1)).nan_to_num(0, 0)
            tick()
        return total, [self._as_matrices(gradient) for gradient in gradients]

    @torch.no_grad()
    def _update(self, gradients: list[Tensor], rate: float) -> None:
        pace = -rate * self.rate_scale
        for index, gradient in enumerate(gradients):
            gradient = gradient.nan_to_num_(0, 0, 0).clamp_(-_MOST_GRADIENT, _MOST_GRADIENT)
            if self.constraint:
                gradient = self.constraint.gradient(index, gradient)
            change = self.optimisers[index].direction(gradient).mul_(pace)
            if index in (0, len(gradients) - 1):
                change *= self.recipe.outer_rates[index > 0]
            if self.constraint:
                self.constraint.move(index, change)
            else:
                self.matrices[index].add_(change)

    @torch.no_grad()
    def _back_off(self) -> None:
        """Return each segment that diverged to its best weights, at half its learning rate."""
        improved = self.loss < self.best_loss
        diverged = ~(self.loss <= _DIVERGED * self.best_loss)
        self.best_loss = torch.where(improved, self.loss, self.best_loss)
        self.rate_scale = torch.where(diverged, self.rate_scale / 2, self.rate_scale)
        for parameter, best, soap in zip(self.matrices, self.best, self.optimisers, strict=True):
            best.copy_(torch.where(improved, parameter, best))
            parameter.copy_(torch.where(diverged, best, parameter))
            soap.momentum *= ~diverged
