"""Choosing the noise that brings each band back to its energy."""

from typing import NamedTuple

import numpy as np

from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.analysis import Analysis
from neaf.codec.local_kan.encoder.scale_factor_fit import cell_sums, choose_corrections
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.grid import (
    FACTORS_PER_OCTAVE,
    FINE_FROM_HZ,
    Floats,
    Ints,
    scale_factor_of,
)
from neaf.codec.runtime.kernel import float_kernel

LEAST_FILL, MOST_FILL = 0.1, 0.97  # times the energy of the coefficients that it stands in for
FILL_GAIN = 0.8  # noise that stands in for another sound is heard less if it is a little softer
# Of the threshold in quiet: a block under the first gets no noise, nor a band that never passes the
# second. Lower keeps fainter hiss, for more bits.
AUDIBLE, WORTH_FILLING = 0.03, 0.3
LEVEL_WEIGHT = 1.25  # of an error in the noise's level, beside one in the fine envelope
UNDER_GAINS = 0.33  # and it matters this much where the gain field can correct it
_LEAST_IMPORTANCE = 3e-5


class Noise(NamedTuple):
    bandwidths: Ints
    corrections: Ints
    scale_factors: Ints  # (blocks, channels, bands), like the next
    coded_power: Floats


def choose_noise(chunk: Chunk, analysis: Analysis, worth: Floats, envelope_lambda: float) -> Noise:
    """`worth` is the bits that a squared error in the waveform costs."""
    side, grid, heard = chunk.side, chunk.grid, analysis.heard
    assert heard is not None
    whole, dropped = _band_energies(side, analysis.coefficients, chunk.quantised)
    coded, zeros = chunk.coded_energy()
    hz, widths = psychoacoustics.centres(grid.edges_hz), np.diff(side.bins)[:, None].astype("f4")
    quiet = widths * psychoacoustics.quiet_power(hz) * np.ones_like(whole)
    audible = (whole > AUDIBLE * quiet).any(axis=2)
    filled = (whole > WORTH_FILLING * quiet).any(axis=0)
    bandwidths = audible * np.max(filled * np.arange(1, grid.bands + 1), axis=1)

    widths = np.maximum(widths, 1)
    loudness = np.log2(whole / widths + psychoacoustics.quiet_power(hz))
    weight = psychoacoustics.envelope_weight(loudness, heard.reference, hz, heard.listener)
    weight *= np.where(hz > FINE_FROM_HZ, np.float32(UNDER_GAINS), np.float32(1))
    per_factor = LEVEL_WEIGHT * envelope_lambda * (2 / FACTORS_PER_OCTAVE) ** 2
    weight *= (np.diff(side.bounds) / grid.rate * per_factor)[:, None, None]

    quiet = np.minimum(quiet, widths / worth)  # at a high lambda, even less would be an error
    cells = chunk.noise_cells(bandwidths)
    whole, kept, dropped, zeros, quiet, weight = (
        cell_sums(each, cells.places) for each in (whole, coded, dropped, zeros, quiet, weight)
    )
    wanted = FILL_GAIN * np.clip(whole - kept, LEAST_FILL * dropped, MOST_FILL * dropped)
    wanted += AUDIBLE * quiet + 1e-30
    importance = weight * (wanted / (wanted + kept)) ** 2 + _LEAST_IMPORTANCE
    targets = scale_factor_of(np.sqrt(wanted / np.maximum(zeros, 1)))
    return Noise(bandwidths, *choose_corrections(cells, targets, importance), coded / widths)


@float_kernel
def _band_energies(side: SideInfo, coefficients: Floats, quantised: Quantised) -> Floats:
    """For each band: its energy, and that which is quantised to zero."""
    sums = np.zeros((2, *side.steps.shape), np.float32)
    for block in range(len(side.steps)):
        start, bins = side.bounds[block], side.bins[block]
        for channel in range(len(coefficients)):
            own, coded = coefficients[channel, start:], quantised[channel, start:]
            for band in range(len(bins) - 1):
                whole = dropped = np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    whole += own[n] * own[n]
                    dropped += np.float32(coded[n] == 0) * own[n] * own[n]
                sums[0, block, channel, band], sums[1, block, channel, band] = whole, dropped
    return sums
