"""Which of the decoded frames are the recording. Encoders add some at either end, and FFmpeg
leaves those in for some of the ways in which a file can say so."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

import av
import numpy as np

from neaf.codec.audio.framing import caf_chunks
from neaf.codec.audio.window import Window

_ITUNSMPB = re.compile(r"\s*\w+ +([\da-f]{1,8}) +[\da-f]+ +([\da-f]{1,16})\b", re.IGNORECASE)
_MAX_PADDING = 8192  # frames; a tag that leaves more describes some earlier file
_MP3_DECODER_DELAY = 529
_MP3_LEAST_DELAY = 528 + _MP3_DECODER_DELAY
_MAX_BOXES = 10_000


@dataclass(frozen=True)
class Trim:
    start: int = 0
    length: int | None = None
    is_hearsay: bool = False  # from a tag, which a converter may have copied from another file

    def kept(self, decoded: int) -> range:
        stop = decoded if self.length is None else self.start + self.length
        if self.is_hearsay and not -_MP3_DECODER_DELAY <= decoded - stop <= _MAX_PADDING:
            return range(decoded)
        return range(min(self.start, decoded), min(stop, decoded))


def has_short_wma_delay(stream: av.AudioStream) -> bool:
    """FFmpeg's decoder drops two frames, as Microsoft's encoder asks. FFmpeg's own encoder, known
    by using none of WMA's options, delays the audio by only one."""
    codec = stream.codec_context
    options = {"wmav1": slice(2, 4), "wmav2": slice(4, 6)}.get(codec.name)
    return options is not None and (codec.extradata or b"")[options] == b"\1\0"


def trim_of(
    kind: str, file: Window, stream: av.AudioStream, first: av.AudioFrame, itunsmpb: str
) -> Trim:
    """`first` is the first decoded frame, and `itunsmpb` that tag's text, if there is one."""
    if has_short_wma_delay(stream):
        return Trim(first.samples)
    stated = _ITUNSMPB.match(itunsmpb)
    delay, length = (int(stated[1], 16), int(stated[2], 16)) if stated else (0, 0)
    if kind == "mov":
        return _mp4_trim(file, stream, first, length)
    if kind == "caf":
        return _caf_trim(file)
    if length and (kind == "aac" or (kind == "mp3" and not stream.start_time)):
        # iTunes counts only the encoder's delay, and some taggers the decoder's too.
        delay += _MP3_DECODER_DELAY * (kind == "mp3" and delay < _MP3_LEAST_DELAY)
        return Trim(delay, length, is_hearsay=True)
    return Trim()


def _caf_trim(file: Window) -> Trim:
    for name, body in caf_chunks(file):
        if name == b"pakt" and len(table := file.at(body.start, 24)) == 24:
            length, delay = struct.unpack(">8xQI4x", table)
            return Trim(delay, length, is_hearsay=True)
    return Trim()


def _mp4_trim(file: Window, stream: av.AudioStream, first: av.AudioFrame, tagged: int) -> Trim:
    """FFmpeg has dropped the start already, whether an edit list or iTunSMPB states it."""
    try:
        movie = next(_boxes(file, range(file.size), b"moov"))
        track = next(
            each
            for each in _boxes(file, movie, b"trak")
            if _after_times(_body(file, each, b"tkhd")) == stream.id
        )
        tick_s = Fraction(1, _after_times(_body(file, movie, b"mvhd")))
        edits = _edits(_body(file, track, b"edts", b"elst"))
        table = _body(file, track, b"mdia", b"minf", b"stbl", b"stts")[8:]
        counts, durations = np.frombuffer(table, ">u4").reshape(-1, 2).T.astype(np.float64)
    except (StopIteration, ValueError, ZeroDivisionError, struct.error):
        return Trim()
    if len(edits) > 1 or not stream.time_base:
        return Trim()
    is_fragmented = any(_boxes(file, movie, b"mvex"))
    media = (stream.duration or 0) if is_fragmented else int(counts @ durations)
    ticks, start = edits[0] if edits else (0, 0 if is_fragmented else first.pts or 0)
    length_s = (media - start) * stream.time_base
    # The movie's clock is mostly coarser than the track's, so an edit counts if it differs more.
    is_edited = 0 < ticks * tick_s <= length_s - tick_s
    length = round((ticks * tick_s if is_edited else length_s) * first.rate)
    for scale in 1, stream.time_base * first.rate:  # HE-AAC may count at half its rate
        if tagged and 0 <= length - tagged * scale <= _MAX_PADDING:
            return Trim(0, round(tagged * scale))
    return Trim(0, length, is_hearsay=is_fragmented or not is_edited) if length > 0 else Trim()


def _edits(body: bytes) -> list[tuple[int, int]]:
    """Each edit's length on the movie's clock and start on the track's, but for the empty ones."""
    rows = struct.iter_unpack(">Qq4x" if body[:1] == b"\1" else ">Ii4x", body[8:])
    return [(ticks, start) for ticks, start in rows if start >= 0]


def _after_times(body: bytes) -> int:
    """The number that follows a header's two dates: a track's id, or the movie's clock rate."""
    number: int = struct.unpack_from(">I", body, 20 if body[:1] == b"\1" else 12)[0]
    return number


def _body(file: Window, span: range, *path: bytes) -> bytes:
    for name in path:
        span = next(_boxes(file, span, name), range(0))
    return file.at(span.start, len(span))


def _boxes(file: Window, span: range, wanted: bytes) -> Iterator[range]:
    position = span.start
    for _ in range(_MAX_BOXES):
        if position + 8 > span.stop:
            return
        head = file.at(position, 16)
        size, head_bytes = int.from_bytes(head[:4]), 8
        if size == 1:
            size, head_bytes = int.from_bytes(head[8:]), 16
        stop = min(position + size, span.stop) if size >= head_bytes else span.stop
        if head[4:8] == wanted:
            yield range(position + head_bytes, stop)
        position = stop
