"""A fitted `local-kan`, ready to render. Nothing here imports torch."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan import prior
from neaf.codec.local_kan.chunk import Chunk, Observer, read_chunk
from neaf.codec.local_kan.grid import Floats, Grid
from neaf.codec.local_kan.settings import Settings
from neaf.codec.model import Layer
from neaf.codec.recording import Samples, Source
from neaf.spec.errors import BitstreamError
from neaf.spec.options import ModelName


class LocalKanField:
    def __init__(self, source: Source, settings: Settings) -> None:
        self._source, self._settings, self._grid = source, settings, Grid(source.rate)

    @property
    def layers(self) -> list[Layer]:
        return [
            Layer("windowed-fourier", (self._source.frames, self._source.channels)),
            Layer("fourier-kan", (prior.INPUTS, prior.HIDDEN, prior.HARMONICS[0])),
            Layer("fourier-kan", (prior.HIDDEN, prior.OUTPUTS, prior.HARMONICS[1])),
        ]

    @property
    def spill_frames(self) -> int:
        return self._grid.spill_frames

    def read(self, index: int, payload: bytes, after: Observer | None = None) -> Chunk:
        """The chunk's symbols, which are the same on every machine."""
        span = self._grid.span(self._source.frames, index)
        return read_chunk(payload, self._settings, self._grid, self._source.channels, span, after)

    def render(self, index: int, payload: bytes) -> Samples:
        own = min(self._grid.chunk_frames, self._source.frames - index * self._grid.chunk_frames)
        frames = own + 2 * self.spill_frames
        if not payload:
            return np.zeros((frames, self._source.channels), np.float32)
        chunk = self.read(index, payload)
        spilled = chunk.basis.unfold_joins(chunk.signal(chunk.carrier(index)), chunk.knots)
        return self._to_scale(np.stack(list(spilled[:, :frames]), axis=1))

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        if not payload:
            return np.zeros((len(positions), self._source.channels), np.float32)
        chunk, times = self.read(index, payload), positions - index * self._grid.chunk_frames
        coefficients = chunk.basis.analyse(chunk.signal(chunk.carrier(index)), chunk.knots)
        return self._to_scale(chunk.basis.evaluate(coefficients, chunk.knots, times))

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


def open_weights(
    model: ModelName, source: Source, weights: bytes, chunk_frames: int
) -> LocalKanField:
    if chunk_frames != Grid(source.rate).chunk_frames:
        raise BitstreamError(f"the bitstream is damaged: {model} has no chunks of that length")
    return LocalKanField(source, Settings.from_bytes(weights))


def warm_up() -> None:
    """Compile the decoder's kernels, or load them from the cache."""
    field = LocalKanField(Source(48_000, 2, 1024), Settings(0, 1, 0, 0))
    payload = bytes(10) + bytes(range(1, 256))  # the zeros make sound knots, and the rest is noise
    field.render(0, payload)
    field.evaluate(0, payload, np.zeros(1))
