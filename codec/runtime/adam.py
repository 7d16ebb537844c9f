"""Adam (Kingma and Ba 2015) on one tensor. torch.optim takes a second to import."""

import torch
from torch import Tensor


class Adam:
    """The moments of one tensor's gradient. The caller owns the weights and the learning rate."""

    def __init__(self, like: Tensor, betas: tuple[float, float], epsilon: float = 1e-15) -> None:
        self.betas, self.epsilon = betas, epsilon
        self.steps = 0
        self.momentum = torch.zeros_like(like)
        self.variance = torch.zeros_like(like)

    def direction(self, gradient: Tensor) -> Tensor:
        """What to subtract from the weights, at a learning rate of 1."""
        return self._accumulate(gradient).mul_(self._bias_correction())

    def _accumulate(self, gradient: Tensor) -> Tensor:
        """Update both moments, and return the direction before its bias correction."""
        self.steps += 1
        first, second = self.betas
        self.momentum.lerp_(gradient, 1 - first)
        self.variance.mul_(second).addcmul_(gradient, gradient, value=1 - second)
        return self.momentum / self.variance.sqrt().add_(self.epsilon)

    def _bias_correction(self) -> float:
        first, second = self.betas
        return float((1 - second**self.steps) ** 0.5 / (1 - first**self.steps))
