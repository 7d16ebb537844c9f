"""The time and frequency grids, in integers, as functions of the source rate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]

CHUNK_UNITS = 4096
MAX_BLOCK_UNITS = 256
# Block lengths in units: those with no prime factor above 7, which transform quickly.
LENGTHS = np.array([n for n in range(1, MAX_BLOCK_UNITS + 1) if 210**8 % n == 0])
# How far a window's slope reaches to each side of its knot, in half units.
REACHES = np.array([0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256])

LEVELS_PER_OCTAVE = 64  # steps and noise are amplitudes on a logarithmic scale
FULL_SCALE_LEVEL = 32 * LEVELS_PER_OCTAVE
MAX_LEVEL = 42 * LEVELS_PER_OCTAVE
AMPLITUDES = np.exp2((np.arange(MAX_LEVEL + 1) - FULL_SCALE_LEVEL) / LEVELS_PER_OCTAVE).astype("f4")


@dataclass(frozen=True)
class Knots:
    """Where a chunk's blocks meet, and how far each window's slope reaches, both in frames."""

    at: Ints
    reach: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.at)


@dataclass(frozen=True)
class Grid:
    rate: int

    @cached_property
    def unit(self) -> int:
        """Knots lie on multiples of this many frames: 1.3 to 2.7 ms at the usual rates."""
        return min(max(1 << ((self.rate - 1) // 750).bit_length(), 4), 256)

    @property
    def chunk_frames(self) -> int:
        return CHUNK_UNITS * self.unit

    @property
    def spill_frames(self) -> int:
        return int(REACHES[-1]) * self.unit // 2

    @cached_property
    def edges_hz(self) -> Ints:
        """Bands about as wide as the ear's. The last takes in what is left up to half the rate."""
        edges = [0]
        while 2 * (edges[-1] + 3 * (40 + edges[-1] // 10) // 2) < self.rate:
            edges.append(edges[-1] + 40 + edges[-1] // 10)
        return np.array([*edges, (self.rate + 1) // 2])

    @property
    def bands(self) -> int:
        return len(self.edges_hz) - 1

    def span(self, frames: int, index: int) -> int:
        """The frames that a chunk's blocks cover: its share of the recording, in whole units."""
        own = min(self.chunk_frames, frames - index * self.chunk_frames)
        return -(-own // self.unit) * self.unit

    def band_bins(self, lengths: Ints) -> Ints:
        """(blocks, bands + 1): the first bin of each band in blocks of these lengths."""
        bins = (4 * np.outer(lengths, self.edges_hz) + self.rate) // (2 * self.rate)
        return np.asarray(np.minimum(bins, lengths[:, None]))
