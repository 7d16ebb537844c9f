"""Ogg Vorbis as a stream.

libsndfile encodes, as PyAV ships without libvorbis. It knows only a few tags, so the comment packet
is swapped here. Repacking with FFmpeg instead gets the length of short clips wrong.
"""

import base64
import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import soundfile

from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags.vorbis import PICTURE, comment_block, comments_of, picture_block

_COMPRESSION = 0.4  # Vorbis quality 6, so that this second lossy step adds little
# Vorbis puts the centre second and LFE last. These are WAV's channels in that order.
_ORDERS = {
    3: [0, 2, 1],
    5: [0, 2, 1, 3, 4],
    6: [0, 2, 1, 4, 5, 3],
    7: [0, 2, 1, 5, 6, 4, 3],
    8: [0, 2, 1, 6, 7, 4, 5, 3],
}
# At these rates libvorbis takes six channels for 5.1 and keeps only the bass of one. A stream
# decodes alike under any rate, so it is made for another and then relabelled.
_SURROUND_RATES_HZ, _FULL_BAND_RATE_HZ = range(40_000, 70_001), 39_999
_PAGE_HEAD = struct.Struct("<5sBqIIIB")  # magic, flags, granule, serial, number, checksum, segments
_FULL = 255  # bytes in a segment, and segments in a page; a shorter segment ends a packet
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


class _Page(NamedTuple):
    flags: int
    granule: int
    segments: list[bytes]


def write_ogg(blocks: Iterable[Samples], source: Source) -> Iterator[bytes]:
    """`source` describes the blocks, whose channels are in WAV's order."""
    rate, channels = source.rate, source.channels
    tuned_rate = _FULL_BAND_RATE_HZ if channels == 6 and rate in _SURROUND_RATES_HZ else rate
    pages = chain.from_iterable(map(_split_pages, _encode(blocks, tuned_rate, channels)))
    identity = next(pages)
    (packet,) = identity.segments
    identity.segments[0] = packet[:12] + struct.pack("<I", rate) + packet[16:]
    headers: list[bytes] = []  # the comment packet, then the codebooks
    while len(ends := [at for at, segment in enumerate(headers) if len(segment) < _FULL]) < 2:
        headers += next(pages).segments
    tagged = chain(_paginate(_comment_segments(source)), _paginate(headers[ends[0] + 1 :]))
    serial = zlib.crc32(packet)
    for number, page in enumerate(chain([identity], tagged, pages)):
        yield _page_bytes(page, serial, number)


def _encode(blocks: Iterable[Samples], rate: int, channels: int) -> Iterator[bytes]:
    """Runs of whole pages."""
    written = io.BytesIO()
    with soundfile.SoundFile(
        written, "w", rate, channels, "VORBIS", format="OGG", compression_level=_COMPRESSION
    ) as sound:
        for block in blocks:
            sound.write(block[:, _ORDERS.get(channels, slice(None))].clip(-1, 1))
            yield written.getvalue()
            written.seek(0)
            written.truncate()
    yield written.getvalue()


def _split_pages(data: bytes) -> Iterator[_Page]:
    file = io.BytesIO(data)
    while head := file.read(_PAGE_HEAD.size):
        _, flags, granule, *_, count = _PAGE_HEAD.unpack(head)
        yield _Page(flags, granule, [file.read(size) for size in file.read(count)])


def _comment_segments(source: Source) -> list[bytes]:
    comments = comments_of(source.tags, source.attachments)
    for picture in source.attachments.pictures:
        comments.append((PICTURE, base64.b64encode(picture_block(picture)).decode()))
    packet = b"\3vorbis" + comment_block(comments) + b"\1"
    return [packet[start : start + _FULL] for start in range(0, len(packet) + 1, _FULL)]


def _paginate(packet: list[bytes]) -> Iterator[_Page]:
    for start in range(0, len(packet), _FULL):
        is_continued, is_unfinished = start > 0, start + _FULL < len(packet)
        yield _Page(is_continued, -is_unfinished, packet[start : start + _FULL])


def _page_bytes(page: _Page, serial: int, number: int) -> bytes:
    flags, granule, segments = page
    head = _PAGE_HEAD.pack(b"OggS\0", flags, granule, serial, number, 0, len(segments))
    data = b"".join([head, bytes(map(len, segments)), *segments])
    # Ogg's CRC is zlib's with every bit mirrored, and no inversion before or after.
    mirrored = zlib.crc32(data.translate(_MIRRORED), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return data[:22] + mirrored.to_bytes(4, "big").translate(_MIRRORED) + data[26:]
