"""Continuing a recording past its ends, so that they are not heard, or coded, as transients."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.local_kan.format.grid import Floats
from neaf.codec.runtime.kernel import float_kernel

_ORDER = 32


def continuation(samples: Floats, frames: int) -> Floats:
    """(channels, frames): what linear prediction expects after these samples."""
    if samples.shape[1] < _ORDER:  # too few to predict from
        return samples[:, -1:].repeat(frames, axis=1)
    return np.array([_continue(row.astype(np.float64), frames) for row in samples], np.float32)


@float_kernel
def _continue(row: NDArray[np.float64], frames: int) -> NDArray[np.float64]:
    """Burg's method, whose filter is always stable."""
    known, order = len(row), min(_ORDER, len(row) // 2)
    forward, backward, taps = row.copy(), row.copy(), np.zeros(order + 1)
    taps[0] = 1
    for stage in range(1, order + 1):
        cross, power = 0.0, 1e-60
        for n in range(stage, known):
            cross += forward[n] * backward[n - 1]
            power += forward[n] * forward[n] + backward[n - 1] * backward[n - 1]
        reflection = -2 * cross / power
        for n in range(known - 1, stage - 1, -1):
            ahead, behind = forward[n], backward[n - 1]
            forward[n], backward[n] = ahead + reflection * behind, behind + reflection * ahead
        for tap in range(stage // 2 + 1):
            near, far = taps[tap], taps[stage - tap]
            taps[tap], taps[stage - tap] = near + reflection * far, far + reflection * near
    whole = np.zeros(known + frames)
    for n in range(known + frames):
        if n < known:
            whole[n] = row[n]
        else:
            for tap in range(1, order + 1):
                whole[n] -= taps[tap] * whole[n - tap]
    return whole[known:]
