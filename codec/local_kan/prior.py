"""The Fourier-KAN that gives each coefficient's odds, as integer tables.

Every edge of a KAN is a function of one number, so a layer is a sum of table rows. Four 15-bit
lanes share one 64-bit word, and one addition serves them all.
"""

from functools import cache
from importlib.resources import files

import numpy as np

from neaf.codec.local_kan.grid import Ints
from neaf.codec.range_coder import TOTAL

Tables = tuple[Ints, Ints]  # (inputs, INPUT_STEPS, 2 words), (quantisers, HIDDEN, HIDDEN_STEPS)

BIN_INPUTS, BAND_INPUTS = 12, 8  # the first change from bin to bin, the rest from band to band
INPUTS, HIDDEN, OUTPUTS = BIN_INPUTS + BAND_INPUTS, 8, 8
HARMONICS = 3, 2
INPUT_STEPS, HIDDEN_STEPS = 64, 256  # the inputs span half a turn, the hidden values a whole one
TURN = 2048  # the first layer's weights are angles, in these parts of a turn
LOGIT_ONE = 128  # the second layer's are base-2 logits, in these parts of a bit
LANE_BITS = 15
MAX_LOGIT = 2047
MAX_WEIGHT = 32_767
# Each layer's weights, then its bias, as FourierKanLayer holds them.
SHAPES = (
    (HIDDEN, 2 * HARMONICS[0] * INPUTS),
    (HIDDEN,),
    (OUTPUTS, 2 * HARMONICS[1] * HIDDEN),
    (OUTPUTS,),
)
SIZES = [int(np.prod(shape)) for shape in SHAPES]
WEIGHT_COUNT = sum(SIZES)
BUILT_IN_FILE = "starting-weights.bin"

# Neither table has a value near a tie, so any library's cosine and power round to the same integers.
_ONE = 4096
_COSINES = np.rint(_ONE * np.cos(2 * np.pi * np.arange(HIDDEN_STEPS) / HIDDEN_STEPS)).astype("i8")
_ODDS = 2.0 ** ((np.arange(512) - 255.5) / 16)
# By logit_slot: the share that stops at this magnitude, and the bits of stopping and of going on.
STOP_SHARES = np.clip(np.rint(TOTAL / (1 + _ODDS)), 1, TOTAL - 1).astype(np.int32)
DECISION_BITS = -np.log2(np.stack([STOP_SHARES, TOTAL - STOP_SHARES], 1) / TOTAL).astype("f4")


@cache
def starting_weights(shaped: bool) -> Ints:
    """The built-in weights that a clip's own are sent as changes to."""
    stored = files("neaf.codec.local_kan").joinpath(BUILT_IN_FILE).read_bytes()
    return np.frombuffer(stored, "<i2").reshape(2, WEIGHT_COUNT)[int(shaped)].astype(np.int64)


def tabulate(weights: Ints) -> Tables:
    first, first_bias, second, second_bias = np.split(weights, np.cumsum(SIZES)[:-1])
    angles = _edges(first, first_bias, HARMONICS[0], 2 * np.arange(INPUT_STEPS)) % TURN
    logits = _edges(second, second_bias, HARMONICS[1], np.arange(HIDDEN_STEPS))
    logits = np.clip(logits, -MAX_LOGIT, MAX_LOGIT) + MAX_LOGIT + 1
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
    lanes = values.reshape(*values.shape[:-1], 2, 4) << LANE_BITS * np.arange(4)
    return np.ascontiguousarray(lanes.sum(axis=-1))
