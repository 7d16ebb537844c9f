"""The tags that are part of a container. FFmpeg reads all of them a little: one value for a name.
mutagen reads some in full."""

import struct
from collections.abc import Callable, Mapping
from typing import IO, Any

from mutagen import MutagenError, asf, mp4

from neaf.codec.audio.framing import Framing
from neaf.codec.audio.tags import id3, markers, vorbis
from neaf.codec.audio.tags.tag_set import TagSet
from neaf.codec.audio.window import Window
from neaf.spec.limits import MAX_PICTURES_BYTES

# FFmpeg's names for the fields that may have several values, and for those that it passes over.
_MP4_NAMES = {
    **{"©nam": "title", "©ART": "artist", "aART": "album_artist", "©alb": "album"},
    **{"©wrt": "composer", "©gen": "genre", "©cmt": "comment", "©grp": "grouping"},
    **{"©lyr": "lyrics", "desc": "description", "cprt": "copyright", "tmpo": "bpm"},
    **{"©wrk": "work", "©mvn": "movementname", "©mvi": "movement", "©mvc": "movementtotal"},
}
_ASF_NAMES = {
    **{"Title": "title", "Author": "artist", "WM/AlbumArtist": "album_artist"},
    **{"WM/AlbumTitle": "album", "WM/Composer": "composer", "WM/Genre": "genre"},
}
_MARKER_CHUNKS = b"cue ", b"smpl", b"LIST", b"MARK", b"INST"
_MAX_TAG_SET_BYTES = 2 * MAX_PICTURES_BYTES
# mutagen wraps most faults of a damaged tag, and lets these through.
_PARSE_ERRORS = MutagenError, ValueError, LookupError, AttributeError, EOFError, struct.error
_FOREIGN = {
    "ID3v2": id3.read_id3v2,
    "ID3v1": id3.read_id3v1,
    "APE": id3.read_ape,
    "Lyrics3": id3.read_lyrics3,
}


def read_foreign_tags(kind: str, tag: Window, warnings: list[str]) -> TagSet:
    """An ID3, APE or Lyrics3 tag."""
    if tag.size > _MAX_TAG_SET_BYTES:
        warnings.append(f"the file's {kind} tag of {tag.size:,} bytes is left out")
        return TagSet()
    return _parsed(f"{kind} tag", lambda: _FOREIGN[kind](tag.at(0, tag.size)), warnings)


def read_native_tags(
    kind: str, file: Window, framing: Framing, seen: TagSet, warnings: list[str]
) -> list[TagSet]:
    """`kind` is FFmpeg's name for the container, and `seen` what the demuxer read of them."""
    file.seek(0)
    if kind in ("flac", "ogg"):
        try:
            found = (vorbis.read_flac if kind == "flac" else vorbis.read_ogg)(file)
        except _PARSE_ERRORS:  # mutagen also wants a sound end, where FFmpeg needs only the tags
            return [seen]
        found.chapters = found.chapters or seen.chapters  # from a cue sheet
        return [found]
    if kind in ("mov", "asf"):
        try:
            fields = _mp4_fields(file) if kind == "mov" else _asf_fields(file)
        except _PARSE_ERRORS:
            return [seen]
        for name, values in fields.items():
            if len(values) > len(seen.get(name)):
                seen.pop(name)
                seen.add(name, values)
    return [*_read_chunks(file, framing, seen, warnings), seen]


def _read_chunks(file: Window, framing: Framing, seen: TagSet, warnings: list[str]) -> list[TagSet]:
    sets, bodies = [], dict[bytes, bytes]()
    for name, span in framing.chunks:
        if name.lower() == b"id3 ":
            sets.append(read_foreign_tags("ID3v2", file.part(span), warnings))
        elif name in _MARKER_CHUNKS and len(span) <= _MAX_TAG_SET_BYTES:
            body = file.at(span.start, len(span))
            bodies |= {body[:4]: body[4:]} if name == b"LIST" else {name: body}
    if framing.chunks:
        seen.chapters = []  # FFmpeg makes them of cue points
    if bodies:
        is_aiff = file.at(0, 4) == b"FORM"
        sets.append(_parsed("markers", lambda: _markers(bodies, framing, is_aiff), warnings))
    return sets


def _markers(bodies: Mapping[bytes, bytes], framing: Framing, is_aiff: bool) -> TagSet:
    if is_aiff:
        return markers.read_aiff_markers(bodies)
    return markers.read_wav_markers(bodies, "<" if framing.order == "little" else ">")


def _parsed(what: str, read: Callable[[], TagSet], warnings: list[str]) -> TagSet:
    try:
        return read()
    except _PARSE_ERRORS:
        warnings.append(f"the file's {what} could not be read")
        return TagSet()


def _mp4_fields(file: IO[bytes]) -> dict[str, list[str]]:
    parsed: Any = mp4.MP4(file)
    fields = {}
    for key, values in (parsed.tags or {}).items():
        if key in _MP4_NAMES:
            fields[_MP4_NAMES[key]] = [*map(str, values)]
        elif key.startswith("----:"):
            texts = (value for value in values if value.dataformat == mp4.AtomDataType.UTF8)
            fields[key.split(":", 2)[2]] = [text.decode(errors="replace") for text in texts]
    return fields


def _asf_fields(file: IO[bytes]) -> dict[str, list[str]]:
    parsed: Any = asf.ASF(file)
    fields: dict[str, list[str]] = {}
    for key, value in parsed.tags:
        if key in _ASF_NAMES:
            values = fields.setdefault(_ASF_NAMES[key], [])
            values += {str(value)} - {*values}
    return fields
