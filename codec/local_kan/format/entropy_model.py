"""The Fourier-KANs that give the range coder its probabilities, as integer tables.

Every edge of a KAN is a function of one number, so a layer is a sum of table rows. Four 15-bit
lanes share one 64-bit word, and one addition serves them all.
"""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.bitstream.range_coder import TOTAL
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.networks import ENTROPY_SHAPE, TURN
from neaf.codec.runtime.kernel import inline

Bytes = NDArray[np.uint8]
Tables = tuple[Ints, Ints]  # both flat: (inputs, _WIDTH, 2), (2, HIDDEN, HIDDEN_STEPS)
Features = tuple[int, ...]
Hidden = tuple[int, int]

BIN_INPUTS = 15  # these change from bin to bin, and the rest from band to band
INPUTS, HIDDEN, OUTPUTS, _HARMONICS = ENTROPY_SHAPE
INPUT_STEPS, HIDDEN_STEPS = 64, 256  # the inputs span half a turn, the hidden values a whole one
MIDDLE = INPUT_STEPS // 2

# The first layer's tables repeat their ends this far, so that inputs need no clipping. The odd
# width keeps their middles in different lines of the processor's cache.
_LEAST_INPUT, _WIDTH = -512, 1092
_LANE_BITS = 15
_MAX_LOGIT = 2047
_ANGLE_LANES = sum((TURN - 1) << _LANE_BITS * lane for lane in range(4))
_HIDDEN_SHIFT = (TURN // HIDDEN_STEPS).bit_length() - 1
# No entry of these tables is near a tie, so any library's cosine and power round alike.
_ONE = 4096
_COSINES = np.rint(_ONE * np.cos(2 * np.pi * np.arange(HIDDEN_STEPS) / HIDDEN_STEPS)).astype("i8")
_RATIOS = 2.0 ** ((np.arange(512) - 255.5) / 16)
ZERO_SHARES = np.clip(np.rint(TOTAL / (1 + _RATIOS)), 1, TOTAL - 1).astype(np.int32)  # by `slot`


def tabulate(weights: Ints) -> Tables:
    first, first_bias, second, second_bias = ENTROPY_SHAPE.split(weights)
    angles = _edges(first, first_bias, _HARMONICS[0], 2 * np.arange(INPUT_STEPS)) % TURN
    logits = _edges(second, second_bias, _HARMONICS[1], np.arange(HIDDEN_STEPS))
    logits = np.clip(logits, -_MAX_LOGIT, _MAX_LOGIT) + _MAX_LOGIT + 1
    inputs = np.clip(_LEAST_INPUT + np.arange(_WIDTH), 0, INPUT_STEPS - 1)
    return _pack(angles).take(inputs, axis=1).ravel(), _pack(logits).transpose(2, 0, 1).ravel()


def _edges(weights: Ints, bias: Ints, harmonics: int, angles: Ints) -> Ints:
    """(inputs, angles, outputs): each edge's function. The first input carries the bias."""
    phases = np.outer(np.arange(1, harmonics + 1), angles)[:, None] - [[0], [HIDDEN_STEPS // 4]]
    waves = _COSINES[phases % HIDDEN_STEPS]
    sums = np.einsum("okci,kca->iao", weights.reshape(len(bias), harmonics, 2, -1), waves)
    edges = (sums + _ONE // 2) // _ONE
    edges[0] += bias
    return np.asarray(edges)


def _pack(values: Ints) -> Ints:
    lanes = values.reshape(*values.shape[:-1], 2, 4) << _LANE_BITS * np.arange(4)
    return np.ascontiguousarray(lanes.sum(axis=-1))


@inline
def to_input(value: int) -> int:
    return min(max(value, 0), INPUT_STEPS - 1)


@inline
def add_inputs(first: Ints, hidden: Hidden, start: int, features: Features | Bytes) -> Hidden:
    """Add the inputs from number `start` on to the hidden layer; at most 15 at a time."""
    low, high = hidden[0] & _ANGLE_LANES, hidden[1] & _ANGLE_LANES
    for index in range(len(features)):
        place = 2 * ((start + index) * _WIDTH + int(features[index]) - _LEAST_INPUT)
        low += int(first[np.uint64(place)])
        high += int(first[np.uint64(place + 1)])
    return low, high


@inline
def output_layer(second: Ints, hidden: Hidden, half: int) -> int:
    """Four of the outputs, in the lanes of one word."""
    word, rows = 0, half * HIDDEN * HIDDEN_STEPS
    for unit in range(HIDDEN):
        angle = hidden[unit >> 2] >> (_LANE_BITS * (unit & 3) + _HIDDEN_SHIFT)
        word += int(second[np.uint64(rows + unit * HIDDEN_STEPS + (angle & (HIDDEN_STEPS - 1)))])
    return word


@inline
def run(tables: Tables, features: Bytes) -> tuple[int, int]:
    """All outputs, in two words."""
    hidden = add_inputs(tables[0], (0, 0), 0, features[:BIN_INPUTS])
    hidden = add_inputs(tables[0], hidden, BIN_INPUTS, features[BIN_INPUTS:INPUTS])
    return output_layer(tables[1], hidden, 0), output_layer(tables[1], hidden, 1)


@inline
def output(word: int, lane: int) -> int:
    return ((word >> _LANE_BITS * lane) & ((1 << _LANE_BITS) - 1)) - HIDDEN * (_MAX_LOGIT + 1)


@inline
def slot(logit: int) -> np.uint64:
    return np.uint64(min(max((logit >> 3) + 256, 0), 511))
