"""Fitting the format's Fourier-KANs to a clip, by gradient descent on its bits."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from neaf.codec.local_kan.encoder.modules import Network, module_for
from neaf.codec.local_kan.format.networks import built_in
from neaf.codec.local_kan.format.parameters import Parameters, Update
from neaf.codec.runtime.adam import Adam
from neaf.codec.runtime.device import one_thread, within_memory

THRIFT = 1.7  # a change is pulled back to zero by this many of its standard errors
BETAS = 0.9, 0.99
_SCORED_BATCHES = 16


@one_thread()
def fit_network(
    parameters: Parameters,
    name: str,
    examples: NDArray[np.generic],
    total: float,
    steps: int,
    device: str,
    tick: Callable[[], None],
) -> Parameters:
    """With the update to a built-in network that saves most over `total` such examples, if any."""
    module, rows = module_for(name).to(device), torch.from_numpy(examples).to(device)

    def work(batch: int) -> Parameters:
        changes = _descend(module, name, rows, total, steps, batch, tick)
        scored = rows[:: -(-len(rows) // (_SCORED_BATCHES * batch))]

        @torch.no_grad()
        def bits(candidate: Parameters) -> float:
            module.load(candidate.weights(name))
            return total * module.bits(scored).item() + 8 * len(candidate.to_bytes())

        others = {key: update for key, update in parameters.updates.items() if key != name}
        candidates = [replace(parameters, updates=others)]
        for step in module.update_steps:
            update = Update(step, np.rint(changes / step).astype(np.int64))
            candidates.append(replace(parameters, updates=others | {name: update}))
        return min(candidates, key=bits)

    return within_memory(work, module.batch, 1, device)


def gradient(module: Network, rows: Tensor) -> Tensor:
    slopes = torch.autograd.grad(module.bits(rows), [*module.parameters()])
    return nn.utils.parameters_to_vector(slopes)


def _descend(
    module: Network,
    name: str,
    rows: Tensor,
    total: float,
    steps: int,
    batch: int,
    tick: Callable[[], None],
) -> NDArray[np.float32]:
    """Returns the changes to the integer weights, unrounded."""
    weights = module.load(built_in()[name])
    start, adam = weights.clone(), Adam(weights, BETAS, 1e-8)
    choices = torch.randint(len(rows), (steps, batch), generator=torch.Generator().manual_seed(0))
    for step, chosen in enumerate(choices.to(rows.device)):
        rate = module.learning_rate / (1 + steps) ** 0.3 * (1 - step / steps)
        weights.sub_(adam.direction(gradient(module, rows[chosen])), alpha=rate)
        # Adam divides a gradient by its noise, so an L1 penalty in standard errors is a constant.
        pull = rate * THRIFT * math.sqrt(batch / total)
        torch.add(start, nn.functional.softshrink(weights - start, pull), out=weights)
        tick()
    return np.asarray(((weights - start) / module.units).cpu().numpy())
