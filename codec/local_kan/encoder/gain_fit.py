"""Fitting the gain field, so that the decoded envelope follows the recording's."""

from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from neaf.codec.local_kan.encoder import envelope, psychoacoustics
from neaf.codec.local_kan.encoder.analysis import Perceptual
from neaf.codec.local_kan.encoder.envelope import blur
from neaf.codec.local_kan.format import gains
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.gains import QUANTUM_PARTS, TILE_HOPS
from neaf.codec.local_kan.format.grid import Floats
from neaf.codec.local_kan.format.logarithms import rough_log2
from neaf.codec.local_kan.format.stereo import partners
from neaf.codec.runtime.kernel import float_kernel, inline

FINE_WEIGHT = 1.5  # of the fine envelope, beside that of the noise's scale factors
GUARD = 0.07  # the weight of a squared octave of gain to the waveform, as a share of its worth
QUANTUM_COST = 4.9  # the bits that an error of one quantum is worth in a typical cell
DAMPING = 0.42  # 0 makes up in full for what the blur takes from a fine wavelet; 1 not at all
MOST_MISS = 2.8  # octaves of power that one sweep tries to correct
MOST_STEP = 0.5  # octaves along the true slope; with more, the gains at a click swing to and fro


class GainFit:
    """Newton's method on the gains, each step rounded to wavelets that are worth their bits."""

    def __init__(
        self, chunk: Chunk, heard: Perceptual, envelope_lambda: float, worth: Floats
    ) -> None:
        """`worth` (blocks, channels, bands): the bits that dropping a typical value would cost."""
        self.chunk, self.heard, self.lmbda = chunk, heard, np.float32(FINE_WEIGHT * envelope_lambda)
        self._power = envelope.fine_power(chunk.signal(heard.carrier), chunk.grid)
        self._error_weight = heard.envelope.error_weight * self.lmbda
        self._worth = _on_cells(worth, chunk, self._power.shape[1])
        typical = np.einsum("chb,chb", self._error_weight, self._error_weight) / (
            self._error_weight.sum() + 1e-30
        )
        quantum = round(QUANTUM_PARTS * np.sqrt(QUANTUM_COST / (typical + 1e-9)))
        self.quantum = min(max(quantum, 1), (1 << gains.QUANTUM_BITS) - 1)
        self._wavelets = gains.no_wavelets(chunk.grid, chunk.channels, chunk.partition.bounds[-1])

    @property
    def octaves(self) -> Floats:
        if self._wavelets.any():
            return gains.octaves_of(self._wavelets, self.quantum)
        return np.zeros_like(self._power)

    def step(self, slope: Floats | None = None) -> None:
        """Without the loss's true `slope`, a cell's power is taken to follow its gain alone."""
        target, octaves = self.heard.envelope, self.octaves
        power = self._power * np.exp2(2 * octaves)
        heard = blur(power) + target.floor
        lmbda, guard = self._error_weight / heard, self._worth + target.leak_weight * self.lmbda
        curve = 4 * power * blur(lmbda) + guard
        if slope is None:
            miss = np.clip(target.loudness - np.log2(heard), -MOST_MISS, MOST_MISS)
            pull = 2 * power * blur(lmbda * miss) - guard * octaves
        else:
            pull = -self._worth * octaves
            pull[:, : slope.shape[1]] -= slope / 2
            pull = np.clip(pull, -MOST_STEP * curve, MOST_STEP * curve)
        self._round(pull, curve)

    def write(self) -> Chunk:
        self.chunk.code_gains(self.quantum * bool(self._wavelets.any()), self._wavelets)
        return self.chunk

    def _round(self, pull: Floats, curve: Floats) -> None:
        size, (channels, _, bands) = np.float32(self.quantum / QUANTUM_PARTS), pull.shape
        response = _response(TILE_HOPS, envelope.TIME_BLUR)[:, None] * _response(
            bands, envelope.BAND_BLUR
        )
        response += DAMPING * (1 - response)
        bases = gains.bases(channels, bands)
        _descend(pull * size, curve * size**2, *bases, response, self._wavelets)


