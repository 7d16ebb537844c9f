"""The papers' measures of distortion. Signals are (frames,) or (frames, channels)."""

import math

import numpy as np
import soxr
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike, NDArray
from pesq import PesqError, pesq

_WINDOW, _HOP, _POWER_FLOOR = 2048, 512, 1e-8  # as in the authors' code
_PESQ_RATE_HZ = 16_000

Signal = NDArray[np.float64]


def _pair(reference: ArrayLike, decoded: ArrayLike) -> tuple[Signal, Signal]:
    x, y = (np.asarray(signal, np.float64) for signal in (reference, decoded))
    x, y = x.reshape(len(x), -1), y.reshape(len(y), -1)
    if x.shape != y.shape:
        raise ValueError(f"cannot compare {x.shape} samples with {y.shape}")
    return x, y


def snr_db(reference: ArrayLike, decoded: ArrayLike) -> float:
    """10 log10 of signal over error energy. Infinite for a perfect copy."""
    x, y = _pair(reference, decoded)
    signal, error = float(np.sum(x**2)), float(np.sum((x - y) ** 2))
    if error == 0:
        return math.inf
    return 10 * math.log10(signal / error) if signal else -math.inf


def log_spectrogram(signal: Signal) -> Signal:
    """log10 of the power under a rectangular window, as (windows, channels, frequencies)."""
    padded = np.pad(signal, ((_WINDOW // 2, _WINDOW // 2), (0, 0)), "reflect")
    windows = sliding_window_view(padded, _WINDOW, axis=0)[::_HOP]
    power: Signal = np.abs(np.fft.rfft(windows)) ** 2
    return np.log10(power + _POWER_FLOOR)


def _lsd(reference: ArrayLike, decoded: ArrayLike, rms_axis: int) -> float:
    x, y = _pair(reference, decoded)
    squares = (log_spectrogram(x) - log_spectrogram(y)) ** 2
    return float(np.sqrt(squares.mean(rms_axis)).mean())


def lsd(reference: ArrayLike, decoded: ArrayLike) -> float:
    """Log-spectral distance as the paper defines it: RMS over frequency, mean over time."""
    return _lsd(reference, decoded, rms_axis=2)


def lsd_as_coded(reference: ArrayLike, decoded: ArrayLike) -> float:
    """As the authors' code has it, and so their tables: RMS over time, mean over frequency."""
    return _lsd(reference, decoded, rms_axis=0)


def pesq_wb(reference: ArrayLike, decoded: ArrayLike, rate: int) -> float:
    """Wide-band PESQ of the mono mix. NaN if it is under 0.25 s or PESQ hears no speech in it."""
    x, y = (soxr.resample(s.mean(1), rate, _PESQ_RATE_HZ) for s in _pair(reference, decoded))
    if not (x.any() and y.any()):
        return math.nan
    try:
        return float(pesq(_PESQ_RATE_HZ, x, y, "wb"))
    except PesqError:
        return math.nan
