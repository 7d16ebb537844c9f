"""From an `Architecture` to its torch modules."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neaf.codec.paper.fast_sine import FastSine
from neaf.models.activations import activation
from neaf.models.encodings import Identity, Neff, Rff
from neaf.models.field import AmplitudeField
from neaf.models.heads import LinearHead, SoftmaxHead
from neaf.models.initialisation import initialise_kan, initialise_linear, usual_scheme
from neaf.models.layers import FourierLayer, Layer, SeriesLayer, SplineLayer
from neaf.spec.architecture import CLASSES, Architecture

Cycles = NDArray[np.float32]  # the frequencies of a random Fourier encoding; otherwise empty

_TABLE_LOADS = 8  # a piece may be this many loads, so as to share one table of a Fourier series


class Gains(NamedTuple):
    """What multiplies the papers' first weights."""

    first: float = 1.0
    hidden: float = 1.0
    last: float = 1.0
    top_octave: float = 1.0  # the first layer's weights on NeFF's highest frequency


def load_of(device: str) -> int:
    """How many activations to hold at a time: what suits a CPU's cache, or what fills a GPU."""
    return 1 << 21 if device == "cpu" else 1 << 27


def draw_cycles(architecture: Architecture) -> Cycles:
    count = architecture.frequency_count if architecture.encoding == "rff" else 0
    return np.random.default_rng(0).normal(0, architecture.sigma, count).astype(np.float32)


def build(
    architecture: Architecture, cycles: Cycles, segments: int, channels: int
) -> AmplitudeField:
    """The network on the CPU, with all weights zero."""
    a = architecture
    body: list[nn.Module] = []
    for index, sizes in enumerate(a.layer_sizes(channels)):
        if a.model == "neff-sine" and index > 0:
            omega = a.first_omega if index == 1 and a.first_omega else a.omega
            sine = a.activation == "sine"
            body.append(
                FastSine(omega) if sine else activation(a.activation, omega, a.a, a.b, segments)
            )
        body.append(_layer_class(a, index)(segments, *sizes))
    head = LinearHead() if a.head == "linear" else SoftmaxHead(a.head, CLASSES)
    return AmplitudeField(_encoding(a, cycles), body, head)


def initialise(
    network: AmplitudeField,
    architecture: Architecture,
    gains: Gains,
    generator: torch.Generator,
) -> None:
    """Draw the papers' first weights, and scale them."""
    a = architecture
    for index, layer in enumerate(network.layers):
        if a.model == "neff-sine":
            scheme = a.init or usual_scheme(a.activation)
            initialise_linear(layer, scheme, a.omega, index == 0, generator)
        else:
            initialise_kan(layer, generator)
        layer.weight.data *= gains[(index > 0) + (index == a.depth)]
    if a.model == "neff-sine" and a.encoding == "neff":
        top = a.frequency_count
        network.layers[0].weight.data[..., 1 + top :: top] *= gains.top_octave


def piece_length(network: AmplitudeField, load: int) -> int:
    """How many samples make about `load` activations, over all segments."""
    first = network.layers[0]
    values = sum(
        layer.outputs * 8 if isinstance(layer, SeriesLayer) else sum(layer.weight.shape[1:])
        for layer in network.layers
    )
    length = max(1, load // (values * len(first.weight)))
    if isinstance(first, SeriesLayer):  # each piece pays for the table anew
        return min(max(length, first.entries), _TABLE_LOADS * length)
    return length


@torch.no_grad()
def evaluate(
    network: AmplitudeField, times: Tensor, load: int, tick: Callable[[], None] = lambda: None
) -> Tensor:
    """The network's amplitudes, with about `load` activations in memory at a time."""
    pieces = []
    for piece in times.split(piece_length(network, load)):
        pieces.append(network(piece))
        tick()
    return torch.cat(pieces, 2)


def _layer_class(architecture: Architecture, index: int) -> type[Layer]:
    if architecture.model == "neff-sine":
        return Layer
    if architecture.basis == "b-spline":
        return SplineLayer
    return SeriesLayer if index == 0 and architecture.starts_with_series else FourierLayer


def _encoding(architecture: Architecture, cycles: Cycles) -> nn.Module | None:
    if architecture.encoding == "neff":
        return Neff(architecture.frequency_count)
    if architecture.encoding == "rff":
        return Rff(torch.tensor(cycles))
    return None if architecture.starts_with_series else Identity()
