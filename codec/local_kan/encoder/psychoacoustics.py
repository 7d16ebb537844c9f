"""The psychoacoustic model: what an error costs at each time and frequency.

An error in the waveform is heard against the excitation that masks it. One in the envelope is
heard as a ratio of powers, whatever the waveform does. Levels count from the recording's peak.
"""

import math
from dataclasses import astuple, dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neaf.codec.local_kan.format.grid import Floats, Grid, Ints
from neaf.codec.local_kan.format.spectrum import pool, short_spectra
from neaf.codec.runtime.kernel import float_kernel

MOST_EAR_DB = 40.0  # the ear's loss is capped, so that what only animals hear is still coded
DOWNWARD_DB, UPWARD_DB = 32.0, 24.5  # masking's fall for each Bark
FORWARD_LOW_S, BACKWARD_S = 0.012, 0.0016  # its time constants: after a sound at 100 Hz, and before
TONAL_STEPS, TONAL_VALUES = 0.65, 0.72  # tones mask less than noise: powers of a band's peakiness
FLOOR_DB = -111.0  # below the recording's peak: the faintest noise that is kept
SALIENCE = 0.17  # an envelope matters as this power of its sound
CURVE_HZ = [50, 150, 400, 1000, 2500, 6000, 12_000, 20_000]
_PEAK_DB = 94.0  # the sound pressure level that the recording's peak is taken to play at
_USUAL_EXCITATION = 1e6  # where the weight is the same for any compression
_USUAL_WEIGHT = 3e-5
_PIVOT_HZ, _PIVOT_LOG_LAMBDA = 1500, 6.5
_LONG, _LONG_BELOW_HZ = 4, 900  # low bands are measured with a window this many times longer
_UPWARD_BANDS = 12
_MOST_PEAKINESS = 8
_ULTRASOUND_HZ, _HISS_MARGIN = 20_000, 16  # there, only what is this far above the hiss counts
_HISS_WEIGHT, _CALL_WEIGHT = 1e-4, 300
_CALL_LEAD, _RUMBLE_HZ = 5, 1000  # a call counts in full at a fifth of the audible power above this
_UNHEARD_HZ, _UNHEARD_WEIGHT = 25_000, 0.02  # up there, the noise's level need only be rough
_SEAM_BANDS = 3  # nearer bands hear an error much the same whether it is cut off or not


@dataclass(frozen=True)
class Listener:
    """What differs between hearing music and following speech."""

    upward_per_db: float  # upwards, masking falls more slowly from a loud masker (Terhardt)
    additivity: float  # maskers add as this power of their intensity; lower lets them mask more
    forward_s: float  # the time constant of masking after a high sound
    blur_s: float  # and that of the ear's temporal window
    compression: float  # allowed noise grows as this power of the excitation
    # With few bits, the loud low bands matter most; with many, only masking does. This tilts the
    # weight, in octaves for each octave of frequency and of lambda.
    tilt: float
    waveform_db: list[float]  # the masking index at each of CURVE_HZ
    envelope_db: list[float]  # the envelope's weight there


MUSIC = Listener(
    upward_per_db=0.17,
    additivity=0.51,
    forward_s=0.007,
    blur_s=0.0045,
    compression=0.77,
    tilt=0.09,
    waveform_db=[13.0, 6.5, 4.0, 2.2, -1.4, -1.2, 0.3, 0.4],
    envelope_db=[-3.0, -2.5, -2.2, -3.5, -1.2, 2.2, 3.8, -5.0],
)
SPEECH = Listener(
    upward_per_db=0.1,
    additivity=0.68,
    forward_s=0.004,
    blur_s=0.006,
    compression=0.66,
    tilt=0.13,
    waveform_db=[12.0, 9.5, 7.5, 2.5, -6.5, -5.0, -4.5, -1.0],
    envelope_db=[0.0, 0.0, 3.0, 1.5, 4.0, 2.0, 1.5, -5.0],
)


