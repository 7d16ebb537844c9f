"""Fitting the angles that channel pairs are turned by."""

import numpy as np

from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.local_kan.format.stereo import ANGLES, COSINES, SINES
from neaf.codec.runtime.elementary import argmin, rough_log2
from neaf.codec.runtime.kernel import float_kernel

_BARRED = 1e4  # bits


def rotate_weights(weight: Floats, angles: Ints) -> Floats:
    """An error on a turned axis lands in both channels, and takes its share of each weight."""
    paired = 2 * angles.shape[1]
    a, b, share = weight[:, 0:paired:2], weight[:, 1:paired:2], SINES[angles] ** 2
    turned = weight.copy()
    turned[:, 0:paired:2] = (1 - share) * a + share * b
    turned[:, 1:paired:2] = share * a + (1 - share) * b
    return turned


@float_kernel
def fit_angles(
    coefficients: Floats,
    bounds: Ints,
    bins: Ints,
    weight: Floats,
    change_bits: float,
    image_bits: float,
    chance_bits: float,
) -> Ints:
    """For each band, the cheapest path of the angle through the blocks (Viterbi)."""
    blocks, channels, bands = weight.shape
    angles = np.zeros((blocks, channels // 2, bands), np.int64)
    came_from = np.zeros((blocks, ANGLES), np.uint8)
    best, costs = np.zeros(ANGLES, np.float32), np.zeros(ANGLES, np.float32)
    for pair in range(channels // 2):
        for band in range(bands):
            best[:] = change_bits
            best[angles[0, pair, band - 1] if band else 0] = 0
            for block in range(blocks):
                low, high = bounds[block] + bins[block, band], bounds[block] + bins[block, band + 1]
                a, b = coefficients[2 * pair, low:high], coefficients[2 * pair + 1, low:high]
                on_a, on_b = weight[block, 2 * pair, band], weight[block, 2 * pair + 1, band]
                moving_bits = (bounds[block + 1] - bounds[block]) * image_bits
                _angle_bits(a, b, on_a, on_b, np.float32(moving_bits), costs)
                costs[0] -= chance_bits * (len(a) > 0)
                leader = argmin(best)
                lead = best[leader]
                for angle in range(ANGLES):
                    stays = best[angle] - lead <= change_bits
                    came_from[block, angle] = angle if stays else leader
                    best[angle] = min(best[angle] - lead, change_bits) + costs[angle]
            chosen = argmin(best)
            for block in range(blocks - 1, -1, -1):
                angles[block, pair, band] = chosen
                chosen = int(came_from[block, chosen])
    return angles


@float_kernel
def _angle_bits(
    a: Floats, b: Floats, on_a: np.float32, on_b: np.float32, image_bits: np.float32, costs: Floats
) -> None:
    aa = bb = ab = np.float32(0)
    for n in range(len(a)):
        aa += a[n] * a[n]
        bb += b[n] * b[n]
        ab += a[n] * b[n]
    one, count = np.float32(1), np.float32(len(a))
    gain, tiny = np.float32(2) / max(count, one), np.float32(1e-15)
    for angle in range(ANGLES):
        share, mixed = SINES[angle] * SINES[angle], np.float32(2) * SINES[angle] * COSINES[angle]
        main = max((one - share) * aa + share * bb + mixed * ab, np.float32(0))
        rest = max(aa + bb - main, np.float32(0))
        on_main, on_rest = on_a + share * (on_b - on_a), on_b + share * (on_a - on_b)
        spread = (one + gain * on_main * main) * (one + gain * on_rest * rest)
        # Noise is filled in on each axis apart, which moves the image unless the axes are right.
        heard_a = (one - share) * main + share * rest + tiny
        heard_b = share * main + (one - share) * rest + tiny
        moved = abs(heard_a - aa - tiny) / (heard_a + aa) + abs(heard_b - bb - tiny) / (
            heard_b + bb
        )
        # The main axis comes first, where it is the context for the other.
        order = np.float32(0.1) * rest / (aa + bb + tiny)
        bits = count * np.float32(0.5) * rough_log2(spread)
        costs[angle] = bits * (one + order * np.float32(0.1)) + order + image_bits * moved * moved
        if (aa == 0) != (bb == 0) and angle != (ANGLES // 2 if bb else 0):  # keep silence apart
            costs[angle] += _BARRED
