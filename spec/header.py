"""The front of a bitstream. docs/container.md has the layout.

It is laid out here because the safetensors library can neither read metadata from bytes nor open a
file that is cut short, and pads what it writes. It needs no numpy, so a bare install can retag.
"""

import io
import json
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, get_args
from zlib import crc32

from neaf.spec.errors import BitstreamError, LimitError, OptionError
from neaf.spec.limits import MAX_CHUNK_SAMPLES, MAX_TAG_BYTES, check_size
from neaf.spec.options import ModelName, SampleFormat
from neaf.spec.source import Source, joined, values_of

Bitstream = bytes | bytearray | memoryview | str | os.PathLike[str] | IO[bytes]

VERSION = 2  # the one that is written
CHECKSUM_BYTES = 4
DAMAGED_HEADER = "the bitstream's header is damaged"
# The header holds positions in these two, so their order is part of the format.
_MODELS: tuple[ModelName, ...] = get_args(ModelName)
_SAMPLE_FORMATS: tuple[SampleFormat, ...] = ("s16", "s24", "f32")
_KEY = "neaf"
_AUDIO, _ATTACHMENTS = "d", "e"  # the safetensors library saves a copy in the order of the names
_PREFIX = 8  # safetensors: the header's length
_MAX_HEADER_BYTES = 2 * MAX_TAG_BYTES + 1024  # nesting JSON in JSON at most doubles the tags


