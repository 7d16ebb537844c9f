"""Positional encodings: float64 times (samples,) to float32 features (features, samples).

Phases are reduced to one turn in float64, because float32 cannot hold 2^15 pi t.
"""

import math

import torch
from torch import Tensor, nn


def _waves(turns: Tensor) -> list[Tensor]:
    phases = (turns.frac() * math.tau).float()
    return [phases.cos(), phases.sin()]


class Identity(nn.Module):
    def forward(self, times: Tensor) -> Tensor:
        return times.float()[None]


class Neff(nn.Module):
    """t, then cos(2^k pi t) for k from 0 to L - 1, then the sines."""

    cycles: Tensor

    def __init__(self, frequencies: int) -> None:
        super().__init__()
        cycles = [2.0 ** (k - 1) for k in range(frequencies)]
        self.register_buffer("cycles", torch.tensor(cycles, dtype=torch.float64))

    def forward(self, times: Tensor) -> Tensor:
        return torch.cat([times.float()[None], *_waves(self.cycles[:, None] * times)])


class Rff(nn.Module):
    """cos(2 pi b t) for each b of `cycles`, drawn in the paper from N(0, sigma^2); then sines."""

    cycles: Tensor

    def __init__(self, cycles: Tensor) -> None:
        super().__init__()
        self.register_buffer("cycles", cycles.double())

    def forward(self, times: Tensor) -> Tensor:
        return torch.cat(_waves(self.cycles[:, None] * times))
