"""The bitrate as a ceiling on the whole file. Tags and attachments are outside it, and so may be
the fixed overhead of a short clip."""

import math
from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import partial

from neaf.codec.audio.recording import Source
from neaf.codec.bitstream.container import Fitted, file_bytes
from neaf.spec.options import EncodeOptions, ModelName

DEFAULT_QUALITY = 6
# The default bitrate of a channel: 2 bits a sample, kept within these kbit/s.
_DEFAULT_BITS_PER_SAMPLE = 2
_DEFAULT_KBPS = 2, 48
_SHORT_CLIP_S = 3
_SHORT_CLIP_BYTES = 64, 32  # the least room that such a clip gets: once, and for each channel


def bitrate_of(source: Source, size: int) -> float:
    """In kbit/s."""
    return size / 125 / source.duration_s


def with_defaults(source: Source, options: EncodeOptions) -> EncodeOptions:
    """With no target, listening gets a quality under a ceiling, and a waveform fills it."""
    if {options.bitrate, options.snr, options.architecture, options.quality} != {None}:
        return options
    least, most = _DEFAULT_KBPS
    each = min(max(_DEFAULT_BITS_PER_SAMPLE * source.rate / 1000, least), most)
    quality = DEFAULT_QUALITY if options.for_listening else None
    return replace(options, bitrate=each * source.channels, quality=quality)


@dataclass(frozen=True)
class Ceiling:
    model: ModelName
    source: Source
    kbps: float

    @property
    def may_give_way(self) -> bool:
        return self.source.duration_s < _SHORT_CLIP_S

    def room(self, chunk_count: int) -> int:
        """The bytes that are left for weights and payloads."""
        size = partial(self._file_bytes, chunk_count)
        room = bisect_right(range(self._bytes), self._bytes, key=size) - 1
        once, each = _SHORT_CLIP_BYTES
        return max(room, once + each * self.source.channels if self.may_give_way else 0)

    def holds(self, fitted: Fitted) -> bool:
        return self._size_of(fitted) <= self._bytes

    def raised_to(self, fitted: Fitted) -> "Ceiling":
        """The lowest ceiling of three significant digits that holds this fit."""
        kbps = bitrate_of(self.source, self._size_of(fitted) + 1)
        places = 2 - math.floor(math.log10(kbps))
        return replace(self, kbps=round(math.ceil(kbps * 10**places) / 10**places, places))

    @property
    def _bytes(self) -> int:
        return math.floor(float(self.kbps) * 125 * self.source.frames / self.source.rate)

    def _size_of(self, fitted: Fitted) -> int:
        content_bytes = len(fitted.weights) + sum(map(len, fitted.chunks))
        return self._file_bytes(len(fitted.chunks), content_bytes)

    def _file_bytes(self, chunk_count: int, content_bytes: int) -> int:
        return file_bytes(self.model, replace(self.source, tags={}), chunk_count, content_bytes)
