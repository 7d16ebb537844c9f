"""Changing what travels with the audio, without a new fit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from neaf.spec.attachments import check_attachments, pack_attachments, unpack_attachments
from neaf.spec.errors import BitstreamError, LimitError, OptionError
from neaf.spec.header import CHECKSUM_BYTES, Bitstream, read_header, tag_bytes, view_of
from neaf.spec.limits import MAX_TAG_BYTES
from neaf.spec.source import (
    FRONT_COVER,
    UNKNOWN_MEDIA_TYPE,
    Attachments,
    Chapter,
    Marker,
    Picture,
    Source,
    joined,
)

TagChanges = Mapping[str, str | Sequence[str] | None]


def checked_tags(tags: Mapping[str, str | Sequence[str]]) -> dict[str, str]:
    """A caller's tags, all of them or an error."""
    if not isinstance(tags, Mapping) or not all(
        isinstance(name, str)
        and isinstance(values, str | list | tuple)
        and all(isinstance(value, str) for value in values)
        for name, values in tags.items()
    ):
        raise OptionError("tags must map text to text, or to a list of texts")
    checked = {name: joined(values) for name, values in tags.items()}
    try:
        if tag_bytes(checked) > MAX_TAG_BYTES:
            raise LimitError(f"the tags take more than the limit of {MAX_TAG_BYTES:,} bytes")
    except UnicodeEncodeError as error:
        raise OptionError("tags must be valid Unicode") from error
    return checked


@dataclass(frozen=True)
class TagEdit:
    """The keywords of `retag`, checked on creation."""

    tags: TagChanges = field(default_factory=dict)
    cover: bytes | None = None
    pictures: Sequence[Picture] | None = None
    chapters: Sequence[Chapter] | None = None
    markers: Sequence[Marker] | None = None
    clear: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.tags, Mapping) or not all(isinstance(n, str) for n in self.tags):
            raise OptionError("tags must map text to text, to a list of texts or to None")
        if self.cover is not None and (
            not isinstance(self.cover, bytes)
            or Picture(self.cover).media_type == UNKNOWN_MEDIA_TYPE
        ):
            raise OptionError("a cover must be a JPEG, PNG, GIF, WebP, AVIF, TIFF or BMP image")
        self._tags({})
        self._attachments(Attachments())

    def of_source(self, source: Source) -> Source:
        tags, attachments = self._tags(source.tags), self._attachments(source.attachments)
        return replace(source, tags=tags, attachments=attachments)

    def of_bitstream(self, data: Bitstream) -> bytes:
        """The audio tensor is copied as it is, with its checksums and in its own syntax."""
        view = view_of(data)
        header, audio = read_header(view)
        size = audio.stop + header.attachment_bytes
        if len(view) != size:
            fault = "is truncated" if len(view) < size else "has stray bytes after its end"
            raise BitstreamError(f"the bitstream {fault}: {len(view):,} bytes, and not {size:,}")
        source = header.source
        if header.attachment_bytes and not self.clear:
            damage: list[str] = []
            source = replace(source, attachments=unpack_attachments(view[audio.stop :], damage))
            if damage and (self.pictures is None or "list of" in damage[0]):
                raise BitstreamError(f"{damage[0]}; remove the pictures, or clear everything")
        source = self.of_source(source)
        attachments = pack_attachments(source.attachments)
        front = replace(header, source=source, attachment_bytes=len(attachments)).front(len(audio))
        return b"".join([front, view[audio.start + CHECKSUM_BYTES : audio.stop], attachments])

    def _tags(self, old: Mapping[str, str]) -> dict[str, str]:
        changed = {name.casefold() for name in self.tags}
        kept = {name: text for name, text in old.items() if name.casefold() not in changed}
        new = {name: text for name, text in self.tags.items() if text not in (None, "", [], ())}
        tags: dict[str, Any] = new if self.clear else {**kept, **new}
        return checked_tags(tags)

    def _attachments(self, old: Attachments) -> Attachments:
        old = Attachments() if self.clear else old
        pictures = tuple(old.pictures if self.pictures is None else self.pictures)
        if self.cover is not None:
            others = (each for each in pictures if getattr(each, "kind", None) != FRONT_COVER)
            pictures = Picture(self.cover), *others
        new = Attachments(
            pictures,
            tuple(old.chapters if self.chapters is None else self.chapters),
            tuple(old.markers if self.markers is None else self.markers),
            old.root_note,
        )
        check_attachments(new)
        return new


def retag(
    data: Bitstream,
    tags: TagChanges | None = None,
    *,
    cover: bytes | None = None,
    pictures: Sequence[Picture] | None = None,
    chapters: Sequence[Chapter] | None = None,
    markers: Sequence[Marker] | None = None,
    clear: bool = False,
) -> bytes:
    """The same audio with other tags. A tag replaces its namesake in any case; None removes it.

    `cover` is an image file's bytes, and replaces the front cover. `pictures`, `chapters` and
    `markers` each replace all of their kind. `clear` first removes everything.
    """
    return TagEdit(tags or {}, cover, pictures, chapters, markers, clear).of_bitstream(data)
