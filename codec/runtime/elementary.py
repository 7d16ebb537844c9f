"""Elementary functions as plain arithmetic, so that loops over them vectorise."""

import math

import numpy as np
from numpy.typing import NDArray

from neaf.codec.runtime.kernel import float_inline, inline

_F = np.float32
_SINE = tuple(_F((-1) ** n / math.factorial(2 * n + 1)) for n in range(6))
_COSINE = tuple(_F((-1) ** n / math.factorial(2 * n)) for n in range(7))


@inline
def eighths(value: int) -> int:
    """About 8 log2(value), exactly: 8 for each place below the leading bit, plus the next 3 bits.

    An integer from 1 to 2**53 becomes a float without rounding, so every machine agrees.
    """
    return int(np.float64(value).view(np.int64) >> 49) - 1023 * 8


@inline
def rough_log2(value: _F) -> _F:
    """A float's bits are nearly its logarithm; the parabola takes out most of the difference."""
    bits = _F(value).view(np.int32)
    mantissa = _F(np.int32(bits & 0x7FFFFF)) * _F(2.0**-23)
    bend = _F(0.3466) * mantissa * (_F(1) - mantissa)
    return _F(np.int32(bits - 0x3F800000)) * _F(2.0**-23) + bend


@float_inline
def small_sine_cosine(angle: _F) -> tuple[_F, _F]:
    """For angles within a quarter turn of zero."""
    s, c, q = _SINE, _COSINE, angle * angle
    sine = angle * (s[0] + q * (s[1] + q * (s[2] + q * (s[3] + q * (s[4] + q * s[5])))))
    return sine, c[0] + q * (c[1] + q * (c[2] + q * (c[3] + q * (c[4] + q * (c[5] + q * c[6])))))


@float_inline
def sine_cosine(angle: _F) -> tuple[_F, _F]:
    halves = np.rint(angle * _F(1 / math.pi))
    rest = angle - halves * _F(math.pi)  # no less exact than the float32 angle is
    # The limits bind only where float32 has lost the phase anyway.
    sine, cosine = small_sine_cosine(min(max(rest, _F(-2)), _F(2)))
    sign = _F(1) - _F(2) * abs(halves - _F(2) * np.rint(halves * _F(0.5)))
    return sign * sine, sign * cosine


@inline
def argmin(values: NDArray[_F]) -> int:
    """numba's own, like its `sum` and `max`, makes a cached kernel import scipy.linalg."""
    least = 0
    for index in range(1, len(values)):
        if values[index] < values[least]:
            least = index
    return least