@dataclass(frozen=True)
class Header:
    model: ModelName
    source: Source  # its attachments are no part of the header
    chunk_frames: int
    version: int = VERSION  # of the syntax of weights and chunks
    attachment_bytes: int = 0

    @property
    def chunk_count(self) -> int:
        return -(-self.source.frames // self.chunk_frames)

    @property
    def file_version(self) -> int:
        """What a reader must know. Retagging may put old audio in a newer container."""
        has_lists = any(len(values_of(text)) > 1 for text in self.source.tags.values())
        return max(self.version, 2 if has_lists or self.attachment_bytes else 1)

    def front(self, audio_bytes: int) -> bytes:
        """The file up to and with the header's checksum, which opens the audio tensor."""
        text = self._text(audio_bytes)
        return len(text).to_bytes(_PREFIX, "little") + text + checksum(text)

    def _text(self, audio_bytes: int) -> bytes:
        source = self.source
        fields: list[object] = [self.file_version, _MODELS.index(self.model), source.rate]
        fields += source.channels, source.frames, self.chunk_frames
        fields.append(_SAMPLE_FORMATS.index(source.sample_format))
        syntax = None if self.version == self.file_version else self.version
        optional = [source.layout, _stored_tags(source.tags), syntax]
        while optional and not optional[-1]:
            optional.pop()
        document = {
            "__metadata__": {_KEY: compact(fields + optional)},
            _AUDIO: _tensor(0, audio_bytes),
        }
        if self.attachment_bytes:
            document[_ATTACHMENTS] = _tensor(audio_bytes, self.attachment_bytes)
        return compact(document).encode()


def tag_bytes(tags: Mapping[str, str]) -> int:
    return len(compact(_stored_tags(tags)).encode())


def checksum(data: bytes | memoryview, seed: int = 0) -> bytes:
    return crc32(data, seed).to_bytes(CHECKSUM_BYTES, "little")


def compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def view_of(data: Bitstream) -> memoryview:
    """A path is mapped. A file object is read from where it stands, and is left open."""
    if isinstance(data, str | os.PathLike):
        with Path(data).open("rb") as file:
            if not os.fstat(file.fileno()).st_size:  # a pipe or an empty file cannot be mapped
                return memoryview(file.read())
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    given: Any = data
    if hasattr(given, "read") and not isinstance(given, mmap.mmap | io.TextIOBase):
        given = given.read()
    try:
        return memoryview(given).cast("B")
    except TypeError as error:
        kind = type(data).__name__
        raise OptionError(f"expected a path, bytes or a binary file, not {kind}") from error


def read_header(view: memoryview) -> tuple[Header, range]:
    """The header, and where it says that the audio tensor lies."""
    if len(view) <= _PREFIX:
        raise BitstreamError(f"the bitstream is empty or truncated: it has {len(view)} bytes")
    start = _PREFIX + int.from_bytes(view[:_PREFIX], "little")
    # Padding is what a copy saved by the safetensors library gains.
    text = bytes(view[_PREFIX : min(start, _MAX_HEADER_BYTES)]).rstrip(b" ")
    _check_ours(view)
    if start + CHECKSUM_BYTES > len(view):
        raise BitstreamError(f"the bitstream is truncated in its header, or {DAMAGED_HEADER}")
    sound = checksum(text) == view[start : start + CHECKSUM_BYTES]
    try:
        document = json.loads(text)
        version, *fields = json.loads(document["__metadata__"][_KEY])
        if version > VERSION:
            raise BitstreamError(
                f"the bitstream has format version {version:d}, from a newer neaf; this one reads"
                f" up to {VERSION}, so upgrade it{'' if sound else ' (or the header is damaged)'}"
            )
        if not sound:
            raise BitstreamError(DAMAGED_HEADER)
        (audio_bytes,) = document[_AUDIO]["shape"]
        (attachment_bytes,) = document.get(_ATTACHMENTS, {"shape": [0]})["shape"]
        if any(type(n) is not int or not 0 <= n < 2**53 for n in (audio_bytes, attachment_bytes)):
            raise ValueError("sizes must be counts")
        header = _parse_fields(version, fields, attachment_bytes)
        if header._text(audio_bytes) != text:
            raise ValueError("not in canonical form")
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise BitstreamError(DAMAGED_HEADER) from error
    return header, range(start, start + audio_bytes)


def _check_ours(view: memoryview) -> None:
    """Tell a foreign file from one of ours whose first bytes are hurt, by two marks."""
    front = bytes(view[_PREFIX:_MAX_HEADER_BYTES])
    opening = f'{{"__metadata__":{{"{_KEY}":'.encode()
    if opening.startswith(front[: len(opening)]):
        return
    if f']"}},"{_AUDIO}":{{"dtype":"U8"'.encode() in front:
        raise BitstreamError(DAMAGED_HEADER)
    if front.startswith(b"{") and int.from_bytes(view[:_PREFIX], "little") < len(view):
        raise BitstreamError("this is a safetensors file, but not a neaf bitstream")
    raise BitstreamError("this is not a neaf bitstream, nor any safetensors file")


def _parse_fields(file_version: int, fields: list[Any], attachment_bytes: int) -> Header:
    numbers, optional = fields[:6], fields[6:]
    model, rate, channels, frames, chunk_frames, sample_format = numbers
    layout, stored, version = optional + ["", {}, file_version][len(optional) :]
    counts = version, channels, frames, chunk_frames
    if {*map(type, [version, *numbers])} != {int} or min(counts) < 1:
        raise ValueError("counts must be positive integers")
    if type(stored) is not dict or type(layout) is not str:
        raise ValueError("layout and tags must be text")
    tags = {name: joined(text) for name, text in stored.items()}
    if model >= len(_MODELS):
        raise BitstreamError(f"the bitstream has model number {model}, from a newer neaf; upgrade")
    check_size(rate, channels, frames)
    if chunk_frames * channels > MAX_CHUNK_SAMPLES:
        raise LimitError(f"the chunks have more than the limit of {MAX_CHUNK_SAMPLES:,} samples")
    source = Source(rate, channels, frames, _SAMPLE_FORMATS[sample_format], layout, tags)
    return Header(_MODELS[model], source, chunk_frames, version, attachment_bytes)


def _stored_tags(tags: Mapping[str, str]) -> dict[str, object]:
    return {
        name: values if len(values := values_of(text)) > 1 else text
        for name, text in sorted(tags.items())
    }


def _tensor(start: int, size: int) -> dict[str, Any]:
    return {"dtype": "U8", "shape": [size], "data_offsets": [start, start + size]}
