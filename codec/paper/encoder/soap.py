"""SOAP (Vyas et al. 2024): Adam in the eigenbases of each weight matrix's gradient covariances.

The libraries' SOAP would take the segment axis for a third side of the matrix and mix segments
that have nothing to do with each other. This one keeps a pair of bases for each segment.
"""

import torch
from torch import Tensor

from neaf.codec.runtime.adam import Adam

LONGEST_SIDE = 1024  # a longer side costs more to rotate than the rotation saves
_REFRESH_STEPS = 20
_EARLY_REFRESHES = 1, 2, 4, 8  # steps; the first bases are the furthest off
_MOST_RATIO = 100.0  # beyond Adam's reach; a new basis can turn momentum to where no variance is
_SHIFT = 1e-6  # of a covariance's trace: bounds its condition, so that float64 can square it


def batched_iteration(covariance: Tensor, basis: Tensor) -> Tensor:
    """The Q of `covariance @ basis`, through Cholesky. CUDA's QR takes one matrix at a time."""
    old, scaled = basis.double(), covariance.double()
    scaled = scaled / (scaled.diagonal(dim1=1, dim2=2).sum(1)[:, None, None] + 1e-300)
    product = torch.baddbmm(old, scaled, old, beta=_SHIFT)
    upper, failed = torch.linalg.cholesky_ex(product.mT @ product, upper=True)
    new = torch.linalg.solve_triangular(upper, product, upper=True, left=False)
    return torch.where(failed[:, None, None] == 0, new, old).to(basis.dtype)


class _Side:
    """The covariance of a matrix's rows, and a basis that follows its eigenvectors."""

    def __init__(self, like: Tensor) -> None:
        segments, size, _ = like.shape
        self.covariance = like.new_zeros(segments, size, size)
        self.basis = torch.eye(size, dtype=like.dtype, device=like.device).repeat(segments, 1, 1)

    def refresh(self, variance: Tensor) -> Tensor:
        """One power iteration, which unlike `eigh` never waits for the GPU. Reorders `variance`."""
        product = self.covariance @ self.basis
        order = (self.basis * product).sum(1).argsort(dim=1, descending=True, stable=True)
        if product.is_cpu or len(product) == 1:
            product = product.take_along_dim(order[:, None], 2)
            self.basis = torch.linalg.qr(product / (product.abs().amax((1, 2), True) + 1e-30)).Q
        else:
            self.basis = batched_iteration(
                self.covariance, self.basis.take_along_dim(order[:, None], 2)
            )
        return variance.take_along_dim(order[:, :, None], 1)


class Soap(Adam):
    """For one parameter of (segments, rows, columns). The moments are in the rotated frame."""

    def __init__(self, like: Tensor, betas: tuple[float, float], rotate: bool) -> None:
        super().__init__(like, betas)
        self.left, self.right = (
            _Side(side) if rotate and 1 < side.shape[1] <= LONGEST_SIDE else None
            for side in (like, like.mT)
        )

    def direction(self, gradient: Tensor) -> Tensor:
        ratio = self._accumulate(self._rotate(gradient))
        direction = self._rotate_back(ratio.clamp_(-_MOST_RATIO, _MOST_RATIO))
        decay = self.betas[1]
        for side, matrix in (self.left, gradient), (self.right, gradient.mT):
            if side:
                side.covariance.baddbmm_(matrix, matrix.mT, beta=decay, alpha=1 - decay)
        if self.steps % _REFRESH_STEPS == 0 or self.steps in _EARLY_REFRESHES:
            self._refresh()
        return direction.mul_(self._bias_correction())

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
