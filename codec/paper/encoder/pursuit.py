"""Starting a sine network with one hidden layer, by matching pursuit."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.encoder.spectrum import Tolerance
from neaf.models.field import CoordinateNetwork

_LEAST_WEIGHT = 0.15  # of a sample in a fade; the pursuit would be slow to fit one with less
_RIDGE = 1e-3  # keeps the amplitude finite for a sinusoid that is nearly zero throughout
_OVERSAMPLING = 3  # of the spectrum in which sinusoids are sought
_APART = 1.5  # cycles to a span: a peak is the highest this far around
_LEAKAGE = 3  # times a bare segment's side lobes: less than this may be another peak's
# More rounds follow the greedy order more closely; more units to a round keep a GPU busier.
_ROUNDS, _MOST_AT_ONCE = 48, 16


@torch.no_grad()
def start_sinusoids(
    network: CoordinateNetwork, batch: SegmentBatch, tick: Callable[[float], None]
) -> Tolerance:
    """In each round a few units become the sinusoids that remove the most error, through their
    biases and their weights on the time itself."""
    first, last = (layer.weight for layer in network.layers)
    times = batch.examples.times.float()
    weights = batch.examples.weights.clamp(min=_LEAST_WEIGHT) * (batch.windows > 0)
    span, width = len(times), first.shape[1]
    size = 1 << (_OVERSAMPLING * span - 1).bit_length()
    residual = batch.examples.targets * (weights > 0)
    weights = weights.amax(1, True)
    last[..., 0] = (weights * residual).sum(2) / (weights.sum(2) + 1e-20)
    residual -= last[..., :1]

    shape = batch.tolerance[:, np.arange(size // 2 + 1) * span // size]
    tolerances, reach = torch.empty_like(first[..., 0]), round(_APART * size / span)
    side_lobes = _side_lobes(span, size).to(times)
    at_once = min(-(-width // _ROUNDS), _MOST_AT_ONCE)
    for start in range(0, width, at_once):
        units = slice(start, min(start + at_once, width))
        spectrum = torch.fft.rfft(weights * residual, size)
        power = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag).sum(1)
        is_peak = power == functional.max_pool1d(power, 2 * reach + 1, 1, reach)
        own = power - torch.fft.rfft(torch.fft.irfft(power, size) * side_lobes).real
        peaks = (own * is_peak / shape.square()).topk(units.stop - start).indices
        speeds = (peaks + _offset_of_peak(power, peaks)) * (math.pi * span / size)
        phases, amplitudes = _remove(residual, weights, speeds[..., None] * times)
        first[:, units, 0], first[:, units, 1] = (phases + math.pi) % math.tau - math.pi, speeds
        last[..., 1:][..., units], tolerances[:, units] = amplitudes, shape.gather(1, peaks)
        tick(units.stop / width)
    flat = Tolerance.flat(tolerances.square().reciprocal().mean(1, True).rsqrt())
    return Tolerance(flat.segment, tolerances, flat.bands)


def _side_lobes(span: int, size: int) -> Tensor:
    """By lag, what spreads a power spectrum of `size` into a bound on its leakage."""
    cycles = np.arange(size // 2 + 1) * span / size
    lobes = (cycles > _APART) / (math.pi * np.maximum(cycles, _APART)) ** 2
    return torch.tensor(_LEAKAGE * span * np.fft.irfft(lobes, size))


def _remove(residual: Tensor, weights: Tensor, turns: Tensor) -> tuple[Tensor, Tensor]:
    """Fit sinusoids together by least squares, and take them from the residual. Returns their
    phases, which all channels share, and their (segments, channels, sinusoids) of amplitude."""
    waves = torch.cat([turns.sin(), turns.cos()], 1)
    weighted = waves * weights
    gram = weighted @ waves.mT
    gram.diagonal(dim1=1, dim2=2).add_(_RIDGE * weights.sum(2) + 1e-20)
    solved = torch.linalg.solve_ex(gram, weighted @ residual.mT).result.mT
    match = torch.complex(*solved.chunk(2, 2))
    phases = match.square().sum(1, True).angle() / 2
    phases = torch.where((match[:, :1] * (-1j * phases).exp()).real < 0, phases + math.pi, phases)
    amplitudes = (match * (-1j * phases).exp()).real
    residual -= torch.cat([amplitudes * phases.cos(), amplitudes * phases.sin()], 2) @ waves
    return phases[:, 0], amplitudes


def _offset_of_peak(power: Tensor, peak: Tensor) -> Tensor:
    """Where the parabola through a peak and its neighbours is highest, in bins from the peak."""
    left, middle, right = (
        power.gather(1, (peak + side).clamp(0, power.shape[1] - 1)).sqrt() for side in (-1, 0, 1)
    )
    return ((right - left) / (2 * (2 * middle - left - right))).nan_to_num(0).clamp(-0.5, 0.5)
