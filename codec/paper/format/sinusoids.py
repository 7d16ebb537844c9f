"""The syntax of an ordered network: one hidden layer of sines, from low frequencies to high.

A unit's exponent tells how strong it is, and so how large its other numbers are.
"""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.runtime.kernel import inline, kernel

Integers = NDArray[np.int64]

MAX_EXPONENT = 127
MAX_VALUE = 1 << 24
_SIZES = 24  # contexts of each kind
_USED, _LEVEL, _PHASE, _FREQUENCY, _ENCODING, _OFFSET, _AMPLITUDE, _OTHER = range(0, 192, _SIZES)
CONTEXTS = _OTHER + _SIZES
_MOST_LEVEL = 40
_FRACTION = 24  # bits after the point of a frequency and of a gap, at level 0


@inline
def bit_length(number: int) -> int:
    length = 0
    while number >> length:
        length += 1
    return length


@inline
def _half_octaves(number: int) -> int:
    return min(bit_length(min(number, 1 << 20) ** 2), _SIZES - 1)


@kernel
def code_sinusoids(
    stream: rc.Stream,
    states: rc.Contexts,
    scale_factor: int,
    exponents: Integers,
    units: Integers,
    outputs: Integers,
) -> bool:
    """One segment. Returns whether every number was in range."""
    steps = np.zeros(len(units), np.int64)  # of each live unit, in fixed point
    live = len(units) if rc.is_writing(stream) else 0
    while live > 0 and not units[live - 1].any():
        live -= 1
    live = rc.code_integer(stream, states[_USED + _SIZES - 1], live)
    if not 0 <= live <= len(units):
        return False
    origin, size, frequency, gap = -(scale_factor // 16), 0, 0, 0
    for unit in range(live):
        row = units[unit]
        level = rc.code_integer(stream, states[_LEVEL + size // 2], origin - exponents[unit])
        exponents[unit] = origin - level
        if abs(exponents[unit]) > MAX_EXPONENT:
            return False
        level = min(max(level, 0), _MOST_LEVEL)
        size = min(level, _SIZES - 1)
        steps[unit] = step = ((181 if level % 2 else 256) << _FRACTION - 8) >> level // 2
        used = len(row) if rc.is_writing(stream) else 0
        while used > 2 and row[used - 1] == 0:
            used -= 1
        used = 2 + rc.code_integer(stream, states[_USED + size // 2], used - 2)
        if not 2 <= used <= len(row):
            return False
        row[0] = rc.code_integer(stream, states[_PHASE + size], row[0])
        predicted = min(frequency // step, MAX_VALUE)
        context = states[_FREQUENCY + _half_octaves(gap // step)]
        row[1] = predicted + rc.code_integer(stream, context, row[1] - predicted)
        for column in range(2, used):
            row[column] = rc.code_integer(stream, states[_ENCODING + size // 2], row[column])
        if np.abs(row).max() > MAX_VALUE:
            return False
        reached = abs(row[1]) * step
        gap += (abs(reached - frequency) - gap) // 4
        frequency = reached
    for channel in range(len(outputs)):
        row, at = outputs[channel], len(units) + channel
        exponents[at] = origin - rc.code_integer(stream, states[_OFFSET], origin - exponents[at])
        row[0] = rc.code_integer(stream, states[_OFFSET + 1], row[0])
        ratio = 0  # a running mean of amplitude times step
        for unit in range(live):
            kind = _OTHER if channel else _AMPLITUDE
            context = states[kind + _half_octaves(2 * ratio // steps[unit])]
            row[1 + unit] = rc.code_integer(stream, context, row[1 + unit])
            ratio += (abs(row[1 + unit]) * steps[unit] - ratio) // 4
        if abs(exponents[at]) > MAX_EXPONENT or np.abs(row).max() > MAX_VALUE:
            return False
    return True
