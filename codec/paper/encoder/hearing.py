"""What an error costs in each segment, by `local-kan`'s psychoacoustic model."""

import math

import numpy as np

from neaf.codec.audio.recording import Recording
from neaf.codec.local_kan.encoder.constant_quality import log_lambda_of
from neaf.codec.local_kan.encoder.psychoacoustics import MUSIC, centres, masking
from neaf.codec.local_kan.format.grid import Grid
from neaf.codec.paper.format.segmentation import Doubles, Segmentation

# Octaves of lambda that make up for having no noise fill, envelope or block switching.
_HANDICAP = {"fourier-kan": 0.0, "neff-sine": 0.0}


def lambda_of(quality: float, model: str) -> float:
    """The bits that a weighted squared error is worth."""
    return math.exp2(log_lambda_of(quality) + _HANDICAP[model])


def error_weights(recording: Recording, segmentation: Segmentation, segments: range) -> Doubles:
    """(segments, span // 2 + 1): the weight of squared error, with the recording's peak at 1.

    A network spreads its error over the whole segment, so this is the mean over that time.
    """
    grid, hop, span = Grid(recording.source.rate), segmentation.hop, segmentation.span
    origin = segments.start * hop - grid.overlap_frames
    audio = recording.read(origin, (segments.stop - 1) * hop + span + grid.overlap_frames)
    signal = np.ascontiguousarray(audio.T / np.float64(recording.peak or 1), np.float32)
    weight, weights = masking(signal, grid, MUSIC).weight, []
    for segment in segments:
        start = segment * hop + segmentation.overlap // 2
        stop = max(min(start + hop, recording.source.frames), start + 1)
        start, stop = start - origin, stop - origin
        # The error goes to the channels that the sound is in.
        shares = np.square(signal[:, start:stop], dtype=np.float64).sum(1) + 1e-30
        means = weight[:, start // grid.hop : -(-stop // grid.hop)].mean(1)
        weights.append(shares @ means / shares.sum())
    hz, knots = np.fft.rfftfreq(span, 1 / grid.rate), centres(grid.edges_hz)
    by_frequency = np.exp([np.interp(hz, knots, np.log(each + 1e-30)) for each in weights])
    return _with_leakage(by_frequency, segmentation)


def _with_leakage(weights: Doubles, segmentation: Segmentation) -> Doubles:
    """The window spreads an error to other frequencies, where nothing may mask it."""
    span = segmentation.span
    edge = np.minimum(np.arange(span), np.arange(span, 0, -1)) / max(segmentation.overlap, 1)
    window = np.sin(np.pi / 2 * np.minimum(edge, 1)) ** (1 if segmentation.periodic else 2)
    lags = np.fft.irfft(np.abs(np.fft.rfft(window)) ** 2, span)
    spread = np.fft.rfft(np.fft.irfft(weights, span) * lags / (lags[0] or 1)).real
    return np.asarray(np.maximum(spread, weights))
