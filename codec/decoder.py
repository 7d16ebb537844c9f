"""Bitstream to samples, at any rate and over any range."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from neaf.codec.audio.mixing import Mixer
from neaf.codec.audio.recording import Samples
from neaf.codec.audio.resample import Resampler
from neaf.codec.bitstream.container import Bitstream, Container
from neaf.codec.model import Cost
from neaf.codec.runtime.device import resolve_device
from neaf.codec.runtime.threads import check_cancelled, map_ahead, map_threads
from neaf.codec.synthesis import AmplitudeField
from neaf.spec.errors import LimitError, OptionError
from neaf.spec.limits import MAX_ARRAY_SAMPLES, MAX_SAMPLES
from neaf.spec.options import DecodeOptions, Render

_FIELD_TILE_SAMPLES = 2**20  # larger tiles read a chunk fewer times, and take more memory
_TILE_BYTES_PER_FRAME = 24  # its frame numbers, and its positions on their way to float
_GAP_FADE_S = 0.005
_PADDING_FRAMES = 2**16  # in a block


class Gap(NamedTuple):
    """A stretch that salvage replaced with silence, in seconds from the recording's start."""

    start: float
    end: float


@dataclass(frozen=True)
class Audio:
    samples: Samples
    rate: int
    gaps: tuple[Gap, ...] = ()


