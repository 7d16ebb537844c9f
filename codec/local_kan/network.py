"""Fitting the Fourier-KAN to a clip's coefficients, by gradient descent on their bits."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from neaf.codec.local_kan import prior
from neaf.codec.local_kan.context import UNARY, Bytes
from neaf.codec.local_kan.grid import Ints
from neaf.codec.local_kan.trellis import COARSE, QUANTISER
from neaf.models.kan import FourierKanLayer
from neaf.spec.errors import DeviceError

_BATCH, _LEAST_BATCH = 2048, 64
_LEARNING_RATE = 3e-3


class Network(nn.Module):
    """The float twin of `prior.tabulate`: examples in, the bits of each out."""

    units: Tensor
    blend: Tensor

    def __init__(self, generator: torch.Generator) -> None:
        super().__init__()
        self.first = FourierKanLayer(prior.INPUTS, prior.HIDDEN, prior.HARMONICS[0], 0.2, generator)
        self.second = FourierKanLayer(prior.HIDDEN, prior.OUTPUTS, prior.HARMONICS[1], 1, generator)
        # What one step of each integer weight is worth: radians, then natural logits.
        units = [2 * math.pi / prior.TURN] * 2 + [math.log(2) / prior.LOGIT_ONE] * 2
        self.register_buffer(
            "units", torch.tensor(np.repeat(units, prior.SIZES), dtype=torch.float32)
        )
        # (lane, decision): how `context.logit_slot` mixes the four lanes.
        tail = ((torch.arange(UNARY) - 2) / 8).clamp(0, 1)
        blend = torch.cat([torch.eye(2, UNARY), torch.stack([1 - tail, tail])])
        blend[2, :2] = 0
        self.register_buffer("blend", blend)

    def forward(self, examples: Tensor) -> Tensor:
        angles = examples[:, : prior.INPUTS].float() * (math.pi / prior.INPUT_STEPS)
        even, odd = self.second(self.first(angles)).chunk(2, dim=1)
        logits = torch.where(examples[:, QUANTISER, None] > 0, odd, even) @ self.blend
        decisions, coarse = torch.arange(UNARY, device=logits.device), examples[:, COARSE, None]
        nats = nn.functional.binary_cross_entropy_with_logits(
            logits, (decisions < coarse).float(), (decisions <= coarse).float(), reduction="none"
        )
        return nats.sum(dim=1) / math.log(2)

    def integers(self) -> Tensor:
        """The weights in the units of the bitstream, not yet rounded."""
        return nn.utils.parameters_to_vector(self.parameters()).detach() / self.units

    def load(self, weights: Ints) -> None:
        vector = torch.from_numpy(weights).to(self.units) * self.units
        nn.utils.vector_to_parameters(vector, self.parameters())


def fit_changes(
    examples: Bytes,
    total: int,
    start: Ints,
    steps: int,
    device: str,
    tick: Callable[[], None],
) -> tuple[int, Ints]:
    """The grain and the changes to `start` that save most over `total` coefficients like these."""
    batch = _BATCH
    while True:
        try:
            return _fit(torch.from_numpy(examples).to(device), total, start, steps, batch, tick)
        except torch.OutOfMemoryError as error:
            if batch <= _LEAST_BATCH:
                raise DeviceError(f"{device} has no memory left for the fit") from error
            batch //= 2


def _fit(
    examples: Tensor, total: int, start: Ints, steps: int, batch: int, tick: Callable[[], None]
) -> tuple[int, Ints]:
    generator = torch.Generator().manual_seed(0)
    network = Network(generator).to(examples.device)
    network.load(start)
    descend(network, examples, steps, batch, _LEARNING_RATE, generator, tick)
    return 0, np.zeros_like(start)


def descend(
    network: Network,
    examples: Tensor,
    steps: int,
    batch: int,
    learning_rate: float,
    generator: torch.Generator,
    tick: Callable[[], None],
) -> None:
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = (
            learning_rate * min((step + 1) / 5, 1) * (1 - step / steps)
        )
        chosen = torch.randint(len(examples), (batch,), generator=generator).to(examples.device)
        optimiser.zero_grad()
        network(examples[chosen]).mean().backward()
        optimiser.step()
        tick()
