"""What a file's framing says about its end, where FFmpeg misses it."""

import io
import re
import struct
from functools import partial
from typing import IO, Literal

# For each magic: where the file's size is stated, and in which byte order.
_SIZES: dict[bytes, tuple[slice, Literal["little", "big"]]] = {
    b"RIFF": (slice(4, 8), "little"),
    b"RIFX": (slice(4, 8), "big"),
    b"FORM": (slice(4, 8), "big"),
    b"RF64": (slice(20, 28), "little"),
    b"riff": (slice(16, 24), "little"),
    b".snd": (slice(8, 12), "big"),
}
# What programs state when they write to a pipe and cannot know the size.
_PLACEHOLDERS = range(0x7EFF0000, 0x80010000), range(0xFFFF0000, 2**32), range(2**62, 2**64)
# What taggers append without mending the stated size, and how much else may follow unremarked.
_APPENDED = re.compile(rb"ID3|id3 |LIST|APETAGEX")
_STRAY_BYTES = 1024
_OGG_PAGE_BYTES = 65_307  # at most
_OGG_HEAD_BYTES = 27
_MP3_FRAME = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_APE_FOOTER = struct.Struct("<8s4xI4xI8x")  # magic, size without the header, flags
_ID3V1_BYTES = 128


def lone_vorbis_page_frames(file: IO[bytes]) -> int | None:
    """The length of an Ogg Vorbis clip whose audio fits one page, which FFmpeg trims wrongly."""
    file.seek(0)
    data = file.read(2 * _OGG_PAGE_BYTES)
    if not data.startswith(b"OggS") or data[28:35] != b"\1vorbis" or file.read(1):
        return None
    granules = re.findall(rb"OggS\0.(.{8})", data, re.DOTALL)
    ends = [end for each in granules if (end := int.from_bytes(each, "little", signed=True)) > 0]
    return ends[0] if len(ends) == 1 else None


def ape_tag_of_mp3(file: IO[bytes]) -> range:
    """Where it lies. FFmpeg takes a large one, as with cover art, for more of the audio."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(10)
    id3_bytes = 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    start = file.seek(id3_bytes if head.startswith(b"ID3") else 0)
    if _MP3_FRAME.match(file.read(2)):
        for end in size, size - _ID3V1_BYTES:
            file.seek(max(end - _APE_FOOTER.size, 0))
            footer = file.read(_APE_FOOTER.size).ljust(_APE_FOOTER.size)
            magic, length, flags = _APE_FOOTER.unpack(footer)
            length += _APE_FOOTER.size * (flags >> 31)
            if magic == b"APETAGEX" and length < end - start:
                return range(end - length, end)
    return range(0)


def is_truncated(file: IO[bytes]) -> bool:
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(28)
    if head.startswith(b"OggS"):
        file.seek(max(size - _OGG_PAGE_BYTES, 0))
        tail = file.read()
        page = tail[tail.rfind(b"OggS\0") :].ljust(_OGG_HEAD_BYTES, b"\xff")
        segments = page[_OGG_HEAD_BYTES - 1]
        body = page[_OGG_HEAD_BYTES:]
        return len(body) < segments + sum(body[:segments])
    # The stated size may or may not count the first 8 bytes and a last pad byte.
    return _stated_size(head) > size + 1


def uncounted_bytes(file: IO[bytes]) -> int:
    """The audio past the stated size, as when a recorder dies or a WAV outgrows 4 GiB."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    end = _stated_size(file.read(28)) + 8
    if end == 8 or size - end <= _STRAY_BYTES:
        return 0
    file.seek(end)
    if _APPENDED.search(file.read(16)):
        return 0
    is_padding = not any(block.strip(b"\0") for block in iter(partial(file.read, 2**16), b""))
    return 0 if is_padding else size - end


def _stated_size(head: bytes) -> int:
    """0 if the file states none."""
    if head[:4] not in _SIZES:
        return 0
    place, order = _SIZES[head[:4]]
    stated = int.from_bytes(head[place], order)
    return 0 if any(stated in sizes for sizes in _PLACEHOLDERS) else stated
