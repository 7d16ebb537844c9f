"""From quantised values to coefficients, with seeded noise in the place of zeros."""

import numpy as np

from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.grid import AMPLITUDES, Floats, Ints, Partition, log_eighths
from neaf.codec.local_kan.format.scale_factors import (
    BLOCK,
    CHANNEL,
    HIGH,
    LOW,
    NOISE_ALONE,
    NOISE_BETWEEN,
    UNSENT,
    Cells,
)
from neaf.codec.runtime.kernel import float_kernel, kernel

OFFSET_PARTS = 64  # of a step
_SHORT_FROM_HZ = 750
_SHORT_UNITS = 2


def carrier(basis: Basis, partition: Partition, channels: int, index: int) -> Floats:
    """(channels, span): coefficients of noise with unit power and as even an envelope as can be.

    Chance swells of the noise would add to those of the recording and double the error in the
    envelope. Random signs have none at the scale of their own blocks. So high bands, where the ear
    is quick, take their signs in very short blocks, and low bands in the chunk's own.
    """
    signs = _signs(channels, partition.bounds[-1], index)
    short = basis.from_short(signs.reshape(channels, -1, _SHORT_UNITS * basis.grid.unit).copy())
    coefficients = basis.analyse(short, partition)
    lows = np.minimum(2 * _SHORT_FROM_HZ * partition.lengths // basis.grid.rate, partition.lengths)
    _copy_lows(signs, partition.bounds, lows, coefficients)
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
def _copy_lows(signs: Floats, bounds: Ints, lows: Ints, coefficients: Floats) -> None:
    for channel in range(len(signs)):
        for block in range(len(lows)):
            for n in range(bounds[block], bounds[block] + lows[block]):
                coefficients[channel, n] = signs[channel, n]


def describe_cells(
    side: SideInfo, quantised: Quantised, places: Ints, fields: dict[str, int]
) -> Cells:
    """A cell with `dense` sixteenths or more of its values off zero gets no noise."""
    block, channel, low, high = places.T
    lengths = log_eighths(np.diff(side.bounds) // side.unit)
    steps, heights = side.steps[block, channel, low], low - side.bandwidths[block, channel]
    widths = side.bins[block, high] - side.bins[block, low]
    counts, alone = count_values(side, quantised, places), heights >= 0
    anchors = np.maximum(steps - 24 - log_eighths(widths + 1) + log_eighths(counts + 1), 1) * ~alone
    kinds = np.where(16 * counts >= fields["dense"] * widths, UNSENT, NOISE_BETWEEN)
    kinds[alone] = NOISE_ALONE
    # Shorter blocks are heard more briefly, and get coarser scale factors.
    quanta = np.where(alone, fields["noise_quantum"], fields["between_quantum"])
    quanta = quanta * (96 - lengths[block]) >> 6
    return Cells(places, kinds, anchors, quanta, lengths, steps, heights, side.steps.shape)


@kernel
def count_values(side: SideInfo, quantised: Quantised, places: Ints) -> Ints:
    """How many values in each cell are not zero."""
    counts = np.zeros(len(places), np.int64)
    for cell in range(len(places)):
        block, bins = places[cell, BLOCK], side.bins[places[cell, BLOCK]]
        own = quantised[places[cell, CHANNEL], side.bounds[block] :]
        for n in range(np.uint64(bins[places[cell, LOW]]), np.uint64(bins[places[cell, HIGH]])):
            counts[cell] += own[n] != 0
    return counts


@float_kernel
def coded_energy(side: SideInfo, quantised: Quantised, offset: int) -> Floats:
    """For each band: the energy of its coded values, and how many are zero."""
    sums, outward = np.zeros((2, *side.steps.shape), np.float32), np.float32(offset / OFFSET_PARTS)
    for block in range(len(side.steps)):
        start, bins = side.bounds[block], side.bins[block]
        for channel in range(len(quantised)):
            own = quantised[channel, start:]
            for band in range(len(bins) - 1):
                energy = zeros = np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    zero, size = np.float32(own[n] == 0), abs(np.float32(own[n])) + outward
                    energy += (np.float32(1) - zero) * size * size
                    zeros += zero
                energy *= AMPLITUDES[side.steps[block, channel, band]] ** 2
                sums[0, block, channel, band], sums[1, block, channel, band] = energy, zeros
    return sums


@float_kernel
def dequantise(
    side: SideInfo, quantised: Quantised, offset: int, noise: Ints, carrier: Floats
) -> Floats:
    coefficients = np.empty(quantised.shape, np.float32)
    outward = np.float32(offset / OFFSET_PARTS)
    for block in range(len(noise)):
        start, bins = side.bounds[block], side.bins[block]
        for channel in range(len(quantised)):
            own, hiss = quantised[channel, start:], carrier[channel, start:]
            out = coefficients[channel, start:]
            for band in range(noise.shape[2]):
                step, scale_factor = (
                    AMPLITUDES[side.steps[block, channel, band]],
                    noise[block, channel, band],
                )
                fill = AMPLITUDES[scale_factor] if scale_factor else np.float32(0)
                for n in range(np.uint64(bins[band]), np.uint64(bins[band + 1])):
                    value = np.float32(own[n])
                    rebuilt = step * (value + (outward if value > 0 else -outward))
                    out[n] = rebuilt if value else fill * hiss[n]
    return coefficients
