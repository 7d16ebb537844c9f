"""From points to coefficients, with seeded noise in the place of zeros."""

import numpy as np

from neaf.codec.local_kan.format import scale_factors as levels
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.context import Frame, Points
from neaf.codec.local_kan.format.grid import AMPLITUDES, Floats, Ints, Knots
from neaf.codec.local_kan.format.logarithms import eighths
from neaf.codec.local_kan.format.scale_factors import BLOCK, CHANNEL, HIGH, LOW, Cells
from neaf.codec.runtime.kernel import float_kernel, kernel

LIFT_PARTS = 64  # of a step
_SHORT_FROM_HZ = 750
_SHORT_UNITS = 2


def carrier(basis: Basis, knots: Knots, channels: int, index: int) -> Floats:
    """(channels, span): coefficients of noise with unit power and as even an envelope as can be.

    Chance swells of the noise would add to those of the recording and double the error in the
    envelope. Random signs have none at the scale of their own blocks. So high bands, where the ear
    is quick, take their signs in very short blocks, and low bands in the chunk's own.
    """
    signs = _signs(channels, knots.at[-1], index)
    short = basis.from_short(signs.reshape(channels, -1, _SHORT_UNITS * basis.grid.unit).copy())
    coefficients = basis.analyse(short, knots)
    lows = np.minimum(2 * _SHORT_FROM_HZ * knots.lengths // basis.grid.rate, knots.lengths)
    _copy_lows(signs, knots.at, lows, coefficients)
    return coefficients


@kernel
def _signs(channels: int, span: int, index: int) -> Floats:
    """A pair's signs are at right angles, two by two, so that any mix of them is as even."""
    signs = np.empty((channels, span), np.float32)
    for channel in range(channels):
        key, row, second = (index * 4 + channel // 2) * 1_048_583, signs[channel], channel & 1
        for n in range(span // 2):
            mixed = ((key + n) & 0xFFFFFFFF) * 0x2C1B3C6D & 0xFFFFFFFF
            mixed = (mixed ^ mixed >> 15) * 0x297A2D39 & 0xFFFFFFFF
            mixed = (mixed ^ mixed >> 13) * 0x2C1B3C6D & 0xFFFFFFFF
            a, b, turn = mixed >> 31, mixed >> 30 & 1, mixed >> 29 & 1
            row[2 * n] = 1 - 2 * (b ^ turn if second else a)
            row[2 * n + 1] = 1 - 2 * (a ^ turn ^ 1 if second else b)
    return signs


@kernel
def _copy_lows(signs: Floats, at: Ints, lows: Ints, coefficients: Floats) -> None:
    for channel in range(len(signs)):
        for block in range(len(lows)):
            for n in range(at[block], at[block] + lows[block]):
                coefficients[channel, n] = signs[channel, n]


@kernel
def describe_cells(
    frame: Frame, points: Points, places: Ints, quanta: tuple[int, int], dense: int
) -> Cells:
    """A cell with `dense` sixteenths or more of its points off zero gets no noise."""
    kinds, anchors, cell_quanta = np.zeros((3, len(places)), np.int64)
    for cell in range(len(places)):
        block, channel, low = places[cell, BLOCK], places[cell, CHANNEL], places[cell, LOW]
        start, length = frame.at[block], frame.at[block + 1] - frame.at[block]
        kind = levels.NOISE_ALONE
        if low < frame.tops[block, channel]:
            first, last, count = frame.bins[block, low], frame.bins[block, places[cell, HIGH]], 0
            for n in range(start + first, start + last):
                count += int(points[channel, n] != 0)
            sparseness = eighths(last - first + 1) - eighths(count + 1)
            anchors[cell] = max(frame.steps[block, channel, low] - 24 - sparseness, 1)
            kind = levels.UNSENT if 16 * count >= dense * (last - first) else levels.NOISE_BETWEEN
        # Shorter blocks are heard more briefly, and get coarser levels.
        quantum = quanta[int(kind != levels.NOISE_ALONE)] * (96 - eighths(length // frame.unit))
        kinds[cell], cell_quanta[cell] = kind, quantum >> 6
    return Cells(places, kinds, anchors, cell_quanta)


@float_kernel
def dequantise(frame: Frame, points: Points, lift: int, noise: Ints, carrier: Floats) -> Floats:
    coefficients = np.empty(points.shape, np.float32)
    outward = np.float32(lift / LIFT_PARTS)
    for block in range(len(noise)):
        start, bins = frame.at[block], frame.bins[block]
        for channel in range(len(points)):
            own, hiss = points[channel, start:], carrier[channel, start:]
            out = coefficients[channel, start:]
            for band in range(noise.shape[2]):
                step, level = (
                    AMPLITUDES[frame.steps[block, channel, band]],
                    noise[block, channel, band],
                )
                fill = AMPLITUDES[level] if level else np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    point = np.float32(own[n])
                    lifted = step * (point + (outward if point > 0 else -outward))
                    out[n] = lifted if point else fill * hiss[n]
    return coefficients
