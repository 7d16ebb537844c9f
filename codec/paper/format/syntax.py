"""A chunk's quantised networks, and the one piece of code that both writes and reads them."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.paper.format import sinusoids
from neaf.codec.paper.format.network import ENVELOPE_TERMS, WARP_TERMS, shaping_edges
from neaf.codec.paper.format.segmentation import Segmentation
from neaf.codec.paper.format.sinusoids import MAX_EXPONENT, MAX_VALUE, bit_length
from neaf.codec.runtime.kernel import inline, kernel
from neaf.models.field import CoordinateNetwork
from neaf.spec.errors import BitstreamError

Integers = NDArray[np.int64]

SCALE_FACTORS_PER_OCTAVE = 32
GAINS_PER_OCTAVE = 4
MAX_SCALE_FACTOR = 2047
MAX_GAIN = 640
MAX_SHAPING = 127
BANDS = 32
# The first column of each band of a Fourier series: two bands to an octave of harmonics.
BAND_STARTS = np.array([0] + [((2 + band % 2) << band // 2) - 1 for band in range(1, BANDS)])

_NARROW = 12  # a matrix with no more columns than this has contexts by column
_VALUE_CONTEXTS = 32
_USED, _EXPONENT = _VALUE_CONTEXTS, _VALUE_CONTEXTS + 1
_CONTEXTS = _VALUE_CONTEXTS + 2  # for each matrix
_SCALE_FACTOR, _LIVE, _GAIN, _BAND, _SHAPING = range(5)  # contexts of the chunk as a whole
# A payload is padded until it has a byte for this much decoding, so that no small file is slow.
_WORK_PER_BYTE, _FREE_BYTES = 1 << 25, 32


class Symbols(NamedTuple):
    """A weight is value * 2^(scale factor / 32 + (row's exponent + column's band) / 2)."""

    scale_factors: Integers  # (segments,), the same throughout a chunk
    live: Integers  # (segments, channels): 0 where the output is silence
    gains: Integers  # (segments,)
    bands: Integers  # (segments, BANDS), only for a first layer that is a Fourier series
    exponents: Integers  # (segments, the rows of all matrices)
    values: Integers  # (segments, the entries of all matrices)
    shaping: Integers  # (segments, the terms of warp and envelope), if the series is shaped

    def select(self, segments: slice | Integers) -> "Symbols":
        return Symbols(*(array[segments] for array in self))

    def network(self, segmentation: Segmentation, *, exact: bool = False) -> CoordinateNetwork:
        network = segmentation.network(len(self.live), exact=exact)
        for parameter, weight in zip(
            network.parameters(), self._weights(segmentation), strict=True
        ):
            parameter.data = weight
        if segmentation.shaped:
            network.encoding, network.envelope = shaping_edges(torch.from_numpy(self.shaping))
        return network

    def _weights(self, segmentation: Segmentation) -> list[Tensor]:
        rows, columns = segmentation.shapes.T
        exponents = torch.from_numpy(self.exponents).split(rows.tolist(), 1)
        values = torch.from_numpy(self.values).split((rows * columns).tolist(), 1)
        scale_factors, bands = (
            torch.from_numpy(self.scale_factors)[:, None, None],
            torch.from_numpy(self.bands),
        )
        return [
            values[index].unflatten(1, (int(rows[index]), -1))
            * step_sizes(segmentation, index, scale_factors, exponents[index], bands)
            for index in range(len(rows))
        ]

    def amplitudes(self) -> NDArray[np.float64]:
        """What scales each network's outputs, as (segments, channels, 1)."""
        scales = self.live * np.exp2(self.gains / GAINS_PER_OCTAVE)[:, None]
        return np.asarray(scales[..., None], np.float64)


def step_sizes(
    segmentation: Segmentation,
    index: int,
    scale_factor: Tensor | int,
    exponents: Tensor,
    bands: Tensor,
) -> Tensor:
    """The step sizes of matrix `index`, in a shape that broadcasts to its own."""
    halves = exponents[..., None]
    if index == 0 and segmentation.architecture.starts_with_series:
        columns = np.arange(segmentation.shapes[0, 1])
        halves = halves + bands[:, None, np.searchsorted(BAND_STARTS, columns, "right") - 1]
    if index > 0 and segmentation.shaped:
        scale_factor = 0
    return (halves.double() / 2 + scale_factor / SCALE_FACTORS_PER_OCTAVE).exp2().float()


def write(segmentation: Segmentation, symbols: Symbols) -> bytes:
    stream = rc.writer(64 + 8 * sum(array.size for array in symbols))
    _code(stream, segmentation, symbols)
    return rc.finish(stream).ljust(_least_bytes(segmentation, symbols), b"\0")


def read(segmentation: Segmentation, index: int, payload: bytes) -> Symbols:
    count = len(segmentation.segments_of(range(index, index + 1)))
    rows, columns = segmentation.shapes.T
    widths = (), (segmentation.source.channels,), (), (BANDS,), (rows.sum(),), (rows @ columns,)
    shaping = np.zeros((count, (WARP_TERMS + ENVELOPE_TERMS) * segmentation.shaped), np.int64)
    symbols = Symbols._make([*(np.zeros((count, *width), np.int64) for width in widths), shaping])
    if not _code(rc.reader(payload), segmentation, symbols):
        raise BitstreamError(f"the bitstream's chunk {index} has a number out of range")
    if len(payload) < _least_bytes(segmentation, symbols):
        raise BitstreamError(f"the bitstream's chunk {index} is too short for the work it claims")
    return symbols


