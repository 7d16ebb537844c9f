"""The sine activation as one vectorised loop. On a CPU, torch's sine is most of a fit's time."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neaf.codec.runtime.kernel import float_kernel
from neaf.models.activations import Sine

_F = np.float32
_SINE = tuple(_F((-1) ** n / math.factorial(2 * n + 1)) for n in range(6))
_COSINE = tuple(_F((-1) ** n / math.factorial(2 * n)) for n in range(7))
_NOTHING = np.empty(0, _F)


@float_kernel
def _sine(x: NDArray[_F], omega: _F, sines: NDArray[_F], slopes: NDArray[_F]) -> None:
    """sin(omega x), and its derivative unless `slopes` is empty."""
    s, c, wants_slopes = _SINE, _COSINE, len(slopes) > 0
    for i in range(len(x)):
        angle = omega * x[i]
        halves = np.rint(angle * _F(1 / math.pi))
        r = angle - halves * _F(math.pi)  # no less exact than the float32 angle is
        r = min(max(r, _F(-2)), _F(2))  # binds only where float32 has lost the phase anyway
        sign = _F(1) - _F(2) * abs(halves - _F(2) * np.rint(halves * _F(0.5)))
        q = r * r
        sines[i] = sign * r * (s[0] + q * (s[1] + q * (s[2] + q * (s[3] + q * (s[4] + q * s[5])))))
        if wants_slopes:
            tail = c[3] + q * (c[4] + q * (c[5] + q * c[6]))
            slopes[i] = sign * omega * (c[0] + q * (c[1] + q * (c[2] + q * tail)))


class _Sine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, omega: float) -> Tensor:
        sines, slopes = x.new_empty(x.shape), _NOTHING
        if ctx.needs_input_grad[0]:
            ctx.slopes = x.new_empty(x.shape)
            slopes = ctx.slopes.numpy().ravel()
        _sine(x.detach().numpy().ravel(), _F(omega), sines.numpy().ravel(), slopes)
        return sines

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * ctx.slopes, None


class FastSine(Sine):
    def forward(self, x: Tensor) -> Tensor:
        if not x.is_cpu:
            return super().forward(x)
        sines: Tensor = _Sine.apply(x, self.slope)  # type: ignore[no-untyped-call]
        return sines