def _on_cells(worth: Floats, chunk: Chunk, hops: int) -> Floats:
    """Gains act after pairs are turned back, so each channel of a pair bears half of both."""
    grid, worth = chunk.grid, worth.transpose(1, 0, 2)
    worth = (worth + worth[partners(len(worth))]) / 2
    blocks = np.searchsorted(chunk.partition.bounds[1:-1], (np.arange(hops) + 0.5) * grid.hop)
    bands = np.searchsorted(grid.edges_hz[1:-1], psychoacoustics.centres(envelope.fine_hz(grid)))
    cells = worth.take(bands, axis=2) * (GUARD * np.diff(grid.fine_bins)).astype(np.float32)
    return np.asarray(cells.take(blocks, axis=1))


@cache
def _response(size: int, share: float) -> Floats:
    """How much of each wavelet's energy outlasts the blur."""
    blurred = convolve1d(gains.haar(size), [share, 1 - 2 * share, share], mode="constant")
    return np.asarray(np.square(blurred).sum(axis=1))


@inline
def _choose(wanted: np.float32, importance: np.float32, expected: int) -> int:
    """The nearest value, the next towards zero, or zero: whichever is worth its bits."""
    size = min(abs(wanted), np.float32(gains.MAX_WAVELET))
    if size < 0.5:
        return 0
    entry = 9 - rough_log2(np.float32(expected))
    growth = rough_log2(np.float32(1 + 512 / (expected + 64)))
    best, least = 0, importance * size * size
    for value in range(max(int(size), 1), int(size + 0.5) + 1):
        cost = importance * (size - value) ** 2 + entry + growth * (min(value, 8) - 1)
        if cost < least:
            best, least = value, cost
    return best if wanted > 0 else -best


@float_kernel
def _supports(matrix: Floats) -> NDArray[np.uint64]:
    supports = np.empty((len(matrix), 2), np.uint64)
    for row in range(len(matrix)):
        used = np.flatnonzero(matrix[row])
        supports[row, 0], supports[row, 1] = used[0], used[-1] + 1
    return supports


@float_kernel
def _descend(
    pull: Floats,
    curve: Floats,
    of_channels: Floats,
    of_hops: Floats,
    of_bands: Floats,
    response: Floats,
    wavelets: gains.Wavelets,
) -> None:
    """One wavelet at a time, coarse to fine, lower bits + sum(curve change^2 - 2 pull change)."""
    channels, tiles, _, bands = wavelets.shape
    memory = gains.new_memory(channels, bands)
    in_pair, in_tile, in_row = _supports(of_channels), _supports(of_hops), _supports(of_bands)
    pulls, curves, changes = np.zeros((3, bands), np.float32)
    for tile in range(tiles):
        for axis in range(channels):
            for row in range(TILE_HOPS):
                for band in range(bands):
                    pulls[band] = curves[band] = changes[band] = 0
                for channel in range(in_pair[axis, 0], in_pair[axis, 1]):
                    for step in range(in_tile[row, 0], in_tile[row, 1]):
                        share = of_channels[axis, channel] * of_hops[row, step]
                        hop = np.uint64(tile * TILE_HOPS) + step
                        for band in range(bands):
                            pulls[band] += share * pull[channel, hop, band]
                            curves[band] += share * share * curve[channel, hop, band]
                own, changed = wavelets[axis, tile, row], False
                for column in range(bands):
                    along, importance = np.float32(0), np.float32(1e-3)
                    for band in range(in_row[column, 0], in_row[column, 1]):
                        along += of_bands[column, band] * pulls[band]
                        importance += of_bands[column, band] ** 2 * curves[band]
                    importance *= response[row, column]
                    expected = gains.expected_size(memory, axis, row, column)
                    wanted = np.float32(own[column]) + along / importance
                    value = _choose(wanted, importance, expected)
                    gains.remember(memory, axis, row, column, value)
                    if value != own[column]:
                        change = np.float32(value - own[column]) * response[row, column]
                        own[column], changed = value, True
                        for band in range(in_row[column, 0], in_row[column, 1]):
                            changes[band] += change * of_bands[column, band]
                            pulls[band] -= change * of_bands[column, band] * curves[band]
                if not changed:
                    continue
                for channel in range(in_pair[axis, 0], in_pair[axis, 1]):
                    for step in range(in_tile[row, 0], in_tile[row, 1]):
                        share = of_channels[axis, channel] * of_hops[row, step]
                        hop = np.uint64(tile * TILE_HOPS) + step
                        for band in range(bands):
                            pull[channel, hop, band] -= (
                                share * changes[band] * curve[channel, hop, band]
                            )
