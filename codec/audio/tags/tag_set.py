"""A file's sets of tags, and how they become the one that a bitstream keeps."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from neaf.spec import limits
from neaf.spec.attachments import MEDIA_TYPE, check_attachments, is_chapter, is_marker
from neaf.spec.errors import LimitError
from neaf.spec.header import tag_bytes
from neaf.spec.source import PICTURE_KINDS, Attachments, Chapter, Marker, Picture, Source, joined

# These describe the old container or its encoding, and would be untrue of ours.
_TECHNICAL = {
    *("compatible_brands", "duration", "encoder", "handler_name", "itunsmpb", "major_brand"),
    *("minor_version", "vendor_id", "bps", "number_of_bytes", "number_of_frames", "software"),
    *("tlen", "waveformatextensible_channel_mask"),
}
_TECHNICAL_PREFIXES = "_statistics_", "id3v2_priv."
_ID3V1_FULL = range(28, 31)  # a value this long may have been cut, so its continuation wins


@dataclass
class TagSet:
    """One of the places where a file keeps such things. Tags have FFmpeg's names."""

    tags: dict[str, list[str]] = field(default_factory=dict)
    pictures: list[Picture] = field(default_factory=list)
    chapters: list[Chapter] = field(default_factory=list)  # one may end at infinity
    markers: list[Marker] = field(default_factory=list)
    root_note: float | None = None
    unread: list[str] = field(default_factory=list)  # what is neither text nor picture
    _spellings: dict[str, str] = field(default_factory=dict)

    def add(self, name: str, values: Iterable[str]) -> None:
        """Names that differ only in case are one name, spelt as it first was."""
        if texts := [as_text(value) for value in values if value]:
            name = as_text(name)
            name = self._spellings.setdefault(name.casefold(), name)
            self.tags.setdefault(name, []).extend(texts)

    def get(self, name: str) -> list[str]:
        return self.tags.get(self._spellings.get(name.casefold(), name), [])

    def pop(self, name: str) -> list[str]:
        return self.tags.pop(self._spellings.pop(name.casefold(), name), [])

    def add_picture(self, data: bytes, kind: int, description: str, media_type: str = "") -> None:
        is_named = "/" in media_type and MEDIA_TYPE.fullmatch(media_type)
        kind = int(kind) if kind in PICTURE_KINDS else 0
        if data:
            self.pictures.append(
                Picture(data, kind, _label(description), media_type * bool(is_named))
            )


def as_text(text: str | bytes) -> str:
    """WAV, AIFF and ID3v1 name no encoding. What is not UTF-8 there is mostly Windows's."""
    raw = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")


def described(source: Source, sets: list[TagSet], warnings: list[str]) -> Source:
    """The source with all that the sets hold, as far as the limits allow. Where two disagree, the
    richer set wins, and of two equals the earlier."""
    sets = sorted(sets, key=lambda each: -len(each.pictures) - sum(map(len, _own(each).values())))
    if unread := ", ".join(dict.fromkeys(name for each in sets for name in each.unread)):
        warnings.append(f"tags that are neither text nor a picture are left out: {unread:.200}")
    chapters = max((each.chapters for each in sets), key=len, default=[])
    markers = [marker for each in sets for marker in each.markers]
    attachments = Attachments(
        _fitting_pictures(sets, warnings),
        *_fitting_marks(_closed(chapters, source.duration_s), markers, warnings),
        next((each.root_note for each in sets if each.root_note is not None), None),
    )
    try:
        check_attachments(attachments)
    except LimitError as error:
        warnings.append(f"{error}, and are left out")
        attachments = replace(attachments, chapters=(), markers=())
    return replace(source, tags=_fitting_tags(_merged(sets), warnings), attachments=attachments)


