"""Finding the price of error at which a recording just meets its bitrate or its SNR.

A search runs on `x`, the log2 of the price, negated for an SNR. Then either way, what is spent
(bytes, or squared error) grows with `x`, and the aim is to spend just under a quota.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.analysis import SURVEY_ENERGIES
from neaf.codec.local_kan.grid import Floats

Result = TypeVar("Result")
Curve = NDArray[np.float64]

XS = np.arange(-100, 100, 0.5)
_SLACK = 0.006  # of the quota may stay unspent; less takes more trials
_MOST_TRIALS = 16
_FINEST_OCTAVES = 52  # below the strongest coefficient's energy, float32 has only rounding left
_BITS_KNEE = 0.25  # fitted, so that log2(1 + knee * price * energy) / 2 adds up to real sizes
_ERROR_PRICE = 0.7  # what the error in a coded coefficient is worth, in bits


@dataclass(frozen=True)
class Trial(Generic[Result]):
    x: float
    spent: float
    usable: bool  # false for silence in place of sound
    result: Result


def forecast(survey: Floats, for_snr: bool) -> Curve:
    """What surveyed audio would spend at each of XS."""
    prices = np.exp2(-XS if for_snr else XS)[:, None]
    if for_snr:
        each = np.minimum(SURVEY_ENERGIES, _ERROR_PRICE / prices)
    else:
        each = np.log1p(_BITS_KNEE * prices * SURVEY_ENERGIES) / math.log(2) / 16
    return np.asarray(survey @ each.T + 1e-200)


def bounds(survey: Floats, for_snr: bool) -> tuple[float, float]:
    """The range of `x` between coding nothing and coding everything."""
    strongest = math.log2(SURVEY_ENERGIES[np.flatnonzero(survey).max(initial=0)])
    poorest, richest = -strongest - 12, min(_FINEST_OCTAVES - strongest, 70)
    poorest = min(poorest, richest)
    return (-richest, -poorest) if for_snr else (poorest, richest)


def spend(
    attempt: Callable[[float], Trial[Result]],
    quota: float,
    first: Trial[Result],
    curve: Curve,
    limits: tuple[float, float],
) -> Trial[Result]:
    """The usable trial that spends most within the quota, or failing that, the one that spends least."""
    aim = math.log(max(quota * (1 - _SLACK / 2), 1e-200))
    low, high = limits
    trials = [first]
    while len(trials) < _MOST_TRIALS:
        last = trials[-1]
        if last.usable and quota * (1 - _SLACK) - 1e-200 <= last.spent <= quota:
            break
        if last.usable and last.spent > quota:
            high = last.x
        else:
            low = last.x
        if high - low < 1e-3:
            break
        x = last.x + _stride(trials, aim, curve)
        tried = {trial.x for trial in trials}
        x = min(max(x, low), high)
        trials.append(attempt((low + high) / 2 if x in tried or not last.usable else x))
    usable = [trial for trial in trials if trial.usable] or trials
    within = [trial for trial in usable if trial.spent <= quota]
    return max(within, key=_spent) if within else min(usable, key=_spent)


def _spent(trial: Trial[Result]) -> float:
    return trial.spent


def _stride(trials: list[Trial[Result]], aim: float, curve: Curve) -> float:
    """Follow the forecast's shape at first, then the secant through the last two trials."""
    last, logs = trials[-1], np.log(curve)
    miss = aim - math.log(last.spent + 1e-200)
    if len(trials) > 1:
        rise = math.log((last.spent + 1e-200) / (trials[-2].spent + 1e-200))
        slope = rise / (last.x - trials[-2].x)
        if slope > 0:
            return min(max(miss / slope, -16), 16)
        return 2 * math.copysign(last.x - trials[-2].x, miss)
    return float(np.interp(np.interp(last.x, XS, logs) + miss, logs, XS)) - last.x
