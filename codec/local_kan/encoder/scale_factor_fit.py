"""Choosing scale factors: each comes as near to its target as is worth its bits."""

import numpy as np

from neaf.codec.local_kan.format import scale_factors
from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.local_kan.format.scale_factors import BLOCK, CHANNEL, HIGH, LOW, UNSENT, Cells
from neaf.codec.runtime.kernel import inline, kernel

_CORRECTION_BITS = 1.1  # charged for any correction at all; more keeps predictions for longer


@kernel
def cell_sums(values: Floats, places: Ints) -> Floats:
    sums = np.zeros(len(places), np.float32)
    for cell in range(len(places)):
        for band in range(places[cell, LOW], places[cell, HIGH]):
            sums[cell] += values[places[cell, BLOCK], places[cell, CHANNEL], band]
    return sums


@inline
def _choose(miss: float, importance: float, quantum: int) -> int:
    """The correction that is worth its bits: the nearest, one nearer to zero, or none."""
    size, weight = abs(miss) / quantum, importance * quantum * quantum
    best, least = 0, weight * size * size
    for correction in range(max(int(size - 0.5 / max(weight, 1e-9)), 1), int(size) + 2):
        cost = weight * (size - correction) ** 2 + _CORRECTION_BITS
        cost += min(correction, 4 + correction / 4)
        if cost < least:
            best, least = correction, cost
    return best if miss > 0 else -best


@kernel
def choose_corrections(cells: Cells, targets: Floats, importance: Floats) -> Ints:
    """`importance` is the bits that a cell's squared miss costs."""
    predictor, corrections = scale_factors.new_predictor(cells), np.zeros(len(targets), np.int64)
    for cell in range(len(targets)):
        expected, _ = scale_factors.predict(predictor, cells, cell)
        if cells.kinds[cell] != UNSENT:
            miss = targets[cell] - expected
            corrections[cell] = _choose(miss, importance[cell], cells.quanta[cell])
        scale_factors.update(predictor, cells, cell, expected, corrections[cell])
    return corrections
