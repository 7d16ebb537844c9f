"""The decoder's last steps again in torch, for a batch of chunks laid end to end.

Folded chunks do not overlap, so a batch is one long signal, whatever the block boundaries.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neaf.codec.local_kan.format.basis import Basis, by_length, slope
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.grid import Partition, per_bin
from neaf.codec.local_kan.format.stereo import COSINES, SINES, partners


class _Lapped:
    """`Basis.analyse` and `Basis.synthesise`."""

    def __init__(self, partition: Sequence[Partition], steepness: int, device: str) -> None:
        lengths = np.concatenate([each.lengths for each in partition])
        overlap = np.concatenate([[0, *each.overlap[1:-1]] for each in partition]).astype(np.int64)
        bounds = np.cumsum(lengths) - lengths
        away = np.arange(overlap.sum()) - np.repeat(np.cumsum(overlap) - overlap, overlap)
        before, after = np.repeat(bounds, overlap) - 1 - away, np.repeat(bounds, overlap) + away
        progress = (away + 0.5) / (2 * np.repeat(overlap, overlap))
        mirror, (near, far) = np.arange(lengths.sum()), np.zeros((2, lengths.sum()), np.float32)
        mirror[before], mirror[after], near[:] = after, before, 1
        near[before] = near[after] = slope(0.5 + progress, steepness)
        far[before] = slope(0.5 - progress, steepness)
        far[after] = -far[before]
        groups = by_length(lengths)
        order = np.concatenate(
            [(bounds[which, None] + np.arange(n)).ravel() for n, which in groups]
        )
        self._shapes = [(len(which), length) for length, which in groups]
        self._mirror, self._near, self._far, self._order = (
            torch.from_numpy(each).to(device) for each in (mirror, near, far, order)
        )

    def __call__(self, values: Tensor, synthesise: bool) -> Tensor:
        if synthesise:
            return self._turn(self._transform(values), 1)
        return self._transform(self._turn(values, -1))

    def _turn(self, signal: Tensor, direction: int) -> Tensor:
        mirrored = signal.gather(1, self._mirror.expand_as(signal))
        return torch.addcmul(self._near * signal, self._far, mirrored, value=direction)

    def _transform(self, values: Tensor) -> Tensor:
        order = self._order.expand_as(values)
        parts = values.gather(1, order).split([math.prod(shape) for shape in self._shapes], 1)
        blocks = (part.unflatten(1, shape) for part, shape in zip(parts, self._shapes, strict=True))
        done = torch.cat([_cosine_transform(each).flatten(1) for each in blocks], 1)
        return torch.empty_like(values).scatter_(1, order, done)


def _cosine_transform(blocks: Tensor) -> Tensor:
    """The orthonormal DCT-IV, by a complex FFT of half the length."""
    length = blocks.shape[-1]
    phase = (torch.arange(length // 2, device=blocks.device) + 0.125) * (-math.pi / length)
    twiddle = torch.polar(torch.full_like(phase, (2 / length) ** 0.25), phase)
    packed = torch.complex(blocks[..., ::2], blocks[..., 1::2].flip(-1))
    spectrum = torch.fft.fft(packed * twiddle) * twiddle
    return torch.stack([spectrum.real, -spectrum.imag.flip(-1)], -1).flatten(-2)


class _Orthonormal(torch.autograd.Function):
    """The gradient of an orthonormal map is its inverse, so nothing need be kept for it."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, lapped: _Lapped, synthesise: bool) -> Tensor:
        ctx.lapped, ctx.synthesise = lapped, synthesise
        return lapped(values, synthesise)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return ctx.lapped(gradient, not ctx.synthesise), None, None


_through: Callable[[Tensor, _Lapped, bool], Tensor] = _Orthonormal.apply


class DifferentiableSynthesis:
    """`Chunk.signal`, as a function of the coefficients and of the gain field's octaves."""

    def __init__(self, chunks: Sequence[Chunk], device: str) -> None:
        basis: Basis = chunks[0].basis
        hop, edges, channels = basis.grid.hop, basis.grid.fine_bins, chunks[0].channels
        self._blocks = _Lapped([chunk.partition for chunk in chunks], basis.steepness, device)
        even = [np.arange(0, chunk.partition.bounds[-1] + 1, hop) for chunk in chunks]
        hops = [Partition(bounds, np.full_like(bounds, hop // 2)) for bounds in even]
        self._hops = _Lapped(hops, basis.steepness, device)
        bins = np.arange(hop)
        spread = (edges[:-1, None] <= bins) & (bins < edges[1:, None])  # (fine bands, bins)
        angles = np.concatenate([per_bin(chunk.angles, chunk.bins) for chunk in chunks], 1)
        cosines, sines = np.ones((2, channels, angles.shape[1]), np.float32) * [[[1]], [[0]]]
        paired = channels & ~1
        cosines[:paired] = COSINES[angles].repeat(2, axis=0)
        sines[0:paired:2], sines[1:paired:2] = -SINES[angles], SINES[angles]
        self._partner = partners(channels).tolist()
        self._spread, self._cosines, self._sines = (
            torch.tensor(each, dtype=torch.float32, device=device)
            for each in (spread, cosines, sines)
        )

    def synthesise(self, coefficients: Tensor) -> Tensor:
        others = torch.stack([coefficients[partner] for partner in self._partner])
        turned = self._cosines * coefficients + self._sines * others
        return _through(turned, self._blocks, True)

    def apply_gains(self, signal: Tensor, octaves: Tensor) -> Tensor:
        spectra = _through(signal, self._hops, False)
        gains = torch.exp2(octaves @ self._spread).flatten(1)
        return _through(spectra * gains, self._hops, True)
