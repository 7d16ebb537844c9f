"""ID3 and APE tags, which any file may carry. WAV output has its fuller tags as ID3."""

import io
import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import mutagen.apev2
import mutagen.id3

from neaf.codec.audio.tags.tag_set import TagSet, as_text
from neaf.spec.source import Attachments, Chapter, values_of

id3: Any = mutagen.id3  # its frames get their fields at run time

_NAMES = {
    **{"TALB": "album", "TCOM": "composer", "TCON": "genre", "TCOP": "copyright"},
    **{"TENC": "encoded_by", "TIT1": "grouping", "TIT2": "title", "TLAN": "language"},
    **{"TPE1": "artist", "TPE2": "album_artist", "TPE3": "performer", "TPOS": "disc"},
    **{"TPUB": "publisher", "TRCK": "track", "TSSE": "encoder", "TCMP": "compilation"},
    **{"TDRC": "date", "TDEN": "creation_time", "TSOA": "album-sort", "TSOP": "artist-sort"},
    **{"TSOT": "title-sort"},
}
_FRAME_IDS = {name: frame_id for frame_id, name in _NAMES.items()}
# Of use only to the program that wrote them, or only with the old encoding.
_PRIVATE_FRAMES = {"PRIV", "CTOC", "MLLT", "ASPI", "SEEK", "RBUF", "MCDI"}
_APE_NAMES = {
    **{name: name for name in (*_FRAME_IDS, "comment", "lyrics")},
    **{"year": "date", "album artist": "album_artist", "albumartist": "album_artist"},
}
_APE_PICTURE_KINDS = {"cover art (front)": 3, "cover art (back)": 4}
_LYRICS3_NAMES = {
    **{b"LYR": "lyrics", b"INF": "comment", b"AUT": "lyricist"},
    **{b"EAL": "album", b"EAR": "artist", b"ETT": "title"},
}
_HEAD_BYTES = 10
_MAX_CONTENTS = 255  # entries in a table of contents


def read_id3v2(data: bytes) -> TagSet:
    return _read_frames(id3.ID3(io.BytesIO(data), load_v1=False).values())


def read_id3v1(data: bytes) -> TagSet:
    frames = id3.ParseID3v1(data[-128:]) or {}
    if "COMM" in frames:
        frames["COMM"].desc = ""
    return _read_frames(frames.values())


def read_ape(data: bytes) -> TagSet:
    found = TagSet()
    items: Any = mutagen.apev2.APEv2(io.BytesIO(data))
    for name, item in items.items():
        if item.kind != mutagen.apev2.BINARY:
            found.add(_APE_NAMES.get(name.lower(), name), str(item).split("\0"))
        elif name.lower().startswith("cover art"):
            image = item.value.partition(b"\0")[2]  # after its file name
            found.add_picture(image, _APE_PICTURE_KINDS.get(name.lower(), 0), "")
        else:
            found.unread.append(name)
    return found


def read_lyrics3(data: bytes) -> TagSet:
    """Each field is three letters, a size of five digits and its text."""
    found, file = TagSet(), io.BytesIO(data[len("LYRICSBEGIN") : -len("000000LYRICS200")])
    while name := file.read(3):
        text = as_text(file.read(int(file.read(5))))
        if name in _LYRICS3_NAMES:
            found.add(_LYRICS3_NAMES[name], [text])
    return found


