"""A recording as a torch module: the sum of pieces that each cover a stretch of time."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from neaf.codec.local_kan.format.basis import MAX_STEEPNESS
from neaf.codec.paper.format.segmentation import Segmentation
from neaf.models.field import CoordinateNetwork
from neaf.models.series import FourierSeries
from neaf.spec.errors import OptionError
from neaf.spec.source import Source

_SLACK = 1e-5  # frames: n / rate * rate may fall just short of n, and so in the piece before


class Piece(nn.Module):
    """Takes positions in frames from `start` to `stop`, and gives (channels, positions)."""

    start: float
    stop: float


class PiecewiseField(nn.Module):
    """Seconds (n,) in, in any order, and amplitudes (n, channels) out. Silent outside the clip."""

    def __init__(self, source: Source, pieces: Sequence[Piece]) -> None:
        super().__init__()
        self.rate, self.frames, self.channels = source.rate, source.frames, source.channels
        self.pieces = nn.ModuleList(pieces)
        extents = np.array([(piece.start, piece.stop) for piece in pieces], np.float64)
        self._extents = extents.reshape(-1, 2).clip(0, self.frames) - _SLACK

    def forward(self, seconds: Tensor) -> Tensor:
        if seconds.ndim != 1 or not seconds.isfinite().all():
            raise OptionError(f"times must be finite, and shaped (n,); got {tuple(seconds.shape)}")
        positions, order = (seconds.double() * self.rate).sort()
        parts = np.searchsorted(positions.detach().cpu().numpy(), self._extents)
        # So that silence, too, has a derivative in time.
        values, rows = [(0 * positions).float().expand(self.channels, -1)], [order]
        for index in np.flatnonzero(parts[:, 0] < parts[:, 1]).tolist():
            part = slice(*parts[index].tolist())
            values.append(self.pieces[index](positions[part]))
            rows.append(order[part])
        sums = torch.cat(values, 1).T
        return sums.new_zeros(len(seconds), self.channels).index_add(0, torch.cat(rows), sums)


class Segment(Piece):
    """One network of `fourier-kan` or `neff-sine`, under its window."""

    gains: Tensor

    def __init__(
        self, segmentation: Segmentation, index: int, network: CoordinateNetwork, gains: Tensor
    ) -> None:
        super().__init__()
        self.network = network.requires_grad_()
        self.register_buffer("gains", gains.float())
        self.start = index * segmentation.hop
        self.stop = self.start + segmentation.span
        self.periodic, overlap = segmentation.periodic, segmentation.overlap
        self.overlaps = overlap * (index > 0), overlap * (index < segmentation.segment_count - 1)

    def forward(self, positions: Tensor) -> Tensor:
        times = 2 * (positions - self.start) / (self.stop - self.start) - 1
        values: Tensor = self.network(times * math.pi if self.periodic else times)[0] * self.gains
        insides = positions - self.start, self.stop - positions
        for inside, overlap in zip(insides, self.overlaps, strict=True):
            if overlap:
                rise = (math.pi / 2 * (inside / overlap).clamp(max=1)).sin()
                values = values * (rise if self.periodic else rise.square()).to(values.dtype)
        return values


class Block(Piece):
    """One block of `local-kan`'s Fourier layer: (channels, length) of decoded coefficients."""

    def __init__(
        self, coefficients: Tensor, first: int, overlaps: tuple[int, int], steepness: int
    ) -> None:
        super().__init__()
        self.coefficients = nn.Parameter(coefficients)
        self.overlaps, self.steepness = overlaps, steepness / MAX_STEEPNESS
        self.length, self.origin = coefficients.shape[1], first - 0.5  # between two samples
        self.start, self.stop = self.origin - overlaps[0], self.origin + self.length + overlaps[1]
        self.series = FourierSeries(2 * self.length - 1)

    def forward(self, positions: Tensor) -> Tensor:
        offsets = positions - self.origin
        # A DCT-IV has the odd harmonics of a period of four blocks.
        cosines = functional.pad(self.coefficients[..., None], (1, 0)).flatten(1)[None]
        angles = offsets[None] * (math.pi / 2 / self.length)
        values: Tensor = self.series(cosines, torch.zeros_like(cosines), angles)[0]
        for inside, overlap in zip((offsets, self.length - offsets), self.overlaps, strict=True):
            if overlap:
                progress = (0.5 + inside / (2 * overlap)).clamp(0, 1)
                bent = progress.lerp((math.pi / 2 * progress).sin().square(), self.steepness)
                values = values * (math.pi / 2 * bent).sin().to(values.dtype)
        return values * math.sqrt(2 / self.length)
