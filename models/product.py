"""A layer's matrix product, whose gradient takes a shortcut on processors that have one."""

from typing import Any

import torch
from torch import Tensor

_LEAST_SIDE = 48  # a smaller matrix does not repay the conversions
# Where bfloat16 is native its products are four times as fast; elsewhere they are far slower.
_HAS_BFLOAT16 = bool(torch.cpu.get_capabilities().get("avx512_bf16"))


class _RoughGradient(torch.autograd.Function):
    """Exact going forward, so that a fit can still reach any SNR. Its gradient is in bfloat16,
    whose rounding is far below the noise of sampling."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, features: Tensor) -> Tensor:
        ctx.save_for_backward(weight, features)
        return _exact(weight, features)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor | None]:
        weight, features = ctx.saved_tensors
        rough = grad.bfloat16()
        of_weight = torch.cat([grad.sum(2, True), rough @ features.bfloat16().mT], 2)
        if not ctx.needs_input_grad[1]:
            return of_weight, None
        return of_weight, (weight[..., 1:].bfloat16().mT @ rough).float()


def _exact(weight: Tensor, features: Tensor) -> Tensor:
    return torch.baddbmm(weight[..., :1], weight[..., 1:], features)


def affine(weight: Tensor, features: Tensor, rough: bool) -> Tensor:
    """(segments, outputs, 1 + features), bias first, times (segments, features, samples)."""
    if rough and _HAS_BFLOAT16 and weight.is_cpu and min(weight.shape[1:]) >= _LEAST_SIDE:
        product: Tensor = _RoughGradient.apply(weight, features)  # type: ignore[no-untyped-call]
        return product
    return _exact(weight, features)
