"""The sine activation as one vectorised loop. On a CPU, torch's sine is most of a fit's time."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from neaf.codec.runtime.elementary import sine_cosine
from neaf.codec.runtime.kernel import float_kernel
from neaf.models.activations import Sine

_F = np.float32
_NOTHING = np.empty(0, _F)


@float_kernel
def _sine(x: NDArray[_F], omega: _F, sines: NDArray[_F], slopes: NDArray[_F]) -> None:
    """sin(omega x), and its derivative unless `slopes` is empty."""
    wants_slopes = len(slopes) > 0
    for i in range(len(x)):
        sines[i], cosine = sine_cosine(omega * x[i])
        if wants_slopes:
            slopes[i] = omega * cosine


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
