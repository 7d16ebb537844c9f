"""Fitting each segment's time warp and envelope, so that its series needs the fewest bits."""

import math

import torch
from scipy.fft import next_fast_len
from torch import Tensor
from torch.nn import functional

from neaf.codec.paper.encoder.hearing import ErrorWeights
from neaf.codec.paper.format.network import ENVELOPE_STEP, ENVELOPE_TERMS, WARP_STEP, WARP_TERMS
from neaf.codec.runtime.adam import Adam
from neaf.models.shaping import envelope_terms, warp_terms

_FINENESS = 8  # a signal is read from this many times its points, along straight lines
_KNOTS = 257  # at which a warp is inverted
_INVERSION_STEPS = 6
_BITS_PER_OCTAVE = 1.2  # what a term costs, beyond one of zero
_REACH = 2  # a search tries this many strides to either side
# Each term in turn, from long strides to single steps.
_SEARCH = ((0, 32), (0, 8), (1, 8), (0, 3), (2, 6), (3, 6), (1, 2), (0, 1))
_ENVELOPE_STEPS, _ENVELOPE_RATE, _ENVELOPE_BETAS = 24, 2.0, (0.6, 0.95)
_MOST_SWELL = 24  # steps, in a term of the envelope


class WarpedSpectra:
    """Of (segments, channels, span), each segment one period."""

    def __init__(self, signal: Tensor) -> None:
        self.span = signal.shape[2]
        self.size = next_fast_len(self.span * 5 // 4 + 1, real=True)
        spectrum = torch.fft.rfft(signal, norm="forward")
        spectrum[..., (self.span + 1) // 2 :] /= 2
        fine = torch.fft.irfft(spectrum, _FINENESS * self.size, norm="forward")
        self.fine = torch.cat([fine, fine[..., :2]], 2)
        self.knots = torch.linspace(-math.pi, math.pi, _KNOTS, device=signal.device)
        self.even = _FINENESS * torch.arange(self.size, device=signal.device)

    def __call__(self, bends: Tensor) -> Tensor:
        """The series in warped time, like `rfft(norm="forward")`, for bends in whole steps."""
        times = self.knots.expand(len(bends), -1)
        for _ in range(_INVERSION_STEPS):
            terms = warp_terms(times, WARP_TERMS)
            times = self.knots - WARP_STEP * (bends.T[..., None] * terms).sum(0)
        shift = ((times - self.knots) * (_FINENESS * self.size / math.tau))[:, None]
        shift = functional.interpolate(shift, self.size + 1, mode="linear", align_corners=True)
        whole = shift[..., :-1].floor()
        index = (self.even + whole.long()).clamp(0, _FINENESS * self.size)
        index = index.expand(-1, self.fine.shape[1], -1)
        before, after = self.fine.gather(2, index), self.fine[..., 1:].gather(2, index)
        spectrum: Tensor = torch.fft.rfft(
            before.lerp(after, shift[..., :-1] - whole), norm="forward"
        )
        return spectrum


def series_bits(power: Tensor) -> Tensor:
    """Roughly, for each segment, from its (channels, harmonics) of power over the noise's."""
    return power.log1p().sum((1, 2)) / math.log(2)


def fit_shaping(signal: Tensor, weights: ErrorWeights, noise: float) -> tuple[Tensor, Tensor]:
    """Each segment's terms of warp and envelope, in whole steps, and the bits that it then takes.
    `noise` is the weighted power of error in a coefficient."""
    swells = _fit_envelope(signal, weights, noise)
    gains = _gains(swells, signal.shape[2])
    bends, bits = _fit_warp(signal / gains, weights.under(gains.square()) / noise)
    return torch.cat([bends, swells], 1), bits + _term_bits(swells)


def _term_bits(terms: Tensor) -> Tensor:
    return _BITS_PER_OCTAVE * (1 + 2 * terms.abs()).log2().sum(1)


def _power(spectrum: Tensor) -> Tensor:
    return torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag)


def _gains(swells: Tensor, span: int) -> Tensor:
    times = torch.linspace(-math.pi, math.pi, span + 1, device=swells.device)[:-1]
    return (ENVELOPE_STEP * swells @ envelope_terms(times, ENVELOPE_TERMS)).exp()[:, None]


def _fit_envelope(signal: Tensor, weights: ErrorWeights, noise: float) -> Tensor:
    """By gradient descent. The series' error follows the envelope too, which keeps it out of the
    quiet before an attack."""
    size = next_fast_len(signal.shape[2], real=True)

    def bits(swells: Tensor) -> Tensor:
        gains = _gains(swells, signal.shape[2])
        precision = weights.under(gains.square())[:, None] / (noise * signal.shape[2])
        precision = functional.interpolate(precision, size // 2 + 1)
        return series_bits(_power(torch.fft.rfft(signal / gains, size)) * precision)

    flat = signal.new_zeros(len(signal), ENVELOPE_TERMS)
    swells, adam = flat.clone().requires_grad_(), Adam(flat, _ENVELOPE_BETAS, 1e-3)
    for step in range(_ENVELOPE_STEPS):
        (gradient,) = torch.autograd.grad((bits(swells) + _term_bits(swells)).sum(), swells)
        change = adam.direction(gradient.nan_to_num(0, 0, 0))
        swells.data.sub_(change, alpha=_ENVELOPE_RATE * (1 - step / _ENVELOPE_STEPS))
        swells.data.clamp_(-_MOST_SWELL, _MOST_SWELL)
    whole = swells.detach().round()
    return whole.where((bits(whole) + _term_bits(whole) < bits(flat))[:, None], flat)


def _fit_warp(signal: Tensor, precision: Tensor) -> tuple[Tensor, Tensor]:
    """By search, as harmonics give the bits many local minima."""
    spectra, count = WarpedSpectra(signal), precision.shape[1]
    precision = signal.shape[2] * precision[:, None]

    def bits(bends: Tensor) -> Tensor:
        power = _power(spectra(bends))
        lost = (power[..., count:] * precision[..., -1:]).sum((1, 2))  # above the last harmonic
        return series_bits(power[..., :count] * precision) + lost + _term_bits(bends)

    best = signal.new_zeros(len(signal), WARP_TERMS)
    least = bits(best)
    for term, stride in _SEARCH:
        centre = best
        for strides in (*range(-_REACH, 0), *range(1, _REACH + 1)):
            trial = centre.clone()
            trial[:, term] += stride * strides
            found = bits(trial)
            best, least = torch.where((found < least)[:, None], trial, best), found.fmin(least)
    return best, least
