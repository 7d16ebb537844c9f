"""What a file's framing says about its parts and its end, where FFmpeg misses it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

from neaf.codec.audio.window import Window

Order = Literal["little", "big"]
Chunk = tuple[bytes, range]  # its name, and where its body lies

# For each magic: where the file's size is stated, and in which byte order.
_SIZES: dict[bytes, tuple[slice, Order]] = {
    b"RIFF": (slice(4, 8), "little"),
    b"RIFX": (slice(4, 8), "big"),
    b"FORM": (slice(4, 8), "big"),
    b"RF64": (slice(20, 28), "little"),
    b"BW64": (slice(20, 28), "little"),
    b"riff": (slice(16, 24), "little"),
    b".snd": (slice(8, 12), "big"),
}
# What programs state when they write to a pipe and cannot know the size.
_PLACEHOLDERS = range(0x7EFF0000, 0x80010000), range(0xFFFF0000, 2**32), range(2**62, 2**64)
_CHUNK_NAME = re.compile(rb"[\w ]{4}")
_MAX_CHUNKS = 10_000
_STRAY_BYTES = 1024  # that may follow a file unremarked
_OGG_PAGE, _OGG_HEAD_BYTES, _OGG_FIRST_PAGE = b"OggS\0", 27, 2


@dataclass(frozen=True)
class Framing:
    """One stream of audio. A chained Ogg file has several, called links."""

    span: range
    is_cut: bool = False
    chunks: list[Chunk] = field(default_factory=list)
    order: Order = "little"
    uncounted: int = 0  # bytes past the stated end, as when a recorder dies
    # Makes a header count them. None if they are not audio; empty if FFmpeg has to be told.
    patches: Mapping[int, bytes] | None = None
    # The length of Ogg Vorbis audio that fits one page, which FFmpeg trims wrongly.
    lone_page_frames: int | None = None


def framings(file: Window) -> Iterator[Framing]:
    magic = file.at(0, 4)
    if magic == b"OggS":
        yield from _ogg_links(file)
    elif magic in _SIZES:
        yield _sized(file, magic)
    elif magic == b"caff":
        chunks = caf_chunks(file)
        yield Framing(_before_padding(file, chunks[-1][1].stop if chunks else file.size))
    else:
        yield Framing(range(file.size))


def caf_chunks(file: Window) -> list[Chunk]:
    chunks: list[Chunk] = []
    position = 8
    while _CHUNK_NAME.match(head := file.at(position, 12)) and len(chunks) < _MAX_CHUNKS:
        start = position + 12
        position = min(start + int.from_bytes(head[4:]), file.size)  # -1 is "to the end"
        chunks.append((head[:4], range(start, position)))
    return chunks


def stated_end(file: Window) -> int:
    """The size that the file's header claims, or 0."""
    head = file.at(0, 28)
    if head[:4] not in _SIZES:
        return 0
    place, order = _SIZES[head[:4]]
    stated = int.from_bytes(head[place], order)
    if not stated or any(stated in sizes for sizes in _PLACEHOLDERS):
        return 0
    return stated + {b"riff": 0, b".snd": int.from_bytes(head[4:8])}.get(head[:4], 8)


