"""Fourier-KAN layers: every edge is a short Fourier series of its input."""

import math
from typing import Any

import torch
from torch import Tensor, nn


class _Harmonics(torch.autograd.Function):
    """One cosine and one sine for each input; the rest, and the gradient, are products of them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, harmonics: int) -> Tensor:
        waves = x.new_empty(*x.shape[:-1], harmonics, 2, x.shape[-1])
        waves[..., 0, 0, :] = x.cos()
        waves[..., 0, 1, :] = x.sin()
        twice_cos = 2 * waves[..., 0, :1, :]
        for k in range(1, harmonics):  # Chebyshev's recurrence, which cosines and sines share
            torch.mul(twice_cos, waves[..., k - 1, :, :], out=waves[..., k, :, :])
            if k == 1:
                waves[..., 1, 0, :] -= 1
            else:
                waves[..., k, :, :] -= waves[..., k - 2, :, :]
        ctx.save_for_backward(waves)
        return waves

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (waves,) = ctx.saved_tensors
        total = torch.zeros_like(waves[..., 0, 0, :])
        for k in range(waves.shape[-3]):
            total.addcmul_(grad[..., k, 1, :], waves[..., k, 0, :], value=k + 1)
            total.addcmul_(grad[..., k, 0, :], waves[..., k, 1, :], value=-k - 1)
        return total, None


def fourier_features(x: Tensor, harmonics: int) -> Tensor:
    """(..., inputs) to (..., harmonics * 2 * inputs): cos(x), sin(x), cos(2x), sin(2x), ..."""
    waves: Tensor = _Harmonics.apply(x, harmonics)  # type: ignore[no-untyped-call]
    return waves.flatten(-3)


class FourierKanLayer(nn.Module):
    """y[o] = bias[o] + sum over i and k of a[o, i, k] cos(k x[i]) + b[o, i, k] sin(k x[i]).

    `weight` is (outputs, harmonics * 2 * inputs), in the order of `fourier_features`. It starts
    with variance gain^2 / (harmonics * inputs), so the outputs start with variance gain^2.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        harmonics: int,
        gain: float = 1.0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.harmonics = harmonics
        noise = torch.randn(outputs, harmonics * 2 * inputs, generator=generator)
        self.weight = nn.Parameter(noise * (gain / math.sqrt(harmonics * inputs)))
        self.bias = nn.Parameter(torch.zeros(outputs))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.linear(fourier_features(x, self.harmonics), self.weight, self.bias)
