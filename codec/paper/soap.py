"""SOAP (Vyas et al. 2024): Adam in the eigenbases of each weight matrix's gradient covariances.

The libraries' SOAP would take the segment axis for a third side of the matrix and mix segments
that have nothing to do with each other. This one keeps a pair of bases for each segment.
"""

import torch
from torch import Tensor

_LONGEST_SIDE = 1024  # a longer side costs more to rotate than the rotation saves
_REFRESH_STEPS = 20
_EPSILON = 1e-15
_MOST_RATIO = 100.0  # beyond Adam's reach; a new basis can turn momentum to where no variance is


class _Side:
    """The covariance of a matrix's rows, and a basis that follows its eigenvectors."""

    def __init__(self, like: Tensor) -> None:
        segments, size, _ = like.shape
        self.covariance = like.new_zeros(segments, size, size)
        self.basis = torch.eye(size, device=like.device).repeat(segments, 1, 1)

    def refresh(self, variance: Tensor) -> Tensor:
        """One power iteration, which unlike `eigh` never waits for the GPU. Reorders `variance`."""
        product = self.covariance @ self.basis
        order = (self.basis * product).sum(1).argsort(dim=1, descending=True, stable=True)
        product = product.take_along_dim(order[:, None], 2)
        self.basis = torch.linalg.qr(product / (product.abs().amax((1, 2), True) + 1e-30)).Q
        return variance.take_along_dim(order[:, :, None], 1)


class Soap:
    """The state for one parameter of (segments, rows, columns). Without `rotate` it is Adam."""

    def __init__(self, like: Tensor, betas: tuple[float, float], rotate: bool) -> None:
        self.betas = betas
        self.steps = 0
        self.momentum = torch.zeros_like(like)  # this and the variance are in the rotated frame
        self.variance = torch.zeros_like(like)
        self.left, self.right = (
            _Side(side) if rotate and 1 < side.shape[1] <= _LONGEST_SIDE else None
            for side in (like, like.mT)
        )

    def direction(self, gradient: Tensor) -> Tensor:
        """What to subtract from the parameter, at a learning rate of 1."""
        self.steps += 1
        first, second = self.betas
        rotated = self._rotate(gradient)
        self.momentum.lerp_(rotated, 1 - first)
        self.variance.mul_(second).addcmul_(rotated, rotated, value=1 - second)
        unbias = (1 - second**self.steps) ** 0.5 / (1 - first**self.steps)
        ratio = self.momentum / self.variance.sqrt().add_(_EPSILON)
        direction = self._rotate_back(ratio.clamp_(-_MOST_RATIO, _MOST_RATIO))
        for side, matrix in (self.left, gradient), (self.right, gradient.mT):
            if side:
                side.covariance.baddbmm_(matrix, matrix.mT, beta=second, alpha=1 - second)
        if self.steps % _REFRESH_STEPS == 0 or self.steps in (1, 2, 4, 8):
            self._refresh()
        return direction.mul_(unbias)

    def _refresh(self) -> None:
        momentum = self._rotate_back(self.momentum)
        if self.left:
            self.variance = self.left.refresh(self.variance)
        if self.right:
            self.variance = self.right.refresh(self.variance.mT).mT.contiguous()
        self.momentum = self._rotate(momentum)

    def _rotate(self, matrix: Tensor) -> Tensor:
        matrix = self.left.basis.mT @ matrix if self.left else matrix
        return matrix @ self.right.basis if self.right else matrix

    def _rotate_back(self, matrix: Tensor) -> Tensor:
        matrix = self.left.basis @ matrix if self.left else matrix
        return matrix @ self.right.basis.mT if self.right else matrix
