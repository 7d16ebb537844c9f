"""Bitstream to samples, at any rate and over any range."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from neaf.codec.audio.recording import Samples
from neaf.codec.audio.resample import Resampler
from neaf.codec.bitstream.container import Bitstream, Container
from neaf.codec.runtime.threads import check_cancelled, map_ahead
from neaf.codec.synthesis import AmplitudeField
from neaf.spec.errors import LimitError, OptionError
from neaf.spec.limits import MAX_ARRAY_SAMPLES, MAX_SAMPLES
from neaf.spec.options import DecodeOptions, Render

_FIELD_TILE_SAMPLES = 2**20  # larger tiles read a chunk fewer times, and take more memory
_GAP_FADE_S = 0.005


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

    def __init__(self, data: Bitstream, options: DecodeOptions) -> None:
        self.container = container = Container(data, salvage=options.salvage)
        self.source = source = container.header.source
        self.rate = int(options.rate or source.rate)
        self.frames = self._wanted_frames(options)
        self._field = AmplitudeField(container)
        self._resampler = None
        # Below the source rate even `field` is filtered, because bare sampling would alias.
        if self.rate < source.rate or (self.rate > source.rate and options.render == "resample"):
            self._resampler = Resampler(source.rate, self.rate, source.channels, self.frames)
            needed = self._resampler.needed
        else:
            start, stop = (frame * source.rate for frame in (self.frames.start, self.frames.stop))
            needed = range(start // self.rate, -(-stop // self.rate))
        chunks = self._field.chunks_in(needed)
        if not options.salvage:
            container.check(chunks)
        self._lost = self._lost_frames(chunks) if options.salvage else []

    @property
    def gaps(self) -> tuple[Gap, ...]:
        wanted = self.frames
        spans = (
            (max(lost.start, wanted.start), min(lost.stop, wanted.stop)) for lost in self._lost
        )
        return tuple(Gap(a / self.rate, b / self.rate) for a, b in spans if a < b)

    def blocks(self) -> Iterator[Samples]:
        position = self.frames.start
        for block in self._render() if self.frames else ():
            self._silence_gaps(block, position)
            position += len(block)
            yield block

    def _wanted_frames(self, options: DecodeOptions) -> range:
        source = self.source
        if options.start >= source.duration_s:
            raise OptionError(
                f"start ({options.start:g} s) is past the recording's end ({source.duration_s:g} s)"
            )
        stop = (2 * source.frames * self.rate + source.rate) // (2 * source.rate)
        if options.end is not None and options.end < source.duration_s:
            stop = min(stop, math.floor(float(options.end) * self.rate + 0.5))
        frames = range(min(math.floor(float(options.start) * self.rate + 0.5), stop), stop)
        if len(frames) * source.channels > MAX_SAMPLES:
            raise LimitError(
                f"the decode would have more than the limit of {MAX_SAMPLES:,} samples;"
                " ask for a lower rate or a shorter range"
            )
        return frames

    def _render(self) -> Iterator[Samples]:
        if self._resampler:
            return self._resampler.convert(self._field.blocks(self._resampler.needed))
        if self.rate == self.source.rate:
            return self._field.blocks(self.frames)
        step = _FIELD_TILE_SAMPLES // self.source.channels
        tiles = (self.frames[start : start + step] for start in range(0, len(self.frames), step))
        return map_ahead(self._evaluate, tiles, _FIELD_TILE_SAMPLES)

    def _evaluate(self, frames: range) -> Samples:
        return self._field.at(np.arange(frames.start, frames.stop) * self.source.rate / self.rate)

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
    render: Render = "resample",
    salvage: bool = False,
) -> Audio:
    """Decode bytes or a file, from `start` to `end` seconds, to float32 (frames, channels)."""
    options = DecodeOptions.of(rate=rate, start=start, end=end, render=render, salvage=salvage)
    decoding = Decoding(data, options)
    shape = len(decoding.frames), decoding.source.channels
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
