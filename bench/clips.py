"""Recordings to measure, and the bytes that Opus spends on them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from neaf.bench.metrics import JUDGES, SCORING_RATE_HZ, Reference, for_scoring
from neaf.bench.peers import PEERS
from neaf.codec import decode, encode
from neaf.codec.audio.reading import open_audio
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.bitstream.ceiling import bitrate_of

SCORED_S = 8


@dataclass(frozen=True)
class Clip:
    name: str
    samples: Samples
    source: Source
    _by_peers: dict[tuple[str, float], bytes] = field(default_factory=dict)

    @staticmethod
    def read(path: Path, seconds: int | None = None) -> "Clip":
        """All of it, or its first `seconds`."""
        with open_audio(path) as recording:
            source = recording.source
            frames = min(source.frames, seconds * source.rate) if seconds else source.frames
            return Clip(path.stem, recording.read(0, frames), replace(source, frames=frames))

    @cached_property
    def reference(self) -> Reference:
        return Reference(for_scoring(self.samples, self.source.rate))

    def by_peer(self, peer: str, kbps_each: float) -> bytes:
        if (peer, kbps_each) not in self._by_peers:
            kbps = kbps_each * self.source.channels
            data = PEERS[peer].encode(self.reference.samples, SCORING_RATE_HZ, kbps)
            self._by_peers[peer, kbps_each] = data
        return self._by_peers[peer, kbps_each]

    def by_neaf(self, share: float, kbps_each: float, **options: Any) -> bytes:
        """In a share of the bytes that Opus takes at this bitrate for each channel."""
        bitrate = share * bitrate_of(self.source, len(self.by_peer("opus", kbps_each)))
        return encode(self.samples, self.source.rate, bitrate=bitrate, **options)

    def scores(self, data: bytes, judges: list[str], peer: str | None = None) -> dict[str, float]:
        """Of what a bitstream, or a peer's file, decodes to. Each judge takes the clips it can."""
        if peer:
            decoded = PEERS[peer].decode(data, SCORING_RATE_HZ, len(self.reference.samples))
        else:
            decoded = for_scoring(decode(data).samples, self.source.rate)
        able = (name for name in judges if self.source.channels in JUDGES[name].channels)
        return {name: JUDGES[name].score(self.reference, decoded) for name in able}
