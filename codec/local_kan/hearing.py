"""What an error costs at each time and frequency: our model of masking."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from neaf.codec.kernel import float_kernel
from neaf.codec.local_kan.grid import Floats, Grid, Ints

HOP_UNITS = 4  # the map's step in time, about 5 ms
_LONG = 4  # low bands are measured with a window and hop this many times longer
_LONG_BELOW_HZ = 900

COMPRESSION = 0.75  # allowed noise grows as this power of the masking energy
UPWARD_DB, DOWNWARD_DB = 12.0, 20.0  # masking's fall from band to band
FORWARD_DB, BACKWARD_DB = 4.0, 12.0  # and from hop to hop
TILT_CORNER_HZ, TILT = 600.0, 1.2  # above the corner the ear follows envelopes more than waveforms
FLOOR_DB = -95.0  # below the recording's peak: the threshold in quiet, at its lowest
RUMBLE_HZ, RUMBLE = 60.0, 2.0


@dataclass(frozen=True)
class Masking:
    """Both are (channels, hops, bands) over a signal and its spills."""

    weight: Floats  # the price of squared error, up to a factor that sets the bitrate
    loudness: Floats  # log2 of the energy, floored at what can be heard


def centres_hz(grid: Grid) -> Floats:
    return np.asarray((grid.edges_hz[1:] + grid.edges_hz[:-1]) / 2, np.float32)


def quiet_power(grid: Grid) -> Floats:
    """The power of a coefficient that is just audible, in each band."""
    hz = centres_hz(grid)
    return np.asarray(10 ** (FLOOR_DB / 10) * (1 + (200 / hz) ** 2 + (hz / 15_000) ** 12), "f4")


def masking(signal: Floats, grid: Grid, listening: bool) -> Masking:
    hop = HOP_UNITS * grid.unit
    hops = -(-signal.shape[1] // hop)
    if not listening:
        flat = np.ones((len(signal), hops, grid.bands), np.float32)
        return Masking(flat, flat)
    energy = _band_power(signal, grid, hop)
    low = int(np.searchsorted(grid.edges_hz, _LONG_BELOW_HZ))
    slow = _band_power(signal, grid, hop * _LONG)[..., :low]
    place = np.clip((np.arange(hops) + 0.5) / _LONG - 0.5, 0, slow.shape[1] - 1.001)
    before, part = place.astype(np.int64), (place % 1).astype(np.float32)[:, None]
    energy[..., :low] = slow[:, before] * (1 - part) + slow[:, before + 1] * part
    falls = 10 ** (-np.array([UPWARD_DB, DOWNWARD_DB, FORWARD_DB, BACKWARD_DB], np.float32) / 10)
    _spread(energy, falls)
    loudness = np.log2(energy + quiet_power(grid))
    hz = centres_hz(grid)
    tilt = (1 + hz / TILT_CORNER_HZ) ** -TILT / (1 + (RUMBLE_HZ / hz) ** RUMBLE)
    return Masking(np.exp2(-COMPRESSION * loudness) * tilt, loudness)


def _band_power(signal: Floats, grid: Grid, hop: int) -> Floats:
    """(channels, hops, bands): mean power per coefficient, under a window two hops long."""
    hops = -(-signal.shape[1] // hop)
    padded = np.pad(signal, ((0, 0), (hop // 2, hops * hop - signal.shape[1] + hop // 2)))
    window, pooling = _analysis(grid, hop)
    spectrum = scipy.fft.rfft(sliding_window_view(padded, 2 * hop, axis=1)[:, ::hop] * window)
    return _pool(spectrum.view(np.float32), pooling)


@cache
def _analysis(grid: Grid, hop: int) -> tuple[Floats, Ints]:
    window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) ** 2
    edges = np.rint(grid.edges_hz * 2 * hop / grid.rate).astype(np.int64)
    first = np.minimum(edges[:-1], hop)
    pooling = np.stack([first, np.clip(edges[1:], first + 1, hop + 1)], axis=1)
    return (window / np.linalg.norm(window)).astype(np.float32), 2 * pooling


@float_kernel
def _pool(parts: Floats, pooling: Ints) -> Floats:
    channels, hops, _ = parts.shape
    power = np.empty((channels, hops, len(pooling)), np.float32)
    for channel in range(channels):
        for hop in range(hops):
            row = parts[channel, hop]
            for band in range(len(pooling)):
                total = np.float32(0)
                for n in range(np.uint64(pooling[band, 0]), np.uint64(pooling[band, 1])):
                    total += row[n] * row[n]
                power[channel, hop, band] = 2 * total / (pooling[band, 1] - pooling[band, 0])
    return power


@float_kernel
def _spread(energy: Floats, falls: Floats) -> None:
    upward, downward, forward, backward = falls
    tiny = np.float32(1e-20)  # keeps the decays out of slow subnormal numbers
    channels, hops, bands = energy.shape
    for channel in range(channels):
        plane = energy[channel]
        for hop in range(hops):
            plane[hop, 0] += tiny
            for band in range(1, bands):
                plane[hop, band] += upward * plane[hop, band - 1] + tiny
            for band in range(bands - 2, -1, -1):
                plane[hop, band] += downward * plane[hop, band + 1]
        for hop in range(1, hops):
            for band in range(bands):
                plane[hop, band] += forward * (plane[hop - 1, band] - plane[hop, band])
        for hop in range(hops - 2, -1, -1):
            for band in range(bands):
                plane[hop, band] += backward * (plane[hop + 1, band] - plane[hop, band])


def under_windows(
    values: Floats, grid: Grid, at: Ints, ends: Ints, left: Ints, right: Ints
) -> Floats:
    """(blocks, channels, bands): the mean of a map under each block's squared window."""
    spill = grid.spill_frames
    return _window_means(values, HOP_UNITS * grid.unit, at + spill, ends + spill, left, right)


@float_kernel
def _window_means(
    values: Floats, hop: int, at: Ints, ends: Ints, left: Ints, right: Ints
) -> Floats:
    channels, _, bands = values.shape
    means = np.zeros((len(at), channels, bands), np.float32)
    for block in range(len(at)):
        total = np.float32(0)
        for index in range(
            (at[block] - left[block]) // hop, (ends[block] + right[block] - 1) // hop + 1
        ):
            centre = (index + 0.5) * hop
            rise = (centre - at[block]) / max(1.5 * left[block], hop)
            fall = (ends[block] - centre) / max(1.5 * right[block], hop)
            share = np.float32(min(max(0.5 + min(rise, fall), 1e-4), 1))
            total += share
            for channel in range(channels):
                for band in range(bands):
                    means[block, channel, band] += share * values[channel, index, band]
        for channel in range(channels):
            for band in range(bands):
                means[block, channel, band] /= total
    return means
