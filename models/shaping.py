"""Two short KAN edges that let a long Fourier series follow a voice: one for pitch, one for level.

Both take float64 times from -pi to pi.
"""

import math

import torch
from torch import Tensor, nn


def warp_terms(times: Tensor, count: int) -> Tensor:
    """(count, *times.shape): sin(k (t + pi) / 2) / k."""
    return torch.stack([(k / 2 * (times + math.pi)).sin() / k for k in range(1, count + 1)])


def envelope_terms(times: Tensor, count: int) -> Tensor:
    """(count, *times.shape): cos(k (t + pi) / 2)."""
    return torch.stack([(k / 2 * (times + math.pi)).cos() for k in range(1, count + 1)])


class TimeWarp(nn.Module):
    """Adds a weighted sum of `warp_terms` to the times, which gives (segments, samples)."""

    def __init__(self, segments: int, terms: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(segments, terms))

    def forward(self, times: Tensor) -> Tensor:
        return times + self.weight.double() @ warp_terms(times, self.weight.shape[1])


class Envelope(nn.Module):
    """The exponential of a weighted sum of `envelope_terms`, as (segments, 1, samples)."""

    def __init__(self, segments: int, terms: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(segments, terms))

    def forward(self, times: Tensor) -> Tensor:
        terms = envelope_terms(times, self.weight.shape[1]).to(self.weight.dtype)
        return (self.weight @ terms).exp()[:, None]
