"""Telling speech from other sound: it comes in syllables from one place, and its pitch glides."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from neaf.codec.audio.recording import Recording
from neaf.codec.local_kan.format.grid import Floats

_EXCERPTS, _EXCERPT_S, _LEAST_S = 3, 4, 0.4
_RATE_HZ, _WINDOW, _HOP = 8000, 256, 80  # roughly: the rate is divided by a whole number
_PITCH_HZ = 70, 400
_BASS_HZ = 220  # drums glide too, but below this
_PERIODIC = 0.5  # the least autocorrelation of a voiced frame
_GLIDE = 0.003, 0.06  # of the pitch, from one frame to the next
# Each measure counts for nothing at the first value, and in full at the second.
_GLIDING_SHARE, _SYLLABLE_DB = (0.27, 0.45), (2.2, 3.6)
_FOCUS_DB = 15, 25  # of the channels' main axis over the others


def speech_share(recording: Recording) -> float:
    """From 0 to 1, over a few excerpts."""
    frames, rate = recording.source.frames, recording.source.rate
    if rate < _RATE_HZ or frames < _LEAST_S * rate:
        return 0
    length, factor = min(_EXCERPT_S * rate, frames), round(rate / _RATE_HZ)
    count, shares = min(frames // length, _EXCERPTS), []
    for start in ((np.arange(count) + 0.5) * frames / count - length / 2).astype(int):
        samples = recording.read(start, start + length // factor * factor)
        mix = samples.reshape(-1, factor * samples.shape[1]).mean(axis=1)
        gliding, syllable_db = _measures(mix / np.float32(recording.peak or 1), rate / factor)
        powers = np.linalg.eigvalsh(np.einsum("na,nb->ab", *[samples[::factor].astype("f8")] * 2))
        focus_db = -10 * np.log10(max(1 - powers[-1] / (powers.sum() + 1e-300), 1e-9))
        measures = (gliding, _GLIDING_SHARE), (syllable_db, _SYLLABLE_DB), (focus_db, _FOCUS_DB)
        shares.append(np.prod([np.interp(value, ends, (0, 1)) for value, ends in measures]))
    return float(np.mean(shares))


def _measures(signal: Floats, rate: float) -> tuple[float, float]:
    """The share of loud frames whose pitch glides, and how far the level swings in syllables."""
    window = np.hanning(_WINDOW).astype(np.float32)
    spectra = scipy.fft.rfft(sliding_window_view(signal, _WINDOW)[::_HOP] * window, 2 * _WINDOW)
    power = np.abs(spectra) ** 2
    power[:, : 2 * _WINDOW * _BASS_HZ // _RATE_HZ] = 0
    correlation = scipy.fft.irfft(power)[:, :_WINDOW]
    energy = correlation[:, 0] + 1e-12
    level = 10 * np.log10(energy + 1e-4 * energy.max())
    swing = _moving_mean(level, 3) - _moving_mean(level, 17)

    shortest, longest = (round(rate / hz) for hz in reversed(_PITCH_HZ))
    lags = shortest + np.argmax(correlation[:, shortest:longest], axis=1)
    before, peak, after = (correlation[np.arange(len(lags)), lags + step] for step in (-1, 0, 1))
    taper = np.correlate(window, window, "full")[_WINDOW - 1 :]
    voiced = (peak / taper[lags] > _PERIODIC * energy / taper[0]) & (
        peak > np.maximum(before, after)
    )
    period = lags + ((after - before) / (4 * peak - 2 * (before + after) + 1e-20)).clip(-1, 1)
    change = np.abs(np.diff(np.log(period)))
    glides = voiced[1:] & voiced[:-1] & (_GLIDE[0] < change) & (change < _GLIDE[1])
    loud = level[1:] > np.quantile(level, 0.9) - 15
    return float(glides[loud].sum() / max(loud.sum(), 1)), float(swing.std())


def _moving_mean(values: Floats, reach: int) -> Floats:
    return np.asarray(
        sliding_window_view(np.pad(values, reach, "symmetric"), 2 * reach + 1).mean(1)
    )
