"""The sum of a bitstream's chunks: on the source grid, or at any times."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neaf.codec.audio.recording import Samples
from neaf.codec.audio.resample import Chunking
from neaf.codec.bitstream.container import Bitstream, Container
from neaf.codec.model import Cost, LayerInfo
from neaf.codec.registry import load_decoder
from neaf.codec.runtime.threads import check_cancelled, map_ahead, map_threads
from neaf.spec.errors import BitstreamError, OptionError

_CHUNK_S, _SAMPLE_S = 1e-4, 5e-9  # to find, check and hand over a chunk, even an empty one


class AmplitudeField:
    """A recording as a function of time. Chunks that are not intact count as silence, so callers
    that must not lose any check them first."""

    def __init__(self, container: Container, device: str = "cpu") -> None:
        header = container.header
        self.container = container
        self.source = header.source
        self._chunk_frames = header.chunk_frames
        self._decoder = load_decoder(header, container.weights, device)
        self.chunking = Chunking(header.chunk_frames, self._decoder.overlap_frames)

    @property
    def layers(self) -> list[LayerInfo]:
        return self._decoder.layers

    def __call__(self, times: ArrayLike) -> Samples:
        """Amplitudes at times in seconds, in any order, with a last axis for the channels."""
        positions = np.asarray(times, np.float64) * self.source.rate
        if not np.isfinite(positions).all():
            raise OptionError("times must be finite")
        order = np.argsort(positions, axis=None)
        samples = np.empty((positions.size, self.source.channels), np.float32)
        samples[order] = self.at(positions.ravel()[order])
        return samples.reshape(*positions.shape, self.source.channels)

    def extent(self, index: int) -> range:
        """The source frames that a chunk adds to."""
        start, overlap = index * self._chunk_frames, self._decoder.overlap_frames
        return range(start - overlap, min(start + self._chunk_frames, self.source.frames) + overlap)

    def chunks_in(self, frames: range) -> range:
        overlap = self._decoder.overlap_frames
        first = max(frames.start - overlap, 0) // self._chunk_frames
        stop = min(frames.stop + overlap, self.source.frames)
        return range(first, -(-stop // self._chunk_frames))

    def at(self, positions: NDArray[np.float64]) -> Samples:
        """Amplitudes at ascending positions in source frames; silence outside the recording."""
        samples = np.zeros((len(positions), self.source.channels), np.float32)
        inside = slice(*np.searchsorted(positions, [0, self.source.frames]))
        positions, sums = positions[inside], samples[inside]
        if not len(positions):
            return samples
        for index in self.chunks_in(range(int(positions[0]), int(positions[-1]) + 1)):
            check_cancelled()
            extent = self.extent(index)
            part = slice(*np.searchsorted(positions, [extent.start, extent.stop]))
            if part.start < part.stop and self.container.is_intact(index):
                payload = self.container.payload(index)
                sums[part] += _finite(
                    index, self._decoder.evaluate(index, payload, positions[part])
                )
        return samples

    def blocks(self, frames: range) -> Iterator[Samples]:
        """These source frames, as far as the recording goes, in order."""
        frames = range(frames.start, min(frames.stop, self.source.frames))
        chunks = self.chunks_in(frames)
        rendered = map_ahead(self._render, chunks, self._chunk_frames * self.source.channels)
        overlap = np.empty((0, self.source.channels), np.float32)
        for index, samples in zip(chunks, rendered, strict=True):
            origin = self.extent(index).start
            samples[: len(overlap)] += overlap
            overlap = samples[self._chunk_frames :]
            finished = samples if index == chunks[-1] else samples[: self._chunk_frames]
            block = finished[max(frames.start - origin, 0) : frames.stop - origin]
            if len(block):
                yield block

    def blocks_cost(self, frames: range) -> Cost:
        chunks, each = self.chunks_in(frames), self.chunk_cost(None)
        threads = map_threads(self._chunk_frames * self.source.channels)
        rendered_bytes = 4 * len(self.extent(0)) * self.source.channels
        memory_bytes = min(threads, len(chunks)) * each.memory_bytes
        memory_bytes += min(3, len(chunks) - 1) * rendered_bytes  # on their way out
        return Cost(memory_bytes, self.work_s(chunks, each.work_s))

    def chunk_cost(self, positions: int | None) -> Cost:
        """Of the longest chunk: on the source grid, or at so many positions."""
        return self._decoder.cost(len(self.extent(0)), positions)

    def work_s(self, chunks: range, each_s: float) -> float:
        """An empty chunk is silence in every model."""
        sounding = sum(not self.container.is_empty(index) for index in chunks)
        handling_s = _CHUNK_S + _SAMPLE_S * len(self.extent(0)) * self.source.channels
        return sounding * each_s + len(chunks) * handling_s

    def _render(self, index: int) -> Samples:
        if not self.container.is_intact(index):
            return np.zeros((len(self.extent(index)), self.source.channels), np.float32)
        return _finite(index, self._decoder.render(index, self.container.payload(index)))


def open_field(data: Bitstream) -> AmplitudeField:
    """Check a bitstream and return its recording as a function of time in seconds."""
    container = Container(data)
    container.check(range(container.header.chunk_count))
    return AmplitudeField(container)


def _finite(index: int, samples: Samples) -> Samples:
    # Well below float32's largest value, so that overlaps and filters cannot overflow either.
    if not -1e30 < samples.min() <= samples.max() < 1e30:
        raise BitstreamError(f"the bitstream's chunk {index} decodes to impossible amplitudes")
    return samples
