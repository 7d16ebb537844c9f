"""Searching for the control value, and so the lambda, at which chunks spend just under a quota."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from neaf.codec.local_kan.encoder.forecast import CONTROLS, TINY, Curve, solve

_MOST_TRIALS, _RDOQ_TRIES = 16, 4
_APART = 0.04  # two trials that are closer say little about the slope
# How far a chunk's spending may stray from the others': this many times the slack, and at most.
_TOP_UP, _MOST_TOP_UP = 15, 0.12


class Calibration(NamedTuple):
    """The chunks that stand for a recording while its networks are fitted."""

    indices: list[int]
    lmbda: float
    share: float  # of all spending
    bias: float  # of the forecast


class Section(NamedTuple):
    payloads: list[bytes]
    bias: float
    spent: float
    error: float


class Coded(NamedTuple):
    payload: bytes
    error: float
    spent: float
    usable: bool  # false for silence in the place of the loudest sound


@dataclass(frozen=True)
class Trial:
    control: float
    chunks: dict[int, Coded]

    @property
    def spent(self) -> float:
        return sum(chunk.spent for chunk in self.chunks.values())

    @property
    def usable(self) -> bool:
        return all(chunk.usable for chunk in self.chunks.values())


# Codes some chunks at one control value, and runs their trellis at a second, which is reported.
Coder = Callable[[Sequence[int], float, float], Trial]


@dataclass(frozen=True)
class Search:
    attempt: Coder
    curve: Curve
    limits: tuple[float, float]
    guides: Sequence[Trial] = ()  # made with other weights, so good only for the slope

    def meet(self, first: Trial, least: float, most: float) -> Trial:
        """Spend between `least` and `most`. A small miss is made up in a few of the chunks."""
        top_up = min(_TOP_UP * (most - least) / max(most, TINY), _MOST_TOP_UP)
        margin = 0.4 * top_up * most * (len(first.chunks) > 2)
        rough = self._narrow(first, least - margin, most + margin)
        if least <= rough.spent <= most or not margin:
            return rough
        miss, movers, moved = abs((least + most) / 2 - rough.spent), {}, 0.0
        for index in sorted(rough.chunks, key=lambda index: -rough.chunks[index].spent):
            if moved * top_up < miss:
                movers[index], moved = rough.chunks[index], moved + rough.chunks[index].spent
        rest = rough.spent - moved
        part = self._narrow(Trial(rough.control, movers), least - rest, most - rest)
        whole = Trial(rough.control, rough.chunks | part.chunks)
        return whole if least <= whole.spent <= most else self._narrow(rough, least, most)

    def _narrow(self, first: Trial, least: float, most: float) -> Trial:
        """The usable trial that spends most within `most`, or else the one that spends least."""
        attempt = partial(self.attempt, list(first.chunks))
        trials = self._bisect(
            lambda control: attempt(control, control), first, self.limits, _APART / 2, least, most
        )
        trials = [each for each in trials if each.usable] or trials
        # Where spending jumps, as when all steps round the other way at once, the trellis alone
        # can still spend a little more or less.
        jumps = min(map(_spent, trials)) < least and max(map(_spent, trials)) > most
        for near in sorted(trials, key=lambda each: abs(each.spent - most))[: _RDOQ_TRIES * jumps]:
            if not any(least <= each.spent <= most for each in trials):
                scaling, limits = (
                    partial(attempt, near.control),
                    (near.control - 1, near.control + 1),
                )
                more = self._bisect(scaling, near, limits, _APART / 20, least, most)
                trials += [each for each in more if each.usable]
        trials.sort(key=_spent)
        return [trials[0], *(each for each in trials if each.spent <= most)][-1]

    def _bisect(
        self,
        attempt: Callable[[float], Trial],
        first: Trial,
        limits: tuple[float, float],
        closest: float,
        least: float,
        most: float,
    ) -> list[Trial]:
        trials, (low, high) = [first], limits
        while len(trials) < _MOST_TRIALS:
            last = trials[-1]
            low, high = (
                (low, last.control) if last.usable and last.spent > most else (last.control, high)
            )
            if (last.usable and least <= last.spent <= most) or high - low < closest:
                break
            control = min(max(last.control + self._stride(trials, (least + most) / 2), low), high)
            repeated = any(abs(control - trial.control) < closest / 4 for trial in trials)
            trials.append(attempt((low + high) / 2 if repeated or not last.usable else control))
        return trials

    def _stride(self, trials: list[Trial], aim: float) -> float:
        """Follow the secant to the earlier trial that came nearest, or else the forecast."""
        last, aim = trials[-1], max(aim, TINY)
        apart = [each for each in trials if abs(each.control - last.control) > _APART]
        alike = (each for each in self.guides if each.chunks.keys() == last.chunks.keys())
        apart = apart or [each for each in alike if abs(each.control - last.control) > 4 * _APART]
        if not apart:
            expected = np.interp(last.control, CONTROLS, self.curve) * aim / (last.spent + TINY)
            stride = solve(self.curve, expected) - last.control
            return math.copysign(max(abs(stride), _APART / 16 * 2 ** len(trials)), stride)
        other = min(apart, key=lambda each: abs(math.log((each.spent + TINY) / aim)))
        return secant_stride(last, other, aim)


def _spent(trial: Trial) -> float:
    return trial.spent


def secant_stride(last: Trial, other: Trial, aim: float) -> float:
    step, miss = last.control - other.control, math.log(aim / (last.spent + TINY))
    rise = math.log((last.spent + TINY) / (other.spent + TINY))
    return (
        min(max(miss * step / rise, -16), 16) if rise * step > 0 else math.copysign(2 * step, miss)
    )
