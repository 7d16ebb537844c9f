"""Recordings to measure, and the bytes that Opus spends on them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neaf.bench.peers import PEERS
from neaf.codec import encode
from neaf.codec.audio.reading import open_audio
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.bitstream.ceiling import bitrate_of


@dataclass(frozen=True)
class Clip:
    name: str
    samples: Samples
    source: Source

    @staticmethod
    def read(path: Path) -> "Clip":
        with open_audio(path) as recording:
            return Clip(path.stem, recording.read(0, recording.source.frames), recording.source)

    def by_peer(self, peer: str, kbps_each: float) -> bytes:
        return PEERS[peer].encode(self.samples, self.source.rate, kbps_each * self.source.channels)

    def by_neaf(self, share: float, kbps_each: float, **options: Any) -> bytes:
        """In a share of the bytes that Opus takes at this bitrate for each channel."""
        bitrate = share * bitrate_of(self.source, len(self.by_peer("opus", kbps_each)))
        return encode(self.samples, self.source.rate, bitrate=bitrate, **options)
