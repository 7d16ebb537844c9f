"""From an `Architecture` to its torch modules."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neaf.codec.paper.format.fast_sine import FastSine
from neaf.models.activations import activation
from neaf.models.encodings import Identity, Neff, Rff
from neaf.models.field import CoordinateNetwork
from neaf.models.heads import LinearHead, SoftmaxHead
from neaf.models.layers import FourierLayer, LinearLayer, SeriesLayer, SplineLayer
from neaf.models.shaping import Envelope, TimeWarp
from neaf.spec.architecture import CLASSES, Architecture

Cycles = NDArray[np.float32]  # the frequencies of a random Fourier encoding; otherwise empty

WARP_TERMS, WARP_STEP = 4, 2.0**-8
ENVELOPE_TERMS, ENVELOPE_STEP = 8, 2.0**-3
_TABLE_SHARING = 8  # a piece may be this many times too long, so as to share one series table
_SERIES_ACTIVATIONS = 8  # table entries read for each output of a Fourier series


def activation_limit(device: str) -> int:
    """How many activations to hold at a time: what suits a CPU's cache, or what fills a GPU."""
    return 1 << 21 if device == "cpu" else 1 << 27


def build(
    architecture: Architecture, cycles: Cycles, segments: int, channels: int, *, exact: bool = False
) -> CoordinateNetwork:
    """The network on the CPU, with all weights zero. Unless it is `exact`, it takes shortcuts that
    are good for a first derivative only, and for that roughly."""
    a = architecture
    body: list[nn.Module] = []
    for index, sizes in enumerate(a.layer_sizes(channels)):
        if a.model == "neff-sine" and index > 0:
            omega = a.first_omega if index == 1 and a.first_omega else a.omega
            sine = a.activation == "sine" and not exact
            body.append(
                FastSine(omega) if sine else activation(a.activation, omega, a.a, a.b, segments)
            )
        body.append(_layer_class(a, index)(segments, *sizes, blank=True))
    head = LinearHead() if a.head == "linear" else SoftmaxHead(a.head, CLASSES)
    network = CoordinateNetwork(_encoding(a, cycles), body, head)
    for layer in network.layers:
        layer.rough_gradient = not exact
    return network


def shaping_edges(shaping: Tensor) -> tuple[TimeWarp, Envelope]:
    """From each segment's terms of both, in whole steps. They are fixed."""
    warp, envelope = TimeWarp(len(shaping), WARP_TERMS), Envelope(len(shaping), ENVELOPE_TERMS)
    warp.weight = nn.Parameter((shaping[:, :WARP_TERMS] * WARP_STEP).float(), False)
    envelope.weight = nn.Parameter((shaping[:, WARP_TERMS:] * ENVELOPE_STEP).float(), False)
    return warp, envelope


def piece_length(network: CoordinateNetwork, max_activations: int) -> int:
    """How many samples make about `max_activations`, over all segments."""
    first = network.layers[0]
    values = sum(
        layer.outputs * _SERIES_ACTIVATIONS
        if isinstance(layer, SeriesLayer)
        else sum(layer.weight.shape[1:])
        for layer in network.layers
    )
    length = max(1, max_activations // (values * len(first.weight)))
    if isinstance(first, SeriesLayer):  # each piece pays for the table anew
        return min(max(length, first.series.entries), _TABLE_SHARING * length)
    return length


@torch.no_grad()
def evaluate(
    network: CoordinateNetwork,
    times: Tensor,
    max_activations: int,
    tick: Callable[[], None] = lambda: None,
) -> Tensor:
    """The network's amplitudes, with about `max_activations` in memory at a time."""
    pieces = []
    for piece in times.split(piece_length(network, max_activations)):
        pieces.append(network(piece))
        tick()
    return torch.cat(pieces, 2)


def _layer_class(architecture: Architecture, index: int) -> type[LinearLayer]:
    if architecture.model == "neff-sine":
        return LinearLayer
    if architecture.basis == "b-spline":
        return SplineLayer
    return SeriesLayer if index == 0 and architecture.starts_with_series else FourierLayer


def _encoding(architecture: Architecture, cycles: Cycles) -> nn.Module | None:
    if architecture.encoding == "neff":
        return Neff(architecture.frequency_count)
    if architecture.encoding == "rff":
        return Rff(torch.tensor(cycles))
    return None if architecture.starts_with_series else Identity()
