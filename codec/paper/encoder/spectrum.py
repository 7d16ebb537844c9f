"""Starting each segment's network from its spectrum, instead of from random weights."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.format.syntax import BAND_STARTS, BANDS
from neaf.models.field import CoordinateNetwork

_KAN_SWING = 1 / 8  # of a hidden unit, in radians: where its sine is close to a straight line


@dataclass(frozen=True)
class Tolerance:
    """How much noise each weight may add, as an amplitude relative to the others."""

    segment: Tensor  # (segments, 1): in every layer but the first
    first_rows: Tensor  # (segments, rows or 1)
    bands: Tensor  # (segments, BANDS), in half octaves, on top of `first_rows`

    @classmethod
    def flat(cls, segment: Tensor) -> "Tolerance":
        return cls(segment, segment, segment.new_zeros(len(segment), BANDS, dtype=torch.int64))


@torch.no_grad()
def start_series(network: CoordinateNetwork, batch: SegmentBatch) -> Tolerance:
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

    by_band = _band_tolerances(spectrum.abs().square().sum(1), batch.tolerance)
    bands = (2 * (by_band / by_band[:, :1]).log2()).round().long()
    return Tolerance(by_band.amin(1, True), by_band[:, :1], bands)


def _band_tolerances(power: Tensor, tolerance: Tensor) -> Tensor:
    """(segments, BANDS): a mean in which empty frequencies do not count, as they get no noise."""
    band = np.searchsorted(BAND_STARTS, 2 * np.arange(power.shape[1]), "right") - 1
    members = torch.tensor(band[:, None] == np.arange(BANDS)).to(power)
    shares = power.sqrt() / tolerance
    shares = shares / (shares.amax(1, True) + 1e-30) + 1e-6
    means = ((shares * tolerance.log()) @ members / (shares @ members)).exp()
    return means[:, np.minimum(np.arange(BANDS), band[-1])].nan_to_num(1)
