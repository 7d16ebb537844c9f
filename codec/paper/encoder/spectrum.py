"""Starting each segment's network from its spectrum, instead of from random weights."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.format.syntax import BAND_STARTS, BANDS
from neaf.models.field import CoordinateNetwork

_MASKING = 0.5  # for listening, the noise power follows this power of the signal's
_MASKING_RANGE = 1e-5  # and stops following it this far below the segment's loudest band
_KAN_SWING = 1 / 8  # of a hidden unit, in radians: where its sine is close to a straight line
_LEAST_WEIGHT = 0.15  # of a sample in a fade; the pursuit would be slow to fit one with less
_RIDGE = 1e-3  # keeps the amplitude finite for a sinusoid that is nearly zero throughout
_OVERSAMPLING = 3  # of the spectrum in which sinusoids are sought


@dataclass(frozen=True)
class Tolerance:
    """How much noise each weight may add, as an amplitude relative to the others."""

    segment: Tensor  # (segments, 1): in every layer but the first
    first_rows: Tensor  # (segments, rows or 1)
    bands: Tensor  # (segments, BANDS), in half octaves, on top of `first_rows`

    @classmethod
    def flat(cls, segment: Tensor) -> "Tolerance":
        return cls(segment, segment, segment.new_zeros(len(segment), BANDS, dtype=torch.int64))


def masking(power: Tensor, listening: bool) -> Tensor:
    """The tolerance at each frequency, given the (segments, frequencies) of a power spectrum."""
    if not listening:
        return torch.ones_like(power)
    bins = torch.arange(power.shape[1], device=power.device)
    low, high = (bins * 3 // 4 - 4).clamp(min=0), (bins * 9 // 8 + 5).clamp(max=len(bins))
    sums = functional.pad(power.double().cumsum(1), (1, 0))
    spread = ((sums[:, high] - sums[:, low]) / (high - low)).to(power.dtype)
    return (spread + _MASKING_RANGE * spread.amax(1, True) + 1e-20) ** (_MASKING / 2)


def loudness_tolerance(batch: SegmentBatch, listening: bool) -> Tolerance:
    """For a network whose weights have no frequency: noise can only follow the segment's level."""
    power = (batch.examples.targets * batch.scales).square().mean(2).mean(1, True)
    return Tolerance.flat(masking(power, listening))


@torch.no_grad()
def start_series(network: CoordinateNetwork, batch: SegmentBatch, listening: bool) -> Tolerance:
    """A Fourier-KAN with a unit for each channel. The first layer takes the Fourier series of the
    channels' principal components; the later layers pass them on and rotate them back."""
    first, *hidden, last = (layer.weight for layer in network.layers)
    targets = batch.examples.targets * (batch.windows.amax(2, True) > 0)
    channels, span = targets.shape[1:]
    axes = torch.linalg.eigh((targets @ targets.mT).double()).eigenvectors.flip(2).float()
    swing = _KAN_SWING / math.sqrt(channels)
    units = axes.mT @ targets * swing
    sines = slice(1 + channels, 1 + 2 * channels)  # the columns of sin(1 x)
    last[..., sines] = axes / swing
    for weight in hidden:
        weight[..., sines] = torch.eye(channels, device=weight.device)
    for _ in range(1 + len(hidden)):
        units = units.asin()

    spectrum = torch.fft.rfft(units, norm="forward")
    spectrum[..., 1 : (span + 1) // 2] *= 2
    spectrum[..., 1::2] *= -1  # time starts at -pi
    harmonics = min(first.shape[2] // 2, span // 2)
    first[..., 0] = spectrum[..., 0].real
    first[..., 1 : 1 + 2 * harmonics] = torch.view_as_real(
        spectrum[..., 1 : 1 + harmonics].conj().resolve_conj()
    ).flatten(2)

    shape = masking((spectrum * batch.scales / swing).abs().square().sum(1), listening)
    middles = np.minimum((BAND_STARTS * 5 // 4 + 1) // 2, span // 2)
    by_band = shape[:, middles]
    bands = (2 * (by_band / by_band[:, :1]).log2()).round().long()
    return Tolerance(by_band.amin(1, True), by_band[:, :1], bands)


@torch.no_grad()
def start_sinusoids(
    network: CoordinateNetwork, batch: SegmentBatch, listening: bool, tick: Callable[[float], None]
) -> Tolerance:
    """A sine network with one hidden layer. By matching pursuit, each unit becomes the sinusoid
    that removes the most error, through its bias and its weight on the time itself."""
    first, last = (layer.weight for layer in network.layers)
    times = batch.examples.times
    weights = batch.examples.weights.clamp(min=_LEAST_WEIGHT) * (batch.windows > 0)
    span, width = len(times), first.shape[1]
    size = 1 << (_OVERSAMPLING * span - 1).bit_length()
    residual = batch.examples.targets.clone()
    last[..., 0] = (weights * residual).sum(2) / (weights.sum(2) + 1e-20)
    residual -= last[..., :1]

    def power_of(signal: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(signal, size)
        return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag).sum(1)

    shape = masking(power_of(weights * residual * batch.scales / span), listening)
    error_weights, times = shape.square().reciprocal(), times.float()
    tolerances = torch.empty_like(first[..., 0])
    for unit in range(width):
        weighted = weights * residual
        power = power_of(weighted)
        peak = (power * error_weights).argmax(1, True)
        tolerances[:, unit] = shape.gather(1, peak)[:, 0]
        speed = (peak + _offset_of_peak(power, peak)) * (math.pi * span / size)
        turn = speed * times
        cosine, sine = turn.cos()[:, None], turn.sin()[:, None]
        match = torch.complex((weighted * sine).sum(2), (weighted * cosine).sum(2))
        phase = match.square().sum(1, True).angle() / 2  # the best for all channels together
        phase = torch.where((match[:, :1] * (-1j * phase).exp()).real < 0, phase + math.pi, phase)
        wave = torch.addcmul(sine * phase.cos()[..., None], cosine, phase.sin()[..., None])
        norm = (weights * wave.square()).sum(2) + _RIDGE * weights.sum(2) + 1e-20
        amplitude = (weighted * wave).sum(2) / norm
        residual.addcmul_(amplitude[..., None], wave, value=-1)
        first[:, unit, :2] = torch.cat([(phase + math.pi) % math.tau - math.pi, speed], 1)
        last[..., 1 + unit] = amplitude
        tick((unit + 1) / width)
    flat = Tolerance.flat(tolerances.log().mean(1, True).exp())
    return Tolerance(flat.segment, tolerances, flat.bands)


def _offset_of_peak(power: Tensor, peak: Tensor) -> Tensor:
    """Where the parabola through a peak and its neighbours is highest, in bins from the peak."""
    left, middle, right = (
        power.gather(1, (peak + side).clamp(0, power.shape[1] - 1)).sqrt() for side in (-1, 0, 1)
    )
    return ((right - left) / (2 * (2 * middle - left - right))).nan_to_num(0).clamp(-0.5, 0.5)
