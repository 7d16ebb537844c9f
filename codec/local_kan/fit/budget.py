"""Finding the price of error at which a recording just meets its bitrate or its SNR.

A search runs on `x`, the log2 of the price, negated for an SNR. Then either way, what is spent
(bytes, or squared error) grows with `x`, and the aim is to spend just under a quota.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.fit.survey import ENERGIES
from neaf.codec.local_kan.grid import Floats

Curve = NDArray[np.float64]  # what is expected to be spent at each of XS

XS = np.arange(-100, 100, 0.5)
_MOST_TRIALS = 40
_RAGGED = 0.004  # closer than this, spending no longer rises with `x`, so neighbours are tried
_MOST_TOP_UP = 0.12  # of a chunk's own spending, so that it sounds like its neighbours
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


Attempt = Callable[[Sequence[int], float], Trial]


def forecast(surveys: Floats, for_snr: bool, listening: bool) -> Curve:
    prices = np.exp2(-XS if for_snr else XS)[:, None]
    if for_snr:
        each = np.minimum(ENERGIES, _ERROR_PRICE / prices)
    else:
        each = np.log1p(BITS_KNEE[listening] * prices * ENERGIES) / math.log(2) / 16
    return np.asarray(np.einsum("ce,xe->cx", surveys, each) + 1e-200)


def solve(curve: Curve, spent: float) -> float:
    return float(np.interp(math.log(max(spent, 1e-200)), np.log(curve), XS))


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
    bearable: float  # once bisection is of no more use, this much may stay unspent

    def meet(self, first: Trial, least: float, most: float) -> Trial:
        """Spend between `least` and `most`. A small miss is made up in a few of the chunks."""
        margin = 0.4 * _MOST_TOP_UP * most * (len(first.chunks) > 2)
        rough = self._narrow(first, least - margin, most + margin)
        if least <= rough.spent <= most or not margin:
            return rough
        miss, movers, moved = abs((least + most) / 2 - rough.spent), {}, 0.0
        for index in sorted(rough.chunks, key=lambda index: -rough.chunks[index].spent):
            if moved * _MOST_TOP_UP < miss:
                movers[index], moved = rough.chunks[index], moved + rough.chunks[index].spent
        rest = rough.spent - moved
        part = self._narrow(Trial(rough.x, movers), least - rest, most - rest)
        whole = Trial(rough.x, rough.chunks | part.chunks)
        return whole if least <= whole.spent <= most else self._narrow(rough, least, most)

    def _narrow(self, first: Trial, least: float, most: float) -> Trial:
        """The usable trial that spends most within `most`, or else the one that spends least."""
        trials, (low, high) = [first], self.limits
        while len(trials) < _MOST_TRIALS:
            last = trials[-1]
            if last.usable and least <= last.spent <= most:
                return last
            if high - low > _RAGGED:
                over = last.usable and last.spent > most
                low, high = (low, last.x) if over else (last.x, high)
            if high - low > _RAGGED:
                x = min(max(last.x + self._stride(trials, (least + most) / 2), low), high)
                repeated = any(abs(x - trial.x) < 1e-6 for trial in trials)
                x = (low + high) / 2 if repeated or not last.usable else x
            elif {low, high} & {*self.limits} or any(
                each.usable and 0 <= most - each.spent <= self.bearable for each in trials
            ):
                break
            else:
                x = low + _RAGGED * len(trials) * math.sin(2.4 * len(trials))
            trials.append(self.attempt(list(first.chunks), x))
        usable = sorted([each for each in trials if each.usable] or trials, key=lambda t: t.spent)
        return [usable[0], *(each for each in usable if each.spent <= most)][-1]

    def _stride(self, trials: list[Trial], aim: float) -> float:
        """Follow the secant through the last two trials, or the forecast if they are too near."""
        last, before = trials[-1], trials[max(len(trials) - 2, 0)]
        ratio = max(aim, 1e-200) / (last.spent + 1e-200)
        step, rise = last.x - before.x, math.log((last.spent + 1e-200) / (before.spent + 1e-200))
        if abs(step) < 0.1:
            stride = solve(self.curve, ratio * np.interp(last.x, XS, self.curve)) - last.x
            # If the last step made up less than half the miss, the forecast is too steep here.
            lagging = stride * step > 0 and abs(rise) < abs(math.log(ratio))
            return math.copysign(max(abs(stride), 2 * abs(step) * lagging), stride)
        if rise / step > 0:
            return min(max(math.log(ratio) * step / rise, -16), 16)
        return 2 * math.copysign(step, ratio - 1)
