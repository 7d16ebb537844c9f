"""The envelope network: a Fourier-KAN that predicts the gain field from the decoded sound.

It evens out the chance swells of filled noise, and lends that noise the rhythm of what was coded.
It runs after the range decoder, so it is float, and continuous in all that it sees.
"""

import numpy as np

from neaf.codec.local_kan.format.gains import TILE_HOPS
from neaf.codec.local_kan.format.grid import Floats, Grid, Ints
from neaf.codec.local_kan.format.networks import ENVELOPE_SHAPE, OUTPUT_ONE, TURN
from neaf.codec.local_kan.format.spectrum import pool, short_spectra
from neaf.codec.runtime.elementary import sine_cosine, small_sine_cosine
from neaf.codec.runtime.kernel import float_kernel

OCTAVES = 0.25  # of gain, for an output of 1 in a cell that is all noise
INPUTS, HIDDEN = ENVELOPE_SHAPE.inputs, ENVELOPE_SHAPE.hidden
_MOST_INPUT = np.float32(1.5)
_FLOOR, _RELATIVE_FLOOR = np.float32(2.0**-36), np.float32(2.0**-20)
_MEAN_HOPS, _MEAN_BANDS = 7, 3  # to each side
_RUN = 512  # cells at a time, which stay in the processor's cache


def cell_power(signal: Floats, grid: Grid) -> Floats:
    """(channels, hops, 1 + fine bands), in whole tiles: the band below the fine ones comes first.
    The signal is folded, and so even about its start and odd about its end."""
    half, edges = grid.hop // 2, np.array([grid.fine_bins[0] // 3, *grid.fine_bins])
    padded = np.concatenate([signal[:, half - 1 :: -1], signal, -signal[:, : -half - 1 : -1]], 1)
    power = pool(short_spectra(padded, grid.hop, 1), edges[:-1], edges[1:])
    return np.pad(power, ((0, 0), (0, -power.shape[1] % TILE_HOPS), (0, 0)))


def features(power: Floats, share: Floats) -> Floats:
    """(inputs, channels, hops, fine bands), from `cell_power` and each cell's share of noise."""
    floor = _FLOOR + _RELATIVE_FLOOR * power.mean(axis=2, keepdims=True)
    return _features(np.log2(power + floor), share)


def predict(inputs: Floats, share: Floats, weights: Ints) -> Floats:
    """Octaves of gain. What is not noise is left as it is."""
    first, first_bias, second, bias = (each.astype("f4") for each in ENVELOPE_SHAPE.split(weights))
    angle, unit = np.float32(2 * np.pi / TURN), np.float32(OCTAVES / OUTPUT_ONE)
    layers = first * angle, first_bias * angle, second * unit, bias * unit
    return _run(inputs.reshape(INPUTS, -1), *layers).reshape(share.shape) * np.sqrt(share)


@float_kernel
def _contrasts(loudness: Floats) -> tuple[Floats, Floats, Floats]:
    """Of one channel: the mean over time about each cell, the cell less that, and the mean of
    those over the bands nearby."""
    hops, columns = loudness.shape
    mean, contrast, wide = np.zeros((3, hops, columns), np.float32)
    padded = np.empty(columns + 2 * _MEAN_BANDS, np.float32)
    for hop in range(hops):
        for near in range(hop - _MEAN_HOPS, hop + _MEAN_HOPS + 1):
            row = loudness[min(max(near, 0), hops - 1)]
            for n in range(columns):
                mean[hop, n] += row[n] * np.float32(1 / (2 * _MEAN_HOPS + 1))
        for n in range(columns):
            padded[n + _MEAN_BANDS] = contrast[hop, n] = loudness[hop, n] - mean[hop, n]
        for n in range(_MEAN_BANDS):
            padded[n], padded[-1 - n] = contrast[hop, 0], contrast[hop, columns - 1]
        for shift in range(2 * _MEAN_BANDS + 1):
            row = padded[shift:]
            for n in range(columns):
                wide[hop, n] += row[n] * np.float32(1 / (2 * _MEAN_BANDS + 1))
    return mean, contrast, wide


