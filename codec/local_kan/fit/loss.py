"""A differentiable loss on the envelope, at two resolutions: the ear is slow and sharp in the low
bands, and quick and blunt in the high ones."""

import numpy as np
import torch
from scipy.ndimage import convolve1d
from torch import Tensor, nn

from neaf.codec.local_kan.fit import envelope
from neaf.codec.local_kan.grid import FINE_WIDTH, Floats, Grid

LONG_HOPS, LONG_BELOW_HZ, LONG_CARE = 6, 3000, 1.2  # the low bands' window, range and weight


class _View:
    """Band powers under windows of `length` frames, which overlap by half."""

    def __init__(self, length: int, edges: Floats, taper: float, device: str) -> None:
        window = torch.sin(torch.pi * (torch.arange(length) + 0.5) / length) ** taper
        bins = np.arange(int(edges[-1]) + 1)
        inside = np.minimum(edges[1:, None], bins + 0.5) - np.maximum(edges[:-1, None], bins - 0.5)
        pooling = np.maximum(inside, 0) / np.diff(edges)[:, None]
        pooling = convolve1d(
            pooling, [envelope.BAND_BLUR, 1 - 2 * envelope.BAND_BLUR, envelope.BAND_BLUR], 0
        )
        self._window = (window / window.norm()).to(device)
        self._pooling = torch.tensor(
            pooling.T.repeat(2, axis=0), dtype=torch.float32, device=device
        )

    def __call__(self, signal: Tensor) -> Tensor:
        length = len(self._window)
        padded = nn.functional.pad(
            signal, (length // 4, -signal.shape[1] % (length // 2) + length // 4)
        )
        spectra = torch.fft.rfft(padded.unfold(1, length, length // 2) * self._window)
        power = (
            torch.view_as_real(spectra).flatten(2)[..., : len(self._pooling)].square()
            @ self._pooling
        )
        before, after = (
            torch.cat([power[:, :1], power[:, :-1]], 1),
            torch.cat([power[:, 1:], power[:, -1:]], 1),
        )
        return torch.lerp(power, (before + after) / 2, 2 * envelope.TIME_BLUR)


class EnvelopeLoss:
    """In bits. `references` and `prices` are the loudness and the price of care, for each hop."""

    def __init__(self, original: Tensor, grid: Grid, references: Floats, prices: Floats) -> None:
        device, long = str(original.device), LONG_HOPS * grid.hop
        edges = [1.0]
        while edges[-1] < min(
            LONG_BELOW_HZ * long / grid.rate, long / 2 * (1 - 1 / FINE_WIDTH) - 1
        ):
            edges.append(edges[-1] + max(edges[-1] / FINE_WIDTH, 1))
        self._terms: list[tuple[_View, list[Tensor]]] = []
        for length, bins, share in (
            (2 * grid.hop, grid.fine_bins, 1),
            (long, np.array(edges), LONG_CARE),
        ):
            view = _View(
                length, bins.astype(np.float32), envelope.TAPER if share == 1 else 2, device
            )
            power = view(original).cpu().numpy()
            hops = np.arange(power.shape[1]) * length // (2 * grid.hop)
            hz = (bins * grid.rate / length).astype(np.float32)
            floor, loudness, care = envelope.price_cells(
                power, hz, length / 2 / grid.rate, references[hops, None]
            )
            care *= share * prices[hops, None]
            maps = [torch.from_numpy(each).to(device) for each in (floor, loudness, care)]
            self._terms.append((view, maps))

    def __call__(self, signal: Tensor, lows: bool) -> Tensor:
        errors = [
            (care * (torch.log2(view(signal) + floor) - loudness).square()).sum()
            for view, (floor, loudness, care) in self._terms[: 1 + lows]
        ]
        return torch.stack(errors).sum()
