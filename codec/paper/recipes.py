"""Settings of the fitting loop."""

import math
from dataclasses import dataclass

from neaf.models.activations import activation
from neaf.spec.architecture import Architecture


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int  # samples of each segment in a step
    learning_rate: float
    outer_rates: tuple[float, float] = (1.0, 1.0)  # multiply it in the first and the last layer
    rotate: bool = True  # SOAP; otherwise Adam
    betas: tuple[float, float] = (0.9, 0.99)
    warm_up: float = 0.03  # share of the steps
    cosine: bool = False  # otherwise the rate falls in a straight line
    back_off: bool = True
    focus: float = 0.5  # samples are drawn in proportion to this power of the local squared error
    kan_gains: tuple[float, float, float] = (1.0, 1.0, 1.0)

    def rate_at(self, step: int) -> float:
        share = (step - 1) / self.steps
        fall = 0.01 + 0.99 * math.cos(share * math.pi / 2) ** 2 if self.cosine else 1 - share
        return self.learning_rate * fall * min(1.0, step / (self.warm_up * self.steps + 1))


def published(steps: int, batch: int = 16_384) -> Recipe:
    """The paper's: Adam from 1e-4 down a cosine to 1e-6, on evenly weighted samples."""
    return Recipe(
        steps,
        batch,
        1e-4,
        rotate=False,
        betas=(0.9, 0.999),
        warm_up=0,
        cosine=True,
        back_off=False,
        focus=0,
    )


def tuned(architecture: Architecture, steps: int, batch: int) -> Recipe:
    """SOAP on small batches, from the papers' random first weights."""
    a = architecture
    if a.model == "fourier-kan":
        rate = 7e-4 * math.sqrt(64 / a.width) * (1 if a.basis == "fourier" else 4)
        return Recipe(steps, batch, rate, outer_rates=(4, 0.3), kan_gains=(1, 0.3, 0.03))
    rate = 6e-3 * math.sqrt(256 / a.width) / activation(a.activation, a.omega, a.a, a.b).slope
    return Recipe(steps, batch, rate, outer_rates=(5, 1))


def from_spectrum(architecture: Architecture, steps: int, span: int) -> Recipe:
    """Adam on whole segments, for weights that start near their goal. The rate is in steps."""
    rate = 0.3 if architecture.model == "fourier-kan" else 0.8
    return Recipe(steps, span, rate, rotate=False, betas=(0.7, 0.95), back_off=False, focus=0)
