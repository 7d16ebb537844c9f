"""Short-time power spectra."""

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.runtime.kernel import float_kernel

Spectra = NDArray[np.complex64]  # (channels, hops, bins)


def sine_window(length: int, taper: int) -> Floats:
    """A sine to the power of `taper`, with unit energy."""
    window = np.sin(np.pi * (np.arange(length) + 0.5) / length) ** taper
    return np.asarray(window / np.sqrt(np.square(window).sum()), np.float32)


def short_transform(padded: Floats, window: Floats, hop: int) -> Spectra:
    frames = sliding_window_view(padded, len(window), axis=1)[:, ::hop]
    return np.asarray(scipy.fft.rfft(frames * window, overwrite_x=True))


def short_spectra(padded: Floats, hop: int, taper: int) -> Floats:
    """(channels, hops, hop + 1): the power of a coefficient under a window two hops long."""
    spectra = short_transform(padded, sine_window(2 * hop, taper), hop)
    return _power(spectra.view(np.float32).reshape(-1)).reshape(spectra.shape)


@float_kernel
def _power(parts: Floats) -> Floats:
    power = np.empty(len(parts) // 2, np.float32)
    for n in range(len(power)):
        power[n] = parts[2 * n] * parts[2 * n] + parts[2 * n + 1] * parts[2 * n + 1]
    return power


@float_kernel
def pool(spectra: Floats, lows: Ints, highs: Ints) -> Floats:
    """(channels, hops, bands): the mean between two edges. A bin on an edge counts half."""
    channels, hops, _ = spectra.shape
    means = np.empty((channels, hops, len(lows)), np.float32)
    for channel in range(channels):
        for hop in range(hops):
            row = spectra[channel, hop]
            for band in range(len(lows)):
                low, high = np.uint64(lows[band]), np.uint64(highs[band])
                total = np.float32(0.5) * (row[high] + row[low])
                for n in range(low + np.uint64(1), high):
                    total += row[n]
                means[channel, hop, band] = total / np.float32(max(high - low, np.uint64(1)))
    return means
