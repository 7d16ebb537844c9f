"""Vorbis comments and picture blocks, as FLAC and every codec in Ogg have them."""

import base64
import math
import re
import struct
import unicodedata
from collections.abc import Mapping
from typing import IO, Any

import mutagen
from mutagen import flac, oggflac, oggopus, oggspeex, oggtheora, oggvorbis

from neaf.codec.audio.tags.tag_set import TagSet
from neaf.spec.source import FRONT_COVER, Attachments, Chapter, Picture, values_of

MASK = "WAVEFORMATEXTENSIBLE_CHANNEL_MASK"
PICTURE = "METADATA_BLOCK_PICTURE"
_FIELDS = {"track": "TRACKNUMBER", "disc": "DISCNUMBER", "album_artist": "ALBUMARTIST"}
_NAMES = {field: name for name, field in _FIELDS.items()}
_OGG_KINDS = [
    *(oggvorbis.OggVorbis, oggopus.OggOpus, oggflac.OggFLAC),
    *(oggspeex.OggSpeex, oggtheora.OggTheora),
]
_CHAPTER = re.compile(r"CHAPTER\d+", re.IGNORECASE)
_TIME = re.compile(r"(\d{1,4}):(\d\d?):(\d\d?(?:\.\d+)?)")


def read_flac(file: IO[bytes]) -> TagSet:
    parsed: Any = flac.FLAC(file)
    return _read(parsed.tags, parsed.pictures)


def read_ogg(file: IO[bytes]) -> TagSet:
    parsed: Any = mutagen.File(file, options=_OGG_KINDS)
    return _read(parsed.tags, [])


def _read(comments: Any, blocks: list[Any]) -> TagSet:
    found = TagSet()
    for field, text in comments or ():
        found.add(_NAMES.get(field.upper(), field), [text])
    if comments and comments.vendor.startswith(("Lavf", "ffmpeg")) and not found.get("comment"):
        found.add("comment", found.pop("description"))  # FFmpeg writes a comment by that name
    for block in *blocks, *(flac.Picture(base64.b64decode(text)) for text in found.pop(PICTURE)):
        found.add_picture(block.data, block.type, block.desc, block.mime)
    for text in found.pop("COVERART"):
        found.add_picture(base64.b64decode(text), FRONT_COVER, "")
    found.pop("COVERARTMIME")
    for field in [*filter(_CHAPTER.fullmatch, found.tags)]:
        if time := _TIME.fullmatch(found.get(field)[0]):
            start = round(3600 * int(time[1]) + 60 * int(time[2]) + float(time[3]), 9)
            found.chapters.append(Chapter(start, math.inf, " ".join(found.pop(f"{field}NAME"))))
            found.pop(field)
    return found


def comments_of(tags: Mapping[str, str], attachments: Attachments) -> list[tuple[str, str]]:
    """Tags, chapters and the first loop, as fields and values."""
    comments = [
        (_legal(_FIELDS.get(name.lower(), name)), value)
        for name, text in tags.items()
        for value in values_of(text)
        if not (attachments.chapters and _CHAPTER.match(name))
    ]
    for number, chapter in enumerate(attachments.chapters, 1):
        minutes, milliseconds = divmod(math.floor(1000 * chapter.start + 0.5), 60_000)
        time = f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
        comments += (f"CHAPTER{number:03}", time), (f"CHAPTER{number:03}NAME", chapter.title)
    loop = next((marker for marker in attachments.markers if marker.loop == "forward"), None)
    if loop and loop.end is not None and "LOOPSTART" not in map(str.upper, tags):
        comments += ("LOOPSTART", str(loop.start)), ("LOOPLENGTH", str(loop.end + 1 - loop.start))
    return comments


def comment_block(comments: list[tuple[str, str]]) -> bytes:
    block: Any = flac.VCFLACDict()
    block.vendor = "neaf"
    block.extend(comments)
    return bytes(block.write())


def picture_block(picture: Picture) -> bytes:
    block: Any = flac.Picture()
    block.type, block.mime = picture.kind, picture.media_type
    block.desc, block.data = picture.description, picture.data
    if picture.data.startswith(b"\x89PNG") and len(picture.data) >= 24:  # icons must state theirs
        block.width, block.height = struct.unpack_from(">II", picture.data, 16)
    return bytes(block.write())


def _legal(name: str) -> str:
    """Printable ASCII without = and ~, and no name that has a meaning of its own."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    legal = re.sub(r"[^ -<>-}]", "_", "".join(letters))
    return f"_{legal}" if legal.upper() in ("", MASK, PICTURE, "COVERART") else legal
