"""The safetensors file around a fit. docs/container.md has the layout.

Header and tensor are laid out here because the safetensors library can neither read metadata from
bytes nor open a file that is cut short, and pads what it writes.
"""

import json
import mmap
import os
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, get_args
from zlib import crc32

from neaf.codec.audio.recording import Source
from neaf.spec.errors import BitstreamError, LimitError
from neaf.spec.limits import MAX_CHUNK_SAMPLES, MAX_TAG_BYTES, check_size
from neaf.spec.options import ModelName, SampleFormat

Bitstream = bytes | bytearray | memoryview | str | os.PathLike[str]

VERSION = 2  # the one that is written
VERSIONS = range(1, VERSION + 1)
# The header holds positions in these two, so their order is part of the format.
_MODELS: tuple[ModelName, ...] = get_args(ModelName)
_SAMPLE_FORMATS: tuple[SampleFormat, ...] = ("s16", "s24", "f32")
_KEY = "neaf"
_TENSOR = "d"
_PREFIX = 8  # safetensors: the header's length
_CHECKSUM = 4
_INDEX = 2 * _CHECKSUM  # the index follows the checksums of header and weights
_MAX_HEADER_BYTES = 2 * MAX_TAG_BYTES + 1024  # nesting JSON in JSON at most doubles the tags
_DAMAGED_HEADER = "the bitstream's header is damaged"


@dataclass(frozen=True)
class Fitted:
    """What a model makes of a recording."""

    weights: bytes
    chunk_frames: int
    chunks: list[bytes]


