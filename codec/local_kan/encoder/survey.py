"""A quick look at every chunk, from which the bytes are shared out before any are spent."""

import numpy as np

from neaf.codec.local_kan.encoder import psychoacoustics as hearing
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.runtime.kernel import float_kernel

# A survey counts coefficients by their weighted energy, in half octaves.
_BELOW_ONE = 160
ENERGIES = 2.0 ** (np.arange(-_BELOW_ONE, 80) / 2)
_BLOCK_UNITS = 16


def survey(signal: Floats, basis: Basis, listening: bool) -> Floats:
    """How many coefficients are at each of ENERGIES, with even knots and pairs as mid and side."""
    grid, length = basis.grid, _BLOCK_UNITS * basis.grid.unit
    spectra = basis.to_short(np.pad(signal, ((0, 0), (0, -signal.shape[1] % length))), length)
    bins, hz = grid.band_bins(np.array([length]))[0], hearing.centres(grid.edges_hz)
    power = _square_pairs(spectra, bins)
    weight = np.ones_like(power)
    if listening:
        weight = hearing.waveform_weight(np.log2(power + hearing.quiet_power(hz)), hz)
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