def _least_bytes(segmentation: Segmentation, symbols: Symbols) -> int:
    work = segmentation.architecture.work(segmentation.source.channels) * segmentation.span
    return work * int(symbols.live.any(1).sum()) // _WORK_PER_BYTE - _FREE_BYTES


def _code(stream: rc.Stream, segmentation: Segmentation, symbols: Symbols) -> bool:
    count = sinusoids.CONTEXTS if segmentation.ordered else _CONTEXTS
    states = np.stack([rc.new_contexts(count)] * (1 + len(segmentation.shapes)))
    has_bands = segmentation.architecture.starts_with_series
    return _code_chunk(
        stream, states, segmentation.shapes, has_bands, segmentation.ordered, symbols
    )


@kernel
def _code_chunk(
    stream: rc.Stream,
    states: rc.Contexts,
    shapes: Integers,
    has_bands: bool,
    ordered: bool,
    symbols: Symbols,
) -> bool:
    """Returns whether every number was in range."""
    scale_factors, live, gains, bands, exponents, values, shaping = symbols
    general = states[-1]
    first_rows = np.zeros((len(shapes), 2), np.int64)  # what each last had: columns used, exponent
    before = np.zeros(values.shape[1], np.int64)  # the last live segment's values
    gain, started = 0, False
    for s in range(len(live)):
        for channel in range(live.shape[1]):
            live[s, channel] = rc.code_adaptive(stream, general[_LIVE], 0, live[s, channel])
        if not live[s].any():
            continue
        if not started:
            scale_factors[:] = rc.code_integer(stream, general[_SCALE_FACTOR], scale_factors[0])
            started = True
        gain += rc.code_integer(stream, general[_GAIN], gains[s] - gain)
        gains[s] = gain
        if abs(scale_factors[0]) > MAX_SCALE_FACTOR or abs(gain) > MAX_GAIN:
            return False
        for term in range(shaping.shape[1]):
            shaping[s, term] = rc.code_integer(stream, general[_SHAPING + term], shaping[s, term])
            if abs(shaping[s, term]) > MAX_SHAPING:
                return False
        if ordered:
            split = shapes[0, 0] * shapes[0, 1]
            units = values[s, :split].reshape(shapes[0, 0], shapes[0, 1])
            outputs = values[s, split:].reshape(shapes[1, 0], shapes[1, 1])
            if not sinusoids.code_sinusoids(
                stream, states[0], scale_factors[0], exponents[s], units, outputs
            ):
                return False
            continue
        row = entry = 0
        for m in range(len(shapes)):
            rows, columns = shapes[m]
            matrix = values[s, entry : entry + rows * columns].reshape(rows, columns)
            above = before[entry : entry + columns]
            used = _code_matrix(stream, states[m], first_rows[m], exponents[s, row:], matrix, above)
            if used < 0:
                return False
            if m == 0 and has_bands:
                for band in range(1, np.searchsorted(BAND_STARTS, used)):
                    rise = bands[s, band] - bands[s, band - 1]
                    rise = rc.code_integer(stream, general[_BAND], rise)
                    bands[s, band] = bands[s, band - 1] + rise
                    if abs(bands[s, band]) > MAX_EXPONENT:
                        return False
            row, entry = row + rows, entry + rows * columns
        before = values[s]
    return True


@kernel
def _code_matrix(
    stream: rc.Stream,
    states: rc.Contexts,
    first_row: Integers,
    exponents: Integers,
    matrix: Integers,
    above: Integers,
) -> int:
    """Returns the most columns that a row uses, or -1 for a number out of range."""
    used, exponent, most = first_row[0], first_row[1], 0
    for r in range(len(matrix)):
        row = matrix[r]
        length = len(row) if rc.is_writing(stream) else 0
        while length > 0 and row[length - 1] == 0:
            length -= 1
        used += rc.code_integer(stream, states[_USED], length - used)
        if used > 0:
            exponent += rc.code_integer(stream, states[_EXPONENT], exponents[r] - exponent)
            exponents[r] = exponent
        if not 0 <= used <= len(row) or abs(exponent) > MAX_EXPONENT:
            return -1
        if r == 0:
            first_row[0], first_row[1] = used, exponent
        for column in range(used):
            row[column] = rc.code_integer(stream, states[_context(row, above, column)], row[column])
            if abs(row[column]) > MAX_VALUE:
                return -1
        if used > 0:
            above, most = row, max(most, used)
    return most


@inline
def _context(row: Integers, above: Integers, column: int) -> int:
    if len(row) <= _NARROW:
        return 8 * min(column, 3) + min((bit_length(abs(above[column])) + 1) // 2, 7)
    size = 0
    for back in range(1, min(column, 6) + 1):
        size += (8 - back) // 2 * abs(row[column - back])
    for near in range(max(column - 2, 0), min(column + 3, len(row))):
        size += abs(above[near])
    return min(bit_length(min(size, 1 << 20) ** 2), _VALUE_CONTEXTS - 1)
