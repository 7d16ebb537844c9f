"""Bit allocation: reverse water-filling over the spectra of all segments."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neaf.codec.audio.recording import Recording
from neaf.codec.paper.encoder.hearing import error_weights, lambda_of
from neaf.codec.paper.format.segmentation import Doubles, Segmentation
from neaf.spec.options import EncodeOptions

# The noise levels tried, in octaves of a coefficient's power, with the recording's peak at 1.
_OCTAVES = np.arange(-64, 32, 0.25)
_BELOW_NOISE = 4  # octaves: a frequency that never comes this close to the noise is not coded
_SEGMENT_BITS = 40  # what a segment costs if it sounds at all
_FEW_BITS = 100  # a segment with fewer pays only that share of its overhead
_BAND_BITS = 160  # more, where a series has a step size for each band


@dataclass(frozen=True)
class Allocation:
    """What an ideal transform coder spends and loses at the noise level that meets the goal."""

    bits: Doubles  # for each chunk
    errors: Doubles
    energies: Doubles
    busiest: float  # the most bits in one segment
    bandwidth: int  # the highest frequency that matters, in cycles to a span
    noise: float  # the weighted power of error in a coefficient


def read_segments(recording: Recording, hop: int, span: int, segments: range) -> Doubles:
    """(segments, channels, span), with the recording's peak at 1."""
    audio = recording.read(segments.start * hop, (segments.stop - 1) * hop + span)
    return sliding_window_view(audio.astype(np.float64) / (recording.peak or 1), span, 0)[::hop]


def allocate_bits(
    recording: Recording,
    segmentation: Segmentation,
    options: EncodeOptions,
    bits: float | None,
    progress: Callable[[float], None],
) -> Allocation:
    spent, lost = np.zeros((2, segmentation.chunk_count, len(_OCTAVES)), np.float32)
    energies, busiest = np.zeros(segmentation.chunk_count), np.zeros(len(_OCTAVES))
    loudest = np.zeros(segmentation.span // 2 + 1)
    for chunk in range(segmentation.chunk_count):
        segments = segmentation.segments_of(range(chunk, chunk + 1))
        fades = segmentation.fades(segments, np.arange(segmentation.span, dtype=np.float64))
        audio = (
            read_segments(recording, segmentation.hop, segmentation.span, segments)
            * fades[:, None] ** 0.5
        )
        energies[chunk] = np.square(audio).sum()
        power = np.abs(np.fft.rfft(audio, norm="ortho")) ** 2
        weights = error_weights(recording, segmentation, segments, options.for_listening)
        power *= weights.even().numpy()[:, None]
        loudest = np.maximum(loudest, power.max((0, 1)))
        segment_bits, lost[chunk] = _curves(power.reshape(len(segments), -1))
        overhead = _SEGMENT_BITS + _BAND_BITS * (options.for_listening and segmentation.periodic)
        segment_bits += np.minimum(overhead, overhead * segment_bits / _FEW_BITS)
        spent[chunk], busiest = segment_bits.sum(0), np.maximum(busiest, segment_bits.max(0))
        progress((chunk + 1) / segmentation.chunk_count)

    enough = np.zeros(len(_OCTAVES), bool)  # the coarsest level that meets any goal is taken
    if bits is not None:
        enough |= spent.sum(0) >= max(bits, 1)
    if options.quality is not None:
        enough |= np.exp2(_OCTAVES) * math.log(4) * lambda_of(options.quality, options.model) <= 1
    elif bits is None:
        enough |= lost.sum(0) <= energies.sum() * 10 ** (-(options.snr or 0) / 10)
    level = max(int(enough.sum()) - 1, 0)
    heard = np.flatnonzero(loudest > 2 ** (_OCTAVES[level] - _BELOW_NOISE))
    chunk_bits, errors = (curve[:, level].astype(np.float64) for curve in (spent, lost))
    return Allocation(
        chunk_bits,
        errors,
        energies,
        float(busiest[level]),
        int(heard.max(initial=0)),
        2 ** _OCTAVES[level],
    )


def _curves(power: Doubles) -> tuple[Doubles, Doubles]:
    """At each noise level: each segment's bits, and the error of all segments together."""
    levels = np.searchsorted(np.exp2(_OCTAVES), power)  # how many of them each coefficient exceeds
    counts = np.stack([np.bincount(row, minlength=len(_OCTAVES) + 1) for row in levels])
    above = counts[:, ::-1].cumsum(1)[:, -2::-1]
    bits = above[:, ::-1].cumsum(1)[:, ::-1] * (_OCTAVES[1] - _OCTAVES[0]) + 2 * above
    below = np.bincount(levels.ravel(), power.ravel(), len(_OCTAVES) + 1).cumsum()[:-1]
    return bits, 2 * (below + above.sum(0) * np.exp2(_OCTAVES))