@dataclass(frozen=True)
class Header:
    model: ModelName
    source: Source
    chunk_frames: int
    version: int = VERSION

    @property
    def chunk_count(self) -> int:
        return -(-self.source.frames // self.chunk_frames)

    def dump(self, tensor_bytes: int) -> bytes:
        source = self.source
        fields: list[object] = [self.version, _MODELS.index(self.model), source.rate]
        fields += source.channels, source.frames, self.chunk_frames
        fields.append(_SAMPLE_FORMATS.index(source.sample_format))
        if source.layout or source.tags:
            fields.append(source.layout)
        if source.tags:
            fields.append(dict(sorted(source.tags.items())))
        tensor = {"dtype": "U8", "shape": [tensor_bytes], "data_offsets": [0, tensor_bytes]}
        return _compact({"__metadata__": {_KEY: _compact(fields)}, _TENSOR: tensor}).encode()


def file_bytes(model: ModelName, source: Source, chunk_count: int, content_bytes: int) -> int:
    """The size of a file whose weights and payloads add up to `content_bytes`, or at most a few
    bytes more: the chunk length is not known yet, so this allows for the longest one."""
    longest = source.frames // (chunk_count - 1) if chunk_count > 1 else MAX_CHUNK_SAMPLES
    tensor_bytes = _tensor_bytes(chunk_count, content_bytes)
    return _PREFIX + len(Header(model, source, longest).dump(tensor_bytes)) + tensor_bytes


def tag_bytes(tags: Mapping[str, str]) -> int:
    return len(_compact(dict(tags)).encode())


def pack(model: ModelName, source: Source, fitted: Fitted, version: int = VERSION) -> bytes:
    ends = list(accumulate(map(len, [fitted.weights, *fitted.chunks])))
    tensor_bytes = _tensor_bytes(len(fitted.chunks), ends[-1])
    header = Header(model, source, fitted.chunk_frames, version).dump(tensor_bytes)
    index = b"".join(
        start.to_bytes(_offset_width(tensor_bytes), "little") + _chunk_checksum(number, payload)
        for number, (start, payload) in enumerate(zip(ends[:-1], fitted.chunks, strict=True))
    )
    front = len(header).to_bytes(_PREFIX, "little") + header + _checksum(header)
    return b"".join([front, _checksum(fitted.weights), index, fitted.weights, *fitted.chunks])


class Container:
    """An open bitstream with a sound header and weights. Chunks are checked on demand.

    With `salvage`, the file may be shorter or longer than its header says.
    """

    def __init__(self, data: Bitstream, *, salvage: bool = False) -> None:
        view = _view(data)
        self.size = len(view)
        self.header, tensor_start, tensor_bytes = _read_header(view)
        tensor = view[tensor_start:]
        self._width = _offset_width(tensor_bytes)
        content_start = _INDEX + self.header.chunk_count * (self._width + _CHECKSUM)
        if content_start > tensor_bytes:
            raise BitstreamError(f"{_DAMAGED_HEADER}: it claims more chunks than the file can hold")
        self._index = tensor[_INDEX:content_start]
        self._content = tensor[content_start:tensor_bytes]
        self._content_bytes = tensor_bytes - content_start
        weights = self._content[: self._start(0)]

        sound = len(tensor) >= content_start and _checksum(weights) == tensor[_CHECKSUM:_INDEX]
        missing = tensor_bytes - len(tensor)
        if missing > 0 and not (salvage and sound):
            advice = "salvage recovers its whole chunks" if sound else "nothing can be salvaged"
            raise BitstreamError(
                f"the bitstream is truncated at {self.size:,} of {self.size + missing:,} bytes;"
                f" {advice}"
            )
        if not sound:
            raise BitstreamError("the bitstream's weights are damaged; nothing can be salvaged")
        if missing < 0 and not salvage:
            raise BitstreamError(
                f"the bitstream has {-missing:,} stray bytes after its end; salvage ignores them"
            )
        self.weights = bytes(weights)

    def is_intact(self, index: int) -> bool:
        entry_end = (index + 1) * (self._width + _CHECKSUM)
        start, stop = self._start(index), self._start(index + 1)
        checksum = self._index[entry_end - _CHECKSUM : entry_end]
        in_file = start <= stop <= len(self._content)
        return in_file and _chunk_checksum(index, self._content[start:stop]) == checksum

    def check(self, chunks: range) -> None:
        source, chunk_frames = self.header.source, self.header.chunk_frames
        for index in chunks:
            if not self.is_intact(index):
                start_s = index * chunk_frames / source.rate
                end_s = min((index + 1) * chunk_frames / source.rate, source.duration_s)
                raise BitstreamError(
                    f"the bitstream's chunk {index} ({start_s:.2f} to {end_s:.2f} s) is damaged;"
                    " salvage recovers the intact chunks"
                )

    def payload(self, index: int) -> bytes:
        return bytes(self._content[self._start(index) : self._start(index + 1)])

    def _start(self, index: int) -> int:
        if index == self.header.chunk_count:
            return self._content_bytes
        entry = index * (self._width + _CHECKSUM)
        return int.from_bytes(self._index[entry : entry + self._width], "little")


def _view(data: Bitstream) -> memoryview:
    if not isinstance(data, str | os.PathLike):
        return memoryview(data).cast("B")
    with Path(data).open("rb") as file:
        if not os.fstat(file.fileno()).st_size:  # a pipe or an empty file cannot be mapped
            return memoryview(file.read())
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def _read_header(view: memoryview) -> tuple[Header, int, int]:
    """The header, where the tensor starts and its stated size."""
    if len(view) <= _PREFIX:
        raise BitstreamError(f"the bitstream is empty or truncated: it has {len(view)} bytes")
    tensor_start = _PREFIX + int.from_bytes(view[:_PREFIX], "little")
    # Padding is what a copy saved by the safetensors library gains.
    text = bytes(view[_PREFIX : min(tensor_start, _MAX_HEADER_BYTES)]).rstrip(b" ")
    _check_ours(view)
    if tensor_start + _CHECKSUM > len(view):
        raise BitstreamError(f"the bitstream is truncated in its header, or {_DAMAGED_HEADER}")
    sound = _checksum(text) == view[tensor_start : tensor_start + _CHECKSUM]
    try:
        document = json.loads(text)
        version, *fields = json.loads(document["__metadata__"][_KEY])
        if version > VERSION:
            raise BitstreamError(
                f"the bitstream has format version {version:d}, from a newer neaf; this one reads"
                f" up to {VERSION}, so upgrade it{'' if sound else ' (or the header is damaged)'}"
            )
        if not sound:
            raise BitstreamError(_DAMAGED_HEADER)
        header = _parse_fields(version, *fields)
        (tensor_bytes,) = document[_TENSOR]["shape"]
        if type(tensor_bytes) is not int or header.dump(tensor_bytes) != text:
            raise ValueError("not in canonical form")
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise BitstreamError(_DAMAGED_HEADER) from error
    return header, tensor_start, tensor_bytes


def _check_ours(view: memoryview) -> None:
    """Tell a foreign file from one of ours whose first bytes are hurt, by two marks."""
    front = bytes(view[_PREFIX:_MAX_HEADER_BYTES])
    opening = f'{{"__metadata__":{{"{_KEY}":'.encode()
    if opening.startswith(front[: len(opening)]):
        return
    if f']"}},"{_TENSOR}":{{"dtype":"U8"'.encode() in front:
        raise BitstreamError(_DAMAGED_HEADER)
    if front.startswith(b"{") and int.from_bytes(view[:_PREFIX], "little") < len(view):
        raise BitstreamError("this is a safetensors file, but not a neaf bitstream")
    raise BitstreamError("this is not a neaf bitstream, nor any safetensors file")


def _parse_fields(version: int, *fields: Any) -> Header:
    numbers, texts = fields[:6], fields[6:]
    model, rate, channels, frames, chunk_frames, sample_format = numbers
    layout, tags = texts + ("", {})[len(texts) :]
    counts = version, channels, frames, chunk_frames
    if {*map(type, [version, *numbers])} != {int} or min(counts) < 1:
        raise ValueError("counts must be positive integers")
    if type(tags) is not dict or {*map(type, [layout, *tags.values()])} != {str}:
        raise ValueError("layout and tags must be text")
    if model >= len(_MODELS):
        raise BitstreamError(f"the bitstream has model number {model}, from a newer neaf; upgrade")
    check_size(rate, channels, frames)
    if chunk_frames * channels > MAX_CHUNK_SAMPLES:
        raise LimitError(f"the chunks have more than the limit of {MAX_CHUNK_SAMPLES:,} samples")
    source = Source(rate, channels, frames, _SAMPLE_FORMATS[sample_format], layout, tags)
    return Header(_MODELS[model], source, chunk_frames, version)


def _tensor_bytes(chunk_count: int, content_bytes: int) -> int:
    width = 1
    while _offset_width(size := _INDEX + chunk_count * (width + _CHECKSUM) + content_bytes) > width:
        width += 1
    return size


def _offset_width(tensor_bytes: int) -> int:
    return (tensor_bytes.bit_length() + 7) // 8


def _checksum(data: bytes | memoryview, seed: int = 0) -> bytes:
    return crc32(data, seed).to_bytes(_CHECKSUM, "little")


def _chunk_checksum(index: int, payload: bytes | memoryview) -> bytes:
    """Seeded by position, so that it also fails on an index entry that is zeroed or moved. The
    index then needs no checksum of its own, and damage to it costs only the chunks it touches."""
    return _checksum(payload, index + 1)


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