def listener_for(speech_share: float) -> Listener:
    pairs = zip(astuple(MUSIC), astuple(SPEECH), strict=True)
    return Listener(*(np.add(a, speech_share * np.subtract(b, a)).tolist() for a, b in pairs))


@dataclass(frozen=True)
class Masking:
    """Maps are (channels, hops, bands), over a signal and its margins."""

    weight: Floats  # of squared error
    loudness: Floats  # log2 of the power, floored at what can be heard
    reference: float  # the loudness of the whole


def centres(edges: Floats | Ints) -> Floats:
    return np.asarray((edges[1:] + edges[:-1]) / 2, np.float32)


def quiet_power(hz: Floats) -> Floats:
    """The power of a coefficient that is just audible."""
    rise = 1 + (200 / hz) ** 2 + np.minimum(hz / 15_000, 1.8) ** 12
    return np.asarray(10 ** (FLOOR_DB / 10) * rise, np.float32)


def envelope_weight(loudness: Floats, reference: float, hz: Floats, listener: Listener) -> Floats:
    """The weight of a squared octave of error in a band's power, for a second."""
    audible = np.maximum(1 - quiet_power(hz) * np.exp2(-loudness), 0.1)
    audible[..., hz > _UNHEARD_HZ] *= _UNHEARD_WEIGHT
    salience = np.exp2(np.float32(SALIENCE) * (loudness - np.float32(reference)))
    return np.asarray(_curve(listener.envelope_db, hz) * salience * audible)


