"""Fitting one batch of segments to a budget of bytes or of error."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from neaf.codec.paper import spectrum
from neaf.codec.paper.batch import Batch
from neaf.codec.paper.grid import DEAD_ZONE, Grid
from neaf.codec.paper.network import initialise
from neaf.codec.paper.plan import Plan
from neaf.codec.paper.rounding import Rounding
from neaf.codec.paper.syntax import LEVELS_PER_OCTAVE
from neaf.codec.paper.training import Training

Setting = TypeVar("Setting")

AUDIBLE = 0.98  # a fit that leaves more than this share of the energy as error is no fit
_LEVELS = range(-24 * LEVELS_PER_OCTAVE, 20 * LEVELS_PER_OCTAVE)
_DEAD_ZONES = [0.0] + [0.5 * 1.01**power for power in range(254)]
_ROUNDING_LOSS = 1.05  # the error that rounding may add where there is no budget, or none in reach
_START_SHARE = 0.2  # of a batch's time, for a start from the spectrum
# Shares of the fit at which the steps are chosen anew. After the last, the weights settle.
_SPECTRUM_REVIEWS = 0.0, 0.4, 0.8
_RANDOM_REVIEWS = 0.25, 0.4, 0.55, 0.7, 0.85


@dataclass(frozen=True)
class Budget:
    size: int | None = None  # bytes
    error: float | None = None
    must_sound: bool = False  # if `size` only buys silence, exceed it


class Compressor:
    def __init__(
        self, batch: Batch, plan: Plan, budget: Budget, load: int, progress: Callable[[float], None]
    ) -> None:
        self.batch, self.plan, self.budget = batch, plan, budget
        self.progress, self.share = progress, 0.0
        self.generator = torch.Generator().manual_seed(batch.chunks.start)
        self.network = plan.layout.network(len(batch.live))
        if not plan.from_spectrum:
            architecture, gains = plan.layout.architecture, plan.recipe.gains
            initialise(self.network, architecture, gains, self.generator)
        self.network.to(batch.scales.device)
        self.grid = Grid(self.network, batch, self._start(), plan.from_spectrum, load, self._tell)
        self.training = Training(self.network, batch.examples, plan.recipe, self.generator, load)

    def run(self) -> Rounding:
        """The best of the roundings met on the way, so that a late divergence loses little."""
        return min(self._roundings(), key=self._rank)

    def _start(self) -> spectrum.Tolerance:
        if not self.plan.from_spectrum:
            return spectrum.loudness_tolerance(self.batch, self.plan.listening)
        if self.plan.layout.periodic:
            return spectrum.start_series(self.network, self.batch, self.plan.listening)
        return spectrum.start_sinusoids(
            self.network, self.batch, self.plan.listening, lambda s: self._tell(s * _START_SHARE)
        )

    def _tell(self, share: float = 0) -> None:
        self.share = max(self.share, share)
        self.progress(self.share)

    def _roundings(self) -> Iterator[Rounding]:
        grid, total, begun = self.grid, self.plan.recipe.steps, self.share
        steps = self.training.run(self._tell)

        def train_to(share: float) -> Iterator[int]:
            while self.training.step < round(share * total):
                self._tell(begun + (1 - begun) * next(steps))
                yield total - self.training.step

        limited = (self.budget.size, self.budget.error) != (None, None)
        reviews = _SPECTRUM_REVIEWS if self.plan.from_spectrum else _RANDOM_REVIEWS
        for share in reviews if limited else [1.0]:
            list(train_to(share))
            grid.measure(self.generator)
            rounding = self._search(_LEVELS, self._round_at)
            yield rounding
            grid.drop_units(rounding.values)
            grid.steps, self.training.constraint = rounding.steps, grid
        if not limited:
            return
        grid.drop_zeros(rounding.values)
        sizes = [weight.clone() for weight in grid.weights]
        for left in train_to(1.0):
            grid.settle(0.5 / (1 + left))

        def trim(dead_zone: float) -> Rounding:
            values = grid.round(grid.steps, dead_zone, sizes)
            return Rounding(grid, rounding.level, rounding.exponents, grid.steps, values)

        yield self._search(_DEAD_ZONES, trim)

    def _round_at(self, level: int) -> Rounding:
        exponents = self.grid.exponents(level)
        steps = self.grid.steps_of(level, exponents)
        values = self.grid.round(steps, DEAD_ZONE, self.grid.weights)
        return Rounding(self.grid, level, exponents, steps, values)

    def _search(self, settings: Sequence[Setting], make: Callable[[Setting], Rounding]) -> Rounding:
        """Of `settings`, which run from fine to coarse, the one that just meets the budget."""
        size, allowed = self.budget.size, self.budget.error or 0.0
        if size is not None:
            index = bisect_left(settings, True, key=lambda setting: make(setting).size <= size)
            rounding = make(settings[min(index, len(settings) - 1)])
            if not self._wrongly_silent(rounding):
                return rounding
            allowed = AUDIBLE * self.batch.energy
        elif (unrounded := self.batch.errors(self.grid.outputs(self.grid.weights))[1]) > allowed:
            allowed = _ROUNDING_LOSS * unrounded
        index = bisect_left(settings, True, key=lambda setting: not make(setting).error <= allowed)
        return make(settings[max(index - 1, 0)])

    def _wrongly_silent(self, rounding: Rounding) -> bool:
        return self.budget.must_sound and not rounding.error <= AUDIBLE * self.batch.energy

    def _rank(self, rounding: Rounding) -> tuple[float, ...]:
        if self.budget.size is None:
            return max(rounding.error, self.budget.error or 0), rounding.size
        excess = max(rounding.size, self.budget.size)
        return self._wrongly_silent(rounding), excess, rounding.weighted_error
