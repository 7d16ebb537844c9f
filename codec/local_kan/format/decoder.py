"""A fitted `local-kan`, ready to render. Nothing here imports torch."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.audio.recording import Samples, Source
from neaf.codec.bitstream.container import Header
from neaf.codec.local_kan.format.chunk import Chunk, Observer, read_chunk
from neaf.codec.local_kan.format.grid import (
    HOP_UNITS,
    LEAST_CHUNK_UNITS,
    MOST_CHUNK_UNITS,
    Floats,
    Grid,
)
from neaf.codec.local_kan.format.networks import describe_layers
from neaf.codec.local_kan.format.noise import carrier
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.codec.model import Cost, LayerInfo
from neaf.spec.errors import BitstreamError

# For each sample of a chunk, and for each value that `evaluate` gives. Measured at 128 kbit/s.
_SAMPLE_BYTES, _SAMPLE_S = 24, 1e-7
_VALUE_BYTES, _VALUE_S = 16, 5e-7


class LocalKanDecoder:
    def __init__(self, source: Source, parameters: Parameters, grid: Grid) -> None:
        self._source, self._parameters, self._grid = source, parameters, grid

    @property
    def layers(self) -> list[LayerInfo]:
        return describe_layers(self._source, self._parameters.version)

    @property
    def overlap_frames(self) -> int:
        return self._grid.overlap_frames

    def cost(self, frames: int, positions: int | None) -> Cost:
        samples, values = (self._source.channels * count for count in (frames, positions or 0))
        return Cost(
            _SAMPLE_BYTES * samples + _VALUE_BYTES * values, _SAMPLE_S * samples + _VALUE_S * values
        )

    def read(self, index: int, payload: bytes, after: Observer | None = None) -> Chunk:
        """The chunk's symbols, which are the same on every machine."""
        span = self._grid.span(self._source.frames, index)
        return read_chunk(payload, self._parameters, self._grid, self._source.channels, span, after)

    def render(self, index: int, payload: bytes) -> Samples:
        own = min(self._grid.chunk_frames, self._source.frames - index * self._grid.chunk_frames)
        frames = own + 2 * self.overlap_frames
        if not payload:
            return np.zeros((frames, self._source.channels), np.float32)
        chunk = self.read(index, payload)
        extended = chunk.basis.unfold_joins(chunk.signal(chunk.carrier(index)), chunk.partition)
        lead = index * self._grid.chunk_frames - self._grid.start(index)
        return self._to_scale(np.stack(list(extended[:, lead : lead + frames]), axis=1))

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        if not payload:
            return np.zeros((len(positions), self._source.channels), np.float32)
        chunk, times = self.read(index, payload), positions - self._grid.start(index)
        coefficients = chunk.basis.analyse(chunk.signal(chunk.carrier(index)), chunk.partition)
        return self._to_scale(chunk.basis.evaluate(coefficients, chunk.partition, times))

    def _to_scale(self, values: Floats) -> Samples:
        exponent = self._parameters.exponent
        if exponent > 64:  # half the largest float, because two chunks add up at a join
            most = np.ldexp(np.finfo(np.float32).max, -exponent - 1)
            np.clip(values, -most, most, out=values)
        return scale(values, self._parameters.octaves)


def scale(values: Floats, octaves: float) -> Floats:
    """Multiply in place by 2**octaves, which a single float32 may not hold."""
    for part in octaves // 2, octaves - octaves // 2:
        values *= np.float32(2.0**part)
    return values


def open_weights(header: Header, weights: bytes) -> LocalKanDecoder:
    rate, parameters = header.source.rate, Parameters.from_bytes(weights, header.version)
    units, rest = divmod(header.chunk_frames, Grid(rate).unit)
    least = LEAST_CHUNK_UNITS if header.version > 1 else MOST_CHUNK_UNITS
    if rest or units % HOP_UNITS or not least <= units <= MOST_CHUNK_UNITS:
        raise BitstreamError("the bitstream is damaged: local-kan has no chunks of that length")
    return LocalKanDecoder(header.source, parameters, parameters.grid(rate, units))


def warm_up() -> None:
    """Compile the decoder's kernels, or load them from the cache."""
    parameters, grid = Parameters(0, 1, 0, 0), Grid(48_000)
    # The zeros make valid blocks, and the rest is noise.
    chunk = read_chunk(bytes(10) + bytes(range(1, 256)), parameters, grid, 2, 1024)
    chunk.predicted = True
    chunk.basis.unfold_joins(
        chunk.signal(carrier(chunk.basis, chunk.partition, 2, 0)), chunk.partition
    )
