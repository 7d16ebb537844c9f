"""The interface through which a model plugs into the codec.

A model turns a recording into shared weights and independent chunks. Chunk `i` stands for frames
`[i * chunk_frames, (i + 1) * chunk_frames)` and overlaps a little with its neighbours. The audio is
the sum of all chunks, so joins are smooth and a missing chunk fades to silence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from neaf.codec.audio.recording import Recording, Samples, Source
from neaf.codec.bitstream.container import Fitted
from neaf.codec.runtime.checkpoints import Checkpoints
from neaf.spec.options import EncodeOptions


@dataclass(frozen=True)
class Task:
    recording: Recording
    options: EncodeOptions
    device: str  # "cpu" or "cuda:N"
    # Bytes left for weights and payloads, given the number of chunks. None: there is no ceiling.
    room: Callable[[int], int] | None
    # Takes the share done. Called on the fitting thread at least once a second; raises to cancel.
    progress: Callable[[float], None]
    checkpoints: Checkpoints | None = None


@dataclass(frozen=True)
class LayerInfo:
    kind: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class Cost:
    """An estimate, of the peak of memory and of the time on one core."""

    memory_bytes: int
    work_s: float

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.memory_bytes + other.memory_bytes, self.work_s + other.work_s)


class Encoder(Protocol):
    """A model's `encoder` package."""

    def fit(self, task: Task) -> Fitted:
        """Reach `options.quality` or `options.snr`, or else fill the room. If that is too small,
        return the smallest fit that is not silence: the caller decides whether it may give way."""

    def uses_torch(self, source: Source, options: EncodeOptions) -> bool:
        """Whether `fit` will. If not, it runs on the CPU, and torch is never loaded."""

    def estimate_s(self, source: Source, options: EncodeOptions) -> float:
        """Roughly how long `fit` takes on two CPU cores."""


class Decoder(Protocol):
    """A fitted model, ready to render. Thread-safe. Raises BitstreamError on impossible data."""

    @property
    def layers(self) -> list[LayerInfo]: ...

    @property
    def overlap_frames(self) -> int:
        """How far a chunk reaches past either end of its span; at most `chunk_frames`."""

    def cost(self, frames: int, positions: int | None) -> Cost:
        """Of `render` on a chunk of so many frames, or of `evaluate` at so many positions in it."""

    def render(self, index: int, payload: bytes) -> Samples:
        """The chunk on the source grid: its span, cut at the recording's end, and both overlaps."""

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        """The chunk at ascending positions, in source frames from the recording's start."""
