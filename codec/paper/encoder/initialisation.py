"""A network's random first weights, and the frequencies of its random encoding."""

from typing import NamedTuple

import numpy as np
import torch

from neaf.codec.paper.format.network import Cycles
from neaf.models.field import CoordinateNetwork
from neaf.models.initialisation import initialise_linear, usual_scheme
from neaf.spec.architecture import Architecture


class Gains(NamedTuple):
    """What multiplies the papers' first weights."""

    first: float = 1.0
    hidden: float = 1.0
    last: float = 1.0
    top_octave: float = 1.0  # the first layer's weights on NeFF's highest frequency


def draw_cycles(architecture: Architecture, seed: int = 0) -> Cycles:
    count = architecture.frequency_count if architecture.encoding == "rff" else 0
    return np.random.default_rng(seed).normal(0, architecture.sigma, count).astype(np.float32)


def initialise(
    network: CoordinateNetwork,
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
            layer.draw_weights(generator)
        layer.weight.data *= gains[(index > 0) + (index == a.depth)]
    if a.model == "neff-sine" and a.encoding == "neff":
        top = a.frequency_count
        network.layers[0].weight.data[..., 1 + top :: top] *= gains.top_octave