def masking(signal: Floats, grid: Grid, listener: Listener | None) -> Masking:
    """With no listener, all errors weigh the same."""
    hops = -(-signal.shape[1] // grid.hop)
    if listener is None:
        flat = np.ones((len(signal), hops, grid.bands), np.float32)
        return Masking(flat, flat, 0)
    low = min(int(np.searchsorted(grid.edges_hz, _LONG_BELOW_HZ)), grid.bands)
    spectra, slow = _spectra(signal, grid.hop), _spectra(signal, grid.hop * _LONG)
    power, slow = _band_means(spectra, grid, grid.bands), _band_means(slow, grid, low)
    place = np.clip((np.arange(hops) + 0.5) / _LONG - 0.5, 0, slow.shape[1] - 1.001)
    before, part = place.astype(np.int64), (place % 1).astype(np.float32)[:, None]
    power[..., :low] = slow[:, before] * (1 - part) + slow[:, before + 1] * part
    weight, heard = waveform_weight(power, grid, grid.hop / grid.rate, listener)
    _weigh_ultrasound(weight, spectra, grid)
    heard += quiet_power(centres(grid.edges_hz))
    return Masking(weight, np.log2(heard), float(4 * np.log2(np.sqrt(np.sqrt(heard)).mean())))


def waveform_weight(
    power: Floats, grid: Grid, hop_s: float, listener: Listener
) -> tuple[Floats, Floats]:
    """From the power of a coefficient in each (channel, hop, band): the weight of squared error
    there, and the excitation in the units of that power."""
    hz = centres(grid.edges_hz)
    gain = _ear(hz) * np.float32(10 ** (_PEAK_DB / 10) * 2 / grid.rate)
    to_intensity = gain * (40 + hz / 10)
    excitation = _spread_over_frequency(power * to_intensity + _internal_noise(hz), hz, listener)
    forward_s = listener.forward_s + (FORWARD_LOW_S - listener.forward_s) * np.minimum(100 / hz, 1)
    decays = np.exp(
        -hop_s / np.array([forward_s, 0 * hz + listener.blur_s, 0 * hz + BACKWARD_S], "f4")
    )
    _spread_over_time(excitation, decays)
    octaves = np.log2(excitation * np.float32(1 / _USUAL_EXCITATION))
    weight = np.exp2(np.float32(-listener.compression) * octaves)
    weight *= gain * np.float32(_USUAL_WEIGHT) * _curve(listener.waveform_db, hz)
    return weight, np.asarray(excitation / to_intensity, np.float32)


def adapt(
    weight: Floats, peaks: Floats, grid: Grid, lmbda: float, listener: Listener
) -> tuple[Floats, Floats]:
    """The bits that a squared error is worth, for the trellis and for the step sizes. `peaks` is
    each band's `peakiness`."""
    octaves = np.log2(centres(grid.edges_hz) / _PIVOT_HZ).clip(-3, 3)
    richness = min(max(math.log2(lmbda) - _PIVOT_LOG_LAMBDA, -3), 3)
    weight = weight * np.exp2(np.float32(listener.tilt * richness) * octaves) * np.float32(lmbda)
    return weight * peaks ** np.float32(TONAL_VALUES), weight * peaks ** np.float32(TONAL_STEPS)


def _ear(hz: Floats) -> Floats:
    """The outer and middle ear, after Terhardt's (1979) threshold in quiet. The rest of that
    threshold's rise at low frequencies is `_internal_noise`."""
    khz = np.minimum(hz, 30_000) / 1000
    loss_db = 2.2 * khz**-0.8 - 6.5 * np.exp(-0.6 * (khz - 3.3) ** 2) + 1e-3 * khz**3.6
    return np.asarray(10 ** (-np.minimum(loss_db, MOST_EAR_DB) / 10), np.float32)


def _internal_noise(hz: Floats) -> Floats:
    return np.asarray(10 ** (0.144 * np.minimum((hz / 1000) ** -0.8, 12)), np.float32)


def _curve(decibels: list[float], hz: Floats) -> Floats:
    return np.asarray(10 ** (np.interp(np.log(hz), np.log(CURVE_HZ), decibels) / 10), np.float32)


def _spread_over_frequency(intensity: Floats, hz: Floats, listener: Listener) -> Floats:
    barks = 7 * np.arcsinh(hz / 650)  # Schroeder's scale
    step = np.diff(barks, append=barks[-1] + 1) * np.float32(listener.additivity / 10 * np.log2(10))
    octaves = np.log2(intensity)
    slope = np.maximum(
        UPWARD_DB + 230 / hz - np.float32(listener.upward_per_db * 3.01) * octaves, 3
    )
    upward, downward = np.exp2(-slope * step), np.exp2(np.float32(-DOWNWARD_DB) * step)
    summed = _add_skirts(np.exp2(np.float32(listener.additivity) * octaves), upward, downward)
    return np.asarray(np.exp2(np.log2(summed) / np.float32(listener.additivity)))


@float_kernel
def _add_skirts(maskers: Floats, upward: Floats, downward: Floats) -> Floats:
    """Each masker falls by its own factor for every band upwards. Its skirts' sum is 1."""
    channels, hops, bands = maskers.shape
    summed, skirts = np.empty_like(maskers), np.empty(bands, np.float32)
    for channel in range(channels):
        for hop in range(hops):
            own, falls, out = maskers[channel, hop], upward[channel, hop], summed[channel, hop]
            below = np.float32(0)
            for band in range(bands - 1, -1, -1):
                skirts[band] = own[band]
                out[band] = below = own[band] + downward[band] * below
            for distance in range(1, min(_UPWARD_BANDS, bands)):
                above = out[distance:]
                for band in range(len(above)):
                    skirts[band] *= falls[band]
                    above[band] += skirts[band]
    return summed


@float_kernel
def _spread_over_time(excitation: Floats, decays: Floats) -> None:
    forward, blur, backward = decays[0], decays[1], decays[2]
    channels, hops, bands = excitation.shape
    for channel in range(channels):
        plane = excitation[channel]
        for hop in range(hops - 2, -1, -1):
            for band in range(bands):
                plane[hop, band] += backward[band] * (plane[hop + 1, band] - plane[hop, band])
        slow, quick = plane[0].copy(), plane[0].copy()
        for hop in range(hops):
            for band in range(bands):
                now = plane[hop, band]
                slow[band] = now + forward[band] * (slow[band] - now)
                quick[band] = now + blur[band] * (quick[band] - now)
                plane[hop, band] = max(slow[band], quick[band])


def _weigh_ultrasound(weight: Floats, spectra: Floats, grid: Grid) -> None:
    """Steady noise above hearing is a converter's. But a call or a click that stands out from it,
    and from all that can be heard, is what the recording was made for."""
    bins = np.minimum(2 * grid.hop * grid.edges_hz // grid.rate, grid.hop)
    bands = np.flatnonzero(grid.edges_hz[:-1] >= _ULTRASOUND_HZ)
    if not len(bands):
        return
    rumble = 2 * grid.hop * _RUMBLE_HZ // grid.rate
    audible, calls = (
        spectra[..., rumble : bins[bands[0]]].sum(axis=2),
        np.zeros_like(weight[..., 0]),
    )
    for band in bands:
        power = spectra[..., bins[band] : max(bins[band + 1], bins[band] + 1)]
        # The median over time and then over nearby bins follows the hiss's slope, and no tone.
        usual = np.median(power[:, ::4], axis=1, keepdims=True)
        usual = np.pad(usual, [(0, 0), (0, 0), (5, 5)], "edge")
        hiss = _HISS_MARGIN * np.median(sliding_window_view(usual, 11, axis=2), axis=3)
        excess = np.maximum(power - hiss, 0).sum(axis=2)
        weight[..., band] *= np.maximum(excess / (power.sum(axis=2) + 1e-30), _HISS_WEIGHT)
        calls += excess
    lead = np.minimum(_CALL_LEAD * calls / (audible + 1e-30), 1)
    weight[..., bands] *= 1 + _CALL_WEIGHT * lead[..., None] ** 2


def weigh_seam(weight: Floats, grid: Grid, frame: int) -> None:
    """Where a recording ends, a loop or the next track cuts its error off. That step clicks in
    all the bands above the error's own, so their weights count there too."""
    radians = np.pi * grid.edges_hz / (grid.rate / 2)
    leak = np.diff(radians) / np.pi / centres(radians) ** 2
    own = weight[:, frame // grid.hop]
    above = np.cumsum((own * leak)[:, ::-1], axis=1)[:, ::-1]
    own[:, :-_SEAM_BANDS] += above[:, _SEAM_BANDS:] / grid.hop


def _spectra(signal: Floats, hop: int) -> Floats:
    padded = np.pad(signal, ((0, 0), (hop // 2, -signal.shape[1] % hop + hop // 2)), "reflect")
    return short_spectra(padded, hop, 2)


def _band_means(spectra: Floats, grid: Grid, bands: int) -> Floats:
    hop = spectra.shape[2] - 1
    edges = np.rint(grid.edges_hz[: bands + 1] * 2 * hop / grid.rate).astype(np.int64)
    lows = np.minimum(edges[:-1], hop - 1)
    return pool(spectra, lows, np.clip(edges[1:], lows + 1, hop))


@float_kernel
def peakiness(coefficients: Floats, bounds: Ints, bins: Ints) -> Floats:
    """(blocks, channels, bands): 1 for noise, and more the more of a band's power is in partials.
    A narrow band tells little, and is drawn towards 1."""
    found = np.ones((len(bins), len(coefficients), bins.shape[1] - 1), np.float32)
    for block in range(len(found)):
        for channel in range(len(coefficients)):
            own = coefficients[channel, bounds[block] :]
            for band in range(found.shape[2]):
                low, high = bins[block, band], bins[block, band + 1]
                power = size = np.float32(0)
                for n in range(np.uint64(low), np.uint64(high)):
                    power += own[n] * own[n]
                    size += abs(own[n])
                count = high - low
                ratio = min(2 / np.pi * count * power / (size * size + 1e-30), _MOST_PEAKINESS)
                found[block, channel, band] = 1 + max(ratio - 1, 0) * count / (count + 4)
    return found
