"""Choosing scale factors: each comes as near to its target as is worth its bits."""

import numpy as np

from neaf.codec.local_kan.encoder.trellis import DECISION_BITS
from neaf.codec.local_kan.format import entropy_model, scale_factors
from neaf.codec.local_kan.format.entropy_model import INPUTS, Tables
from neaf.codec.local_kan.format.grid import Floats, Ints
from neaf.codec.local_kan.format.parameters import built_in_tables
from neaf.codec.local_kan.format.scale_factors import (
    BLOCK,
    CHANNEL,
    HIGH,
    LOW,
    UNARY,
    UNSENT,
    Cells,
    size_slot,
)
from neaf.codec.runtime.kernel import inline, kernel


def choose_corrections(cells: Cells, targets: Floats, importance: Floats) -> tuple[Ints, Ints]:
    """The corrections, and the scale factors that they give. `importance` is the bits that a
    cell's squared miss costs."""
    return _choose_all(cells, built_in_tables("scale factors"), targets, importance)


@kernel
def cell_sums(values: Floats, places: Ints) -> Floats:
    sums = np.zeros(len(places), np.float32)
    for cell in range(len(places)):
        for band in range(places[cell, LOW], places[cell, HIGH]):
            sums[cell] += values[places[cell, BLOCK], places[cell, CHANNEL], band]
    return sums


@inline
def _choose(miss: float, weight: float, logits: tuple[int, int]) -> int:
    """`miss` is in quanta, and `weight` is the bits that a miss of one is worth."""
    size, negative = abs(miss), int(miss < 0)
    any_slot = entropy_model.slot(entropy_model.output(logits[0], 0))
    sign_slot = entropy_model.slot(entropy_model.output(logits[0], 1))
    best, least = 0, weight * size * size + DECISION_BITS[any_slot, 0]
    passed = DECISION_BITS[any_slot, 1] + DECISION_BITS[sign_slot, negative]
    for correction in range(1, int(size) + 2):
        if correction <= UNARY:
            slot = size_slot(logits, negative, correction)
            bits = passed + DECISION_BITS[slot, 0]
            passed += DECISION_BITS[slot, 1]
        else:
            bits = passed + np.float32(2 + (correction - UNARY) / 4)
        cost = weight * (size - correction) ** 2 + bits
        if cost < least:
            best, least = correction, cost
    return -best if negative else best


@kernel
def _choose_all(
    cells: Cells, tables: Tables, targets: Floats, importance: Floats
) -> tuple[Ints, Ints]:
    predictor, corrections = scale_factors.new_predictor(cells), np.zeros(len(targets), np.int64)
    features = np.zeros(INPUTS, np.uint8)
    for cell in range(len(targets)):
        expected, _ = scale_factors.predict(predictor, cells, cell)
        if cells.kinds[cell] != UNSENT:
            scale_factors.cell_features(predictor, cells, cell, expected, features)
            logits, quantum = entropy_model.run(tables, features), cells.quanta[cell]
            miss = (targets[cell] - expected) / quantum
            corrections[cell] = _choose(miss, importance[cell] * quantum * quantum, logits)
        scale_factors.update(predictor, cells, cell, expected, corrections[cell])
    return corrections, predictor.result
