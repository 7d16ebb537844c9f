"""One stream of audio on its way out of a file, whichever library reads it."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from neaf.codec.audio.gapless import Trim
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags.tag_set import TagSet
from neaf.spec.errors import AudioError

BLOCK_FRAMES = 2**16


class UnreadableError(AudioError):
    """This library can make nothing of the stream."""


@dataclass(frozen=True)
class Track:
    kind: str  # FFmpeg's name for the container
    source: Source  # without a frame count, because headers get it wrong, and without tags
    blocks: Iterator[Samples]
    tags: TagSet  # as far as the demuxer reads them; complete once the blocks have run out
    faults: "Faults"  # likewise
    trim: Trim = field(default_factory=Trim)


@dataclass
class Faults:
    is_cut: bool = False
    damage_s: list[float] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def check_unchanged(source: Source, rate: int, channels: int, position: int) -> None:
    if (rate, channels) != (source.rate, source.channels):
        raise AudioError(
            f"the audio changes at {position / source.rate:.2f} s from {source.channels}"
            f" channels at {source.rate} Hz to {channels} at {rate} Hz; split the file there"
        )
