"""Analysis by synthesis: moving the quantiser's targets so that its errors fall into the phase.

The ear follows the magnitudes of a short-time spectrum, and hardly a small shift of their phases.
Each round takes the gradient of the magnitudes' error through the decoder's synthesis, and the
trellis then rounds a step along it, which is where the rate enters.
"""

import numpy as np
import scipy.fft

from neaf.codec.local_kan.encoder.analysis import Analysis
from neaf.codec.local_kan.encoder.trellis import Targets
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.context import Quantised, SideInfo
from neaf.codec.local_kan.format.grid import AMPLITUDES, Floats, Ints
from neaf.codec.local_kan.format.noise import OFFSET_PARTS
from neaf.codec.local_kan.format.spectrum import Spectra, short_transform, sine_window
from neaf.codec.local_kan.format.stereo import rotate
from neaf.codec.runtime.kernel import float_kernel

WINDOW_HOPS = 7.5  # about the time over which the ear takes in a low partial
MAGNITUDE_SHARE = 0.76  # of the loss; the rest is error in the waveform, which keeps attacks sharp
DAMPING = 1.3  # more takes shorter steps, so that fewer values change at once
_OVERLAPS = 3  # windows over each frame; with fewer, the error hides between them
_SLOPE_TO_LOSS = np.float32(3)  # the slope keeps about two thirds of the magnitudes' error


class Refinement:
    def __init__(self, analysis: Analysis, basis: Basis, weight: Floats) -> None:
        """`weight` (blocks, channels, bands) is the bits that a squared error is worth."""
        assert analysis.heard is not None
        self._analysis, self._basis, self._weight = analysis, basis, weight
        self._carrier, self._hop = analysis.heard.carrier, round(WINDOW_HOPS * basis.grid.hop / 3)
        self._window = sine_window(_OVERLAPS * self._hop, 2)
        self._magnitudes = np.abs(self._spectra(analysis.signal))

    def step(self, chunk: Chunk) -> tuple[Targets, float]:
        """From a chunk's values and noise: the next targets, and the chunk's loss in bits."""
        analysis, partition = self._analysis, self._analysis.partition
        decoded = chunk.coefficients(self._carrier)
        spectra = self._spectra(chunk.synthesise(decoded.copy()))
        _keep_radial_error(spectra.view(np.float32).reshape(-1), self._magnitudes.reshape(-1))
        slope = self._basis.analyse(self._signal(spectra, decoded.shape[1]), partition)
        rotate(slope, partition.bounds, chunk.bins, analysis.angles, 1)
        rows = analysis.coefficients, decoded, slope, self._carrier
        tuning = MAGNITUDE_SHARE, DAMPING, chunk.fields["offset"] / OFFSET_PARTS
        values, dropped, loss = _step(
            chunk.side, chunk.quantised, chunk.noise, rows, self._weight, tuning
        )
        curvature = np.float32(1 + MAGNITUDE_SHARE * (DAMPING - 1))
        return Targets(values, dropped, self._weight * curvature), loss

    def _spectra(self, signal: Floats) -> Spectra:
        length = len(self._window)
        padded = np.pad(signal, ((0, 0), (length - self._hop, length)))
        return short_transform(padded, self._window, self._hop)

    def _signal(self, spectra: Spectra, frames: int) -> Floats:
        """Undo `_spectra`, by overlap and add."""
        window = self._window * np.float32(self._hop)
        parts = scipy.fft.irfft(spectra, len(window), overwrite_x=True)
        parts *= window
        parts = parts.reshape(len(parts), -1, _OVERLAPS, self._hop)
        count = parts.shape[1] - _OVERLAPS + 1
        signal = sum(parts[:, n : n + count, -1 - n] for n in range(_OVERLAPS))
        return np.ascontiguousarray(np.reshape(signal, (len(parts), -1))[:, :frames])


@float_kernel
def _keep_radial_error(parts: Floats, magnitudes: Floats) -> None:
    """In place: each bin less the nearest one that has the right magnitude."""
    for n in range(len(magnitudes)):
        real, imaginary = parts[2 * n], parts[2 * n + 1]
        size = np.sqrt(real * real + imaginary * imaginary) + np.float32(1e-18)
        excess = np.float32(1) - magnitudes[n] / size
        parts[2 * n], parts[2 * n + 1] = real * excess, imaginary * excess


@float_kernel
def _step(
    side: SideInfo,
    quantised: Quantised,
    noise: Ints,
    rows: tuple[Floats, Floats, Floats, Floats],
    weight: Floats,
    tuning: tuple[float, float, float],
) -> tuple[Floats, Floats, float]:
    """The least of a quadratic bound on the loss. Half of an error is in the magnitudes, so theirs
    counts twice. A zero becomes noise, which the waveform's part of the loss does not see."""
    originals, decoded, slopes, carrier = rows
    share, damping, offset = np.float32(tuning[0]), np.float32(tuning[1]), np.float32(tuning[2])
    rest, two = np.float32(1) - share, np.float32(2)
    pull = share * damping / (share * damping + rest)
    values, dropped, loss = np.empty_like(decoded), np.empty_like(decoded), 0.0
    for block in range(len(weight)):
        start, bins = side.bounds[block], side.bins[block]
        for channel in range(len(decoded)):
            for band in range(len(bins) - 1):
                outward = offset * AMPLITUDES[side.steps[block, channel, band]]
                fill = AMPLITUDES[noise[block, channel, band]] * (noise[block, channel, band] > 0)
                error = np.float32(0)
                for n in range(np.uint64(start + bins[band]), np.uint64(start + bins[band + 1])):
                    original, now = originals[channel, n], decoded[channel, n]
                    slope, hiss = slopes[channel, n], fill * carrier[channel, n]
                    nearest = now - two * slope / damping
                    value = original + pull * (nearest - original)
                    dropped[channel, n] = value * value + pull * hiss * (hiss - two * nearest)
                    size = max(abs(value) - outward, np.float32(1e-15))
                    values[channel, n] = size if value > 0 else -size
                    miss = original - now * np.float32(quantised[channel, n] != 0)
                    error += _SLOPE_TO_LOSS * share * slope * slope + rest * miss * miss
                loss += weight[block, channel, band] * error
    return values, dropped, loss
