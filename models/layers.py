"""The layers of an amplitude field, for many segments at once.

Every layer expands each input into features, then takes one matrix product. Its only parameter is
`weight`, of (segments, outputs, 1 + features * inputs), with the bias in column 0. Activations are
(segments, units, samples).
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from neaf.models.kan import fourier_features
from neaf.models.product import affine

_SPLINE_INTERVALS = 5  # over [-1, 1]
_TAPS = 8  # table entries behind each value of a series: enough for float32's precision
_KAISER_BETA = 2.3 * _TAPS  # the best window for a table with twice the necessary entries


class LinearLayer(nn.Module):
    """A linear layer, and the base of the others."""

    def __init__(self, segments: int, inputs: int, features: int, outputs: int) -> None:
        super().__init__()
        self.inputs, self.features, self.outputs = inputs, features, outputs
        self.weight = nn.Parameter(torch.zeros(segments, outputs, 1 + features * inputs))

    def expand(self, x: Tensor) -> Tensor:
        return x

    def feature_power(self, x: Tensor) -> Tensor:
        """The mean square of what the weights multiply, for each segment."""
        return (1 + self.expand(x).square().sum(1).mean(1)) / self.weight.shape[2]

    def forward(self, x: Tensor) -> Tensor:
        return affine(self.weight, self.expand(x).expand(len(self.weight), -1, -1))


class FourierLayer(LinearLayer):
    """`FourierKanLayer` for many segments. It has two features for each harmonic."""

    def expand(self, x: Tensor) -> Tensor:
        waves = fourier_features(x.flatten(1), self.features // 2)
        return torch.unflatten(waves, 1, (-1, x.shape[2]))


class SplineLayer(LinearLayer):
    """The KAN of Liu et al.: each edge is a multiple of SiLU plus a cubic B-spline."""

    def expand(self, x: Tensor) -> Tensor:
        centres = torch.arange(-1, _SPLINE_INTERVALS + 2, device=x.device)[:, None, None]
        distance = ((x[:, None] + 1) * (_SPLINE_INTERVALS / 2) - centres).abs()
        splines = ((2 - distance).relu() ** 3 - 4 * (1 - distance).relu() ** 3) / 6
        return torch.cat([functional.silu(x), splines.flatten(1, 2)], 1)


class SeriesLayer(LinearLayer):
    """A `FourierLayer` whose one input is the time, in float64 and shared by all segments.

    An inverse FFT tabulates the series and a Kaiser window interpolates the table (a non-uniform
    FFT), so a sample costs the same however many harmonics there are.
    """

    correction: Tensor

    def __init__(self, segments: int, inputs: int, features: int, outputs: int) -> None:
        super().__init__(segments, inputs, features, outputs)
        self.entries = 1 << (2 * features - 1).bit_length()
        harmonics = torch.arange(1 + features // 2, dtype=torch.float64)
        root = (_KAISER_BETA**2 - (math.pi * _TAPS * harmonics / self.entries) ** 2).sqrt()
        correction = root / (_TAPS * root.sinh())  # undoes the window's frequency response
        correction[1:] /= 2
        self.register_buffer("correction", correction.float())

    def feature_power(self, x: Tensor) -> Tensor:
        return self.weight.new_full((len(self.weight),), 0.5)

    def forward(self, x: Tensor) -> Tensor:
        cosines = torch.cat([self.weight[..., :1], self.weight[..., 1::2]], 2)
        sines = functional.pad(self.weight[..., 2::2], (1, 0))
        spectrum = torch.complex(cosines * self.correction, sines * -self.correction)
        table = torch.fft.irfft(spectrum.flatten(0, 1), self.entries, norm="forward")
        place = x[:, None] * (self.entries / math.tau)
        taps = place.floor() + torch.arange(1 - _TAPS // 2, 1 + _TAPS // 2, device=x.device)
        window = (_KAISER_BETA * (1 - ((taps - place) / (_TAPS / 2)) ** 2).sqrt()).i0().float()
        rows = table.T.contiguous().index_select(0, taps.long().flatten() % self.entries)
        values = torch.bmm(window[:, None], rows.unflatten(0, taps.shape))[:, 0]
        return torch.unflatten(values.T.contiguous(), 0, (-1, self.outputs))
