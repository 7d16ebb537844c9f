"""The envelope network: a Fourier-KAN that predicts the gain field from the decoded sound.

It evens out the chance swells of filled noise, and lends that noise the rhythm of what was coded.
It runs after the range decoder, so it is float, and continuous in all that it sees.
"""

import numpy as np

from neaf.codec.local_kan.format.gains import TILE_HOPS
from neaf.codec.local_kan.format.grid import Floats, Grid, Ints
from neaf.codec.local_kan.format.networks import ENVELOPE_SHAPE, OUTPUT_ONE, TURN
from neaf.codec.local_kan.format.spectrum import pool, short_spectra
from neaf.codec.local_kan.format.stereo import partners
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
    loudness = np.log2(power + floor)
    mean = _moving_mean(loudness, _MEAN_HOPS, 1)
    contrast = loudness - mean
    wide, fine, low = (
        _moving_mean(contrast, _MEAN_BANDS, 2)[..., 1:],
        contrast[..., 1:],
        contrast[..., :1],
    )
    weight = np.square(1 - share)
    coded = (2 * low + (weight * fine).sum(2, keepdims=True)) / (2 + weight.sum(2, keepdims=True))
    channels, _, bands = share.shape
    above = np.minimum(np.arange(bands) + 2, bands)
    paired = (partners(channels) != np.arange(channels)).astype("f4")[:, None, None]
    terms = [
        *((each, 1 / 3) for each in (fine, *_neighbours(fine))),
        *((each, 1 / 2) for each in (wide, *_neighbours(wide))),
        (contrast[..., :-1] + contrast.take(above, axis=2), 1 / 6),
        (mean[..., 1:] - mean[..., 1:].mean(axis=2, keepdims=True), 1 / 5),
        (share - 0.5, 2),
        (fine[partners(channels)] * paired, 1 / 3),
        (np.arange(bands, dtype=np.float32) - 28, 1 / 28),
        (fine.mean(axis=2, keepdims=True), 1 / 2),
        (coded, 1 / 2),
        (np.subtract(*_neighbours(coded)), -1 / 2),
        (2 * coded - np.add(*_neighbours(coded)), 1 / 3),
        (2 * low - np.add(*_neighbours(low)), 1 / 3),
    ]
    inputs = np.empty((INPUTS, *share.shape), np.float32)
    for row, (term, factor) in zip(inputs, terms, strict=True):
        np.multiply(term, np.float32(factor), out=row)
    return np.clip(inputs, -_MOST_INPUT, _MOST_INPUT, out=inputs)


def predict(inputs: Floats, share: Floats, weights: Ints) -> Floats:
    """Octaves of gain. What is not noise is left as it is."""
    first, first_bias, second, bias = (each.astype("f4") for each in ENVELOPE_SHAPE.split(weights))
    angle, unit = np.float32(2 * np.pi / TURN), np.float32(OCTAVES / OUTPUT_ONE)
    layers = first * angle, first_bias * angle, second * unit, bias * unit
    return _run(inputs.reshape(INPUTS, -1), *layers).reshape(share.shape) * np.sqrt(share)


def _neighbours(values: Floats) -> tuple[Floats, Floats]:
    """Those of the hop before, and of the hop after."""
    padded = np.concatenate([values[:, :1], values, values[:, -1:]], axis=1)
    return padded[:, :-2], padded[:, 2:]


def _moving_mean(values: Floats, reach: int, axis: int) -> Floats:
    size = values.shape[axis]
    padded = values.take(np.arange(-reach, size + reach), axis, mode="clip").swapaxes(0, axis)
    total = padded[:size].copy(order="K")
    for shift in range(1, 2 * reach + 1):
        total += padded[shift : shift + size]
    return total.swapaxes(0, axis) * np.float32(1 / (2 * reach + 1))


@float_kernel
def _run(inputs: Floats, first: Floats, first_bias: Floats, second: Floats, bias: Floats) -> Floats:
    cells = inputs.shape[1]
    outputs = np.empty(cells, np.float32)
    hidden = np.empty((HIDDEN, _RUN), np.float32)
    sines, cosines = np.empty(_RUN, np.float32), np.empty(_RUN, np.float32)
    for start in range(0, cells, _RUN):
        out = outputs[start : start + _RUN]
        for unit in range(HIDDEN):
            for n in range(len(out)):
                hidden[unit, n], out[n] = first_bias[unit], bias[0]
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
