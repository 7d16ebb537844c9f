"""The papers' ways of drawing a layer's first weights."""

import math

import torch

from neaf.models.layers import LinearLayer

_USUAL = {"sine": "sitzmann", "incode-sine": "sitzmann", "tanh": "xavier", "sigmoid": "xavier"}


def usual_scheme(activation: str) -> str:
    return _USUAL.get(activation, "elu" if activation == "elu" else "kaiming")


@torch.no_grad()
def initialise_linear(
    layer: LinearLayer, scheme: str, omega: float, first: bool, generator: torch.Generator
) -> None:
    bias, weight = layer.weight[..., :1], layer.weight[..., 1:]
    count = weight.shape[2]
    bias.uniform_(-(count**-0.5), count**-0.5, generator=generator)  # as torch's Linear does
    if scheme == "sitzmann":
        bound = 1 / count if first else math.sqrt(6 / count) / omega
        weight.uniform_(-bound, bound, generator=generator)
    else:
        variances = {"kaiming": 2 / count, "xavier": 2 / (count + layer.outputs)}
        weight.normal_(0, math.sqrt(variances.get(scheme, 1.55 / count)), generator=generator)
