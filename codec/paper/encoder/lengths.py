"""Choosing a recording's length of segment, on an excerpt."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from neaf.codec.audio.recording import Recording
from neaf.codec.paper.encoder.allocation import read_segments
from neaf.codec.paper.encoder.hearing import error_weights
from neaf.codec.paper.encoder.shaping import fit_shaping, series_bits
from neaf.codec.paper.format.segmentation import Segmentation

_PIECES, _PIECE_SAMPLES = 4, 1 << 16  # of the excerpt
_SEGMENT_BITS = 15  # for each channel, whatever its length
_BAND_BITS = 25  # more, where a series has a step size for each band


def excerpt_of(recording: Recording) -> Recording:
    """Pieces from all over a long recording, faded into each other."""
    source = recording.source
    length = _PIECE_SAMPLES // min(source.channels, 2)
    if source.frames <= _PIECES * length:
        return recording
    starts = ((np.arange(_PIECES) + 0.5) * source.frames / _PIECES - length / 2).astype(int)
    rise = np.minimum(np.minimum(np.arange(length), np.arange(length, 0, -1)) * 16 / length, 1)
    fade = (np.sin(np.pi / 2 * rise) ** 2).astype(np.float32)[:, None]
    samples = np.concatenate([recording.read(start, start + length) * fade for start in starts])
    return Recording(
        replace(source, frames=len(samples)), lambda a, b: samples[a:b], recording.peak
    )


def cheapest(
    excerpt: Recording,
    candidates: list[Segmentation],
    listening: bool,
    noise: float,
    tick: Callable[[], None],
) -> Segmentation:
    """Of candidates from short to long, the one that takes fewest bits at this noise level."""

    def bits(candidate: Segmentation, shaped: bool) -> float:
        layout = replace(candidate, source=excerpt.source)
        segments, offsets = range(layout.segment_count), np.arange(layout.span, dtype=np.float64)
        audio = read_segments(excerpt, layout.hop, layout.span, segments)
        signal = torch.tensor(audio * layout.fades(segments, offsets)[:, None] ** 0.5).float()
        weights = error_weights(excerpt, layout, segments, listening)
        if shaped:
            each = fit_shaping(signal, weights, noise)[1]
        else:
            power = torch.fft.rfft(signal, norm="ortho").abs().square()
            each = series_bits(power * weights.even()[:, None] / noise)
        overhead = _SEGMENT_BITS * signal.shape[1] + _BAND_BITS * (listening and layout.periodic)
        tick()
        return float((each + each.clamp(max=overhead)).sum())

    best = int(np.argmin([bits(candidate, shaped=False) for candidate in candidates]))
    rivals = candidates[best : best + 2]
    if len(rivals) > 1 and rivals[0].shaped:  # which is slow to try, and favours longer segments
        return min(rivals, key=lambda candidate: bits(candidate, shaped=True))
    return rivals[0]