def _own(tag_set: TagSet) -> dict[str, list[str]]:
    """The tags that are about the recording."""
    return {
        name: values
        for name, values in tag_set.tags.items()
        if name.lower() not in _TECHNICAL
        and not name.lower().startswith(_TECHNICAL_PREFIXES)
        and (name, values) != ("language", ["und"])
    }


def _merged(sets: list[TagSet]) -> dict[str, str]:
    merged = TagSet()
    for each in sets:
        for name, values in _own(each).items():
            held = merged.get(name)
            if not held:
                merged.add(name, values)
            elif len(held) == 1 and len(held[0]) in _ID3V1_FULL and values[0].startswith(held[0]):
                held[:] = values
    return {name: joined(values) for name, values in merged.tags.items()}


def _fitting_tags(tags: dict[str, str], warnings: list[str]) -> dict[str, str]:
    """Shortest first, for as long as they fit."""
    spare, kept = limits.MAX_TAG_BYTES, {}
    for name, text in sorted(tags.items(), key=lambda tag: len(tag[1])):
        spare -= tag_bytes({name: text})
        if spare >= 0:
            kept[name] = text
    if left_out := ", ".join(repr(name) for name in tags if name not in kept):
        warnings.append(
            f"tags past the limit of {limits.MAX_TAG_BYTES:,} bytes are left out: {left_out:.200}"
        )
    return kept


def _fitting_pictures(sets: list[TagSet], warnings: list[str]) -> tuple[Picture, ...]:
    found: list[Picture] = []
    for each in sets:
        richer = {picture.sha256 for picture in found}
        found += (picture for picture in each.pictures if picture.sha256 not in richer)
    spare, kept = limits.MAX_PICTURES_BYTES, list[Picture]()
    for picture in found:
        if picture.size <= min(spare, limits.MAX_PICTURE_BYTES) and len(kept) < limits.MAX_PICTURES:
            kept.append(picture)
            spare -= picture.size
    if len(kept) < len(found):
        warnings.append(
            f"{len(found) - len(kept)} of {len(found)} pictures are left out; the limits are"
            f" {limits.MAX_PICTURES} pictures, {limits.MAX_PICTURE_BYTES:,} bytes each and"
            f" {limits.MAX_PICTURES_BYTES:,} in all"
        )
    return tuple(kept)


def _closed(chapters: list[Chapter], duration_s: float) -> list[Chapter]:
    """In order. One that states no sensible end runs up to the next."""
    chapters = sorted(chapters, key=lambda chapter: chapter.start)
    ends = [chapter.start for chapter in chapters[1:]] + [duration_s]
    return [
        chapter
        if chapter.start < chapter.end <= limits.MAX_DURATION_S
        else replace(chapter, end=max(end, chapter.start))
        for chapter, end in zip(chapters, ends, strict=False)
    ]


def _fitting_marks(
    chapters: list[Chapter], markers: list[Marker], warnings: list[str]
) -> tuple[tuple[Chapter, ...], tuple[Marker, ...]]:
    kept_chapters = [*filter(is_chapter, chapters)][: limits.MAX_MARKS]
    kept_markers = [*filter(is_marker, markers)][: limits.MAX_MARKS]
    if count := len(chapters) + len(markers) - len(kept_chapters) - len(kept_markers):
        warnings.append(
            f"{count:,} chapters or markers are left out, as impossible or past the limit of"
            f" {limits.MAX_MARKS:,}"
        )
    labels = [each.title for each in chapters] + [max(m.label, m.note, key=len) for m in markers]
    if max(map(len, labels), default=0) > limits.MAX_LABEL_CHARS:
        warnings.append(f"labels are cut to the limit of {limits.MAX_LABEL_CHARS:,} characters")
    return (
        tuple(replace(each, title=_label(each.title)) for each in kept_chapters),
        tuple(replace(m, label=_label(m.label), note=_label(m.note)) for m in kept_markers),
    )


def _label(text: str) -> str:
    return as_text(text)[: limits.MAX_LABEL_CHARS]
