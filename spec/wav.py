"""WAV headers. With the length known beforehand, a WAV can stream to a pipe or a socket."""

import re
import struct
from collections.abc import Mapping

from neaf.spec.options import SampleFormat

SAMPLE_BYTES: dict[SampleFormat, int] = {"s16": 2, "s24": 3, "f32": 4}

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE
_GUID_TAIL = bytes.fromhex("000000001000800000aa00389b71")
_SEE_DS64 = 0xFFFFFFFF
_INFO_IDS = {
    "album": "IPRD",
    "artist": "IART",
    "comment": "ICMT",
    "copyright": "ICOP",
    "date": "ICRD",
    "encoded_by": "ITCH",
    "genre": "IGNR",
    "language": "ILNG",
    "title": "INAM",
    "track": "IPRT",
}


def wav_header(
    rate: int,
    channels: int,
    frames: int,
    sample_format: SampleFormat,
    *,
    speaker_mask: int | None = None,
    tags: Mapping[str, str] | None = None,
    chunks: bytes = b"",
) -> bytes:
    """All that precedes the samples; RF64 past 4 GiB. An odd size of data needs a zero after it.

    A `speaker_mask` of 0 is unassigned, and None the usual. `chunks` are any others, ready made.
    """
    width = SAMPLE_BYTES[sample_format]
    frame_bytes = channels * width
    data_bytes = frames * frame_bytes
    coding = _FLOAT if sample_format == "f32" else _PCM
    shape = struct.pack("<HIIHH", channels, rate, rate * frame_bytes, frame_bytes, 8 * width)
    if channels > 2 or speaker_mask is not None:
        extension = struct.pack("<HHIH", 22, 8 * width, speaker_mask or 0, coding) + _GUID_TAIL
        coding = _EXTENSIBLE
    else:
        extension = b"" if coding == _PCM else b"\0\0"
    others, chunks = chunks, riff_chunk("fmt ", struct.pack("<H", coding) + shape + extension)
    if sample_format == "f32":
        chunks += riff_chunk("fact", struct.pack("<I", min(frames, _SEE_DS64)))
    chunks += _info(tags or {}) + others
    riff_bytes = 4 + len(chunks) + 8 + data_bytes + data_bytes % 2
    magic = b"RIFF"
    if riff_bytes >= _SEE_DS64:
        ds64 = riff_chunk("ds64", struct.pack("<QQQI", riff_bytes + 36, data_bytes, frames, 0))
        magic, chunks, riff_bytes, data_bytes = b"RF64", ds64 + chunks, _SEE_DS64, _SEE_DS64
    return struct.pack(
        f"<4sI4s{len(chunks)}s4sI", magic, riff_bytes, b"WAVE", chunks, b"data", data_bytes
    )


def info_id(name: str) -> str | None:
    """A tag's place in a LIST INFO chunk, if it has one or came from one."""
    code = _INFO_IDS.get(name.lower(), name)
    return code if re.fullmatch("I[A-Z0-9]{3}", code) else None


def _info(tags: Mapping[str, str]) -> bytes:
    entries = b""
    for name, text in tags.items():
        if code := info_id(name):
            entries += riff_chunk(code, text.replace("\0", " ").encode() + b"\0")
    return entries and riff_chunk("LIST", b"INFO" + entries)


def riff_chunk(name: str, body: bytes) -> bytes:
    return name.encode() + struct.pack("<I", len(body)) + body + bytes(len(body) % 2)
