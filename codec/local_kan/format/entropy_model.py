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
Tables = tuple[Ints, Ints]  # (inputs, INPUT_STEPS, 2 words), (2 words, HIDDEN, HIDDEN_STEPS)
Hidden = tuple[int, int]

BIN_INPUTS = 15  # these change from bin to bin, and the rest from band to band
INPUTS, HIDDEN, OUTPUTS, _HARMONICS = ENTROPY_SHAPE
INPUT_STEPS, HIDDEN_STEPS = 64, 256  # the inputs span half a turn, the hidden values a whole one
MIDDLE = INPUT_STEPS // 2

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
    return _pack(angles), np.ascontiguousarray(_pack(logits).transpose(2, 0, 1))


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
def band_part(first: Ints, features: Bytes) -> Hidden:
    """What the band's inputs add to the hidden layer."""
    low = high = 0
    for index in range(BIN_INPUTS, INPUTS):
        low += int(first[index, features[index], 0])
        high += int(first[index, features[index], 1])
    return low & _ANGLE_LANES, high & _ANGLE_LANES


@inline
def hidden_layer(first: Ints, from_band: Hidden, features: Bytes) -> Hidden:
    low, high = from_band
    for index in range(BIN_INPUTS):
        low += int(first[index, features[index], 0])
        high += int(first[index, features[index], 1])
    return low, high


@inline
def output_layer(second: Ints, hidden: Hidden, half: int) -> int:
    """Four of the outputs, in the lanes of one word."""
    word, which = 0, np.uint64(half)
    for lane in range(HIDDEN // 2):
        shift = _LANE_BITS * lane + _HIDDEN_SHIFT
        word += int(second[which, lane, (hidden[0] >> shift) & (HIDDEN_STEPS - 1)])
        word += int(second[which, HIDDEN // 2 + lane, (hidden[1] >> shift) & (HIDDEN_STEPS - 1)])
    return word


@inline
def run(tables: Tables, features: Bytes) -> tuple[int, int]:
    """All outputs, in two words."""
    hidden = hidden_layer(tables[0], band_part(tables[0], features), features)
    return output_layer(tables[1], hidden, 0), output_layer(tables[1], hidden, 1)


@inline
def output(word: int, lane: int) -> int:
    return ((word >> _LANE_BITS * lane) & ((1 << _LANE_BITS) - 1)) - HIDDEN * (_MAX_LOGIT + 1)


@inline
def slot(logit: int) -> np.uint64:
    return np.uint64(min(max((logit >> 3) + 256, 0), 511))
