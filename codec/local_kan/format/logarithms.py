"""Quick logarithms for the hot loops, read off the bits of a float."""

import numpy as np

from neaf.codec.runtime.kernel import inline


@inline
def eighths(value: int) -> int:
    """About 8 log2(value), exactly: 8 for each place below the leading bit, plus the next 3 bits.

    An integer from 1 to 2**53 becomes a float without rounding, so every machine agrees.
    """
    return int(np.float64(value).view(np.int64) >> 49) - 1023 * 8


@inline
def rough_log2(value: np.float32) -> np.float32:
    """A float's bits are nearly its logarithm; the parabola takes out most of the difference."""
    bits = np.float32(value).view(np.int32)
    mantissa = np.float32(np.int32(bits & 0x7FFFFF)) * np.float32(2.0**-23)
    bend = np.float32(0.3466) * mantissa * (np.float32(1) - mantissa)
    return np.float32(np.int32(bits - 0x3F800000)) * np.float32(2.0**-23) + bend
