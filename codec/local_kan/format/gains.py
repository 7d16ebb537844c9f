"""The gain field: a last correction of the envelope, finer in time than any block of coefficients.

It scales the cells of a short transform. Its logarithms are sent as Haar wavelet coefficients over
channel pair, time and band, so that a click in all bands or a steady peak costs only a few.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from neaf.codec.bitstream.range_coder import (
    Contexts,
    Stream,
    code_adaptive,
    code_bits,
    code_integer,
)
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.grid import Floats, Grid, Ints, Partition
from neaf.codec.runtime.elementary import eighths
from neaf.codec.runtime.kernel import float_kernel, inline, kernel

Wavelets = NDArray[np.int32]  # (channels, tiles, TILE_HOPS, fine bands)
Memory = tuple[Ints, Ints]

TILE_HOPS = 16
CONTEXTS = 16
QUANTUM_BITS, QUANTUM_PARTS = 8, 32  # the quantum's width, and its parts of an octave
MAX_OCTAVES = 8
MAX_WAVELET = 4095


@cache
def haar(size: int) -> Floats:
    """Orthonormal rows: the mean, then the difference of each part's halves, widest part first."""
    rows, parts = np.zeros((size, size)), [(0, size)]
    rows[0] = 1
    for row in rows[1:]:
        start, stop = parts.pop(0)
        middle = (start + stop) // 2
        row[start:middle], row[middle:stop] = stop - middle, start - middle
        parts += [(low, high) for low, high in ((start, middle), (middle, stop)) if high - low > 1]
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


def bases(channels: int, bands: int) -> tuple[Floats, Floats, Floats]:
    """The wavelets along the channels, the hops of a tile and the bands, one in each row."""
    pairs = np.eye(channels, dtype=np.float32)
    for first in range(0, channels - 1, 2):
        pairs[first : first + 2, first : first + 2] = haar(2)
    return pairs, haar(TILE_HOPS), haar(bands)


def no_wavelets(grid: Grid, channels: int, span: int) -> Wavelets:
    tiles = -(-span // (TILE_HOPS * grid.hop))
    return np.zeros((channels, tiles, TILE_HOPS, len(grid.fine_bins) - 1), np.int32)


def octaves_of(wavelets: Wavelets, quantum: int) -> Floats:
    """(channels, hops, fine bands): log2 of each cell's gain."""
    channels, _, _, bands = wavelets.shape
    of_channels, of_hops, of_bands = bases(channels, bands)
    values = wavelets.reshape(channels, -1).astype(np.float32)
    values = np.einsum("ac,an->cn", of_channels * np.float32(quantum / QUANTUM_PARTS), values)
    values = of_hops.T @ (values.reshape(-1, TILE_HOPS, bands) @ of_bands)
    return np.asarray(values.reshape(channels, -1, bands))


def on_cells(values: Floats, partition: Partition, grid: Grid) -> Floats:
    """From (blocks, channels, bands) to the cells, each by the block and band at its middle."""
    hops = -(-partition.bounds[-1] // (TILE_HOPS * grid.hop)) * TILE_HOPS
    middles = np.arange(hops) * grid.hop + grid.hop // 2
    blocks = np.searchsorted(partition.bounds[1:-1], middles, "right")
    middles = (grid.fine_bins[:-1] + grid.fine_bins[1:]) * grid.rate // (4 * grid.hop)
    bands = np.searchsorted(grid.edges_hz[1:-1], middles, "right")
    return np.asarray(values.transpose(1, 0, 2).take(bands, axis=2).take(blocks, axis=1))


def apply(signal: Floats, octaves: Floats, basis: Basis) -> Floats:
    spectra = basis.to_short(signal, basis.grid.hop)
    _scale_cells(spectra, np.exp2(octaves.clip(-MAX_OCTAVES, MAX_OCTAVES)), basis.grid.fine_bins)
    return basis.from_short(spectra)


@float_kernel
def _scale_cells(spectra: Floats, gains: Floats, bins: Ints) -> None:
    for channel in range(len(spectra)):
        for hop in range(spectra.shape[1]):
            row = spectra[channel, hop]
            for band in range(len(bins) - 1):
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    row[n] *= gains[channel, hop, band]


@kernel
def new_memory(channels: int, bands: int) -> Memory:
    """The sizes in the tile in hand, and for each octave of rows those of late, in 1/256."""
    return np.zeros((TILE_HOPS, bands + 2), np.int64), np.full((channels, 5, bands), 64, np.int64)


@inline
def expected_size(memory: Memory, channel: int, row: int, band: int) -> int:
    """About 256 times the size that a wavelet's neighbours suggest."""
    sizes, usual = memory
    near = 2 * sizes[row, band + 1] + sizes[row, band] + sizes[row, (band >> 1) + 2] * (band > 0)
    near += (sizes[row >> 1, band + 2] + sizes[max(row - 1, 0), band + 2]) * (row > 0)
    near += sizes[row, band + 2] * (channel & 1)
    return int(16 * near + usual[channel, eighths(2 * row + 1) >> 3, band] + 4)


@inline
def remember(memory: Memory, channel: int, row: int, band: int, value: int) -> None:
    sizes, usual = memory
    size, octave = min(abs(value), 6), eighths(2 * row + 1) >> 3
    sizes[row, band + 2] = size
    usual[channel, octave, band] += (256 * size - usual[channel, octave, band]) >> 4


@kernel
def code_wavelets(stream: Stream, contexts: Contexts, wavelets: Wavelets) -> None:
    channels, tiles, _, bands = wavelets.shape
    memory, flags = new_memory(channels, bands), contexts[CONTEXTS]
    for tile in range(tiles):
        for channel in range(channels):
            for row in range(TILE_HOPS):
                own = wavelets[channel, tile, row]
                for band in range(bands):
                    expected = expected_size(memory, channel, row, band)
                    context, value = (
                        min((eighths(expected) - 16) >> 2, CONTEXTS - 1),
                        int(own[band]),
                    )
                    if code_adaptive(stream, flags, context, int(value != 0)):
                        size = 1 + abs(code_integer(stream, contexts[context >> 1], abs(value) - 1))
                        value = min(size, MAX_WAVELET) * (
                            1 - 2 * code_bits(stream, 1, int(value < 0))
                        )
                        own[band] = value
                    remember(memory, channel, row, band, value)
