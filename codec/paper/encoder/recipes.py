"""Settings of the fitting loop."""

import math
from dataclasses import dataclass

from neaf.codec.paper.encoder.initialisation import Gains
from neaf.models.activations import activation
from neaf.spec.architecture import Architecture

PUBLISHED_BATCH, _PUBLISHED_RATE = 16_384, 1e-4
_COSINE_FLOOR = 0.01  # of the rate, at the last step

# Higher rates and gains fit sooner, and diverge more often.
_MLP_WIDTH, _KAN_WIDTH = 256, 64  # the papers', at which these rates hold
_RATE, _SINE_RATE = 3e-3, 9e-3  # of hidden layers
_MOST_MLP_BOOST, _MOST_KAN_BOOST = 9, 6  # of the rate, in a narrow network
_KAN_POWER = 0.75  # a KAN's rate follows this power of its narrowness
_BATCH_POWER = 0.25  # and every rate this power of a large batch
_LAST_RATE, _LAST_POWER, _MOST_LAST_RATE = 3e-4, 1.6, 0.012  # of an MLP, by its narrowness
_LEAST_FIRST_GAIN = 0.3  # of a narrow MLP
_SOFT_FIRST_GAIN, _SOFT_HIDDEN_GAIN = 0.5, 0.6  # beside a stretched top octave
_SPLINE_BOOST, _ENCODING_BOOSTS = 2, {"neff": 0.6, "rff": 0.2}  # multiply a KAN's rate
_KAN_LAST_RATE = 0.4  # times the hidden layers'
_SERIES_RATE, _SERIES_HARMONICS = 0.07, 1024  # likewise, for a first layer of this many
_KAN_GAINS = Gains(0.5, 0.3, 0.03)
_LEAST_SWING, _MOST_SWING = 0.3, 10  # the gain of a series
_SPECTRUM_RATES = {"fourier-kan": 0.3, "neff-sine": 0.8}  # in step sizes
_SPECTRUM_BETAS = 0.7, 0.95  # a short memory, for a fit of few steps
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
        fall = (
            _COSINE_FLOOR + (1 - _COSINE_FLOOR) * math.cos(share * math.pi / 2) ** 2
            if self.cosine
            else 1 - share
        )
        return self.learning_rate * fall * min(1.0, step / (self.warm_up * self.steps + 1))


def published(steps: int) -> Recipe:
    """The paper's: Adam from 1e-4 down a cosine to 1e-6, on evenly weighted samples."""
    return Recipe(
        steps,
        PUBLISHED_BATCH,
        _PUBLISHED_RATE,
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
    boost = max(batch / _USUAL_BATCH, 1) ** _BATCH_POWER
    return Recipe(steps, batch, rate * boost, outer_rates=(first / rate, last / rate), gains=gains)


def _mlp_settings(a: Architecture) -> tuple[float, float, float, Gains]:
    """Rates of the hidden, first and last layers. A narrow network starts softly, moves fast."""
    narrowness = _MLP_WIDTH / a.width
    slope, is_sine = activation(a.activation, a.omega, a.a, a.b).slope, "sine" in a.activation
    rate = (_SINE_RATE if is_sine else _RATE) * min(narrowness, _MOST_MLP_BOOST) / slope
    hidden = 1 if is_sine else min(_BELL_SWING / slope, 1)
    gains = Gains(min(max(narrowness**-0.5, _LEAST_FIRST_GAIN), 1), hidden, min(1 / narrowness, 1))
    if is_sine and a.encoding == "identity":  # these weights are the network's frequencies
        gains = gains._replace(first=1.0)
    first = rate * a.omega / a.first_omega if is_sine and a.first_omega else rate
    return rate, first, min(_LAST_RATE * narrowness**_LAST_POWER, _MOST_LAST_RATE), gains


def _stretched(gains: Gains, a: Architecture, frames: int) -> Gains:
    """Where NeFF stops below the audio's frequencies, sines that swing wider on its top octave
    make harmonics of it. The other weights then start softer, or the fit collapses."""
    gain = frames / 2 ** (a.frequency_count - 1) / _NEFF_PERIOD
    if "sine" not in a.activation or a.encoding != "neff" or gain < 2:
        return gains
    return Gains(
        min(gains.first, _SOFT_FIRST_GAIN), _SOFT_HIDDEN_GAIN, gains.last, min(gain, _MOST_TOP_GAIN)
    )


def _kan_settings(a: Architecture, frames: int) -> tuple[float, float, float, Gains]:
    rate = _RATE * min((_KAN_WIDTH / a.width) ** _KAN_POWER, _MOST_KAN_BOOST)
    if not a.starts_with_series:
        rate *= _SPLINE_BOOST if a.basis == "b-spline" else _ENCODING_BOOSTS[a.encoding]
        return rate, rate, _KAN_LAST_RATE * rate, _KAN_GAINS
    # The paper's start reaches audio frequencies through three chaotic layers. A first layer that
    # swings far enough to reach them alone lets the others start gently, and fits far sooner.
    swing = min(max(_KAN_RADIANS_PER_FRAME * frames / a.pyramid.first, _LEAST_SWING), _MOST_SWING)
    first = _SERIES_RATE * rate * math.sqrt(_SERIES_HARMONICS / a.pyramid.first)
    return rate, first, _KAN_LAST_RATE * rate, _KAN_GAINS._replace(first=swing)


def from_spectrum(architecture: Architecture, steps: int, span: int) -> Recipe:
    """Adam on whole segments, for weights that start near their goal."""
    rate = _SPECTRUM_RATES[architecture.model]
    return Recipe(steps, span, rate, rotate=False, betas=_SPECTRUM_BETAS, back_off=False, focus=0)
