"""The one range coder of all models, in integers only.

A stream either writes or reads, and each `code_*` call does whichever applies: it takes the value
to write (ignored when reading) and returns the value. So a syntax is written once, for both sides.
Reading past the end yields zero bytes, and every call returns a bounded value on any input.
"""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.runtime.kernel import inline, kernel

Stream = tuple[NDArray[np.int64], NDArray[np.uint8]]  # registers, bytes
Contexts = NDArray[np.int32]

PRECISION = 16
TOTAL = 1 << PRECISION
MAX_INTEGER_BITS = 30
_LOW, _RANGE, _POSITION, _WRITING = range(4)  # a reader keeps its offset from the low end in _LOW
_TOP = 1 << 40
_BOTTOM = 1 << 32
_UNARY = 6  # magnitudes below this get states of their own; the rest go by octave
_STATES_PER_CONTEXT = 2 + 2 * _UNARY + MAX_INTEGER_BITS
_MEMORY = 126  # a state follows about this many past decisions


def writer(capacity: int) -> Stream:
    return np.array([0, _TOP, 0, 1], np.int64), np.zeros(capacity + 8, np.uint8)


def reader(data: bytes) -> Stream:
    offset = int.from_bytes(data[:5].ljust(5, b"\0"), "big")
    return np.array([offset, _TOP, 5, 0], np.int64), np.frombuffer(data, np.uint8).copy()


def finish(stream: Stream) -> bytes:
    """Close a writer with the shortest tail, leaving out the zeros that a reader assumes."""
    _flush(stream)
    registers, data = stream
    if registers[_POSITION] > len(data):
        raise OverflowError("the range coder's buffer was too small")
    return data[: registers[_POSITION]].tobytes().rstrip(b"\0")


def bytes_coded(stream: Stream) -> float:
    """How far a stream has come, to a fraction of a byte."""
    return float(stream[0][_POSITION] - np.log2(stream[0][_RANGE]) / 8)


def new_contexts(count: int) -> Contexts:
    """Adaptive probability states for `code_integer`, a row for each context."""
    return np.full((count, _STATES_PER_CONTEXT), TOTAL // 2 << 8, np.int32)


@inline
def is_writing(stream: Stream) -> bool:
    return bool(stream[0][_WRITING])


@inline
def _carry(stream: Stream) -> None:
    registers, data = stream
    if registers[_LOW] >= _TOP:
        registers[_LOW] -= _TOP
        position = min(registers[_POSITION], len(data)) - 1
        while position > 0 and data[position] == 255:
            data[position] = 0
            position -= 1
        data[position] += 1


@inline
def _narrow(stream: Stream, start: int, size: int) -> None:
    """Keep `size` of the TOTAL parts of the range, from part `start` on."""
    registers, data = stream
    part = registers[_RANGE] >> PRECISION
    width = part * size
    if is_writing(stream):
        registers[_LOW] += part * start
        _carry(stream)
    else:
        # The minimum matters only on forged data, where it keeps the offset inside the range.
        registers[_LOW] = min(registers[_LOW] - part * start, width - 1)
    while width < _BOTTOM:
        low, position = registers[_LOW], registers[_POSITION]
        registers[_LOW] = (low & (_BOTTOM - 1)) << 8
        if position < len(data):
            if is_writing(stream):
                data[position] = low >> 32
            else:
                registers[_LOW] += np.int64(data[position])
        registers[_POSITION] = position + 1
        width <<= 8
    registers[_RANGE] = width


@kernel
def _flush(stream: Stream) -> None:
    registers, data = stream
    registers[_LOW] = (registers[_LOW] + _BOTTOM - 1) & -_BOTTOM
    _carry(stream)
    if registers[_POSITION] < len(data):
        data[registers[_POSITION]] = registers[_LOW] >> 32
    registers[_POSITION] += 1


@inline
def code_symbol(stream: Stream, cumulative: NDArray[np.int32], symbol: int) -> int:
    """Code by a table that rises strictly from 0 to TOTAL. Likely symbols should come first."""
    if not is_writing(stream):
        offset, part = stream[0][_LOW], stream[0][_RANGE] >> PRECISION
        symbol = 0
        while part * cumulative[symbol + 1] <= offset and symbol + 2 < len(cumulative):
            symbol += 1
    _narrow(stream, cumulative[symbol], cumulative[symbol + 1] - cumulative[symbol])
    return symbol


@inline
def code_flag(stream: Stream, zero_share: int, flag: int) -> int:
    """Code 0 or 1, where 0 has `zero_share` (1 to TOTAL - 1) of the TOTAL."""
    if not is_writing(stream):
        flag = int(stream[0][_LOW] >= (stream[0][_RANGE] >> PRECISION) * zero_share)
    _narrow(stream, flag * zero_share, zero_share + flag * (TOTAL - 2 * zero_share))
    return flag


@inline
def code_bits(stream: Stream, count: int, value: int) -> int:
    """Code `count` bits in bypass mode, the highest first."""
    result = 0
    for place in range(count - 1, -1, -1):
        result = 2 * result + code_flag(stream, TOTAL // 2, (value >> place) & 1)
    return result


@kernel
def code_field(stream: Stream, count: int, value: int) -> int:
    """`code_bits`, for callers in Python."""
    return code_bits(stream, count, value)


@inline
def code_adaptive(stream: Stream, context: Contexts, slot: int, flag: int) -> int:
    """Code 0 or 1 and learn from it. A slot holds zero's share above a count in the low byte."""
    share, count = int(context[slot]) >> 8, int(context[slot]) & 255
    flag = code_flag(stream, share, flag)
    if flag:
        share -= share // (count + 2)
    else:
        share += (TOTAL - share) // (count + 2)
    context[slot] = share << 8 | min(count + 1, _MEMORY)
    return flag


@kernel
def code_integer(stream: Stream, context: Contexts, value: int) -> int:
    """Code a signed integer below 2**MAX_INTEGER_BITS in size, by one row of `new_contexts`."""
    if not code_adaptive(stream, context, 0, int(value != 0)):
        return 0
    negative = code_adaptive(stream, context, 1, int(value < 0))
    size = 1
    while size <= _UNARY and code_adaptive(
        stream, context, 1 + negative * _UNARY + size, int(abs(value) > size)
    ):
        size += 1
    if size > _UNARY:
        rest, octave = abs(value) - _UNARY, 0
        while octave < MAX_INTEGER_BITS - 1 and code_adaptive(
            stream, context, 2 + 2 * _UNARY + octave, int(rest >> (octave + 1) > 0)
        ):
            octave += 1
        size = _UNARY + (1 << octave) + code_bits(stream, octave, rest)
    return -size if negative else size


@kernel
def code_integers(stream: Stream, context: Contexts, values: NDArray[np.int64]) -> None:
    """Code a whole array by one context. A reader fills `values` in."""
    for index in range(len(values)):
        values[index] = code_integer(stream, context, values[index])
