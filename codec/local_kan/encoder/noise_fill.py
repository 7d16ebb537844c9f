"""Choosing the noise that brings each band back to its energy."""

import numpy as np

from neaf.codec.local_kan.encoder import psychoacoustics as hearing
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.context import Frame, Points
from neaf.codec.local_kan.format.grid import (
    AMPLITUDES,
    FINE_FROM_HZ,
    LEVELS_PER_OCTAVE,
    Floats,
    Ints,
    level_of,
)
from neaf.codec.local_kan.format.noise import LIFT_PARTS
from neaf.codec.local_kan.format.scale_factors import cell_sums
from neaf.codec.runtime.kernel import float_kernel

MOST_FILL = 1.7  # times the energy of the coefficients that it stands in for
UNDER_GAINS = 0.89  # levels matter this much where the gain field can correct them
_LEAST_IMPORTANCE = 3e-5


def fill(chunk: Chunk, target: Floats, reference: float, care_price: float) -> Floats:
    """Write the noise. Returns the power of the points alone, (blocks, channels, bands)."""
    frame, grid = chunk.frame, chunk.grid
    sums = _band_energies(frame, target, chunk.points, chunk.fields["lift"] / LIFT_PARTS)
    hz, widths = hearing.centres(grid.edges_hz), np.diff(frame.bins)[:, None].astype(np.float32)
    quiet = widths * hearing.quiet_power(hz) * np.ones_like(sums[0])
    audible, ever = (sums[0] > 0.03 * quiet).any(axis=2), (sums[0] > 0.3 * quiet).any(axis=0)
    tops = audible * np.max(ever * np.arange(1, grid.bands + 1), axis=1)
    loudness = np.log2(sums[0] / np.maximum(widths, 1) + hearing.quiet_power(hz))
    care = hearing.envelope_care(loudness, reference, hz)
    care *= np.where(hz > FINE_FROM_HZ, np.float32(UNDER_GAINS), np.float32(1))
    care *= (np.diff(frame.at) / grid.rate * care_price * (2 / LEVELS_PER_OCTAVE) ** 2)[
        :, None, None
    ]

    def wishes(places: Ints) -> tuple[Floats, Floats]:
        whole, kept, dropped, zeros = (cell_sums(each, places) for each in sums)
        wanted = np.clip(whole - kept, 0.1 * dropped, MOST_FILL * dropped)
        wanted += 0.03 * cell_sums(quiet, places) + 1e-30
        importance = cell_sums(care, places) * (wanted / (wanted + kept)) ** 2
        return level_of(np.sqrt(wanted / np.maximum(zeros, 1))), importance + _LEAST_IMPORTANCE

    chunk.code_noise(tops, wishes)
    return np.asarray(sums[1] / np.maximum(widths, 1))


@float_kernel
def _band_energies(frame: Frame, target: Floats, points: Points, lift: float) -> Floats:
    """For each band: its energy, that coded, that where points are zero, and their count."""
    sums, one = np.zeros((4, *frame.steps.shape), np.float32), np.float32(1)
    for block in range(len(frame.steps)):
        start, bins = frame.at[block], frame.bins[block]
        for channel in range(len(target)):
            own, coded = target[channel, start:], points[channel, start:]
            for band in range(len(bins) - 1):
                whole = kept = dropped = zeros = np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    zero = np.float32(coded[n] == 0)
                    size = abs(np.float32(coded[n])) + np.float32(lift)
                    whole += own[n] * own[n]
                    kept += (one - zero) * size * size
                    dropped += zero * own[n] * own[n]
                    zeros += zero
                kept *= AMPLITUDES[frame.steps[block, channel, band]] ** 2
                for row, value in enumerate((whole, kept, dropped, zeros)):
                    sums[row, block, channel, band] = value
    return sums