def _sized(file: Window, magic: bytes) -> Framing:
    order, end = _SIZES[magic][1], stated_end(file)
    # The stated size may or may not count the first 8 bytes and a last pad byte.
    framing = Framing(range(file.size), end > file.size + 9, order=order)
    if magic == b".snd":
        if end and (uncounted := _uncounted(file, end)):
            return replace(framing, uncounted=uncounted, patches={8: b"\xff" * 4})
        if not end:  # FFmpeg knows only one of the ways to state no size
            return replace(framing, patches={8: b"\xff" * 4})
        return replace(framing, span=_before_padding(file, end))
    chunks = [*islice(_chunks(file, magic, max(end, file.size)), _MAX_CHUNKS)]
    audio = next((body for name, body in chunks if name in (b"data", b"SSND")), None)
    if audio is None:
        return framing
    uncounted = _uncounted(file, chunks[-1][1].stop)
    if not uncounted:
        span = _before_padding(file, max(end, chunks[-1][1].stop)) if audio else framing.span
        return replace(framing, span=span, chunks=chunks)
    if chunks[-1][1] != audio and audio.stop + 1 < end:
        return replace(framing, chunks=chunks, uncounted=uncounted)
    size = file.size - audio.start
    patches: dict[int, bytes] | None = None
    if magic in (b"RIFF", b"RF64", b"BW64"):
        patches = {}
    elif magic == b"riff":
        patches = {audio.start - 8: (size + 24).to_bytes(8, order)}
    elif file.size < 2**32:
        patches = {4: (file.size - 8).to_bytes(4), audio.start - 4: size.to_bytes(4)}
    chunks = [chunk for chunk in chunks if chunk[1].start <= audio.start]
    uncounted = file.size - audio.stop if end else 0  # a pipe's header counts nothing
    return replace(framing, chunks=chunks, uncounted=uncounted, patches=patches)


def _chunks(file: Window, magic: bytes, end: int) -> Iterator[Chunk]:
    """Up to the first that is none. W64 has longer names and sizes, and counts them in."""
    is_w64 = magic == b"riff"
    position, head_bytes, width, alignment = (40, 24, 8, 8) if is_w64 else (12, 8, 4, 2)
    while len(head := file.at(position, head_bytes)) == head_bytes:
        name, start = head[:4], position + head_bytes
        size = int.from_bytes(head[-width:], _SIZES[magic][1])
        if name == b"data" and magic in (b"RF64", b"BW64"):
            size = int.from_bytes(file.at(28, 8), "little")
        stop = min(max(position + size, start) if is_w64 else start + size, 2**62)
        if name not in (b"data", b"SSND") and (stop > end or not _CHUNK_NAME.match(name)):
            return
        yield name, range(start, stop)
        is_unpadded = stop % 2 and not is_w64 and file.at(stop, 1).isalpha()
        position = stop if is_unpadded else stop + -stop % alignment


def _before_padding(file: Window, end: int) -> range:
    return range(min(end, file.size) if file.zeros_start(file.size) <= end else file.size)


def _uncounted(file: Window, end: int) -> int:
    is_padding = file.zeros_start(file.size) <= end
    return 0 if is_padding or file.size - end <= _STRAY_BYTES else file.size - end


def _ogg_links(file: Window) -> Iterator[Framing]:
    """FFmpeg would decode every link with the first one's codebooks, and trim none but the last."""
    start = stop = position = 0
    ends: list[int] = []  # the first two granule positions of audio
    was_first, is_cut = True, False

    def link() -> Framing:
        is_lone = len(ends) == 1 and not is_cut and file.at(start + 28, 7) == b"\1vorbis"
        return Framing(range(start, stop), is_cut, lone_page_frames=ends[0] if is_lone else None)

    while head := file.at(position, _OGG_HEAD_BYTES + 255):
        head = head.ljust(_OGG_HEAD_BYTES, b"\0")
        is_first = bool(head[5] & _OGG_FIRST_PAGE)
        if is_first and not was_first:
            yield link()
            start, ends = position, []
        segments = head[_OGG_HEAD_BYTES - 1]
        stop = position + _OGG_HEAD_BYTES + segments + sum(head[_OGG_HEAD_BYTES:][:segments])
        is_followed = file.at(stop, len(_OGG_PAGE)) == _OGG_PAGE
        position = stop if is_followed else file.find(_OGG_PAGE, position + 1)
        was_first, is_cut, stop = is_first, position < stop, min(stop, position)
        if (granule := int.from_bytes(head[6:14], "little", signed=True)) > 0 and len(ends) < 2:
            ends.append(granule)
    yield link()
