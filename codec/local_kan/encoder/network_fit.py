"""Fitting the Fourier-KAN to a clip's coefficients, by gradient descent on their bits."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from neaf.codec.local_kan.encoder.examples import COARSE, QUANTISER
from neaf.codec.local_kan.format import network
from neaf.codec.local_kan.format.coefficients import UNARY
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.network import INPUTS, Bytes
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.codec.runtime.device import one_thread, within_memory
from neaf.models.kan import FourierKanLayer

BATCH, _LEAST_BATCH = 1024, 64
LEARNING_RATE = 0.035  # over the 0.3rd power of the steps
THRIFT = 1.7  # a change is pulled back to zero by this many of its standard errors
WEIGHT_STEPS = 4, 8, 16  # tried in turn
_SCORED_BATCHES = 16


class Network(nn.Module):
    """The float form of `network.tabulate`."""

    units: Tensor
    blend: Tensor

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.first = FourierKanLayer(INPUTS, network.HIDDEN, network.HARMONICS[0], 0.2, generator)
        self.second = FourierKanLayer(
            network.HIDDEN, network.OUTPUTS, network.HARMONICS[1], 1, generator
        )
        # What one step of each integer weight is worth: radians, then natural logits.
        units = [2 * math.pi / network.TURN] * 2 + [math.log(2) / network.LOGIT_ONE] * 2
        self.register_buffer("units", torch.tensor(np.repeat(units, network.SIZES)).float())
        # (output, decision): how `decision_slot` mixes four outputs.
        tail = ((torch.arange(UNARY) - 2) / 8).clamp(0, 1)
        blend = torch.cat([torch.eye(2, UNARY), torch.stack([1 - tail, tail])])
        blend[2, :2] = 0
        self.register_buffer("blend", blend)

    def forward(self, examples: Tensor) -> Tensor:
        angles = examples[:, :INPUTS].float() * (math.pi / network.INPUT_STEPS)
        outputs: Tensor = self.second(self.first(angles))
        return outputs

    def magnitude_bits(self, examples: Tensor) -> Tensor:
        even, odd = self(examples).chunk(2, dim=1)
        logits = torch.where(examples[:, QUANTISER, None] > 0, odd, even) @ self.blend
        decisions, coarse = torch.arange(UNARY, device=logits.device), examples[:, COARSE, None]
        nats = nn.functional.binary_cross_entropy_with_logits(
            logits, (decisions < coarse).float(), (decisions <= coarse).float(), reduction="sum"
        )
        return nats / (len(examples) * math.log(2))

    def sign_bits(self, examples: Tensor) -> Tensor:
        logits = (self(examples) * (examples[:, INPUTS:].float() - 1)).sum(dim=1)
        return nn.functional.softplus(-logits).mean() / math.log(2)

    def load(self, weights: Ints) -> Tensor:
        """Returns one vector that all the parameters are views of."""
        vector = torch.from_numpy(weights).to(self.units) * self.units
        nn.utils.vector_to_parameters(vector, self.parameters())
        return vector


@one_thread()
def fit_network(
    parameters: Parameters,
    examples: Bytes,
    total: int,
    steps: int,
    device: str,
    tick: Callable[[], None],
) -> Parameters:
    """With the changes to the built-in weights that save most over `total` such examples."""

    def work(batch: int) -> Parameters:
        return _fit(parameters, torch.from_numpy(examples).to(device), total, steps, batch, tick)

    return within_memory(work, BATCH, _LEAST_BATCH, device)


def _fit(
    parameters: Parameters,
    examples: Tensor,
    total: int,
    steps: int,
    batch: int,
    tick: Callable[[], None],
) -> Parameters:
    generator = torch.Generator().manual_seed(0)
    module = Network(generator).to(examples.device)
    weights = module.load(parameters.built_in)
    start, optimiser = weights.clone(), Adam(weights, LEARNING_RATE / (1 + steps) ** 0.3, steps)
    for chosen in torch.randint(len(examples), (steps, batch), generator=generator).to(
        weights.device
    ):
        gradients = torch.autograd.grad(
            module.magnitude_bits(examples[chosen]), [*module.parameters()]
        )
        # Adam divides a gradient by its noise, so an L1 penalty in standard errors is a constant.
        pull = (
            optimiser.step(nn.utils.parameters_to_vector(gradients))
            * THRIFT
            * math.sqrt(batch / total)
        )
        torch.add(start, nn.functional.softshrink(weights - start, pull), out=weights)
        tick()
    changes = ((weights - start) / module.units).cpu().numpy()
    held = examples[:: -(-len(examples) // (_SCORED_BATCHES * batch))]

    @torch.no_grad()
    def bits(candidate: Parameters) -> float:
        module.load(candidate.weights)
        return total * module.magnitude_bits(held).item() + 8 * len(candidate.to_bytes())

    roundings = [
        (0, 0 * changes),
        *((weight_step, changes / weight_step) for weight_step in WEIGHT_STEPS),
    ]
    candidates = (
        replace(parameters, weight_step=weight_step, changes=np.rint(each).astype(np.int64))
        for weight_step, each in roundings
    )
    return min(candidates, key=bits)


class Adam:
    """On one tensor, with a rate that falls to zero. torch.optim takes a second to import."""

    def __init__(self, weights: Tensor, rate: float, steps: int) -> None:
        self._weights, self._rate, self._steps, self._done = weights, rate, steps, 0
        self._mean, self._square = torch.zeros_like(weights), torch.zeros_like(weights)

    def step(self, gradient: Tensor) -> float:
        """Returns the rate that it used."""
        rate = self._rate * (1 - self._done / self._steps)
        self._done += 1
        self._mean.lerp_(gradient, 0.1)
        self._square.lerp_(gradient.square(), max(1 / self._done, 0.01))
        self._weights.addcdiv_(self._mean, self._square.sqrt() + 1e-8, value=-rate)
        return rate
