"""What all chunks share: the coding tools in use, and the network fitted to the clip."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.format import network
from neaf.codec.local_kan.format.basis import MAX_STEEPNESS
from neaf.codec.local_kan.format.coefficients import PARITY_CHECKS, state_transitions
from neaf.codec.local_kan.format.grid import Ints
from neaf.spec.errors import BitstreamError

# name: (bits, least, most)
_FIELDS = {
    "exponent": (9, -150, 128),
    "perceptual": (1, 0, 1),
    "steepness": (4, 0, MAX_STEEPNESS),
    "trellis": (3, 0, len(PARITY_CHECKS) - 1),
    "weight_step": (8, 0, 255),
}


@dataclass(frozen=True)
class Parameters:
    exponent: int  # the audio is coded divided by 2**exponent
    perceptual: int  # whether steps vary, zeros are filled with noise and there is a gain field
    steepness: int  # of the windows
    trellis: int  # it has 4 << trellis states
    weight_step: int = 0  # the unit of `changes`; 0 if there are none
    changes: Ints = field(default_factory=lambda: np.zeros(network.WEIGHT_COUNT, np.int64))

    @property
    def built_in(self) -> Ints:
        """The magnitude network, before `changes`."""
        number = network.PERCEPTUAL_NETWORK if self.perceptual else network.FLAT_NETWORK
        return network.built_in_weights(number)

    @cached_property
    def weights(self) -> Ints:
        weights = self.built_in + self.weight_step * self.changes
        return np.asarray(np.clip(weights, -network.MAX_WEIGHT, network.MAX_WEIGHT))

    @cached_property
    def tables(self) -> tuple[network.Tables, network.Tables]:
        """For magnitudes, and for signs."""
        return network.tabulate(self.weights), network.tabulate(
            network.built_in_weights(network.SIGN_NETWORK)
        )

    @cached_property
    def transitions(self) -> Ints:
        return state_transitions(self.trellis)

    def to_bytes(self) -> bytes:
        stream = rc.writer(8 * network.WEIGHT_COUNT)
        _code(stream, {name: getattr(self, name) for name in _FIELDS}, self.changes)
        return rc.finish(stream)

    @staticmethod
    def from_bytes(data: bytes) -> "Parameters":
        changes = np.zeros(network.WEIGHT_COUNT, np.int64)
        values = _code(rc.reader(data), dict.fromkeys(_FIELDS, 0), changes)
        return Parameters(**values, changes=changes)


def code_fields(
    stream: rc.Stream, ranges: dict[str, tuple[int, int, int]], values: dict[str, int]
) -> dict[str, int]:
    """Code fields of fixed width, each as its distance from its least value."""
    coded = {}
    for name, (bits, least, most) in ranges.items():
        coded[name] = least + rc.code_bits(stream, bits, int(values[name]) - least)
        if coded[name] > most:
            raise BitstreamError(f"the bitstream is damaged: its {name} is out of range")
    return coded


def _code(stream: rc.Stream, values: dict[str, int], changes: Ints) -> dict[str, int]:
    values = code_fields(stream, _FIELDS, values)
    if values["weight_step"]:
        rc.code_integers(stream, rc.new_contexts(1)[0], changes)
    return values
