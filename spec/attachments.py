"""Pictures, chapters and markers as the bitstream's second tensor. See docs/container.md."""

import json
import re
from dataclasses import astuple
from typing import Any, get_args
from zlib import crc32

from neaf.spec import limits
from neaf.spec.errors import BitstreamError, LimitError, OptionError
from neaf.spec.header import checksum, compact
from neaf.spec.source import PICTURE_KINDS, Attachments, Chapter, Loop, Marker, Picture

MEDIA_TYPE = re.compile(r"[!-~]{1,100}")
_LENGTH, _CHECKSUM = slice(0, 4), slice(4, 8)
_SURROGATE = re.compile("[\ud800-\udfff]")


def check_attachments(attachments: Attachments) -> None:
    pictures, chapters, markers = attachments.pictures, attachments.chapters, attachments.markers
    _check_picture_count(len(pictures))
    if max(len(chapters), len(markers)) > limits.MAX_MARKS:
        raise LimitError(f"the limit is {limits.MAX_MARKS:,} chapters, and as many markers")
    if not all(map(_is_picture, pictures)):
        raise OptionError("a picture must be a Picture with a kind from 0 to 20 and a media type")
    if not all(map(is_chapter, chapters)):
        raise OptionError("a chapter must be a Chapter with 0 <= start <= end, in seconds")
    if not all(map(is_marker, markers)):
        raise OptionError("a marker must be a Marker with 0 <= start <= end, in whole frames")
    note = attachments.root_note
    if note is not None and not (type(note) in (int, float) and 0 <= note < 128):
        raise OptionError("the root note must be a MIDI note, from 0 and under 128")
    sizes = [picture.size for picture in pictures]
    if max(sizes, default=0) > limits.MAX_PICTURE_BYTES or sum(sizes) > limits.MAX_PICTURES_BYTES:
        raise LimitError(
            f"the limit is {limits.MAX_PICTURE_BYTES:,} bytes for a picture, and"
            f" {limits.MAX_PICTURES_BYTES:,} for all"
        )
    labels = [picture.description for picture in pictures] + [each.title for each in chapters]
    for label in *labels, *(text for each in markers for text in (each.label, each.note)):
        if not isinstance(label, str) or _SURROGATE.search(label):
            raise OptionError("titles, labels and descriptions must be valid Unicode text")
        if len(label) > limits.MAX_LABEL_CHARS:
            raise LimitError(f"a label is past the limit of {limits.MAX_LABEL_CHARS:,} characters")
    if len(_directory(attachments)) > limits.MAX_DIRECTORY_BYTES:
        raise LimitError(
            f"chapters and markers take more than the limit of {limits.MAX_DIRECTORY_BYTES:,} bytes"
        )


def is_chapter(chapter: object) -> bool:
    return (
        isinstance(chapter, Chapter)
        and all(isinstance(time, int | float) for time in (chapter.start, chapter.end))
        and 0 <= chapter.start <= chapter.end <= limits.MAX_DURATION_S
    )


def is_marker(marker: object) -> bool:
    if not isinstance(marker, Marker):
        return False
    end = marker.start if marker.end is None else marker.end
    return (
        {type(marker.start), type(end), type(marker.plays)} == {int}
        and 0 <= marker.start <= end <= limits.MAX_SAMPLES
        and 0 <= marker.plays < 2**32
        and (marker.loop is None or (marker.loop in get_args(Loop) and marker.end is not None))
    )


def pack_attachments(attachments: Attachments) -> bytes:
    """No bytes if there are none."""
    if attachments == Attachments():
        return b""
    check_attachments(attachments)
    directory = _directory(attachments)
    images = (picture.data for picture in attachments.pictures)
    return b"".join([len(directory).to_bytes(4, "little"), checksum(directory), directory, *images])


def unpack_attachments(tensor: memoryview, damage: list[str] | None = None) -> Attachments:
    """What is damaged is refused, or else left out and named in `damage`."""
    lost: list[str] = []
    try:
        attachments = _unpack(tensor, lost)
    except (ValueError, TypeError, LookupError, RecursionError, OptionError):
        attachments, lost = Attachments(), ["list of pictures, chapters and markers"]
    found = [f"the bitstream's {part} is damaged" for part in lost]
    if damage is not None:
        damage += found
    elif found:
        raise BitstreamError(f"{found[0]}; salvage decodes the audio without it")
    return attachments


def _unpack(tensor: memoryview, lost: list[str]) -> Attachments:
    length = int.from_bytes(tensor[_LENGTH], "little")
    position = _CHECKSUM.stop + length
    text = tensor[_CHECKSUM.stop : position]
    if length > limits.MAX_DIRECTORY_BYTES or checksum(text) != tensor[_CHECKSUM]:
        raise ValueError("the directory is damaged")
    directory = json.loads(bytes(text))
    _check_picture_count(len(directory["pictures"]))
    pictures = []
    for number, (kind, media_type, description, size, crc) in enumerate(directory["pictures"], 1):
        if not 0 <= size <= limits.MAX_PICTURE_BYTES:
            raise ValueError("no picture has this size")
        data, position = tensor[position : position + size], position + size
        if len(data) == size and crc32(data) == crc:
            pictures.append(Picture(bytes(data), kind, description, media_type))
        else:
            lost.append(f"picture {number}")
    attachments = Attachments(
        tuple(pictures),
        tuple(Chapter(*row) for row in directory["chapters"]),
        tuple(Marker(*row) for row in directory["markers"]),
        directory["root_note"],
    )
    check_attachments(attachments)
    return attachments


def _directory(attachments: Attachments) -> bytes:
    directory: dict[str, Any] = {
        "pictures": [
            [each.kind, each.media_type, each.description, each.size, crc32(each.data)]
            for each in attachments.pictures
        ],
        "chapters": [*map(astuple, attachments.chapters)],
        "markers": [*map(astuple, attachments.markers)],
        "root_note": attachments.root_note,
    }
    return compact(directory).encode()


def _check_picture_count(count: int) -> None:
    if count > limits.MAX_PICTURES:
        raise LimitError(f"there are more than the limit of {limits.MAX_PICTURES} pictures")


def _is_picture(picture: object) -> bool:
    return (
        isinstance(picture, Picture)
        and type(picture.kind) is int
        and picture.kind in PICTURE_KINDS
        and isinstance(picture.media_type, str)
        and MEDIA_TYPE.fullmatch(picture.media_type) is not None
    )
