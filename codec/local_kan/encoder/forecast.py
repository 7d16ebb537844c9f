"""A quick look at every chunk, which forecasts what it will spend at each lambda."""

import math

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.presets import Tuning
from neaf.codec.local_kan.encoder.psychoacoustics import Listener
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.runtime.kernel import float_kernel

Curve = NDArray[np.float64]  # what is expected to be spent at each of CONTROLS

CONTROLS = np.arange(-100, 100, 0.5)
TINY = 1e-200
_FINEST_OCTAVES = 60  # below the strongest coefficient's energy, float32 has only rounding left
_ERROR_BITS = 0.7  # what the error in a coded coefficient is worth
# A survey counts coefficients by their weighted energy, in half octaves.
_BELOW_ONE = 160
ENERGIES = 2.0 ** (np.arange(-_BELOW_ONE, 80) / 2)
_BLOCK_UNITS = 16


def spending(surveys: Floats, for_snr: bool, tuning: Tuning) -> Curve:
    lambdas = np.exp2(-CONTROLS if for_snr else CONTROLS)[:, None]
    if for_snr:
        each = np.minimum(ENERGIES, _ERROR_BITS / lambdas)
    else:
        each = np.log1p(tuning.forecast_knee * lambdas * ENERGIES) / math.log(2) / 16
    return np.asarray(np.einsum("ce,xe->cx", surveys, each) + TINY)


def solve(curve: Curve, spent: float) -> float:
    return float(np.interp(math.log(max(spent, TINY)), np.log(curve), CONTROLS))


def limits(survey: Floats, for_snr: bool) -> tuple[float, float]:
    """The control values between coding nothing and coding everything."""
    strongest = math.log2(ENERGIES[np.flatnonzero(survey).max(initial=0)])
    poorest, richest = -strongest - 12, min(_FINEST_OCTAVES - strongest, 70)
    poorest = min(poorest, richest)
    return (-richest, -poorest) if for_snr else (poorest, richest)


def survey(signal: Floats, basis: Basis, listener: Listener | None) -> Floats:
    """How many coefficients are at each of ENERGIES, in even blocks of mid and side."""
    grid, length = basis.grid, _BLOCK_UNITS * basis.grid.unit
    spectra = basis.to_short(np.pad(signal, ((0, 0), (0, -signal.shape[1] % length))), length)
    bins = grid.band_bins(np.array([length]))[0]
    power = _square_pairs(spectra, bins)
    weight = np.ones_like(power)
    if listener:
        weight, _ = psychoacoustics.waveform_weight(power, grid, length / grid.rate, listener)
    return _count(spectra, weight, bins)


@float_kernel
def _square_pairs(spectra: Floats, bins: Ints) -> Floats:
    """Turn coefficients into energies, in place, and return each band's mean over the pair."""
    channels, blocks, length = spectra.shape
    power, half = np.zeros((channels, blocks, len(bins) - 1), np.float32), np.float32(0.5)
    for first in range(0, channels, 2):
        second = min(first + 1, channels - 1)
        for block in range(blocks):
            a, b = spectra[first, block], spectra[second, block]
            if first == second:
                for n in range(length):
                    a[n] *= a[n]
            else:
                for n in range(length):
                    a[n], b[n] = half * (a[n] + b[n]) ** 2, half * (a[n] - b[n]) ** 2
            for band in range(len(bins) - 1):
                total = np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    total += a[n] + b[n]
                mean = half * total / max(bins[band + 1] - bins[band], 1)
                power[first, block, band] = power[second, block, band] = mean
    return power


@float_kernel
def _count(energies: Floats, weight: Floats, bins: Ints) -> Floats:
    counts = np.zeros(len(ENERGIES), np.int64)
    for channel in range(len(energies)):
        for block in range(energies.shape[1]):
            row = energies[channel, block]
            for band in range(len(bins) - 1):
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    bits = np.float32(row[n] * weight[channel, block, band]).view(np.int32)
                    place = (int(bits) >> 22) - 2 * 127 + _BELOW_ONE
                    counts[np.uint64(min(max(place, 0), len(counts) - 1))] += 1
    counts[0] = 0
    return counts.astype(np.float32)
