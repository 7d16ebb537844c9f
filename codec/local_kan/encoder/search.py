"""Finding the price of error at which a recording just meets its bitrate or its SNR.

A search runs on `x`, the log2 of the price, negated for an SNR. Then either way, what is spent
(bytes, or squared error) grows with `x`, and the aim is to spend just under a quota.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.encoder.survey import ENERGIES
from neaf.codec.local_kan.format.grid import Floats

Curve = NDArray[np.float64]  # what is expected to be spent at each of XS

XS = np.arange(-100, 100, 0.5)
_MOST_TRIALS, _LEANS = 16, 4
_APART = 0.04  # two trials that are closer say little about the slope
_TINY = 1e-200
# How far a chunk's spending may stray from the others': this many times the slack, and at most.
_TOP_UP, _MOST_TOP_UP = 15, 0.12
_FINEST_OCTAVES = 52  # below the strongest coefficient's energy, float32 has only rounding left
# For (tune=waveform, tune=listening): log2(1 + knee * price * energy) / 2 adds up to real sizes.
BITS_KNEE = 2.0, 3.0
_ERROR_PRICE = 0.7  # what the error in a coded coefficient is worth, in bits


class Coded(NamedTuple):
    payload: bytes
    spent: float
    usable: bool  # false for silence in the place of the loudest sound


@dataclass(frozen=True)
class Trial:
    x: float
    chunks: dict[int, Coded]

    @property
    def spent(self) -> float:
        return sum(chunk.spent for chunk in self.chunks.values())

    @property
    def usable(self) -> bool:
        return all(chunk.usable for chunk in self.chunks.values())


# Codes some chunks at one `x`, and their points at a second, which the trial reports.
Attempt = Callable[[Sequence[int], float, float], Trial]


def forecast(surveys: Floats, for_snr: bool, listening: bool) -> Curve:
    prices = np.exp2(-XS if for_snr else XS)[:, None]
    if for_snr:
        each = np.minimum(ENERGIES, _ERROR_PRICE / prices)
    else:
        each = np.log1p(BITS_KNEE[listening] * prices * ENERGIES) / math.log(2) / 16
    return np.asarray(np.einsum("ce,xe->cx", surveys, each) + _TINY)


def solve(curve: Curve, spent: float) -> float:
    return float(np.interp(math.log(max(spent, _TINY)), np.log(curve), XS))


def bounds(survey: Floats, for_snr: bool) -> tuple[float, float]:
    """The range of `x` between coding nothing and coding everything."""
    strongest = math.log2(ENERGIES[np.flatnonzero(survey).max(initial=0)])
    poorest, richest = -strongest - 12, min(_FINEST_OCTAVES - strongest, 70)
    poorest = min(poorest, richest)
    return (-richest, -poorest) if for_snr else (poorest, richest)


@dataclass(frozen=True)
class Search:
    attempt: Attempt
    curve: Curve
    limits: tuple[float, float]
    guides: Sequence[Trial] = ()  # made with other weights, so good only for the slope

    def meet(self, first: Trial, least: float, most: float) -> Trial:
        """Spend between `least` and `most`. A small miss is made up in a few of the chunks."""
        top_up = min(_TOP_UP * (most - least) / max(most, _TINY), _MOST_TOP_UP)
        margin = 0.4 * top_up * most * (len(first.chunks) > 2)
        rough = self._narrow(first, least - margin, most + margin)
        if least <= rough.spent <= most or not margin:
            return rough
        miss, movers, moved = abs((least + most) / 2 - rough.spent), {}, 0.0
        for index in sorted(rough.chunks, key=lambda index: -rough.chunks[index].spent):
            if moved * top_up < miss:
                movers[index], moved = rough.chunks[index], moved + rough.chunks[index].spent
        rest = rough.spent - moved
        part = self._narrow(Trial(rough.x, movers), least - rest, most - rest)
        whole = Trial(rough.x, rough.chunks | part.chunks)
        return whole if least <= whole.spent <= most else self._narrow(rough, least, most)

    def _narrow(self, first: Trial, least: float, most: float) -> Trial:
        """The usable trial that spends most within `most`, or else the one that spends least."""
        attempt = partial(self.attempt, list(first.chunks))
        trials = self._bisect(lambda x: attempt(x, x), first, self.limits, _APART / 2, least, most)
        trials = [each for each in trials if each.usable] or trials
        # Where spending jumps, as when all steps round the other way at once, the trellis alone
        # can still lean towards more or fewer points.
        jumps = min(map(_spent, trials)) < least and max(map(_spent, trials)) > most
        for near in sorted(trials, key=lambda each: abs(each.spent - most))[: _LEANS * jumps]:
            if not any(least <= each.spent <= most for each in trials):
                leaning, limits = partial(attempt, near.x), (near.x - 1, near.x + 1)
                more = self._bisect(leaning, near, limits, _APART / 20, least, most)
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
            low, high = (low, last.x) if last.usable and last.spent > most else (last.x, high)
            if (last.usable and least <= last.spent <= most) or high - low < closest:
                break
            x = min(max(last.x + self._stride(trials, (least + most) / 2), low), high)
            repeated = any(abs(x - trial.x) < closest / 4 for trial in trials)
            trials.append(attempt((low + high) / 2 if repeated or not last.usable else x))
        return trials

    def _stride(self, trials: list[Trial], aim: float) -> float:
        """Follow the secant to the earlier trial that came nearest, or else the forecast."""
        last, aim = trials[-1], max(aim, _TINY)
        apart = [each for each in trials if abs(each.x - last.x) > _APART]
        alike = (each for each in self.guides if each.chunks.keys() == last.chunks.keys())
        apart = apart or [each for each in alike if abs(each.x - last.x) > 4 * _APART]
        if not apart:
            expected = np.interp(last.x, XS, self.curve) * aim / (last.spent + _TINY)
            stride = solve(self.curve, expected) - last.x
            return math.copysign(max(abs(stride), _APART / 16 * 2 ** len(trials)), stride)
        other = min(apart, key=lambda each: abs(math.log((each.spent + _TINY) / aim)))
        return secant_stride(last, other, aim)


def _spent(trial: Trial) -> float:
    return trial.spent


def secant_stride(last: Trial, other: Trial, aim: float) -> float:
    step, miss = last.x - other.x, math.log(aim / (last.spent + _TINY))
    rise = math.log((last.spent + _TINY) / (other.spent + _TINY))
    return (
        min(max(miss * step / rise, -16), 16) if rise * step > 0 else math.copysign(2 * step, miss)
    )
