"""Band-limited conversion to another rate.

The output is made in fixed tiles that start on whole seconds, where both sample grids meet. So
tiles run in parallel, no clock drifts over hours, and a range equals that part of the whole.
"""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from neaf.codec.audio.recording import Samples
from neaf.codec.model import Cost
from neaf.codec.runtime.threads import map_ahead, map_threads

_REACH = 128  # of soxr's filter, either way, in periods of the lower rate
_REACHES_PER_TILE = 4  # at least; more wastes less on overlap, fewer takes less memory
_SAMPLE_S = 5e-9  # for each that goes in or comes out


class Resampler:
    """Makes the output frames `wanted` from the source frames `self.needed`."""

    def __init__(self, source_rate: int, rate: int, channels: int, wanted: range) -> None:
        self._source_rate, self._rate, self._channels = source_rate, rate, channels
        self._wanted = wanted
        reach_s = _REACH / min(source_rate, rate)
        tile_s = math.ceil(_REACHES_PER_TILE * reach_s)
        self._hop, self._tile = tile_s * source_rate, tile_s * rate
        self._samples_each = channels * max(self._hop, self._tile)
        self._run_in = math.ceil(reach_s * rate)
        self._window = self._hop + math.ceil((self._run_in / rate + reach_s) * source_rate)
        first, last = (self._tile_of(frame) for frame in (wanted.start, wanted.stop - 1))
        self._tiles = range(first, last + 1)
        self.needed = range(first * self._hop, last * self._hop + self._window)

    def convert(self, blocks: Iterable[Samples]) -> Iterator[Samples]:
        """`blocks` hold the needed frames in order, and stop early at the recording's end."""
        return map_ahead(self._convert_tile, self._windows(iter(blocks)), self._samples_each)

    def cost(self) -> Cost:
        samples = self._channels * self._window * (1 + self._rate / self._source_rate)
        # Each thread has a tile and soxr's copy of it; two more are on their way out.
        held = min(2 * map_threads(self._samples_each) + 2, 2 * len(self._tiles))
        return Cost(int(4 * samples * held), _SAMPLE_S * samples * len(self._tiles))

    def _tile_of(self, frame: int) -> int:
        return max(frame - self._run_in, 0) // self._tile

    def _windows(self, blocks: Iterator[Samples]) -> Iterator[tuple[int, Samples]]:
        held = np.empty((0, self._channels), np.float32)
        for tile in self._tiles:
            while len(held) < self._window:
                block = next(blocks, None)
                if block is None:
                    block = np.zeros((self._window - len(held), self._channels), np.float32)
                held = np.concatenate([held, block])
            yield tile, held[: self._window]
            held = held[self._hop :]

    def _convert_tile(self, numbered: tuple[int, Samples]) -> Samples:
        import soxr

        tile, window = numbered
        converted: Samples = soxr.resample(window, self._source_rate, self._rate)
        origin = tile * self._tile
        start = max(self._run_in if tile else 0, self._wanted.start - origin)
        return converted[start : min(self._run_in + self._tile, self._wanted.stop - origin)]
