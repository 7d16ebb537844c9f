"""Settings of the fitting loop."""

import math
from dataclasses import dataclass

from neaf.codec.paper.network import Gains
from neaf.models.activations import activation
from neaf.spec.architecture import Architecture

_SOFTMAX_RATE = 0.04  # of the last layer, whose scores have far to go
_KAN_RADIANS_PER_FRAME = 0.018  # about how fast the first layer's outputs move at the start
_USUAL_BATCH = 2048  # a larger one has less noise, and bears a higher rate
_NEFF_PERIOD = 19  # frames: a top octave of this period needs no larger weights
_MOST_TOP_GAIN = 16  # more gains nothing, and brings the fit near collapse
_BELL_SWING = 2.5  # in widths of a bell; at Kaiming's scale a stack of narrow bells is chaotic


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int  # samples of each segment in a step
    learning_rate: float
    outer_rates: tuple[float, float] = (1.0, 1.0)  # multiply it in the first and the last layer
    rotate: bool = True  # SOAP; otherwise Adam
    betas: tuple[float, float] = (0.95, 0.99)
    warm_up: float = 0.03  # share of the steps
    cosine: bool = False  # otherwise the rate falls in a straight line
    back_off: bool = True
    focus: float = 0.5  # samples are drawn in proportion to this power of the local squared error
    gains: Gains = Gains()  # noqa: RUF009, as it is immutable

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


def tuned(
    architecture: Architecture, steps: int, batch: int, frames: int, stretch: bool = True
) -> Recipe:
    """SOAP on small batches, from random first weights. `frames` fill the times from -1 to 1."""
    a = architecture
    if a.model == "fourier-kan":
        rate, first, last, gains = _kan_settings(a, frames)
    else:
        rate, first, last, gains = _mlp_settings(a)
        gains = _stretched(gains, a, frames) if stretch else gains
    last = last if a.head == "linear" else _SOFTMAX_RATE
    boost = max(batch / _USUAL_BATCH, 1) ** 0.25
    return Recipe(steps, batch, rate * boost, outer_rates=(first / rate, last / rate), gains=gains)


def _mlp_settings(a: Architecture) -> tuple[float, float, float, Gains]:
    """Rates of the hidden, first and last layers. A narrow network starts softly, moves fast."""
    narrowness = 256 / a.width
    slope, is_sine = activation(a.activation, a.omega, a.a, a.b).slope, "sine" in a.activation
    rate = (9e-3 if is_sine else 3e-3) * min(narrowness, 9) / slope
    hidden = 1 if is_sine else min(_BELL_SWING / slope, 1)
    gains = Gains(min(max(narrowness**-0.5, 0.3), 1), hidden, min(1 / narrowness, 1))
    if is_sine and a.encoding == "identity":  # these weights are the network's frequencies
        gains = gains._replace(first=1.0)
    first = rate * a.omega / a.first_omega if is_sine and a.first_omega else rate
    return rate, first, min(3e-4 * narrowness**1.6, 0.012), gains


def _stretched(gains: Gains, a: Architecture, frames: int) -> Gains:
    """Where NeFF stops below the audio's frequencies, sines that swing wider on its top octave
    make harmonics of it. The other weights then start softer, or the fit collapses."""
    gain = frames / 2 ** (a.frequency_count - 1) / _NEFF_PERIOD
    if "sine" not in a.activation or a.encoding != "neff" or gain < 2:
        return gains
    return Gains(min(gains.first, 0.5), 0.6, gains.last, min(gain, _MOST_TOP_GAIN))


def _kan_settings(a: Architecture, frames: int) -> tuple[float, float, float, Gains]:
    rate = 3e-3 * min((64 / a.width) ** 0.75, 6)
    if not a.starts_with_series:
        rate *= 2 if a.basis == "b-spline" else 0.6 if a.encoding == "neff" else 0.2
        return rate, rate, 0.4 * rate, Gains(0.5, 0.3, 0.03)
    # The paper's start reaches audio frequencies through three chaotic layers. A first layer that
    # swings far enough to reach them alone lets the others start gently, and fits far sooner.
    swing = min(max(_KAN_RADIANS_PER_FRAME * frames / a.pyramid.first, 0.3), 10)
    first = 0.07 * rate * math.sqrt(1024 / a.pyramid.first)
    return rate, first, 0.4 * rate, Gains(swing, 0.3, 0.03)


def from_spectrum(architecture: Architecture, steps: int, span: int) -> Recipe:
    """Adam on whole segments, for weights that start near their goal. The rate is in steps."""
    rate = 0.3 if architecture.model == "fourier-kan" else 0.8
    return Recipe(steps, span, rate, rotate=False, betas=(0.7, 0.95), back_off=False, focus=0)
