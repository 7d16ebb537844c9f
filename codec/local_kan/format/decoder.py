"""A fitted `local-kan`, ready to render. Nothing here imports torch."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.audio.recording import Samples, Source
from neaf.codec.bitstream.container import Header
from neaf.codec.local_kan.format import network
from neaf.codec.local_kan.format.chunk import Chunk, Observer, read_chunk
from neaf.codec.local_kan.format.grid import Floats, Grid
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.codec.model import Cost, LayerInfo
from neaf.spec.errors import BitstreamError

# For each sample of a chunk, and for each value that `evaluate` gives. Measured at 128 kbit/s.
_SAMPLE_BYTES, _SAMPLE_S = 24, 1e-7
_VALUE_BYTES, _VALUE_S = 16, 5e-7


class LocalKanDecoder:
    def __init__(self, source: Source, parameters: Parameters) -> None:
        self._source, self._settings, self._grid = source, parameters, Grid(source.rate)

    @property
    def layers(self) -> list[LayerInfo]:
        return [
            LayerInfo("windowed-fourier", (self._source.frames, self._source.channels)),
            LayerInfo("fourier-kan", (network.INPUTS, network.HIDDEN, network.HARMONICS[0])),
            LayerInfo("fourier-kan", (network.HIDDEN, network.OUTPUTS, network.HARMONICS[1])),
        ]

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
        return read_chunk(payload, self._settings, self._grid, self._source.channels, span, after)

    def render(self, index: int, payload: bytes) -> Samples:
        own = min(self._grid.chunk_frames, self._source.frames - index * self._grid.chunk_frames)
        frames = own + 2 * self.overlap_frames
        if not payload:
            return np.zeros((frames, self._source.channels), np.float32)
        chunk = self.read(index, payload)
        extended = chunk.basis.unfold_joins(chunk.signal(chunk.carrier(index)), chunk.partition)
        return self._to_scale(np.stack(list(extended[:, :frames]), axis=1))

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        if not payload:
            return np.zeros((len(positions), self._source.channels), np.float32)
        chunk, times = self.read(index, payload), positions - index * self._grid.chunk_frames
        coefficients = chunk.basis.analyse(chunk.signal(chunk.carrier(index)), chunk.partition)
        return self._to_scale(chunk.basis.evaluate(coefficients, chunk.partition, times))

    def _to_scale(self, values: Floats) -> Samples:
        exponent = self._settings.exponent
        if exponent > 64:  # half the largest float, because two chunks add up at a join
            most = np.ldexp(np.finfo(np.float32).max, -exponent - 1)
            np.clip(values, -most, most, out=values)
        return scale(values, exponent)


def scale(values: Floats, exponent: int) -> Floats:
    """Multiply in place by 2**exponent, which a single float32 may not hold."""
    for part in exponent // 2, exponent - exponent // 2:
        values *= np.float32(2.0**part)
    return values


def open_weights(header: Header, weights: bytes) -> LocalKanDecoder:
    if header.chunk_frames != Grid(header.source.rate).chunk_frames:
        raise BitstreamError("the bitstream is damaged: local-kan has no chunks of that length")
    return LocalKanDecoder(header.source, Parameters.from_bytes(weights))


def warm_up() -> None:
    """Compile the decoder's kernels, or load them from the cache."""
    field = LocalKanDecoder(Source(48_000, 2, 1024), Parameters(0, 1, 0, 0))
    # The zeros make valid blocks, and the rest is noise.
    payload = bytes(10) + bytes(range(1, 256))
    field.render(0, payload)
    field.evaluate(0, payload, np.zeros(1))
