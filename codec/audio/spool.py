"""Decoded samples, kept for random access. Digital silence takes no room."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from operator import attrgetter
from typing import IO

import numpy as np

from neaf.codec.audio.recording import Samples
from neaf.spec.errors import LimitError

_SAMPLE_BYTES = 4
_LEAST_HOLE = 1024  # samples; a shorter one costs more to note than it saves
_start = attrgetter("start")


@dataclass(slots=True)
class _Run:
    start: int
    stop: int
    offset: int  # in the file, in bytes


class Spool:
    """Positions count interleaved samples. Not thread-safe."""

    def __init__(self, file: IO[bytes], max_bytes: float) -> None:
        self._file, self._max_bytes = file, max_bytes
        self._runs: list[_Run] = []
        self._length = 0

    def append(self, block: Samples) -> None:
        start, self._length = self._length, self._length + block.size
        if block.size >= _LEAST_HOLE and not block.view(np.uint32).any():
            return
        offset = self._file.tell()
        if offset + block.nbytes > self._max_bytes:
            raise LimitError(
                f"the decoded audio needs more than the limit of {self._max_bytes:,} bytes of spool"
            )
        self._file.write(block.data)
        if not self._runs or self._runs[-1].stop != start:
            self._runs.append(_Run(start, start, offset))
        self._runs[-1].stop = self._length

    def truncate(self, length: int) -> None:
        self._length = length
        del self._runs[bisect_left(self._runs, length, key=_start) :]
        if self._runs:
            last = self._runs[-1]
            last.stop = min(last.stop, length)
            self._file.seek(last.offset + (last.stop - last.start) * _SAMPLE_BYTES)

    def read(self, start: int, stop: int) -> Samples:
        """Only once all is appended. Not a memory map, whose pages would count against the process
        as they are read."""
        samples = np.zeros(stop - start, np.float32)
        earliest = max(bisect_right(self._runs, start, key=_start) - 1, 0)
        for run in self._runs[earliest : bisect_left(self._runs, stop, key=_start)]:
            first, last = max(run.start, start), min(run.stop, stop)
            if first < last:
                self._file.seek(run.offset + (first - run.start) * _SAMPLE_BYTES)
                self._file.readinto(samples[first - start : last - start].data)  # type: ignore[attr-defined]
        return samples
