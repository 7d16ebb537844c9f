"""The interface through which a model plugs into the codec.

A model turns a recording into shared weights and independent chunks. Chunk `i` stands for frames
`[i * chunk_frames, (i + 1) * chunk_frames)` and spills a little into its neighbours. The audio is
the sum of all chunks, so joins are smooth and a missing chunk fades to silence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Protocol, cast

import numpy as np
from numpy.typing import NDArray

from neaf.codec.recording import Recording, Samples, Source
from neaf.spec.options import EncodeOptions, ModelName

_PACKAGES = {"local-kan": "local_kan", "fourier-kan": "paper", "neff-sine": "paper"}


class Checkpoints(Protocol):
    """Where a fit keeps finished work, so that the same job can resume. A dict will do."""

    def get(self, key: str, /) -> bytes | None: ...
    def __setitem__(self, key: str, value: bytes, /) -> None: ...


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
class Fitted:
    weights: bytes
    chunk_frames: int
    chunks: list[bytes]


@dataclass(frozen=True)
class Layer:
    kind: str
    shape: tuple[int, ...]


class Fitter(Protocol):
    """A model's `fit` module."""

    def fit(self, task: Task) -> Fitted:
        """Fill the room or reach `options.snr`. If the room is too small, return the smallest fit
        that is not silence: the encoder decides whether the ceiling may give way."""

    def estimate_s(self, source: Source, options: EncodeOptions) -> float:
        """Roughly how long `fit` takes on two CPU cores."""


class Field(Protocol):
    """A fitted model, ready to render. Thread-safe. Raises BitstreamError on impossible data."""

    @property
    def layers(self) -> list[Layer]: ...

    @property
    def spill_frames(self) -> int:
        """How far a chunk reaches past either end of its span; at most `chunk_frames`."""

    def render(self, index: int, payload: bytes) -> Samples:
        """The chunk on the source grid: its span, cut at the recording's end, and both spills."""

    def evaluate(self, index: int, payload: bytes, positions: NDArray[np.float64]) -> Samples:
        """The chunk at ascending positions, in source frames from the recording's start."""


def load_fitter(model: ModelName) -> Fitter:
    return cast(Fitter, import_module(f"neaf.codec.{_PACKAGES[model]}.fit"))


def load_field(model: ModelName, source: Source, weights: bytes, chunk_frames: int) -> Field:
    """Imported on demand, because decoding `local-kan` must not load torch."""
    module = import_module(f"neaf.codec.{_PACKAGES[model]}.field")
    return cast(Field, module.open_weights(model, source, weights, chunk_frames))
