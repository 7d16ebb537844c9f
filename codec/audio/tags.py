"""Which tags a bitstream keeps."""

from collections.abc import Mapping

from neaf.codec.bitstream.container import tag_bytes
from neaf.spec.errors import LimitError, OptionError
from neaf.spec.limits import MAX_TAG_BYTES

# These describe the old container or its encoding, and would be untrue of ours.
_TECHNICAL = {
    *("compatible_brands", "duration", "encoder", "handler_name", "itunsmpb", "major_brand"),
    *("minor_version", "vendor_id", "bps", "number_of_bytes", "number_of_frames", "software"),
}
_TECHNICAL_PREFIXES = "_STATISTICS_", "id3v2_priv."


def checked_tags(tags: Mapping[str, str]) -> dict[str, str]:
    """A caller's tags, all of them or an error."""
    if not isinstance(tags, Mapping) or not all(
        isinstance(text, str) for item in tags.items() for text in item
    ):
        raise OptionError("tags must map text to text")
    try:
        if tag_bytes(tags) > MAX_TAG_BYTES:
            raise LimitError(f"the tags take more than the limit of {MAX_TAG_BYTES:,} bytes")
    except UnicodeEncodeError as error:
        raise OptionError("tags must be valid Unicode") from error
    return dict(tags)


def kept_tags(found: Mapping[str, str], warnings: list[str]) -> dict[str, str]:
    """A file's tags about the recording, shortest first for as long as they fit."""
    tags = {
        _as_text(name): _as_text(text)
        for name, text in found.items()
        if text
        and name.lower() not in _TECHNICAL
        and not name.startswith(_TECHNICAL_PREFIXES)
        and (name, text) != ("language", "und")
    }
    spare, kept = MAX_TAG_BYTES, {}
    for name, text in sorted(tags.items(), key=lambda tag: len(tag[1])):
        spare -= tag_bytes({name: text})
        if spare >= 0:
            kept[name] = text
    if left_out := ", ".join(repr(name) for name in tags if name not in kept):
        warnings.append(
            f"tags past the limit of {MAX_TAG_BYTES:,} bytes are left out: {left_out:.200}"
        )
    return kept


def _as_text(escaped: str) -> str:
    """WAV, AIFF and ID3v1 name no encoding. What is not UTF-8 there is mostly Windows's."""
    raw = escaped.encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return raw.decode("cp1252", "replace")
