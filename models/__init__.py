"""The parts of the papers' networks, as torch modules. Each starts with weights that can learn."""

from neaf.models.activations import Activation, GaborWavelet, IncodeSine, Sine, activation
from neaf.models.encodings import Identity, Neff, Rff
from neaf.models.field import CoordinateNetwork
from neaf.models.heads import LinearHead, SoftmaxHead
from neaf.models.initialisation import initialise_linear
from neaf.models.kan import FourierKanLayer
from neaf.models.layers import FourierLayer, LinearLayer, SeriesLayer, SplineLayer
from neaf.models.shaping import Envelope, TimeWarp

__all__ = [
    "Activation",
    "CoordinateNetwork",
    "Envelope",
    "FourierKanLayer",
    "FourierLayer",
    "GaborWavelet",
    "Identity",
    "IncodeSine",
    "LinearHead",
    "LinearLayer",
    "Neff",
    "Rff",
    "SeriesLayer",
    "Sine",
    "SoftmaxHead",
    "SplineLayer",
    "TimeWarp",
    "activation",
    "initialise_linear",
]
