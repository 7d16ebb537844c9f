"""Band-limited conversion to another rate.

The output is made in fixed tiles, each filtered from a point where both sample grids meet. So
tiles run in parallel, no clock drifts over hours, and a range equals that part of the whole. Tiles
also end where a chunk comes into the filter's reach or leaves it, so a range needs no other chunks
than those that are heard in it.
"""

import math
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from neaf.codec.audio.recording import Samples
from neaf.codec.model import Cost
from neaf.codec.runtime.threads import map_ahead, map_threads

_REACH = 128  # of soxr's filter, either way, in periods of the lower rate
_REACHES_PER_TILE = 4  # at least; more wastes less on overlap, fewer takes less memory
_CHUNKS_PER_STRIDE = 4  # at most; shorter chunks are not worth their own tiles
_SAMPLE_S = 5e-9  # for each that goes in or comes out


class Chunking(NamedTuple):
    """Of the source, in its frames."""

    length: int
    overlap: int


class Resampler:
    """Makes the output frames `wanted`, at least one, from the source frames `self.needed`."""

    def __init__(
        self, source_rate: int, rate: int, channels: int, wanted: range, chunking: Chunking
    ) -> None:
        self._source_rate, self._rate, self._channels = source_rate, rate, channels
        self._wanted, self._chunking = wanted, chunking
        reach_s = _REACH / min(source_rate, rate)
        self._reach = math.ceil(reach_s * source_rate)
        self._run_in = -(-self._reach * rate // source_rate)
        # A stride is the longest tile: whole seconds, since any two grids meet there.
        stride_s = math.ceil(_REACHES_PER_TILE * reach_s)
        self._hop, self._stride = stride_s * source_rate, stride_s * rate
        self._samples_each = channels * max(self._hop, self._stride)
        self._follows_chunks = _CHUNKS_PER_STRIDE * chunking.length >= self._hop
        first, last = (max(at - self._run_in, 0) // self._stride for at in (wanted[0], wanted[-1]))
        self._strides = range(first, last + 1)
        self.needed = range(
            self._window(self._tiles(first)[0]).start, self._window(self._tiles(last)[-1]).stop
        )

    def convert(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """`blocks` hold the needed frames in order, and stop early at the recording's end."""
        windows = self._windows(iter(blocks))
        if len(self._strides) <= 2:  # quicker than starting threads
            return map(self._convert_tile, windows)
        return map_ahead(self._convert_tile, windows, self._samples_each)

    def cost(self) -> Cost:
        stretch = 1 + self._rate / self._source_rate
        samples = self._channels * (self._hop + 2 * self._reach) * stretch
        # Each thread has a tile and soxr's copy of it; two more are on their way out.
        held = min(2 * map_threads(self._samples_each) + 2, 2 * len(self._strides))
        cuts = 2 * len(self.needed) // self._chunking.length if self._follows_chunks else 0
        repeated = self._channels * (self._meeting_frames // 2 + 2 * self._reach) * stretch
        work_s = _SAMPLE_S * (samples * len(self._strides) + repeated * cuts)
        return Cost(int(4 * samples * held), work_s)

    @property
    def _meeting_frames(self) -> int:
        """The grids meet at multiples of this many source frames."""
        return self._source_rate // math.gcd(self._source_rate, self._rate)

    def _tiles(self, stride: int) -> list[range]:
        """Those of this stride that hold wanted frames."""
        stop = (stride + 1) * self._stride + self._run_in
        whole = range(stop - self._stride if stride else 0, stop)
        cuts = {whole.start, whole.stop}
        if self._follows_chunks:
            length, window = self._chunking.length, self._window(whole)
            margin = self._chunking.overlap + self._reach
            first = max((window.start - margin) // length, 1) * length
            for join in range(first, window.stop + margin, length):
                cuts.add((join - margin) * self._rate // self._source_rate)
                cuts.add(-(-(join + margin) * self._rate // self._source_rate))
        edges = sorted(cut for cut in cuts if whole.start <= cut <= whole.stop)
        wanted = self._wanted
        return [range(a, b) for a, b in pairwise(edges) if a < wanted.stop and b > wanted.start]

    def _window(self, tile: range) -> range:
        """The source frames behind these output frames."""
        start, stop = tile.start * self._source_rate, tile.stop * self._source_rate
        return range(
            max(start // self._rate - self._reach, 0), -(-stop // self._rate) + self._reach
        )

    def _windows(self, blocks: Iterator[Samples]) -> Iterator[tuple[range, Samples]]:
        held, position = np.empty((0, self._channels), np.float32), self.needed.start
        for stride in self._strides:
            for tile in self._tiles(stride):
                window = self._window(tile)
                held, position = held[window.start - position :], window.start
                while len(held) < len(window):
                    block = next(blocks, None)
                    if block is None:
                        block = np.zeros((len(window) - len(held), self._channels), np.float32)
                    held = np.concatenate([held, block])
                yield tile, held[: len(window)]

    def _convert_tile(self, windowed: tuple[range, Samples]) -> Samples:
        import soxr

        tile, samples = windowed
        first = self._window(tile).start
        if early := first % self._meeting_frames:
            samples = np.concatenate([np.zeros((early, self._channels), np.float32), samples])
        converted: Samples = soxr.resample(samples, self._source_rate, self._rate)
        origin = (first - early) * self._rate // self._source_rate
        start, stop = max(tile.start, self._wanted.start), min(tile.stop, self._wanted.stop)
        return converted[start - origin : stop - origin]
