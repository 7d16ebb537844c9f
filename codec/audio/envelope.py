"""The tags and padding that programs put before and after a file of any format.

They are peeled off before a demuxer sees the file, so they cannot change the audio.
"""

import re
from typing import NamedTuple

from neaf.codec.audio.framing import stated_end
from neaf.codec.audio.window import Window

_ID3V2 = re.compile(rb"ID3[\2-\4]\0[\0\x10\x20\x40\x50\x60\x70\x80-\xf0][\0-\x7f]{4}")
_ID3V2_HEAD, _ID3V1, _ID3V1_EXTRA, _APE_HEAD = 10, 128, 227, 32
_ID3V2_SEARCH_BYTES = 2**25  # from the end, for a tag that has no footer
_LYRICS3 = re.compile(rb"(\d{6})LYRICS200")
_LEAST_PADDING = 8  # some formats start with a few zeros
# MP4 and MPEG start with zeros of their own: what follows those, and its offset in the file.
_AFTER_OWN_ZEROS = (re.compile(rb"ftyp|moov|mdat|free|wide|skip"), 4), (re.compile(rb"\x01\xba"), 2)
_MAX_TAGS = 64  # at either end


class Tag(NamedTuple):
    kind: str
    span: range


def peel(file: Window) -> tuple[Window, list[Tag]]:
    """The file proper, and the tags around it. Zeros right after it stay, as they may be audio."""
    tags: list[Tag] = []
    start = _after_padding(file, 0) if file.zeros_end(0) >= _LEAST_PADDING else 0
    while len(tags) < _MAX_TAGS and (tag := _tag_from(file, start)):
        tags.append(tag)
        start = _after_padding(file, tag.span.stop)
    # What a header counts is the file's own, such as a WAV's ID3 chunk or samples that spell TAG.
    own_end = start + stated_end(file.part(range(start, file.size)))
    floor, stop = own_end if own_end <= file.size else start, file.size
    for _ in range(_MAX_TAGS):
        if not (tag := _tag_until(file, floor, stop)):
            break
        tags.append(tag)
        stop = tag.span.start
        if file.at(stop - 8, 4).lower() == b"id3 ":  # a chunk that the header does not count
            stop -= 8
    return file.part(range(start, stop)), tags


def _after_padding(file: Window, start: int) -> int:
    stop = file.zeros_end(start)
    for mark, offset in _AFTER_OWN_ZEROS:
        if (found := mark.search(file.at(stop, 8))) and found.start() <= offset:
            return max(stop + found.start() - offset, start)
    return stop


def _tag_from(file: Window, start: int) -> Tag | None:
    head = file.at(start, _APE_HEAD)
    if _ID3V2.match(head):
        return Tag("ID3v2", range(start, start + _id3v2_bytes(head)))
    if head.startswith(b"APETAGEX"):
        return Tag("APE", range(start, start + _APE_HEAD + int.from_bytes(head[12:16], "little")))
    return Tag("ID3v1", range(start, start + _ID3V1)) if head.startswith(b"TAG") else None


def _tag_until(file: Window, floor: int, stop: int) -> Tag | None:
    """The last tag, if only zeros follow it. A tag may itself end with zeros."""
    if stop <= floor:
        return None
    end = file.zeros_start(stop)
    base = max(end - _ID3V1, floor)
    tail = file.at(base, min(end + _APE_HEAD, stop) - base)
    if (at := tail.rfind(b"APETAGEX")) >= 0 and end <= base + at + _APE_HEAD <= stop:
        footer, last = tail[at:], base + at + _APE_HEAD
        first = last - int.from_bytes(footer[12:16], "little") - _APE_HEAD * (footer[23] >> 7)
        if floor <= first < last:
            return Tag("APE", range(first, last))
    if (found := _LYRICS3.fullmatch(tail[: end - base][-15:])) is not None:
        first = end - 15 - int(found[1])
        if first >= floor and file.at(first, 11) == b"LYRICSBEGIN":
            return Tag("Lyrics3", range(first, end))
    first = stop - _ID3V1
    if file.at(first, 3) != b"TAG" or file.at(first - 3, 8) == b"APETAGEX":
        first = base + tail.find(b"TAG") if end < stop and b"TAG" in tail else -1
    if floor <= first <= stop - _ID3V1:
        has_extra = first - _ID3V1_EXTRA >= floor and file.at(first - _ID3V1_EXTRA, 4) == b"TAG+"
        return Tag("ID3v1", range(first - _ID3V1_EXTRA * has_extra, first + _ID3V1))
    base = max(end - _ID3V2_SEARCH_BYTES, floor)
    for found in _ID3V2.finditer(file.at(base, min(end + _ID3V2_HEAD, stop) - base)):
        first = base + found.start()
        if end <= (last := first + _id3v2_bytes(found[0])) <= stop:
            return Tag("ID3v2", range(first, last))
    return None


def _id3v2_bytes(head: bytes) -> int:
    size = sum(byte << 7 * place for place, byte in enumerate(head[9:5:-1]))
    has_footer = head[3] == 4 and head[5] & 0x10
    return size + _ID3V2_HEAD * (2 if has_footer else 1)
