"""A decode as the bytes of an audio file, made while they are sent."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from neaf.codec.audio.layouts import WAV_SPEAKERS, arrange
from neaf.codec.audio.pcm import pcm_bytes
from neaf.codec.audio.recording import Samples
from neaf.codec.bitstream.container import Bitstream
from neaf.codec.decoder import Decoding
from neaf.spec.errors import OptionError
from neaf.spec.options import DecodeOptions, FileFormat, SampleFormat
from neaf.spec.wav import SAMPLE_BYTES, wav_header

_MEDIA_TYPES: dict[FileFormat, str] = {
    "wav": "audio/wav",
    "flac": "audio/flac",
    "ogg": "audio/ogg",
    "raw": "application/octet-stream",
}
_BLOCK_FRAMES = 2**15  # small enough to convert inside the CPU's cache
_FLAC_ANY_RATE_HZ, _FLAC_MAX_RATE_HZ = 65_535, 655_350
_OGG_MAX_RATE_HZ = 200_000


class Export:
    """An audio file that is ready to stream. `size` is None for the compressed formats."""

    def __init__(self, decoding: Decoding, options: DecodeOptions) -> None:
        source, frames = decoding.source, len(decoding.frames)
        _check_format(options, decoding.rate, frames)
        self.media_type = _MEDIA_TYPES[options.format]
        self.gaps = decoding.gaps
        self.rate, self.channels, self.frames = decoding.rate, source.channels, frames
        self.sample_format: SampleFormat = options.sample_format or source.sample_format
        if (options.format, self.sample_format) == ("flac", "f32"):
            self.sample_format = "s24"
        self._decoding, self._format = decoding, options.format
        self._speakers = arrange(source)
        self._head = self._tail = b""
        data_bytes = frames * source.channels * SAMPLE_BYTES[self.sample_format]
        if options.format == "wav":
            mask = sum(1 << WAV_SPEAKERS.index(speaker) for speaker in self._speakers)
            self._head = wav_header(
                self.rate, self.channels, frames, self.sample_format, mask, source.tags
            )
            self._tail = bytes(data_bytes % 2)
        is_pcm = options.format in ("wav", "raw")
        self.size = len(self._head) + data_bytes + len(self._tail) if is_pcm else None
        self._clips = self.sample_format != "f32" or options.format == "ogg"
        self.share_done = 0.0
        self.clipped_peak = 0.0

    def blocks(self) -> Iterator[bytes]:
        """The file's bytes in order. `share_done` follows along, and so does `clipped_peak`: the
        largest magnitude that the format could not hold."""
        return filter(None, self._pieces())

    def _pieces(self) -> Iterator[bytes]:
        tags = self._decoding.source.tags
        if self._format == "flac":
            from neaf.codec.audio.flac import write_flac

            layout = "+".join(self._speakers) or f"{self.channels} channels"
            yield from write_flac(
                self._samples(), self.rate, layout, self.frames, self.sample_format, tags
            )
        elif self._format == "ogg":
            from neaf.codec.audio.ogg import write_ogg

            yield from write_ogg(self._samples(), self.rate, self.channels, tags)
        else:
            yield self._head
            yield from map(partial(pcm_bytes, self.sample_format), self._samples())
            yield self._tail

    def _samples(self) -> Iterator[Samples]:
        order = list(self._speakers.values())
        done = 0
        for rendered in self._decoding.blocks():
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
