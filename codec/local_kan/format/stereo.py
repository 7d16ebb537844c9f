"""Joint coding of channel pairs: each band of each block is turned onto its main axis."""

import numpy as np

from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.runtime.kernel import float_kernel

ANGLES = 32  # over half a turn; 0 leaves a pair as it is and 8 is mid and side
COSINES = np.cos(np.pi * np.arange(ANGLES) / ANGLES).round(12).astype(np.float32)
SINES = np.sin(np.pi * np.arange(ANGLES) / ANGLES).astype(np.float32)


def partners(channels: int) -> Ints:
    """The other channel of each one's pair. An odd one out is its own partner."""
    return np.asarray(np.minimum(np.arange(channels) ^ 1, channels - 1))


@float_kernel
def rotate(coefficients: Floats, bounds: Ints, bins: Ints, angles: Ints, direction: int) -> None:
    """Turn in place by `angles` (blocks, pairs, bands): 1 before coding, -1 after decoding."""
    blocks, pairs, bands = angles.shape
    for block in range(blocks):
        for pair in range(pairs):
            a, b = (
                coefficients[2 * pair, bounds[block] :],
                coefficients[2 * pair + 1, bounds[block] :],
            )
            for band in range(bands):
                angle = angles[block, pair, band]
                cosine, sine = COSINES[angle], np.float32(direction) * SINES[angle]
                for n in range(np.uint64(bins[block, band]), np.uint64(bins[block, band + 1])):
                    a[n], b[n] = cosine * a[n] + sine * b[n], cosine * b[n] - sine * a[n]
