"""Arrays as recordings, and the check that samples from anywhere go through."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from neaf.codec.audio.recording import Recording, Samples, Source
from neaf.spec.errors import AudioError, LimitError
from neaf.spec.limits import MAX_PEAK
from neaf.spec.samples import as_frames, to_float
from neaf.spec.tagging import checked_tags

_BLOCK_FRAMES = 2**18


def array_recording(
    samples: ArrayLike, rate: int, tags: Mapping[str, str | Sequence[str]] | None
) -> Recording:
    """Wrap an integer or float array without copying it."""
    array = as_frames(samples, rate)
    frames, channels = array.shape
    source = Source(int(rate), channels, frames, tags=checked_tags(tags or {}))

    def fetch(start: int, stop: int) -> Samples:
        return to_float(array[start:stop])

    starts = range(0, frames, _BLOCK_FRAMES)
    peak = max(checked_peak(fetch(at, at + _BLOCK_FRAMES), at, source.rate) for at in starts)
    return Recording(source, fetch, peak)


def checked_peak(block: Samples, first_frame: int, rate: int) -> float:
    """The largest magnitude in a block. Refuses NaN, infinity and absurd values, by position."""
    peak = float(max(block.max(), -block.min()))
    if peak <= MAX_PEAK:
        return peak
    frame, channel = np.argwhere(~(np.abs(block) <= MAX_PEAK))[0]
    value, frame = block[frame, channel], first_frame + frame
    place = f"at frame {frame} ({frame / rate:.3f} s), channel {channel}"
    if np.isfinite(value):
        raise LimitError(f"the sample {place} is {value:.3g}; the limit is {MAX_PEAK:g}")
    raise AudioError(f"the sample {place} is {'NaN' if np.isnan(value) else 'infinite'}")
