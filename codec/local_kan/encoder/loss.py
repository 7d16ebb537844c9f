"""A differentiable loss on the envelope, at two resolutions: the ear is slow and sharp in the low
bands, and quick and blunt in the high ones."""

import numpy as np
import torch
from scipy.ndimage import convolve1d
from torch import Tensor, nn

from neaf.codec.local_kan.encoder.envelope import BAND_BLUR, TAPER, TIME_BLUR, weigh_cells
from neaf.codec.local_kan.format.grid import FINE_WIDTH, Floats, Grid

LONG_HOPS, LONG_BELOW_HZ, LONG_WEIGHT = 6, 3000, 1.2  # the low bands' window, range and weight


class _View:
    """Blurred band powers under windows of `length` frames that overlap by half."""

    def __init__(self, length: int, edges: Floats, taper: float, device: torch.device) -> None:
        self.length, self.edges = length, edges  # in bins
        window = torch.sin(torch.pi * (torch.arange(length) + 0.5) / length) ** taper
        bins = np.arange(int(edges[-1]) + 1)
        inside = np.minimum(edges[1:, None], bins + 0.5) - np.maximum(edges[:-1, None], bins - 0.5)
        pooling = np.maximum(inside, 0) / np.diff(edges)[:, None]
        pooling = convolve1d(pooling, [BAND_BLUR, 1 - 2 * BAND_BLUR, BAND_BLUR], 0)
        self._window = (window / window.norm()).to(device)
        self._pooling = torch.from_numpy(pooling.T.repeat(2, axis=0)).to(self._window)

    def __call__(self, signal: Tensor) -> Tensor:
        hop = self.length // 2
        padded = nn.functional.pad(signal, (hop // 2, -signal.shape[1] % hop + hop // 2))
        spectra = torch.fft.rfft(padded.unfold(1, self.length, hop) * self._window)
        parts = torch.view_as_real(spectra).flatten(2)[..., : len(self._pooling)]
        power = parts.square() @ self._pooling  # (channels, hops, bands)
        before = torch.cat([power[:, :1], power[:, :-1]], 1)
        after = torch.cat([power[:, 1:], power[:, -1:]], 1)
        return torch.lerp(power, (before + after) / 2, 2 * TIME_BLUR)


def _low_edges(length: int, rate: int) -> Floats:
    edges, bandwidth = (
        [1.0],
        min(LONG_BELOW_HZ * length / rate, length / 2 * (1 - 1 / FINE_WIDTH) - 1),
    )
    while edges[-1] < bandwidth:
        edges.append(edges[-1] + max(edges[-1] / FINE_WIDTH, 1))
    return np.array(edges, np.float32)


class EnvelopeLoss:
    """In bits. `references` and `lambdas` are the envelope's, for each hop."""

    def __init__(self, original: Tensor, grid: Grid, references: Floats, lambdas: Floats) -> None:
        device, long = original.device, LONG_HOPS * grid.hop
        highs = _View(2 * grid.hop, grid.fine_bins.astype(np.float32), TAPER, device)
        lows = _View(long, _low_edges(long, grid.rate), 2, device)
        self._terms: list[tuple[_View, list[Tensor]]] = []
        for view, share in (highs, 1), (lows, LONG_WEIGHT):
            power, window_s = view(original).cpu().numpy(), view.length / grid.rate
            hops = np.arange(power.shape[1])[:, None] * view.length // (2 * grid.hop)
            edges_hz = view.edges / np.float32(window_s)
            floor, loudness, error_weight = weigh_cells(
                power, edges_hz, window_s / 2, references[hops]
            )
            error_weight *= share * lambdas[hops]
            maps = [torch.from_numpy(each).to(device) for each in (floor, loudness, error_weight)]
            self._terms.append((view, maps))

    def __call__(self, signal: Tensor, lows: bool) -> Tensor:
        errors = [
            (error_weight * (torch.log2(view(signal) + floor) - loudness).square()).sum()
            for view, (floor, loudness, error_weight) in self._terms[: 1 + lows]
        ]
        return torch.stack(errors).sum()
