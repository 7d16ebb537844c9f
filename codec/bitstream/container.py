"""The audio tensor of a bitstream: checksums, index, weights and chunks. See docs/container.md."""

import io
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate

from neaf.spec.attachments import pack_attachments, unpack_attachments
from neaf.spec.errors import BitstreamError
from neaf.spec.header import (
    CHECKSUM_BYTES,
    DAMAGED_HEADER,
    VERSION,
    Bitstream,
    Header,
    checksum,
    read_header,
    view_of,
)
from neaf.spec.limits import MAX_CHUNK_SAMPLES
from neaf.spec.options import ModelName
from neaf.spec.source import Attachments, Source

__all__ = [
    "VERSION",
    "VERSIONS",
    "Bitstream",
    "Container",
    "Fitted",
    "Header",
    "file_bytes",
    "pack",
    "pack_emptying",
]

VERSIONS = range(1, VERSION + 1)
_INDEX = 2 * CHECKSUM_BYTES  # the index follows the checksums of header and weights


@dataclass(frozen=True)
class Fitted:
    """What a model makes of a recording."""

    weights: bytes
    chunk_frames: int
    chunks: list[bytes]
    # For the report: the squared error, if the model knows it without a decode, and whether any
    # weights were trained.
    error: float | None = field(default=None, compare=False)
    is_trained: bool = field(default=True, compare=False)


def file_bytes(model: ModelName, source: Source, chunk_count: int, content_bytes: int) -> int:
    """The size without attachments, if weights and payloads add up to `content_bytes`. It may be
    a few bytes more: the chunk length is not known yet, so this allows for the longest one."""
    longest = source.frames // (chunk_count - 1) if chunk_count > 1 else MAX_CHUNK_SAMPLES
    tensor_bytes = _tensor_bytes(chunk_count, content_bytes)
    return len(Header(model, source, longest).front(tensor_bytes)) + tensor_bytes - CHECKSUM_BYTES


def pack(model: ModelName, source: Source, fitted: Fitted, version: int = VERSION) -> bytes:
    return b"".join(_pieces(model, source, fitted, version))


def pack_emptying(model: ModelName, source: Source, fitted: Fitted) -> bytes:
    """Takes the chunks out of `fitted` as it packs them, so that they are never held twice."""
    pieces, file = deque(_pieces(model, source, fitted, VERSION)), io.BytesIO()
    fitted.chunks.clear()
    while pieces:
        file.write(pieces.popleft())
    return file.getvalue()  # which hands over its buffer


def _pieces(model: ModelName, source: Source, fitted: Fitted, version: int) -> list[bytes]:
    ends = list(accumulate(map(len, [fitted.weights, *fitted.chunks])))
    tensor_bytes = _tensor_bytes(len(fitted.chunks), ends[-1])
    attachments = pack_attachments(source.attachments)
    header = Header(model, source, fitted.chunk_frames, version, len(attachments))
    index = b"".join(
        start.to_bytes(_offset_width(tensor_bytes), "little") + _chunk_checksum(number, payload)
        for number, (start, payload) in enumerate(zip(ends[:-1], fitted.chunks, strict=True))
    )
    front = header.front(tensor_bytes) + checksum(fitted.weights)
    return [front, index, fitted.weights, *fitted.chunks, attachments]


class Container:
    """An open bitstream with a sound header and weights. The rest is checked on demand.

    With `salvage`, the file may be shorter or longer than its header says.
    """

    def __init__(self, data: Bitstream, *, salvage: bool = False) -> None:
        view = view_of(data)
        self.size = len(view)
        self.header, audio = read_header(view)
        tensor, tensor_bytes = view[audio.start :], len(audio)
        self._attachments = view[audio.stop : audio.stop + self.header.attachment_bytes]
        self._width = _offset_width(tensor_bytes)
        content_start = _INDEX + self.header.chunk_count * (self._width + CHECKSUM_BYTES)
        if content_start > tensor_bytes:
            raise BitstreamError(f"{DAMAGED_HEADER}: it claims more chunks than the file can hold")
        self._index = tensor[_INDEX:content_start]
        self._content = tensor[content_start:tensor_bytes]
        self._content_bytes = tensor_bytes - content_start
        weights = self._content[: self._start(0)]

        sound = len(tensor) >= content_start and checksum(weights) == tensor[CHECKSUM_BYTES:_INDEX]
        missing = tensor_bytes + self.header.attachment_bytes - len(tensor)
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
        entry_end = (index + 1) * (self._width + CHECKSUM_BYTES)
        start, stop = self._start(index), self._start(index + 1)
        stated = self._index[entry_end - CHECKSUM_BYTES : entry_end]
        in_file = start <= stop <= len(self._content)
        return in_file and _chunk_checksum(index, self._content[start:stop]) == stated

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

    def is_empty(self, index: int) -> bool:
        return self._start(index) >= self._start(index + 1)

    def payload(self, index: int) -> bytes:
        return bytes(self._content[self._start(index) : self._start(index + 1)])

    def attachments(self, damage: list[str] | None = None) -> Attachments:
        """What is damaged is refused, or else left out and named in `damage`."""
        if not self.header.attachment_bytes:
            return Attachments()
        return unpack_attachments(self._attachments, damage)

    def _start(self, index: int) -> int:
        if index == self.header.chunk_count:
            return self._content_bytes
        entry = index * (self._width + CHECKSUM_BYTES)
        return int.from_bytes(self._index[entry : entry + self._width], "little")


def _tensor_bytes(chunk_count: int, content_bytes: int) -> int:
    width = 1
    while (
        _offset_width(size := _INDEX + chunk_count * (width + CHECKSUM_BYTES) + content_bytes)
        > width
    ):
        width += 1
    return size


def _offset_width(tensor_bytes: int) -> int:
    return (tensor_bytes.bit_length() + 7) // 8


def _chunk_checksum(index: int, payload: bytes | memoryview) -> bytes:
    """Seeded by position, so that it also fails on an index entry that is zeroed or moved. The
    index then needs no checksum of its own, and damage to it costs only the chunks it touches."""
    return checksum(payload, index + 1)
