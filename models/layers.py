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
from neaf.models.series import FourierSeries

_SPLINE_INTERVALS = 5  # over [-1, 1]


class LinearLayer(nn.Module):
    """A linear layer, and the base of the others. `blank` starts it with zeros, to be filled in."""

    rough_gradient = False  # whether a wide layer may take the shortcut of `affine`

    def __init__(
        self, segments: int, inputs: int, features: int, outputs: int, *, blank: bool = False
    ) -> None:
        super().__init__()
        self.inputs, self.features, self.outputs = inputs, features, outputs
        self.weight = nn.Parameter(torch.zeros(segments, outputs, 1 + features * inputs))
        if not blank:
            self.draw_weights()

    @torch.no_grad()
    def draw_weights(self, generator: torch.Generator | None = None) -> None:
        """Kaiming's scheme, which for a Fourier-KAN is the paper's N(0, 1 / (harmonics inputs))."""
        deviation = 1 / math.sqrt(self.features / 2 * self.inputs)
        self.weight[..., 1:].normal_(0, deviation, generator=generator)

    def expand(self, x: Tensor) -> Tensor:
        return x

    def feature_power(self, x: Tensor) -> Tensor:
        """The mean square of what the weights multiply, for each segment."""
        return (1 + self.expand(x).square().sum(1).mean(1)) / self.weight.shape[2]

    def forward(self, x: Tensor) -> Tensor:
        return affine(
            self.weight, self.expand(x).expand(len(self.weight), -1, -1), self.rough_gradient
        )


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
    """A `FourierLayer` whose one input is the time, in float64: (samples,) for all segments, or a
    `TimeWarp`'s for each. A sample costs the same however many harmonics there are."""

    def __init__(
        self, segments: int, inputs: int, features: int, outputs: int, *, blank: bool = False
    ) -> None:
        super().__init__(segments, inputs, features, outputs, blank=blank)
        self.series = FourierSeries(features // 2)

    def feature_power(self, x: Tensor) -> Tensor:
        return self.weight.new_full((len(self.weight),), 0.5)

    def forward(self, x: Tensor) -> Tensor:
        cosines = torch.cat([self.weight[..., :1], self.weight[..., 1::2]], 2)
        sines = functional.pad(self.weight[..., 2::2], (1, 0))
        times = x.double().reshape(-1, x.shape[-1])
        groups = len(times), -1, cosines.shape[2]
        values: Tensor = self.series(cosines.reshape(groups), sines.reshape(groups), times)
        return values.view(len(self.weight), self.outputs, -1)
