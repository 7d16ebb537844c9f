"""The 16 activations of the paper's table 12, on tensors of (segments, units, samples)."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

# exp() below this is under float32's precision, and its denormal results are slow.
_LEAST_EXPONENT = -30.0


def _decay(exponent: Tensor) -> Tensor:
    return exponent.clamp(min=_LEAST_EXPONENT).exp()


_FORMULAS: dict[str, Callable[[Tensor, float, float], Tensor]] = {
    "quadratic": lambda x, a, b: 1 / (1 + (a * x).square()),
    "multi-quadratic": lambda x, a, b: (1 + (a * x).square()).rsqrt(),
    "exp-sin": lambda x, a, b: (-(a * x).sin()).exp(),
    "sigmoid": lambda x, a, b: x.sigmoid(),
    "softplus": lambda x, a, b: functional.softplus(x, beta=a),
    "tanh": lambda x, a, b: x.tanh(),
    "elu": lambda x, a, b: functional.elu(x, alpha=a),
    "silu": lambda x, a, b: functional.silu(x),
    "prelu": lambda x, a, b: functional.leaky_relu(x, a),
    "relu": lambda x, a, b: x.relu(),
    "gaussian": lambda x, a, b: _decay(x.square() * (-0.5 / a**2)),
    "laplacian": lambda x, a, b: _decay(x.abs() / -a),
    "super-gaussian": lambda x, a, b: _decay(x.square() * (-0.5 * b / a**2)),
}
_BELLS = ("gaussian", "laplacian", "super-gaussian")


class Activation(nn.Module):
    """`slope` is how much it magnifies its input; a learning rate should be that much smaller."""

    slope = 1.0


class Fixed(Activation):
    """An activation with nothing to learn. `a` is 0.1 for bells, 0.25 for PReLU and otherwise 1."""

    def __init__(self, name: str, a: float | None = None, b: float | None = None) -> None:
        super().__init__()
        self.name = name
        self.a = a or (0.1 if name in _BELLS else 0.25 if name == "prelu" else 1.0)
        self.b = b or 1.0
        self.slope = 1 / self.a if name in _BELLS else 1.0

    def forward(self, x: Tensor) -> Tensor:
        return _FORMULAS[self.name](x, self.a, self.b)


class Sine(Activation):
    def __init__(self, omega: float) -> None:
        super().__init__()
        self.slope = omega

    def forward(self, x: Tensor) -> Tensor:
        return (x if self.slope == 1 else self.slope * x).sin()


class IncodeSine(Activation):
    """a sin(b omega x + c) + d. Each segment learns log a, log b, c and d, all starting at 0."""

    def __init__(self, omega: float, segments: int) -> None:
        super().__init__()
        self.slope = omega
        self.shape = nn.Parameter(torch.zeros(segments, 1, 4))

    def forward(self, x: Tensor) -> Tensor:
        log_a, log_b, c, d = self.shape.split(1, -1)
        return torch.addcmul(d, log_a.exp(), torch.addcmul(c, self.slope * log_b.exp(), x).sin())


class GaborWavelet(Activation):
    """exp(j a x) exp(-|b x|^2), as all real parts and then all imaginary parts.

    Each segment learns the logarithms of a and b relative to their starting values.
    """

    def __init__(self, a: float | None, b: float | None, segments: int) -> None:
        super().__init__()
        self.slope, self.b = a or 10.0, b or 5.0
        self.shape = nn.Parameter(torch.zeros(segments, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        a, b = self.shape.exp().split(1, -1)
        phase, bell = self.slope * a * x, _decay(-(self.b * b * x).square())
        return torch.cat([bell * phase.cos(), bell * phase.sin()], 1)


def activation(
    name: str, omega: float, a: float | None = None, b: float | None = None, segments: int = 1
) -> Activation:
    if name == "sine":
        return Sine(omega)
    if name == "incode-sine":
        return IncodeSine(omega, segments)
    if name == "gabor-wavelet":
        return GaborWavelet(a, b, segments)
    return Fixed(name, a, b)