@float_kernel
def _features(loudness: Floats, share: Floats) -> Floats:
    channels, hops, bands = share.shape
    inputs, one = np.empty((INPUTS, channels, hops, bands), np.float32), np.float32(1)
    half, third = np.float32(1 / 2), np.float32(1 / 3)
    for channel in range(channels):
        mean, contrast, wide = _contrasts(loudness[channel])
        # For each hop: the mean level, and the contrast of all bands and of the coded ones.
        level, common, coded = np.zeros((3, hops), np.float32)
        for hop in range(hops):
            total, coded[hop] = np.float32(2), 2 * contrast[hop, 0]
            for band in range(bands):
                weight = (one - share[channel, hop, band]) ** 2
                total += weight
                coded[hop] += weight * contrast[hop, band + 1]
                common[hop] += contrast[hop, band + 1] / np.float32(bands)
                level[hop] += mean[hop, band + 1] / np.float32(bands)
            coded[hop] /= total
        for hop in range(hops):
            before, after, out = max(hop - 1, 0), min(hop + 1, hops - 1), inputs[:, channel, hop]
            for index, near in enumerate((hop, before, after)):
                for band in range(bands):
                    out[index, band] = contrast[near, band + 1] * third
                    out[3 + index, band] = wide[near, band + 1] * half
            for band in range(bands):
                beside = contrast[hop, band] + contrast[hop, min(band + 2, bands)]
                out[6, band] = beside * np.float32(1 / 6)
                out[7, band] = (mean[hop, band + 1] - level[hop]) * np.float32(1 / 5)
                out[8, band] = 2 * share[channel, hop, band] - one
                out[10, band] = np.float32(band) * np.float32(1 / 28) - one
            lows = contrast[before, 0] + contrast[after, 0]
            out[11, :], out[12, :] = common[hop] * half, coded[hop] * half
            out[13, :] = (coded[after] - coded[before]) * half
            out[14, :] = (2 * coded[hop] - coded[after] - coded[before]) * third
            out[15, :] = (2 * contrast[hop, 0] - lows) * third
    for channel in range(channels):
        partner, paired = min(channel ^ 1, channels - 1), np.float32(channel ^ 1 < channels)
        for hop in range(hops):
            for band in range(bands):
                inputs[9, channel, hop, band] = paired * inputs[0, partner, hop, band]
    flat = inputs.reshape(-1)
    for n in range(len(flat)):
        flat[n] = min(max(flat[n], -_MOST_INPUT), _MOST_INPUT)
    return inputs


@float_kernel
def _run(inputs: Floats, first: Floats, first_bias: Floats, second: Floats, bias: Floats) -> Floats:
    cells = inputs.shape[1]
    outputs = np.full(cells, bias[0], np.float32)
    hidden, (sines, cosines) = np.empty((HIDDEN, _RUN), np.float32), np.empty((2, _RUN), np.float32)
    for start in range(0, cells, _RUN):
        out = outputs[start : start + _RUN]
        for unit in range(HIDDEN):
            hidden[unit, :] = first_bias[unit]
        for index in range(INPUTS):
            row = inputs[index, start:]
            for n in range(len(out)):
                sines[n], cosines[n] = small_sine_cosine(row[n])
            for unit in range(HIDDEN):
                a, b = first[2 * unit * INPUTS + index], first[(2 * unit + 1) * INPUTS + index]
                for n in range(len(out)):
                    hidden[unit, n] += a * cosines[n] + b * sines[n]
        for unit in range(HIDDEN):
            a, b = second[unit], second[HIDDEN + unit]
            for n in range(len(out)):
                sine, cosine = sine_cosine(hidden[unit, n])
                out[n] += a * cosine + b * sine
    return outputs
