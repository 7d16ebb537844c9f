"""The time and frequency grids, in integers, as functions of the source rate."""

from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Floats = NDArray[np.float32]
Number = TypeVar("Number", bound=np.generic)

LEAST_CHUNK_UNITS, MOST_CHUNK_UNITS = 256, 4096
HOP_UNITS = 4
MAX_BLOCK_UNITS = 256
# Block lengths in units: those with no prime factor above 7, which transform quickly.
LENGTHS = np.array([n for n in range(1, MAX_BLOCK_UNITS + 1) if 210**8 % n == 0])
# How far a window's slope reaches to each side of its boundary, in half units.
OVERLAPS = np.array(
    [0, 1, 2, 3, 4, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128, 192, 256]
)
FINE_FROM_HZ, FINE_TO_HZ = 1500, 19_000
FINE_WIDTH = 22  # a fine band is this many times narrower than its frequency

FACTORS_PER_OCTAVE = 64  # steps and noise are amplitudes on a logarithmic scale
FULL_SCALE_FACTOR = 32 * FACTORS_PER_OCTAVE
MAX_SCALE_FACTOR = 42 * FACTORS_PER_OCTAVE
AMPLITUDES = np.exp2(
    (np.arange(MAX_SCALE_FACTOR + 1) - FULL_SCALE_FACTOR) / FACTORS_PER_OCTAVE
).astype("f4")


def scale_factor_of(amplitude: Floats) -> Floats:
    scale_factor = FULL_SCALE_FACTOR + FACTORS_PER_OCTAVE * np.log2(
        np.maximum(amplitude, AMPLITUDES[1])
    )
    return np.asarray(np.minimum(scale_factor, MAX_SCALE_FACTOR), np.float32)


def log_eighths(values: Ints) -> Ints:
    """`elementary.eighths` of each value."""
    return np.asarray((values.astype(np.float64).view(np.int64) >> 49) - 1023 * 8)


@dataclass(frozen=True)
class Partition:
    """Where a chunk's blocks meet, and how far each window's slope reaches, both in frames."""

    bounds: Ints
    overlap: Ints

    @property
    def lengths(self) -> Ints:
        return np.diff(self.bounds)

    @property
    def blocks(self) -> tuple[Ints, Ints, Ints, Ints]:
        """Each block's start, end, left overlap and right overlap."""
        return self.bounds[:-1], self.bounds[1:], self.overlap[:-1], self.overlap[1:]


@dataclass(frozen=True)
class Grid:
    rate: int
    chunk_units: int = MOST_CHUNK_UNITS
    lead_hops: int = 0
    overlap_units: int = 128  # the most by which chunks overlap

    @cached_property
    def unit(self) -> int:
        """Blocks start at multiples of this many frames: 1.3 to 2.7 ms at the usual rates."""
        return min(max(1 << ((self.rate - 1) // 750).bit_length(), 4), 256)

    @property
    def hop(self) -> int:
        """The time step of the gain field and of the psychoacoustic model."""
        return HOP_UNITS * self.unit

    @property
    def chunk_frames(self) -> int:
        return self.chunk_units * self.unit

    @property
    def lead(self) -> int:
        """The frames that are coded before the recording and after it, and then thrown away."""
        return self.lead_hops * self.hop

    @property
    def overlap_frames(self) -> int:
        return self.overlap_units * self.unit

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

    @cached_property
    def fine_bins(self) -> Ints:
        """The edges of the gain field's bands, in a block of one hop. Low rates have one band."""
        edges = [min(2 * FINE_FROM_HZ * self.hop // self.rate, self.hop - 1)]
        while edges[-1] < min(2 * FINE_TO_HZ * self.hop // self.rate, self.hop):
            edges.append(edges[-1] + max((edges[-1] + FINE_WIDTH // 2) // FINE_WIDTH, 1))
        return np.asarray(np.minimum(edges, self.hop))

    def start(self, index: int) -> int:
        """The frame where a chunk's blocks begin."""
        return index * self.chunk_frames if index else -self.lead

    def span(self, frames: int, index: int) -> int:
        """The frames that they cover, in whole hops."""
        stop = (index + 1) * self.chunk_frames
        covered = (stop if stop < frames else frames + self.lead) - self.start(index)
        return -(-covered // self.hop) * self.hop

    def band_bins(self, lengths: Ints) -> Ints:
        """(blocks, bands + 1): the first bin of each band in blocks of these lengths."""
        bins = (4 * np.outer(lengths, self.edges_hz) + self.rate) // (2 * self.rate)
        return np.asarray(np.minimum(bins, lengths[:, None]))


def per_bin(values: NDArray[Number], bins: Ints) -> NDArray[Number]:
    """From (blocks, channels, bands) to (channels, span)."""
    rows = values.transpose(1, 0, 2).reshape(values.shape[1], bins[:, 1:].size)
    return rows.repeat(np.diff(bins).ravel(), axis=1)
