"""Starting each segment's network from its spectrum, instead of from random weights."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.encoder.shaping import WarpedSpectra
from neaf.codec.paper.format.network import WARP_TERMS
from neaf.codec.paper.format.syntax import BAND_STARTS, BANDS
from neaf.models.field import CoordinateNetwork

_KAN_SWING = 2.0**-12  # of a hidden unit, in radians: where its sine is a straight line
_MIX_STEPS = 32  # to a weight of 1 on a channel; with fewer, a panned source leaks into all units


@dataclass(frozen=True)
class Tolerance:
    """How much noise each weight may add, as an amplitude relative to the others."""

    segment: Tensor  # (segments, 1): in every layer but the first
    first_rows: Tensor  # (segments, rows or 1)
    bands: Tensor  # (segments, BANDS), in half octaves, on top of `first_rows`

    @classmethod
    def flat(cls, segment: Tensor) -> "Tolerance":
        return cls(segment, segment, segment.new_zeros(len(segment), BANDS, dtype=torch.int64))


def mix_exponent(channels: int) -> int:
    """Of the last layer of a shaped series, which is rounded from the start and never moves."""
    return round(-2 * math.log2(_KAN_SWING * (_MIX_STEPS if channels > 1 else 1)))


@torch.no_grad()
def start_series(network: CoordinateNetwork, batch: SegmentBatch) -> Tolerance:
    """A Fourier-KAN with a unit for each channel. The first layer takes the Fourier series of the
    channels' principal components, in warped time; the last mixes them back."""
    first, last = (layer.weight for layer in network.layers)
    targets = batch.examples.targets * (batch.windows.amax(2, True) > 0)
    channels, span = targets.shape[1:]
    axes = torch.linalg.eigh((targets @ targets.mT).double()).eigenvectors.flip(2).float()
    step = 2 ** (mix_exponent(channels) / 2)
    mix = (axes * torch.where(axes[:, :1] < 0, -1, 1) / (_KAN_SWING * step)).round() * step
    last[..., 1 + channels :] = mix  # the columns of sin(1 x)
    units = torch.linalg.solve_ex(mix, targets).result

    spectrum = WarpedSpectra(units)(batch.shaping[:, :WARP_TERMS])[..., : span // 2 + 1]
    spectrum[..., 1:] *= 2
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
