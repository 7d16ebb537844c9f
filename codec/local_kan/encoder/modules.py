"""The format's networks as torch modules, each with the bits that it is fitted to lower."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from neaf.codec.local_kan.encoder.envelope import blur_matrices
from neaf.codec.local_kan.encoder.examples import COARSE, QUANTISER
from neaf.codec.local_kan.format import coefficients, envelope_network, scale_factors
from neaf.codec.local_kan.format.entropy_model import INPUT_STEPS, INPUTS
from neaf.codec.local_kan.format.gains import haar
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.networks import (
    ENTROPY_SHAPE,
    ENVELOPE_SHAPE,
    OUTPUT_ONE,
    TURN,
)
from neaf.models.kan import FourierKanLayer

_MOST_MISS = 4  # octaves of power
_WAVELET_BITS = 2.5  # an error that is worth more than about this is cheaper to code than to bear


class Network(nn.Module):
    shape = ENTROPY_SHAPE
    output_unit = math.log(2) / OUTPUT_ONE  # natural logits
    batch, learning_rate = 1024, 0.035  # the second is over the 0.3rd power of the steps
    update_steps: tuple[int, ...] = 4, 8, 16  # tried in turn
    units: Tensor  # what one step of each integer weight is worth

    def __init__(self) -> None:
        super().__init__()
        (inputs, hidden, outputs, harmonics), generator = self.shape, torch.Generator()
        self.first = FourierKanLayer(inputs, hidden, harmonics[0], 0.3, generator.manual_seed(0))
        self.second = FourierKanLayer(hidden, outputs, harmonics[1], 0.3, generator)
        units = np.repeat([2 * math.pi / TURN] * 2 + [self.output_unit] * 2, self.shape.sizes)
        self.register_buffer("units", torch.tensor(units, dtype=torch.float32))

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = self.second(self.first(rows[:, :INPUTS] * (math.pi / INPUT_STEPS)))
        return outputs

    @abstractmethod
    def bits(self, rows: Tensor) -> Tensor:
        """The mean, over rows as `examples.py` makes them."""

    def load(self, weights: Ints) -> Tensor:
        """Returns one vector that all the parameters are views of."""
        vector = torch.from_numpy(weights).to(self.units) * self.units
        nn.utils.vector_to_parameters(vector, self.parameters())
        return vector


class MagnitudeNetwork(Network):
    blend: Tensor  # (output, decision): how `decision_slot` mixes four outputs

    def __init__(self) -> None:
        super().__init__()
        tail = ((torch.arange(coefficients.UNARY) - 2) / 8).clamp(0, 1)
        blend = torch.cat([torch.eye(2, coefficients.UNARY), torch.stack([1 - tail, tail])])
        blend[2, :2] = 0
        self.register_buffer("blend", blend)

    def bits(self, rows: Tensor) -> Tensor:
        even, odd = self(rows).chunk(2, dim=1)
        logits = torch.where(rows[:, QUANTISER, None] > 0, odd, even) @ self.blend
        return _unary_bits(logits, rows[:, COARSE])


class SignNetwork(Network):
    def bits(self, rows: Tensor) -> Tensor:
        logits = (self(rows) * (rows[:, INPUTS:].float() - 1)).sum(dim=1)
        return nn.functional.softplus(-logits).mean() / math.log(2)


class ScaleFactorNetwork(Network):
    def bits(self, rows: Tensor) -> Tensor:
        outputs, negative, size = self(rows), rows[:, INPUTS] > 0, rows[:, INPUTS + 1]
        sizes = torch.where(negative[:, None], outputs[:, 5:], outputs[:, 2:5])
        later = torch.arange(scale_factors.UNARY, device=rows.device).clamp(max=2)
        signs = nn.functional.softplus(torch.where(negative, -outputs[:, 1], outputs[:, 1]))
        logits = torch.cat([outputs[:, :1], sizes[:, later]], 1)
        return _unary_bits(logits, size) + (signs * (size > 0)).mean() / math.log(2)


class EnvelopeNetwork(Network):
    """A row is a tile of the gain field. What the network misses is either borne or coded as
    wavelets, and so costs bits that grow only as its logarithm."""

    shape = ENVELOPE_SHAPE
    output_unit = 1 / OUTPUT_ONE
    batch, learning_rate = 6, 0.09
    update_steps = 6, 12, 24

    def forward(self, rows: Tensor) -> Tensor:
        outputs: Tensor = self.second(self.first(rows[..., : self.shape.inputs]))
        return outputs[..., 0]

    def bits(self, rows: Tensor) -> Tensor:
        scale, power, floor, loudness, weight, guard = rows[..., self.shape.inputs :].unbind(-1)
        _, hops, bands = power.shape
        matrices = *blur_matrices(hops, bands), haar(hops), haar(bands).T
        in_time, in_band, of_hops, of_bands = (torch.tensor(each).to(rows) for each in matrices)
        octaves = envelope_network.OCTAVES * scale * self(rows)
        heard = in_time @ (power * torch.exp2(2 * octaves)) @ in_band + floor
        miss = weight * (loudness - torch.log2(heard)).clamp(-_MOST_MISS, _MOST_MISS)
        bits = _WAVELET_BITS * torch.log1p((of_hops @ miss @ of_bands).square() / _WAVELET_BITS)
        return torch.sum(bits + guard * octaves.square()) / len(rows)


def module_for(name: str) -> Network:
    """By a name of `networks.BUILT_IN`."""
    others = {"signs": SignNetwork, "scale factors": ScaleFactorNetwork}
    return EnvelopeNetwork() if name == "envelope" else others.get(name, MagnitudeNetwork)()


def _unary_bits(logits: Tensor, counts: Tensor) -> Tensor:
    """Decision `d` says whether the count is above `d`."""
    decisions, counts = torch.arange(logits.shape[1], device=logits.device), counts[:, None]
    nats = nn.functional.binary_cross_entropy_with_logits(
        logits, (decisions < counts).float(), (decisions <= counts).float(), reduction="sum"
    )
    return nats / (len(logits) * math.log(2))
