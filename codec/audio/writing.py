"""A decode as the bytes of an audio file, made while they are sent."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import IO

import numpy as np

from neaf.codec.audio.layouts import arrange, fits_vorbis, speaker_mask
from neaf.codec.audio.pcm import pcm_bytes
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags.timeline import moved
from neaf.codec.audio.wav import wav_front
from neaf.codec.bitstream.container import Bitstream
from neaf.codec.decoder import Decoding
from neaf.codec.model import Cost
from neaf.spec.errors import OptionError
from neaf.spec.options import DecodeOptions, FileFormat, SampleFormat
from neaf.spec.wav import SAMPLE_BYTES

_MEDIA_TYPES: dict[FileFormat, str] = {
    "wav": "audio/wav",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "raw": "application/octet-stream",
}
_SAMPLE_S: dict[FileFormat, float] = {"wav": 2e-9, "flac": 5e-8, "ogg": 2e-7, "raw": 2e-9}
_BUFFER_BYTES = 4 << 20  # of a writer, and of the blocks on their way out
_BLOCK_FRAMES = 2**15  # small enough to convert inside the CPU's cache
_FLAC_ANY_RATE_HZ, _FLAC_MAX_RATE_HZ = 65_535, 655_350
_FLAC_HELD_SAMPLES = 2**21  # a FLAC this short is finished before it is sent, to have its MD5
_OGG_MAX_RATE_HZ = 200_000
_WAV_MAX_FRAME = 2**32 - 1  # of a marker


class Export:
    """An audio file that is ready to stream. `size` is None for the compressed formats."""

    def __init__(self, decoding: Decoding, options: DecodeOptions) -> None:
        source, frames = decoding.source, len(decoding.frames)
        if decoding.channels != source.channels:
            source = replace(source, channels=decoding.channels, layout="")
        _check_format(options, decoding.rate, frames)
        self.media_type = _MEDIA_TYPES[options.format]
        self.gaps = decoding.gaps
        self.rate, self.channels, self.frames = decoding.rate, source.channels, frames
        self.sample_format: SampleFormat = options.sample_format or source.sample_format
        if (options.format, self.sample_format) == ("flac", "f32"):
            self.sample_format = "s24"
        self._decoding, self._format = decoding, options.format
        self._speakers, self._speaker_mask = arrange(source), speaker_mask(source)
        self.warnings: list[str] = []
        self._written = self._describe(source, options)
        self._head = self._tail = b""
        self._frame_bytes = source.channels * SAMPLE_BYTES[self.sample_format]
        data_bytes = frames * self._frame_bytes
        if options.format == "wav":
            self._head = wav_front(self._written, self._speaker_mask)
            self._tail = bytes(data_bytes % 2)
        self._patch: tuple[int, bytes] | None = None  # what is known only after the last byte
        is_pcm = options.format in ("wav", "raw")
        self.size = len(self._head) + data_bytes + len(self._tail) if is_pcm else None
        # An integer source never passed full scale, so clipping only corrects an overshoot.
        clips = self.sample_format != "f32" or options.format == "ogg"
        self._clips = clips and source.sample_format == "f32"
        self.share_done = 0.0
        self.clipped_peak = 0.0

    def blocks(self, span: range | None = None) -> Iterator[bytes]:
        """The file's bytes in order. `share_done` follows along, and so does `clipped_peak`: the
        largest magnitude that the format could not hold.

        A file that has a `size` can give a `span` of its bytes, and decodes only what that covers.
        """
        if self.size is not None:
            return filter(None, self._pcm(range(self.size) if span is None else span))
        if span is not None:
            raise OptionError(f"{self._format} has no byte ranges; use wav or raw")
        return filter(None, self._compressed())

    def cost(self, span: range | None = None) -> Cost:
        """Roughly what `blocks` takes."""
        frames = self._decoding.frames if span is None else self._frames_in(span)
        # Pictures are held as they were read, and twice on their way into the file's front.
        memory_bytes = _BUFFER_BYTES + 3 * self._decoding.container.header.attachment_bytes
        work_s = _SAMPLE_S[self._format] * len(frames) * self.channels
        return self._decoding.cost(frames) + Cost(memory_bytes, work_s)

    def write_to(self, file: IO[bytes], progress: Callable[[float], None] | None = None) -> int:
        """Write the file from where `file` stands, and return its size. A FLAC of any length gets
        its MD5, unless `file` cannot go back to its front."""
        size = 0
        for block in self.blocks():
            file.write(block)
            size += len(block)
            if progress:
                progress(self.share_done)
        if self._patch and file.seekable():
            (place, patch), end = self._patch, file.tell()
            file.seek(end - size + place)
            file.write(patch)
            file.flush()
            if file.tell() > end:  # it was opened for appending, so the patch went to its end
                file.truncate(end)
            file.seek(end)
        return size

    def _describe(self, source: Source, options: DecodeOptions) -> Source:
        """The output as a source, with what travels with the audio in its new places."""
        decoding, damage = self._decoding, list[str]()
        if options.format == "ogg" and not fits_vorbis(source):
            raise OptionError(f"ogg cannot hold the layout {source.layout}; use flac or wav")
        if options.format != "raw":
            attachments = decoding.container.attachments(damage if options.salvage else None)
            source = moved(replace(source, attachments=attachments), self.rate, decoding.frames)
        self.warnings += (f"{fault}, and is left out" for fault in damage)
        markers = source.attachments.markers
        held = [each for each in markers if (each.end or each.start) < _WAV_MAX_FRAME]
        if options.format != "wav":
            held = [each for each in markers if each.loop == "forward"][:1]
        if count := len(markers) - len(held):
            self.warnings.append(f"{options.format} has no place for {count} of the markers")
        return replace(
            source,
            rate=self.rate,
            frames=self.frames,
            sample_format=self.sample_format,
            attachments=replace(source.attachments, markers=tuple(held)),
        )

    def _flac(self) -> Iterator[bytes]:
        from neaf.codec.audio.flac import MD5, FlacWriter

        writer = FlacWriter(self._written, self._speaker_mask)
        pieces = writer.write(self._samples())
        if self.frames * self.channels > _FLAC_HELD_SAMPLES:
            yield from pieces
            self._patch = MD5.start, writer.md5.digest()
        else:
            head, *rest = pieces
            yield head[: MD5.start] + writer.md5.digest() + head[MD5.stop :]
            yield from rest

    def _compressed(self) -> Iterator[bytes]:
        if self._format == "flac":
            yield from self._flac()
        else:
            from neaf.codec.audio.ogg import write_ogg

            yield from write_ogg(self._samples(), self._written)

    def _frames_in(self, span: range) -> range:
        start, stop = (max(edge - len(self._head), 0) for edge in (span.start, span.stop))
        return self._decoding.frames[start // self._frame_bytes : -(-stop // self._frame_bytes)]

    def _pcm(self, span: range) -> Iterator[bytes]:
        frames = self._frames_in(span)
        yield self._head[span.start : span.stop]
        position = len(self._head)
        position += (frames.start - self._decoding.frames.start) * self._frame_bytes
        data = map(partial(pcm_bytes, self.sample_format), self._samples(frames))
        for piece in chain(data, [self._tail]):
            yield piece[max(span.start - position, 0) : max(span.stop - position, 0)]
            position += len(piece)

    def _samples(self, frames: range | None = None) -> Iterator[Samples]:
        order = list(self._speakers.values())
        done = 0
        for rendered in self._decoding.blocks(frames):
            if self._clips and (peak := float(max(rendered.max(), -rendered.min()))) > 1:
                self.clipped_peak = max(self.clipped_peak, peak)
            for start in range(0, len(rendered), _BLOCK_FRAMES):
                block = rendered[start : start + _BLOCK_FRAMES]
                done += len(block)
                self.share_done = done / self.frames
                yield np.ascontiguousarray(block if order == sorted(order) else block[:, order])


def export(data: Bitstream, options: DecodeOptions) -> Export:
    """Check a bitstream and the options, so that no error is left for after the first byte."""
    return Export(Decoding(data, options), options)


def _check_format(options: DecodeOptions, rate: int, frames: int) -> None:
    if options.format in ("flac", "ogg") and not frames:
        raise OptionError(f"the range is too short to hold a frame at {rate} Hz; use wav")
    if options.format == "flac":
        if options.sample_format == "f32":
            raise OptionError("flac cannot hold f32; use sample format s24 or s16, or wav")
        if rate > _FLAC_MAX_RATE_HZ or (rate > _FLAC_ANY_RATE_HZ and rate % 10):
            raise OptionError(
                f"flac cannot hold {rate} Hz; it takes any rate up to {_FLAC_ANY_RATE_HZ} and"
                f" multiples of 10 up to {_FLAC_MAX_RATE_HZ}, and wav takes every rate"
            )
    if options.format == "ogg" and rate > _OGG_MAX_RATE_HZ:
        raise OptionError(
            f"ogg cannot hold {rate} Hz; it takes any rate up to {_OGG_MAX_RATE_HZ},"
            " and wav takes every rate"
        )