def _read_frames(frames: Iterable[Any]) -> TagSet:
    found = TagSet()
    for frame in frames:
        kind, description = frame.FrameID, getattr(frame, "desc", "")
        if kind == "APIC":
            found.add_picture(frame.data, frame.type, description.rstrip(" "), frame.mime)
        elif kind == "CHAP":
            title = " ".join(_read_frames(frame.sub_frames.getall("TIT2")).get("title"))
            found.chapters.append(Chapter(frame.start_time / 1000, frame.end_time / 1000, title))
        elif kind == "USLT":
            found.add(f"lyrics-{description}".rstrip("-"), _texts(frame, [frame.text]))
        elif isinstance(frame, id3.TextFrame):
            name = description or ("comment" if kind == "COMM" else _NAMES.get(kind, kind))
            found.add(name, _texts(frame, frame.genres if kind == "TCON" else frame.text))
        elif isinstance(frame, id3.UrlFrame):
            found.add(description or kind, [frame.url])
        elif isinstance(frame, id3.PairedTextFrame):
            found.add(kind, map(": ".join, frame.people))
        elif kind == "POPM":
            found.add(kind, [str(frame.rating)])
        elif kind == "UFID" and frame.data.isascii():
            found.add(frame.owner, [frame.data.decode()])
        elif kind not in _PRIVATE_FRAMES:
            found.unread.append(kind)
    return found


def _texts(frame: Any, values: Iterable[object]) -> Iterator[str]:
    for value in values:
        text = str(value).replace(" ", "T") if isinstance(value, id3.ID3TimeStamp) else str(value)
        is_unlabelled = frame.encoding == id3.Encoding.LATIN1 and max(text, default="") <= "\xff"
        yield as_text(text.encode("latin-1")) if is_unlabelled else text


def write_id3v2(tags: Mapping[str, str], attachments: Attachments) -> bytes:
    # One at a time, as mutagen would sort them by size, and players list chapters as they come.
    body = b"".join(map(_frame_bytes, _frames(tags, attachments)))
    size = bytes(len(body) >> shift & 127 for shift in (21, 14, 7, 0))
    return b"ID3\4\0\0" + size + body


def _frame_bytes(frame: Any) -> bytes:
    tag, file = id3.ID3(), io.BytesIO()
    tag.add(frame)
    tag.save(file, v1=0, padding=lambda _: 0)
    return file.getvalue()[_HEAD_BYTES:]


def _frames(tags: Mapping[str, str], attachments: Attachments) -> Iterator[Any]:
    merged, utf8 = TagSet(), id3.Encoding.UTF8
    for name, text in tags.items():
        merged.add(_legal(name) or "_", map(_legal, values_of(text)))
    for name, values in merged.tags.items():
        yield _text_frame(name, values)
    descriptions = set()
    for picture in attachments.pictures:
        description = _legal(picture.description)
        while description in descriptions:  # ID3 allows each only once
            description += " "
        descriptions.add(description)
        yield id3.APIC(utf8, picture.media_type, picture.kind, description, picture.data)
    names = [f"chapter{number}" for number in range(len(attachments.chapters))]
    if 0 < len(names) <= _MAX_CONTENTS:
        flags = id3.CTOCFlags.TOP_LEVEL | id3.CTOCFlags.ORDERED
        yield id3.CTOC(element_id="contents", flags=flags, child_element_ids=names)
    for name, chapter in zip(names, attachments.chapters, strict=True):
        start, end = (math.floor(1000 * time + 0.5) for time in (chapter.start, chapter.end))
        title = [id3.TIT2(utf8, _legal(chapter.title))]
        yield id3.CHAP(element_id=name, start_time=start, end_time=end, sub_frames=title)


def _text_frame(name: str, values: list[str]) -> Any:
    utf8 = id3.Encoding.UTF8
    if name.lower() == "comment":
        return id3.COMM(utf8, "XXX", "", values)
    if name.lower() == "lyrics" and len(values) == 1:
        return id3.USLT(utf8, "XXX", "", values[0])
    kind = id3.Frames.get(_FRAME_IDS.get(name.lower(), name))
    if kind and issubclass(kind, id3.TextFrame) and name not in ("COMM", "TXXX"):
        frame = kind(utf8, values)
        if [*_read_frames([frame]).tags.values()] == [values]:  # a date may be in any form
            return frame
    return id3.TXXX(utf8, name, values)


def _legal(text: str) -> str:
    return text.replace("\0", " ")