class Decoding:
    """A decode whose options, limits and checksums have been checked, ready to stream."""

    def __init__(self, data: Bitstream, options: DecodeOptions, device: str = "cpu") -> None:
        self.container = container = Container(data, salvage=options.salvage)
        self.source = source = container.header.source
        self.rate = int(options.rate or source.rate)
        self.channels = int(options.channels or source.channels)
        self._mix = Mixer(source, self.channels)
        self._end = (2 * source.frames * self.rate + source.rate) // (2 * source.rate)
        self.frames = self._wanted_frames(options)
        self._recorded = self._without_padding(self.frames)
        self._field = AmplitudeField(container, device)
        # Below the source rate even `field` is filtered, because bare sampling would alias.
        self._resamples = self.rate < source.rate or (
            self.rate > source.rate and options.render == "resample"
        )
        self._tile_frames = _FIELD_TILE_SAMPLES // source.channels
        chunks = self._field.chunks_in(self._needed(self._recorded)) if self._recorded else range(0)
        if not options.salvage:
            container.check(chunks)
        self._lost = self._lost_frames(chunks) if options.salvage else []

    @property
    def gaps(self) -> tuple[Gap, ...]:
        wanted = self._recorded
        spans = (
            (max(lost.start, wanted.start), min(lost.stop, wanted.stop)) for lost in self._lost
        )
        return tuple(Gap(a / self.rate, b / self.rate) for a, b in spans if a < b)

    def blocks(self, part: range | None = None) -> Iterator[Samples]:
        """`self.frames`, or a part of them, which equals that part of the whole."""
        frames = self.frames if part is None else part
        position, recorded = frames.start, self._without_padding(frames)
        for block in self._render(recorded) if recorded else ():
            self._silence_gaps(block, position)
            position += len(block)
            yield block
        for start in range(position, frames.stop, _PADDING_FRAMES):
            yield np.zeros((min(_PADDING_FRAMES, frames.stop - start), self.channels), np.float32)

    def cost(self, frames: range) -> Cost:
        """Of `blocks`."""
        frames = self._without_padding(frames)
        if not frames:
            return Cost(0, 0)
        if self._resamples:
            return self._field.blocks_cost(self._needed(frames)) + self._resampler(frames).cost()
        if self.rate == self.source.rate:
            return self._field.blocks_cost(frames)
        starts = self._tile_starts(frames)
        tile_frames = min(self._tile_frames, len(self._recorded))
        chunk_frames = math.ceil(len(self._field.extent(0)) * self.rate / self.source.rate)
        each = self._field.chunk_cost(min(tile_frames, chunk_frames))
        covered = range(starts[0], min(starts[-1] + tile_frames, self._recorded.stop))
        chunks = self._field.chunks_in(self._needed(covered))
        # A chunk is evaluated once for each tile that it reaches into.
        calls = max(chunk_frames / tile_frames, 1)
        work_s = min(
            self._field.work_s(chunks, calls * each.work_s),
            (len(starts) + len(chunks) - 1) * each.work_s,
        )
        tile_bytes = tile_frames * (_TILE_BYTES_PER_FRAME + 12 * self.source.channels)
        threads = min(map_threads(_FIELD_TILE_SAMPLES), len(starts))
        return Cost(threads * (each.memory_bytes + tile_bytes), work_s)

    def _wanted_frames(self, options: DecodeOptions) -> range:
        source = self.source
        if options.start >= source.duration_s:
            raise OptionError(
                f"start ({options.start:g} s) is past the recording's end ({source.duration_s:g} s)"
            )
        start, stop = math.floor(float(options.start) * self.rate + 0.5), self._end
        if options.frames is not None:
            stop = start + int(options.frames)
        elif options.end is not None and options.end < source.duration_s:
            stop = min(stop, math.floor(float(options.end) * self.rate + 0.5))
        frames = range(min(start, stop), stop)
        if len(frames) * max(source.channels, self.channels) > MAX_SAMPLES:
            raise LimitError(
                f"the decode would have more than the limit of {MAX_SAMPLES:,} samples;"
                " ask for a lower rate or a shorter range"
            )
        return frames

    def _without_padding(self, frames: range) -> range:
        return range(frames.start, min(frames.stop, self._end))

    def _resampler(self, frames: range) -> Resampler:
        return Resampler(self.source.rate, self.rate, self.channels, frames, self._field.chunking)

    def _needed(self, frames: range) -> range:
        """The source frames behind these output frames."""
        if self._resamples:
            return self._resampler(frames).needed
        start, stop = (frame * self.source.rate for frame in (frames.start, frames.stop))
        return range(start // self.rate, -(-stop // self.rate))

    def _render(self, frames: range) -> Iterator[Samples]:
        if self._resamples:
            resampler = self._resampler(frames)
            return resampler.convert(map(self._mix, self._field.blocks(resampler.needed)))
        if self.rate == self.source.rate:
            return map(self._mix, self._field.blocks(frames))
        tiles = self._tile_starts(frames)
        return map_ahead(partial(self._evaluate, frames), tiles, _FIELD_TILE_SAMPLES)

    def _tile_starts(self, frames: range) -> range:
        """Those of the whole decode, since a network's rounding can depend on its batch."""
        early = (frames.start - self.frames.start) % self._tile_frames
        return range(frames.start - early, frames.stop, self._tile_frames)

    def _evaluate(self, frames: range, start: int) -> Samples:
        tile = np.arange(start, min(start + self._tile_frames, self._recorded.stop))
        samples = self._field.at(tile * self.source.rate / self.rate)
        return self._mix(samples[max(frames.start - start, 0) : frames.stop - start])

    def _lost_frames(self, chunks: range) -> list[range]:
        """The output frames that damaged chunks reach, with neighbours merged."""
        lost: list[range] = []
        for index in chunks:
            check_cancelled()
            if not self._field.container.is_intact(index):
                extent = self._field.extent(index)
                start = extent.start * self.rate // self.source.rate
                if lost and lost[-1].stop >= start:
                    start = lost.pop().start
                lost.append(range(start, -(-extent.stop * self.rate // self.source.rate)))
        return lost

    def _silence_gaps(self, block: Samples, position: int) -> None:
        """Mute the halves of overlaps that lost their partner, with a short fade at each edge."""
        for lost in self._lost:
            start, stop = max(lost.start, position), min(lost.stop, position + len(block))
            if start < stop:
                frames = np.arange(start, stop)
                depth = np.minimum(frames - lost.start, lost.stop - 1 - frames)
                gain = np.maximum(1 - depth / (_GAP_FADE_S * self.rate), 0)
                block[start - position : stop - position] *= gain[:, None]


def decode(
    data: Bitstream,
    *,
    rate: int | None = None,
    start: float = 0,
    end: float | None = None,
    frames: int | None = None,
    channels: int | None = None,
    render: Render = "resample",
    salvage: bool = False,
    device: str = "cpu",
) -> Audio:
    """Decode bytes or a file, from `start` to `end` seconds, to float32 (frames, channels).

    `frames` in place of `end` gives exactly so many, with silence past the recording's end.
    `device` is where the papers' networks run.
    """
    span = {"start": start, "end": end, "frames": frames}
    options = DecodeOptions.of(rate=rate, channels=channels, render=render, salvage=salvage, **span)
    decoding = Decoding(data, options, resolve_device(device))
    shape = len(decoding.frames), decoding.channels
    advice = "decode it in ranges, or stream it with export"
    if math.prod(shape) > MAX_ARRAY_SAMPLES:
        raise LimitError(f"the decode is past the limit of {MAX_ARRAY_SAMPLES:,} samples; {advice}")
    try:
        samples = np.empty(shape, np.float32)
    except MemoryError as error:
        raise LimitError(f"the decode does not fit in memory; {advice}") from error
    position = 0
    for block in decoding.blocks():
        samples[position : position + len(block)] = block
        position += len(block)
    return Audio(samples, decoding.rate, decoding.gaps)
