"""The envelope of a sound, on the gain field's cells, and what an error in it costs."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from neaf.codec.local_kan.encoder import psychoacoustics
from neaf.codec.local_kan.encoder.psychoacoustics import Listener
from neaf.codec.local_kan.format.envelope_network import cell_power
from neaf.codec.local_kan.format.gains import TILE_HOPS
from neaf.codec.local_kan.format.grid import Floats, Grid
from neaf.codec.runtime.kernel import float_kernel

TIME_BLUR, BAND_BLUR = 0.11, 0.15  # the share of each neighbour in what is heard of a cell
CONTRAST = 0.37  # how far an envelope that swings hides errors in itself
# A cell's gain leaks into the cells around it, where it is heard if they are much quieter.
TIME_LEAK, BAND_LEAK = 0.0021, 0.0037
_MASKED = 1e-6  # of a hop's mean power cannot be heard in any of its cells


@dataclass(frozen=True)
class Envelope:
    """All are (channels, hops, fine bands), in whole tiles. Weights are up to a common factor."""

    floor: Floats
    loudness: Floats  # log2 of the blurred power plus the floor
    error_weight: Floats  # the weight of a squared octave of error in the power
    leak_weight: Floats  # the weight of a squared octave of gain, for what it leaks


def envelope_of(signal: Floats, grid: Grid, reference: float, listener: Listener) -> Envelope:
    power = blur(np.ascontiguousarray(cell_power(signal, grid)[..., 1:]))
    edges_hz = np.asarray(grid.fine_bins * (grid.rate / 2 / grid.hop), np.float32)
    hz = psychoacoustics.centres(edges_hz)
    floor = psychoacoustics.quiet_power(hz) + np.float32(_MASKED) * power.mean(2, keepdims=True)
    loudness = np.log2(power + floor)
    # In the ear's bands, times seconds.
    extent = np.diff(edges_hz) / (40 + hz / 10) * np.float32(grid.hop / grid.rate)
    weight = psychoacoustics.envelope_weight(loudness, reference, hz, listener)
    weight *= extent * _plainness(loudness)
    weight[:, signal.shape[1] // grid.hop :] = 0
    leaks = _leaks(power + floor, np.float32(TIME_LEAK), np.float32(BAND_LEAK))
    return Envelope(floor, loudness, weight, weight * leaks)


@cache
def blur_matrices(hops: int, bands: int) -> tuple[Floats, Floats]:
    """`blur` within one tile, as a product from the left and one from the right."""
    in_time, in_band = (
        _blur(np.eye(size, dtype=np.float32)[None], np.float32(0), np.float32(share))[0]
        for size, share in ((hops, TIME_BLUR), (bands, BAND_BLUR))
    )
    return in_time, in_band


def _plainness(loudness: Floats) -> Floats:
    channels, _, bands = loudness.shape
    tiles = loudness.reshape(channels, -1, TILE_HOPS, bands)
    mean, square = (
        _blur(each.mean(axis=2), np.float32(0.1), np.float32(1 / 3)) for each in (tiles, tiles**2)
    )
    plainness = (2 / (1 + np.maximum(square - mean**2, 0))) ** np.float32(CONTRAST)
    return np.asarray(plainness.repeat(TILE_HOPS, axis=1))


def blur(power: Floats) -> Floats:
    return _blur(power, np.float32(TIME_BLUR), np.float32(BAND_BLUR))


@float_kernel
def _blur(power: Floats, in_time: np.float32, in_band: np.float32) -> Floats:
    channels, hops, bands = power.shape
    blurred, row = np.empty_like(power), np.empty(bands + 2, np.float32)
    for channel in range(channels):
        for hop in range(hops):
            own, out = power[channel, hop], blurred[channel, hop]
            before, after = power[channel, max(hop - 1, 0)], power[channel, min(hop + 1, hops - 1)]
            for band in range(bands):
                middle = own[band]
                row[band + 1] = middle + in_time * (before[band] + after[band] - middle - middle)
            row[0], row[bands + 1] = row[1], row[bands]
            for band in range(bands):
                middle = row[band + 1]
                out[band] = middle + in_band * (row[band] + row[band + 2] - middle - middle)
    return blurred


@float_kernel
def _leaks(power: Floats, in_time: np.float32, in_band: np.float32) -> Floats:
    channels, hops, bands = power.shape
    leaks, row, least = (
        np.empty_like(power),
        np.empty(bands + 4, np.float32),
        np.empty(bands, np.float32),
    )
    for channel in range(channels):
        for hop in range(hops):
            own, out = power[channel, hop], leaks[channel, hop]
            for band in range(bands):
                row[band + 2] = least[band] = own[band]
            row[0] = row[1] = own[0]
            row[bands + 2] = row[bands + 3] = own[bands - 1]
            for near in range(max(hop - 2, 0), min(hop + 3, hops)):
                for band in range(bands):
                    least[band] = min(least[band], power[channel, near, band])
            for band in range(bands):
                beside = min(row[band], row[band + 1], row[band + 2], row[band + 3], row[band + 4])
                out[band] = min(
                    own[band] * (in_time / least[band] + in_band / beside), np.float32(1000)
                )
    return leaks
