"""Choosing the noise that brings each band back to its energy."""

import numpy as np

from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.scale_factor_fit import cell_sums, choose_corrections
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.grid import (
    AMPLITUDES,
    FACTORS_PER_OCTAVE,
    FINE_FROM_HZ,
    Floats,
    Ints,
    scale_factor_of,
)
from neaf.codec.local_kan.format.noise import OFFSET_PARTS
from neaf.codec.local_kan.format.scale_factors import Cells
from neaf.codec.runtime.kernel import float_kernel

LEAST_FILL, MOST_FILL = 0.1, 1.7  # times the energy of the coefficients that it stands in for
# Of the threshold in quiet: a block under the first gets no noise, nor a band that never passes the
# second. Lower keeps fainter hiss, for more bits.
AUDIBLE, WORTH_FILLING = 0.03, 0.3
UNDER_GAINS = 0.89  # scale factors matter this much where the gain field can correct them
_LEAST_IMPORTANCE = 3e-5


def fill(chunk: Chunk, target: Floats, reference: float, envelope_lambda: float) -> Floats:
    """Write the noise. Returns the power of the coded values, (blocks, channels, bands)."""
    side, grid = chunk.side, chunk.grid
    sums = _band_energies(side, target, chunk.quantised, chunk.fields["offset"] / OFFSET_PARTS)
    hz, widths = (
        psychoacoustics.centres(grid.edges_hz),
        np.diff(side.bins)[:, None].astype(np.float32),
    )
    quiet = widths * psychoacoustics.quiet_power(hz) * np.ones_like(sums[0])
    audible, ever = (
        (sums[0] > AUDIBLE * quiet).any(axis=2),
        (sums[0] > WORTH_FILLING * quiet).any(axis=0),
    )
    bandwidths = audible * np.max(ever * np.arange(1, grid.bands + 1), axis=1)
    loudness = np.log2(sums[0] / np.maximum(widths, 1) + psychoacoustics.quiet_power(hz))
    error_weight = psychoacoustics.envelope_weight(loudness, reference, hz)
    error_weight *= np.where(hz > FINE_FROM_HZ, np.float32(UNDER_GAINS), np.float32(1))
    error_weight *= (
        np.diff(side.bounds) / grid.rate * envelope_lambda * (2 / FACTORS_PER_OCTAVE) ** 2
    )[:, None, None]

    def correct(cells: Cells) -> Ints:
        places = cells.places
        whole, kept, dropped, zeros = (cell_sums(each, places) for each in sums)
        wanted = np.clip(whole - kept, LEAST_FILL * dropped, MOST_FILL * dropped)
        wanted += AUDIBLE * cell_sums(quiet, places) + 1e-30
        importance = cell_sums(error_weight, places) * (wanted / (wanted + kept)) ** 2
        targets = scale_factor_of(np.sqrt(wanted / np.maximum(zeros, 1)))
        return choose_corrections(cells, targets, importance + _LEAST_IMPORTANCE)

    chunk.code_noise(bandwidths, correct)
    return np.asarray(sums[1] / np.maximum(widths, 1))


@float_kernel
def _band_energies(side: SideInfo, target: Floats, quantised: Quantised, offset: float) -> Floats:
    """For each band: its energy, that coded, that quantised to zero, and the zeros' count."""
    sums, one = np.zeros((4, *side.steps.shape), np.float32), np.float32(1)
    for block in range(len(side.steps)):
        start, bins = side.bounds[block], side.bins[block]
        for channel in range(len(target)):
            own, coded = target[channel, start:], quantised[channel, start:]
            for band in range(len(bins) - 1):
                whole = kept = dropped = zeros = np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    zero = np.float32(coded[n] == 0)
                    size = abs(np.float32(coded[n])) + np.float32(offset)
                    whole += own[n] * own[n]
                    kept += (one - zero) * size * size
                    dropped += zero * own[n] * own[n]
                    zeros += zero
                kept *= AMPLITUDES[side.steps[block, channel, band]] ** 2
                for row, value in enumerate((whole, kept, dropped, zeros)):
                    sums[row, block, channel, band] = value
    return sums
