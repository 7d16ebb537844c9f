"""What an error costs at each time and frequency: our model of hearing.

It weights two errors. One in the waveform is heard against the sound that masks it. One in the
envelope is heard as a ratio of powers, whatever the waveform does.
"""

from dataclasses import dataclass

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from neaf.codec.local_kan.format.grid import Floats, Grid, Ints
from neaf.codec.runtime.kernel import float_kernel

COMPRESSION = 0.72  # allowed noise grows as this power of the masking sound
UPWARD_DB, DOWNWARD_DB = 8.2, 20.9  # masking's fall from band to band
FORWARD_DB, BACKWARD_DB = 10.7, 27.5  # and from hop to hop
FLOOR_DB = -111.0  # below the recording's peak: the threshold in quiet, at its lowest
LOUDNESS = 0.13  # an envelope matters as this power of its sound
# The two weights over frequency. Higher up, the ear follows envelopes more than waveforms.
CURVE_HZ = [50, 150, 400, 1000, 2500, 6000, 12_000, 20_000]
WAVEFORM_DB = [0.0, 3.5, -0.9, -4.0, -13.6, -17.6, -20.1, -21.2]
ENVELOPE_DB = [0.4, -3.4, -1.1, -4.4, -3.4, 0.8, 1.1, -4.3]
_LONG, _LONG_BELOW_HZ = 4, 900  # low bands are measured with a window this many times longer


@dataclass(frozen=True)
class Masking:
    """Maps are (channels, hops, bands), over a signal and its margins."""

    weight: Floats  # the weight of squared error, up to a factor that sets the bitrate
    loudness: Floats  # log2 of the power, floored at what can be heard
    reference: float  # the loudness of the whole


def centres(edges: Floats | Ints) -> Floats:
    return np.asarray((edges[1:] + edges[:-1]) / 2, np.float32)


def quiet_power(hz: Floats) -> Floats:
    """The power of a coefficient that is just audible."""
    rise = 1 + (200 / hz) ** 2 + np.minimum(hz / 15_000, 4) ** 12
    return np.asarray(10 ** (FLOOR_DB / 10) * rise, np.float32)


def waveform_weight(loudness: Floats, hz: Floats) -> Floats:
    return np.asarray(np.exp2(np.float32(-COMPRESSION) * loudness) * _curve(WAVEFORM_DB, hz))


def envelope_weight(loudness: Floats, reference: float | Floats, hz: Floats) -> Floats:
    """The weight of a squared octave of error in a band's power, for a second."""
    audible = np.maximum(1 - quiet_power(hz) * np.exp2(-loudness), 0.1)
    salience = np.exp2(np.float32(LOUDNESS) * (loudness - np.float32(reference)))
    return np.asarray(_curve(ENVELOPE_DB, hz) * salience * audible)


def _curve(decibels: list[float], hz: Floats) -> Floats:
    return np.asarray(10 ** (np.interp(np.log(hz), np.log(CURVE_HZ), decibels) / 10), np.float32)


def masking(signal: Floats, grid: Grid, listening: bool) -> Masking:
    hops = -(-signal.shape[1] // grid.hop)
    if not listening:
        flat = np.ones((len(signal), hops, grid.bands), np.float32)
        return Masking(flat, flat, 0)
    power = _band_power(signal, grid, grid.hop, grid.bands)
    low = min(int(np.searchsorted(grid.edges_hz, _LONG_BELOW_HZ)), grid.bands)
    slow = _band_power(signal, grid, grid.hop * _LONG, low)
    place = np.clip((np.arange(hops) + 0.5) / _LONG - 0.5, 0, slow.shape[1] - 1.001)
    before, part = place.astype(np.int64), (place % 1).astype(np.float32)[:, None]
    power[..., :low] = slow[:, before] * (1 - part) + slow[:, before + 1] * part
    falls = np.array([UPWARD_DB, DOWNWARD_DB, FORWARD_DB, BACKWARD_DB], np.float32)
    _spread(power, np.power(10, -falls / 10, dtype=np.float32))
    hz = centres(grid.edges_hz)
    power += quiet_power(hz)
    loudness, reference = np.log2(power), 4 * np.log2(np.sqrt(np.sqrt(power)).mean())
    return Masking(waveform_weight(loudness, hz), loudness, float(reference))


def _band_power(signal: Floats, grid: Grid, hop: int, bands: int) -> Floats:
    padded = np.pad(signal, ((0, 0), (hop // 2, -signal.shape[1] % hop + hop // 2)))
    edges = np.rint(grid.edges_hz[: bands + 1] * 2 * hop / grid.rate).astype(np.int64)
    lows = np.minimum(edges[:-1], hop - 1)
    return short_power(padded, hop, 2, lows, np.clip(edges[1:], lows + 1, hop))


def short_power(padded: Floats, hop: int, taper: float, lows: Ints, highs: Ints) -> Floats:
    """(channels, hops, bands): the mean power of a coefficient between two edges, under a window
    two hops long. That is a sine to the power of `taper`."""
    window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)) ** taper
    window = (window / np.linalg.norm(window)).astype(np.float32)
    spectra = scipy.fft.rfft(sliding_window_view(padded, 2 * hop, axis=1)[:, ::hop] * window)
    return _pool(spectra.view(np.float32), lows, highs)


@float_kernel
def _pool(parts: Floats, lows: Ints, highs: Ints) -> Floats:
    channels, hops, _ = parts.shape
    power, sums = (
        np.empty((channels, hops, len(lows)), np.float32),
        np.empty(highs[-1] + 1, np.float32),
    )
    for channel in range(channels):
        for hop in range(hops):
            row = parts[channel, hop]
            for n in range(len(sums)):
                sums[n] = row[2 * n] * row[2 * n] + row[2 * n + 1] * row[2 * n + 1]
            for band in range(len(lows)):
                low, high = np.uint64(lows[band]), np.uint64(highs[band])
                total = np.float32(0.5) * (sums[high] - sums[low])  # a bin on an edge counts half
                for n in range(low, high):
                    total += sums[n]
                power[channel, hop, band] = total / np.float32(high - low)
    return power


@float_kernel
def _spread(power: Floats, falls: Floats) -> None:
    upward, downward, forward, backward = falls
    tiny = np.float32(1e-20)  # keeps the decays out of slow subnormal numbers
    channels, hops, bands = power.shape
    for channel in range(channels):
        plane = power[channel]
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


def under_windows(values: Floats, grid: Grid, blocks: tuple[Ints, Ints, Ints, Ints]) -> Floats:
    """(blocks, channels, bands): the mean of a map under each block's squared window."""
    start, end, left, right = blocks
    margin = grid.overlap_frames
    return _window_means(values, grid.hop, start + margin, end + margin, left, right)


@float_kernel
def _window_means(
    values: Floats, hop: int, bounds: Ints, ends: Ints, left: Ints, right: Ints
) -> Floats:
    channels, _, bands = values.shape
    means = np.zeros((len(bounds), channels, bands), np.float32)
    for block in range(len(bounds)):
        total = np.float32(0)
        for index in range(
            (bounds[block] - left[block]) // hop, (ends[block] + right[block] - 1) // hop + 1
        ):
            centre = (index + 0.5) * hop
            rise = (centre - bounds[block]) / max(1.5 * left[block], hop)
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
