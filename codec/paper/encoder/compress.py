"""Fitting one batch of segments to a target of bytes or of error."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TypeVar

import torch

from neaf.codec.paper.encoder import spectrum
from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.encoder.initialisation import initialise
from neaf.codec.paper.encoder.plan import Plan
from neaf.codec.paper.encoder.pursuit import start_sinusoids
from neaf.codec.paper.encoder.quantiser import Quantiser, scale_factor_at
from neaf.codec.paper.encoder.rounding import Rounding
from neaf.codec.paper.encoder.training import Training
from neaf.codec.paper.format.network import shaping_edges
from neaf.codec.paper.format.syntax import SCALE_FACTORS_PER_OCTAVE

Candidate = TypeVar("Candidate")

AUDIBLE = 0.98  # a fit that leaves more than this share of the energy as error is no fit
_SCALE_FACTORS = range(-24 * SCALE_FACTORS_PER_OCTAVE, 20 * SCALE_FACTORS_PER_OCTAVE)
_DEAD_ZONES = [0.0] + [0.5 * 1.01**power for power in range(254)]
_ROUNDING_LOSS = 1.05  # the error that rounding may add with no target, or one too low to meet
_START_SHARE = 0.2  # of a batch's time, for a start from the spectrum
# Shares of the fit at which step sizes are chosen anew. After the last, the weights settle.
_SPECTRUM_REVIEWS = 0.0, 0.4, 0.8
_RANDOM_REVIEWS = 0.25, 0.4, 0.55, 0.7, 0.85


@dataclass(frozen=True)
class BatchTarget:
    size: int | None = None  # bytes
    error: float | None = None
    must_sound: bool = False  # if `size` only buys silence, exceed it


def _first(indices: range, guess: int, holds: Callable[[int], bool]) -> int:
    """The first index from which `holds` does, or else the stop. Each probe codes or runs the
    whole batch, so the search widens from a guess."""
    low, high, stride = indices.start, indices.stop, 1
    probe = min(max(guess, low), high - 1)
    while low <= probe < high:
        if holds(probe):
            high, probe = probe, probe - stride
        else:
            low, probe = probe + 1, probe + stride
        stride *= 3
    return low + bisect_left(range(low, high), True, key=holds)


class Compressor:
    def __init__(
        self,
        batch: SegmentBatch,
        plan: Plan,
        target: BatchTarget,
        max_activations: int,
        progress: Callable[[float], None],
    ) -> None:
        self.batch, self.plan, self.target = batch, plan, target
        self.progress, self.share = progress, 0.0
        self.generator = torch.Generator().manual_seed(batch.chunks.start)
        self.network = plan.segmentation.network(len(batch.live))
        if not plan.from_spectrum:
            architecture, gains = plan.segmentation.architecture, plan.recipe.gains
            initialise(self.network, architecture, gains, self.generator)
        if plan.segmentation.shaped:
            self.network.encoding, _ = shaping_edges(batch.shaping)
        self.network.to(batch.scales.device)
        self.quantiser = Quantiser(
            self.network,
            batch,
            self._start(),
            in_steps=plan.from_spectrum,
            max_activations=max_activations,
            tick=self._report,
        )
        examples = batch.examples
        if plan.listening and plan.from_spectrum:
            weights = (self.quantiser.tolerance.segment / batch.tolerance).square()
            examples = replace(examples, spectral_weights=weights[:, None])
        self.training = Training(
            self.network, examples, plan.recipe, self.generator, max_activations
        )

    def run(self) -> Rounding:
        """The best of the roundings met on the way, so that a late divergence loses little."""
        return min(self._roundings(), key=self._rank)

    def _start(self) -> spectrum.Tolerance:
        if not self.plan.from_spectrum:
            return spectrum.Tolerance.flat(self.batch.tolerance[:, :1])
        if self.plan.segmentation.periodic:
            return spectrum.start_series(self.network, self.batch)
        return start_sinusoids(self.network, self.batch, lambda s: self._report(s * _START_SHARE))

    def _report(self, share: float = 0) -> None:
        self.share = max(self.share, share)
        self.progress(self.share)

    def _roundings(self) -> Iterator[Rounding]:
        quantiser, total, begun = self.quantiser, self.plan.recipe.steps, self.share

        def report(share: float) -> None:
            self._report(begun + (1 - begun) * share)

        def settle(share: float) -> None:
            report(share)
            quantiser.settle(0.5 / (1 + total - self.training.step))

        limited = (self.target.size, self.target.error, self.plan.lmbda) != (None, None, None)
        finest = 0
        if self.plan.lmbda is not None:
            finest = bisect_left(_SCALE_FACTORS, scale_factor_at(self.plan.lmbda))
        guess = bisect_left(_SCALE_FACTORS, scale_factor_at(1 / (math.log(4) * self.plan.noise)))
        reviews = _SPECTRUM_REVIEWS if self.plan.from_spectrum else _RANDOM_REVIEWS
        for share in reviews if limited else [1.0]:
            self.training.run(round(share * total), report, self._report)
            quantiser.measure(self.generator)
            rounding = self._search(_SCALE_FACTORS, partial(Rounding.at, quantiser), finest, guess)
            guess = _SCALE_FACTORS.index(rounding.scale_factor)
            yield rounding
            quantiser.drop_units(rounding.values)
            quantiser.step_sizes, self.training.constraint = rounding.step_sizes, quantiser
        if not limited:
            return
        quantiser.drop_zeros(rounding.values)
        sizes = [weight.clone() for weight in quantiser.weights]
        self.training.run(total, settle, self._report)

        def trim(dead_zone: float) -> Rounding:
            values = quantiser.round(quantiser.step_sizes, dead_zone, sizes)
            return Rounding(
                quantiser, rounding.scale_factor, rounding.exponents, quantiser.step_sizes, values
            )

        yield self._search(_DEAD_ZONES, trim)

    def _search(
        self,
        settings: Sequence[Candidate],
        make: Callable[[Candidate], Rounding],
        finest: int = 0,
        guess: int = 0,
    ) -> Rounding:
        """Of `settings`, which run from fine to coarse, the one that just meets the target.
        Those before `finest` exceed the quality, and serve only to avoid silence."""
        size, allowed = self.target.size, self.target.error or 0.0

        @lru_cache(2)
        def at(index: int) -> Rounding:
            return make(settings[min(max(index, 0), len(settings) - 1)])

        if size is not None or self.plan.lmbda is not None:
            index = finest
            if size is not None:
                index = _first(range(finest, len(settings)), guess, lambda i: at(i).size <= size)
            rounding = at(index)
            if not self._wrongly_silent(rounding):
                return rounding
            allowed = AUDIBLE * self.batch.energy
        elif (
            unrounded := self.batch.errors(self.quantiser.outputs(self.quantiser.weights))[1]
        ) > allowed:
            allowed = _ROUNDING_LOSS * unrounded
        return at(_first(range(len(settings)), guess, lambda i: not at(i).error <= allowed) - 1)

    def _wrongly_silent(self, rounding: Rounding) -> bool:
        return self.target.must_sound and not rounding.error <= AUDIBLE * self.batch.energy

    def _rank(self, rounding: Rounding) -> tuple[float, ...]:
        size, lmbda = self.target.size, self.plan.lmbda
        if size is None and lmbda is None:
            return max(rounding.error, self.target.error or 0), rounding.size
        excess = 0 if size is None else max(rounding.size - size, 0)
        bits_as_error = 0 if lmbda is None else 8 * rounding.size / lmbda
        return self._wrongly_silent(rounding), excess, rounding.weighted_error + bits_as_error
