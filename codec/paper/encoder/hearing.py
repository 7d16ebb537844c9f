"""What an error costs in each segment, by `local-kan`'s psychoacoustic model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neaf.codec.audio.recording import Recording
from neaf.codec.local_kan.encoder.constant_quality import log_lambda_of
from neaf.codec.local_kan.encoder.psychoacoustics import MUSIC, centres, masking
from neaf.codec.local_kan.format.grid import Grid
from neaf.codec.paper.format.segmentation import Doubles, Segmentation

# Octaves of lambda that bring a model's noise-to-mask ratio to about that of `local-kan`.
_HANDICAP = {"fourier-kan": 0.0, "neff-sine": 0.8}
_SLICES = 16  # of a segment's span


class ErrorWeights(NamedTuple):
    """Of squared error, with the recording's peak at 1."""

    by_time: Tensor  # (segments, slices, bands)
    spread: Tensor  # (bands, span // 2 + 1): how much each band counts at each frequency

    def to(self, device: str) -> "ErrorWeights":
        return ErrorWeights(self.by_time.to(device), self.spread.to(device))

    def even(self) -> Tensor:
        """(segments, frequencies), for an error that is as strong throughout the segment."""
        return self.by_time.mean(1) @ self.spread

    def under(self, power: Tensor) -> Tensor:
        """For one that is multiplied by this (segments, 1, times) of power."""
        slices = functional.interpolate(power, self.by_time.shape[1], mode="area")
        return (slices.mT * self.by_time).mean(1) @ self.spread


def lambda_of(quality: float, model: str) -> float:
    """The bits that a weighted squared error is worth."""
    return math.exp2(log_lambda_of(quality) + _HANDICAP[model])


def error_weights(
    recording: Recording, segmentation: Segmentation, segments: range, listening: bool
) -> ErrorWeights:
    if not listening:
        return ErrorWeights(
            torch.ones(len(segments), 1, 1), torch.ones(1, segmentation.span // 2 + 1)
        )
    grid, hop, span = Grid(recording.source.rate), segmentation.hop, segmentation.span
    origin = segments.start * hop - grid.overlap_frames
    audio = recording.read(origin, (segments.stop - 1) * hop + span + grid.overlap_frames)
    signal = np.ascontiguousarray(audio.T / np.float64(recording.peak or 1), np.float32)
    weight = masking(signal, grid, MUSIC).weight
    sums = np.pad(weight.cumsum(1, np.float64), ((0, 0), (1, 0), (0, 0)))
    fades = segmentation.fades(segments, (np.arange(_SLICES) + 0.5) * span / _SLICES)
    weights = []
    for segment, fade in zip(segments, fades, strict=True):
        edges = segment * hop - origin + np.arange(_SLICES + 1) * span // _SLICES
        first = edges[:-1] // grid.hop
        stop = np.maximum(-(-edges[1:] // grid.hop), first + 1)
        means = (sums[:, stop] - sums[:, first]) * ((fade + 1e-3) / (stop - first))[:, None]
        # The error goes to the channels that the sound is in.
        shares = np.square(signal[:, edges[0] : edges[-1]], dtype=np.float64).sum(1) + 1e-30
        weights.append(np.tensordot(shares / shares.sum(), means, 1) / (fade + 1e-3).mean())
    hz, band_hz = np.fft.rfftfreq(span, 1 / grid.rate), centres(grid.edges_hz)
    spread = _with_leakage(
        np.stack([np.interp(hz, band_hz, row) for row in np.eye(len(band_hz))]), segmentation
    )
    return ErrorWeights(
        torch.tensor(np.array(weights) + 1e-12).float(), torch.tensor(spread).float()
    )


def _with_leakage(weights: Doubles, segmentation: Segmentation) -> Doubles:
    """The window spreads an error to other frequencies, where nothing may mask it."""
    span = segmentation.span
    middles = np.arange(span) + 0.5
    edge = np.minimum(middles, span - middles) / max(segmentation.overlap, 0.5)
    window = np.sin(np.pi / 2 * np.minimum(edge, 1)) ** (1 if segmentation.periodic else 2)
    lags = np.fft.irfft(np.abs(np.fft.rfft(window)) ** 2, span)
    spread = np.fft.rfft(np.fft.irfft(weights, span) * lags / lags[0]).real
    return np.asarray(np.maximum(spread, 0))
