"""What all chunks of a bitstream share: the network's shape and where the segments lie.

Segment `s` has its own weights and covers `span` frames from `s * hop`. Its last `overlap` frames
fade into the next segment's first.
"""

import math
import struct
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from neaf.codec.audio.recording import Source
from neaf.codec.bitstream.container import Header
from neaf.codec.paper.format.network import Cycles, build
from neaf.models.field import CoordinateNetwork
from neaf.spec.architecture import Architecture
from neaf.spec.errors import BitstreamError, OptionError

MAX_HOP = 1 << 21
MAX_CHUNK_SEGMENTS = 1 << 10
MAX_CHUNK_WEIGHTS = 1 << 22
_HEAD = struct.Struct("<IHBH")  # hop, overlap, switches, length of the architecture's text
_PERIODIC, _SHAPED, _ORDERED = 1, 2, 4
_SHAPE_COLUMNS = {"incode-sine": 4, "gabor-wavelet": 2}

Doubles = NDArray[np.float64]


@dataclass(frozen=True)
class Segmentation:
    source: Source
    architecture: Architecture
    cycles: Cycles
    hop: int
    overlap: int
    # Time runs over one period of a Fourier series, and the network holds half of the fade.
    periodic: bool
    chunk_segments: int
    shaped: bool = False  # a series has a `TimeWarp`, an `Envelope` and a coarse last layer
    ordered: bool = False  # the units are coded as sinusoids of rising frequency

    @property
    def span(self) -> int:
        return self.hop + self.overlap

    @property
    def segment_count(self) -> int:
        return -(-self.source.frames // self.hop)

    @property
    def chunk_count(self) -> int:
        return -(-self.segment_count // self.chunk_segments)

    def segments_of(self, chunks: range) -> range:
        stop = min(chunks.stop * self.chunk_segments, self.segment_count)
        return range(chunks.start * self.chunk_segments, stop)

    @cached_property
    def shapes(self) -> NDArray[np.int64]:
        """The rows and columns of each of a segment's matrices, in the network's order."""
        shapes = []
        for inputs, features, outputs in self.architecture.layer_sizes(self.source.channels):
            shapes.append((outputs, 1 + inputs * features))
            if columns := _SHAPE_COLUMNS.get(self.architecture.activation):
                shapes.append((1, columns))
        return np.array(shapes[:-1] if columns else shapes, np.int64)

    def network(self, segments: int, *, exact: bool = False) -> CoordinateNetwork:
        """With all weights zero, and not yet shaped."""
        return build(self.architecture, self.cycles, segments, self.source.channels, exact=exact)

    def times(self, offsets: Doubles) -> Doubles:
        """The network's input, at these many frames into a segment."""
        return (2 * offsets / self.span - 1) * (math.pi if self.periodic else 1)

    def fades(self, segments: range, offsets: Doubles) -> Doubles:
        """Each segment's share of the audio at these offsets, as (segments, offsets)."""
        index = np.array(segments)[:, None]
        fades: Doubles = (index * self.hop + offsets < self.source.frames).astype(np.float64)
        if self.overlap:
            rise, fall = (
                np.sin(np.pi / 2 * np.clip(distance / self.overlap, 0, 1)) ** 2
                for distance in (offsets, self.span - offsets)
            )
            fades *= np.where(index > 0, rise, 1) * np.where(
                index < self.segment_count - 1, fall, 1
            )
        return fades

    def windows(self, segments: range, offsets: Doubles) -> Doubles:
        """What the networks' outputs are multiplied by."""
        fades = self.fades(segments, offsets)
        return np.sqrt(fades) if self.periodic else fades

    def to_bytes(self) -> bytes:
        text = str(self.architecture).encode("ascii")
        switches = _PERIODIC * self.periodic + _SHAPED * self.shaped + _ORDERED * self.ordered
        head = _HEAD.pack(self.hop, self.overlap, switches, len(text))
        return head + text + self.cycles.astype("<f4").tobytes()

    @classmethod
    def read(cls, header: Header, weights: bytes) -> Self:
        model, source, chunk_frames = header.model, header.source, header.chunk_frames
        try:
            hop, overlap, switches, length = _HEAD.unpack_from(weights)
            text, rest = weights[_HEAD.size :][:length], weights[_HEAD.size + length :]
            architecture = Architecture.parse(model, text.decode("ascii"))
            architecture.check_size(source.channels)
            cycles = np.frombuffer(rest, "<f4")
        except (struct.error, ValueError, OptionError) as error:
            raise BitstreamError(f"the bitstream's network is impossible: {error}") from error
        count = architecture.frequency_count if architecture.encoding == "rff" else 0
        if len(text) != length or len(cycles) != count or not np.isfinite(cycles).all():
            raise BitstreamError("the bitstream's network is impossible: its encoding is damaged")
        allowed = _PERIODIC
        if header.version > 1:
            allowed += _SHAPED * architecture.starts_with_series
            sines = (architecture.model, architecture.activation) == ("neff-sine", "sine")
            allowed += _ORDERED * (sines and architecture.depth == 1)
        if not 1 <= hop <= MAX_HOP or overlap > hop or switches & ~allowed or chunk_frames % hop:
            raise BitstreamError("the bitstream's segments are impossible")
        if chunk_frames // hop > most_chunk_segments(architecture, source.channels):
            raise BitstreamError("the bitstream's chunks claim more weights than the limit")
        periodic, shaped, ordered = (bool(switches & s) for s in (_PERIODIC, _SHAPED, _ORDERED))
        layout = cls(source, architecture, cycles, hop, overlap, periodic, chunk_frames // hop)
        return replace(layout, shaped=shaped, ordered=ordered)


def most_chunk_segments(architecture: Architecture, channels: int) -> int:
    return min(MAX_CHUNK_SEGMENTS, MAX_CHUNK_WEIGHTS // architecture.weight_count(channels))
