"""What a bitstream remembers of a recording, apart from its sound."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal

from neaf.spec.options import SampleFormat

Loop = Literal["forward", "alternating", "backward"]

FRONT_COVER = 3
PICTURE_KINDS = range(21)  # ID3's picture types, which FLAC shares
UNKNOWN_MEDIA_TYPE = "application/octet-stream"
_IMAGE_MAGICS = {
    "image/jpeg": rb"\xff\xd8\xff",
    "image/png": rb"\x89PNG",
    "image/gif": rb"GIF8",
    "image/webp": rb"RIFF....WEBP",
    "image/avif": rb"....ftypavif",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/bmp": rb"BM....\0\0\0\0",
}


class _Joined(str):
    """A tag with several values. It reads as one string, and remembers them apart."""

    values: tuple[str, ...]


def joined(values: str | Sequence[str]) -> str:
    """One value or several, as a tag's text."""
    if isinstance(values, str):
        return values
    if len(values) < 2:
        return ";".join(values)
    text = _Joined(";".join(values))
    text.values = tuple(values)
    return text


def values_of(text: str) -> tuple[str, ...]:
    return text.values if isinstance(text, _Joined) else (text,)


@dataclass(init=False, unsafe_hash=True)
class Picture:
    """An image file. `data` is no field, so that `asdict` gives a description fit for JSON."""

    kind: int
    media_type: str
    description: str
    size: int
    sha256: str

    def __init__(
        self, data: bytes, kind: int = FRONT_COVER, description: str = "", media_type: str = ""
    ) -> None:
        self.data, self.kind, self.description = bytes(data), kind, description
        shown = (name for name, magic in _IMAGE_MAGICS.items() if re.match(magic, data, re.DOTALL))
        self.media_type = media_type or next(shown, UNKNOWN_MEDIA_TYPE)
        self.size, self.sha256 = len(data), sha256(data).hexdigest()


@dataclass(frozen=True)
class Chapter:
    start: float  # seconds
    end: float
    title: str = ""


@dataclass(frozen=True)
class Marker:
    """A point, a region or a loop, in frames."""

    start: int
    end: int | None = None  # the last frame inside it, as WAV counts; None for a point
    label: str = ""
    note: str = ""
    loop: Loop | None = None
    plays: int = 0  # of a loop; 0 is for ever


@dataclass(frozen=True)
class Attachments:
    pictures: tuple[Picture, ...] = ()
    chapters: tuple[Chapter, ...] = ()
    markers: tuple[Marker, ...] = ()
    root_note: float | None = None  # the MIDI note at which a sampler plays the audio unchanged


@dataclass(frozen=True)
class Source:
    rate: int
    channels: int
    frames: int
    sample_format: SampleFormat = "f32"
    layout: str = ""  # FFmpeg's name; empty for the usual layout of this many channels
    tags: Mapping[str, str] = field(default_factory=dict)
    attachments: Attachments = Attachments()

    @property
    def duration_s(self) -> float:
        return self.frames / self.rate
