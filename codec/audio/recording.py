"""Audio on its way into the encoder."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from neaf.spec.source import Source

__all__ = ["Recording", "Samples", "Source"]

Samples = NDArray[np.float32]  # (frames, channels), full scale at 1


@dataclass(frozen=True)
class Recording:
    """Finite samples with random access, so that a long one need not be held in memory."""

    source: Source
    fetch: Callable[[int, int], Samples]  # frames [start, stop), both in range; thread-safe
    peak: float  # the largest magnitude
    warnings: tuple[str, ...] = ()

    def read(self, start: int, stop: int) -> Samples:
        """A fresh copy of frames [start, stop), with silence outside the recording."""
        samples = np.zeros((stop - start, self.source.channels), np.float32)
        first, last = max(start, 0), min(stop, self.source.frames)
        if first < last:
            samples[first - start : last - start] = self.fetch(first, last)
        return samples
