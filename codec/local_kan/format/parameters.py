"""What all chunks share: the coding tools in use, and the networks fitted to the clip."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from neaf.codec.bitstream import range_coder as rc
from neaf.codec.bitstream.container import VERSION
from neaf.codec.local_kan.format.basis import MAX_STEEPNESS
from neaf.codec.local_kan.format.coefficients import PARITY_CHECKS, state_transitions
from neaf.codec.local_kan.format.entropy_model import Tables, tabulate
from neaf.codec.local_kan.format.grid import Grid, Ints
from neaf.codec.local_kan.format.networks import MAX_WEIGHT, built_in
from neaf.spec.errors import BitstreamError

FRACTIONS = 8  # of an octave
_LEAD_HOPS = 2
_OVERLAP_UNITS = {1: 128, 2: 32}  # by version
_STEP_BITS = 8
_MOST_BYTES = 2**14
# name: (bits, least, most)
_FIELDS = {
    "exponent": (9, -150, 128),
    "perceptual": (1, 0, 1),
    "steepness": (4, 0, MAX_STEEPNESS),
    "trellis": (3, 0, len(PARITY_CHECKS) - 1),
}
_FRACTION = {"fraction": (3, 0, FRACTIONS - 1)}


class Update(NamedTuple):
    """What fitting added to a built-in network."""

    step: int
    changes: Ints


@dataclass(frozen=True)
class Parameters:
    exponent: int
    perceptual: int  # whether steps vary, zeros are filled with noise and there is a gain field
    steepness: int  # of the windows
    trellis: int  # it has 4 << trellis states
    fraction: int = 0
    updates: Mapping[str, Update] = field(default_factory=dict)  # by the network's name
    version: int = VERSION

    @property
    def has_new_tools(self) -> bool:
        """The tools that version 2 adds are all for perceptual coding."""
        return self.version > 1 and bool(self.perceptual)

    @property
    def octaves(self) -> float:
        """The audio is coded divided by 2**octaves."""
        return self.exponent - self.fraction / FRACTIONS

    def grid(self, rate: int, chunk_units: int) -> Grid:
        lead_hops = _LEAD_HOPS * self.has_new_tools
        return Grid(rate, chunk_units, lead_hops, _OVERLAP_UNITS[self.version])

    @property
    def magnitude_network(self) -> str:
        return f"perceptual magnitudes {self.version}" if self.perceptual else "flat magnitudes"

    def weights(self, network: str) -> Ints:
        step, changes = self.updates.get(network, (0, 0))
        return np.asarray(np.clip(built_in()[network] + step * changes, -MAX_WEIGHT, MAX_WEIGHT))

    @cached_property
    def magnitude_tables(self) -> Tables:
        network = self.magnitude_network
        fitted = network in self.updates
        return tabulate(self.weights(network)) if fitted else built_in_tables(network)

    @cached_property
    def transitions(self) -> Ints:
        return state_transitions(self.trellis)

    def to_bytes(self) -> bytes:
        stream = rc.writer(_MOST_BYTES)
        self._code(stream)
        return rc.finish(stream)

    @staticmethod
    def from_bytes(data: bytes, version: int = VERSION) -> "Parameters":
        return Parameters(0, 0, 0, 0, version=version)._code(rc.reader(data))

    def _code(self, stream: rc.Stream) -> "Parameters":
        values, updates = code_fields(stream, _FIELDS, vars(self)), {}
        known = Parameters(**values, updates={}, version=self.version)
        if known.has_new_tools:
            values |= code_fields(stream, _FRACTION, vars(self))
        for network in [known.magnitude_network, "envelope"][: 1 + known.has_new_tools]:
            step, changes = self.updates.get(network, (0, np.zeros_like(built_in()[network])))
            if step := rc.code_field(stream, _STEP_BITS, step):
                rc.code_integers(stream, rc.new_contexts(1)[0], changes)
                updates[network] = Update(step, changes)
        return Parameters(**values, updates=updates, version=self.version)


@cache
def built_in_tables(network: str) -> Tables:
    return tabulate(built_in()[network])


def code_fields(
    stream: rc.Stream, ranges: dict[str, tuple[int, int, int]], values: Mapping[str, int]
) -> dict[str, int]:
    """Code fields of fixed width, each as its distance from its least value."""
    coded = {}
    for name, (bits, least, most) in ranges.items():
        coded[name] = least + rc.code_field(stream, bits, int(values[name]) - least)
        if coded[name] > most:
            raise BitstreamError(f"the bitstream is damaged: its {name} is out of range")
    return coded
