"""Choosing how many bands of each block have coefficients."""

import numpy as np

from neaf.codec.local_kan.encoder.presets import Tuning
from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.runtime.kernel import float_kernel, kernel

_EMPTY_BIN_BITS = 0.003
_CHANGE_BITS = 2.0  # for each octave of the change from the block before


def band_gains(
    coefficients: Floats, bounds: Ints, bins: Ints, weight: Floats, tuning: Tuning
) -> tuple[Floats, Floats]:
    """For each band: what coding it saves over dropping it, and how many coefficients take part."""
    gain, active = _band_gains(coefficients, bounds, bins, weight, tuning.worthwhile_bits)
    widths = np.diff(bins)[:, None].astype(np.float32)
    gain -= _EMPTY_BIN_BITS * widths + tuning.empty_band_bits * np.minimum(widths, 1)
    return gain, active


@float_kernel
def _band_gains(
    coefficients: Floats, bounds: Ints, bins: Ints, weight: Floats, worthwhile: float
) -> tuple[Floats, Floats]:
    gain, active = np.zeros_like(weight), np.zeros_like(weight)
    threshold, one = np.float32(worthwhile), np.float32(1)
    for block in range(len(weight)):
        for channel in range(len(coefficients)):
            own = coefficients[channel, bounds[block] :]
            for band in range(weight.shape[2]):
                lmbda, saved, count = weight[block, channel, band], np.float32(0), np.float32(0.01)
                for n in range(np.uint64(bins[block, band]), np.uint64(bins[block, band + 1])):
                    worth = lmbda * own[n] * own[n]
                    saved += max(worth - threshold, np.float32(0))
                    count += worth / (worth + one)
                gain[block, channel, band], active[block, channel, band] = saved, count
    return gain, active


@kernel
def choose_bandwidths(gain: Floats) -> Ints:
    blocks, channels, bands = gain.shape
    bandwidths, moving = np.zeros((blocks, channels), np.int64), np.zeros(bands + 1)
    for change in range(bands + 1):
        moving[change] = _CHANGE_BITS * np.log2(1 + change)
    for block in range(blocks):
        for channel in range(channels):
            before, lost, least = bandwidths[max(block - 1, 0), channel], 0.0, np.inf
            for bandwidth in range(bands, -1, -1):
                cost = lost + moving[abs(bandwidth - before)] * (block > 0)
                if cost <= least:
                    bandwidths[block, channel], least = bandwidth, cost
                lost += gain[block, channel, bandwidth - 1]
    return bandwidths
