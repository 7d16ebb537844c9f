"""The Fourier-KANs of the format: their shapes, and their built-in weights."""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.model import LayerInfo
from neaf.spec.source import Source

TURN = 2048  # the first layer's weights are angles, in these parts of a turn
OUTPUT_ONE = 128  # the second layer's are in these parts of an output
MAX_WEIGHT = 32_767


class Shape(NamedTuple):
    inputs: int
    hidden: int
    outputs: int
    harmonics: tuple[int, int]

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """Each layer's weights, then its bias, as FourierKanLayer holds them."""
        first = self.hidden * 2 * self.harmonics[0] * self.inputs
        return first, self.hidden, self.outputs * 2 * self.harmonics[1] * self.hidden, self.outputs

    def split(self, weights: Ints) -> list[Ints]:
        return np.split(weights, np.cumsum(self.sizes)[:-1])


ENTROPY_SHAPE = Shape(26, 8, 8, (3, 2))  # its outputs are base-2 logits
ENVELOPE_SHAPE = Shape(16, 8, 1, (1, 1))

# A file of built-in weights holds these networks in order, as 16-bit integers.
BUILT_IN = {
    "weights-1.bin": {
        "flat magnitudes": ENTROPY_SHAPE,
        "perceptual magnitudes 1": ENTROPY_SHAPE,
        "signs": ENTROPY_SHAPE,
    },
    "weights-2.bin": {
        "perceptual magnitudes 2": ENTROPY_SHAPE,
        "scale factors": ENTROPY_SHAPE,
        "envelope": ENVELOPE_SHAPE,
    },
}


@cache
def built_in() -> dict[str, Ints]:
    networks: dict[str, Ints] = {}
    for name, shapes in BUILT_IN.items():
        stored = files("neaf.codec.local_kan.format").joinpath(name).read_bytes()
        ends = np.cumsum([sum(shape.sizes) for shape in shapes.values()])
        weights = np.split(np.frombuffer(stored, "<i2").astype(np.int64), ends[:-1])
        networks.update(zip(shapes, weights, strict=True))
    return networks


def describe_layers(source: Source, version: int) -> list[LayerInfo]:
    """The transform, and then the networks that a clip may have fitted."""
    layers = [LayerInfo("windowed-fourier", (source.frames, source.channels))]
    for inputs, hidden, outputs, harmonics in [ENTROPY_SHAPE, ENVELOPE_SHAPE][:version]:
        layers.append(LayerInfo("fourier-kan", (inputs, hidden, harmonics[0])))
        layers.append(LayerInfo("fourier-kan", (hidden, outputs, harmonics[1])))
    return layers
