"""Fitting the gain field, so that the decoded envelope follows the recording's."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.encoder import envelope, noise_fill
from neaf.codec.local_kan.encoder.analysis import Perceptual
from neaf.codec.local_kan.encoder.envelope import blur
from neaf.codec.local_kan.encoder.presets import Preset
from neaf.codec.local_kan.format import envelope_network, gains
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.gains import QUANTUM_PARTS, TILE_HOPS
from neaf.codec.local_kan.format.grid import Floats
from neaf.codec.local_kan.format.stereo import partners
from neaf.codec.runtime.elementary import rough_log2
from neaf.codec.runtime.kernel import float_kernel, inline

GUARD = 0.14  # the weight of a squared octave of gain to the waveform, as a share of its worth
QUANTUM_COST = 3.2  # the bits that an error of one quantum is worth in a typical cell
DAMPING = 0.42  # 0 makes up in full for what the blur takes from a fine wavelet; 1 not at all
MOST_MISS = 2.8  # octaves of power that one sweep tries to correct
_PREDICTION_BITS = 50  # a prediction that saves less is not worth the decoder's time


class GainFit:
    """Newton's method on the gains, each step rounded to wavelets that are worth their bits."""

    def __init__(self, chunk: Chunk, heard: Perceptual, lmbda: float, worth: Floats) -> None:
        """`worth` (blocks, channels, bands): the bits that dropping a typical value would cost."""
        grid, target, self.chunk = chunk.grid, heard.envelope, chunk
        self._signal = chunk.synthesise(chunk.coefficients(heard.carrier))
        self._all_power = envelope_network.cell_power(self._signal, grid)
        self._power, self._floor = np.ascontiguousarray(self._all_power[..., 1:]), target.floor
        self._share = chunk.noise_share()
        self._loudness = target.loudness + np.log2(1 - (1 - noise_fill.FILL_GAIN) * self._share)
        self._weight = target.error_weight * np.float32(lmbda)
        # Gains act after pairs are turned back, so each channel of a pair bears half of both.
        worth = gains.on_cells(worth + worth[:, partners(chunk.channels)], chunk.partition, grid)
        self._guard = worth * (GUARD / 2 * np.diff(grid.fine_bins)).astype(np.float32)
        self._guard += target.leak_weight * np.float32(lmbda)
        self.octaves = np.zeros_like(self._power)

    def write(self, preset: Preset) -> Chunk:
        chunk, predicted = self.chunk, np.zeros_like(self._power)
        if preset.predicts_envelope:
            inputs = envelope_network.features(self._all_power, self._share)
            guess = envelope_network.predict(
                inputs, self._share, chunk.parameters.weights("envelope")
            )
            if self._loss(guess) + _PREDICTION_BITS < self._loss(predicted):
                predicted = guess
        typical = np.einsum("chb,chb", self._weight, self._weight) / (self._weight.sum() + 1e-30)
        quantum = round(QUANTUM_PARTS * np.sqrt(QUANTUM_COST / (typical + 1e-9)))
        quantum = min(max(quantum, 1), (1 << gains.QUANTUM_BITS) - 1)
        wavelets = gains.no_wavelets(chunk.grid, chunk.channels, chunk.partition.bounds[-1])
        self.octaves = predicted
        for _ in range(preset.gain_sweeps):
            self._sweep(wavelets, quantum)
            self.octaves = predicted + gains.octaves_of(wavelets, quantum)
        chunk.code_gains(bool(predicted.any()), quantum * bool(wavelets.any()), wavelets)
        return chunk

    def signal(self) -> Floats:
        """What the decoder will make of the chunk, as it is so far."""
        signal = self._signal.copy()
        return gains.apply(signal, self.octaves, self.chunk.basis) if self.octaves.any() else signal

    def examples(self) -> Floats:
        """(tiles, hops, bands, columns): the envelope network's inputs, and its loss's terms."""
        inputs = envelope_network.features(self._all_power, self._share)
        scale, weight = np.sqrt(self._share), np.sqrt(self._weight)
        terms = scale, self._power, self._floor, self._loudness, weight, self._guard
        rows = np.stack([*inputs, *terms], axis=-1)
        return rows.reshape(-1, TILE_HOPS, *rows.shape[2:])

    def _loss(self, octaves: Floats) -> float:
        miss = self._miss(blur(self._power * np.exp2(2 * octaves)) + self._floor)
        return float(np.sum(self._weight * miss * miss + self._guard * octaves * octaves))

    def _miss(self, heard: Floats) -> Floats:
        return np.clip(self._loudness - np.log2(heard), -MOST_MISS, MOST_MISS)

    def _sweep(self, wavelets: gains.Wavelets, quantum: int) -> None:
        """A cell's power is taken to follow its own gain alone."""
        power = self._power * np.exp2(2 * self.octaves)
        heard = blur(power) + self._floor
        weight, size = self._weight / heard, np.float32(quantum / QUANTUM_PARTS)
        curve = 4 * power * blur(weight) + self._guard
        pull = 2 * power * blur(weight * self._miss(heard)) - self._guard * self.octaves
        channels, _, bands = pull.shape
        response = _response(bands)
        response = response + DAMPING * (1 - response)
        _descend(pull * size, curve * size**2, *gains.bases(channels, bands), response, wavelets)


@cache
def _response(bands: int) -> Floats:
    """(rows, bands): how much of each wavelet's energy outlasts the blur."""
    in_time, in_band = envelope.blur_matrices(TILE_HOPS, bands)
    of_hops, of_bands = gains.haar(TILE_HOPS) @ in_time, gains.haar(bands) @ in_band
    return np.outer(np.square(of_hops).sum(axis=1), np.square(of_bands).sum(axis=1))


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
        low, high = 0, matrix.shape[1]
        while not matrix[row, low]:
            low += 1
        while not matrix[row, high - 1]:
            high -= 1
        supports[row, 0], supports[row, 1] = low, high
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
