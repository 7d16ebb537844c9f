"""From maps over hops to blocks."""

import numpy as np

from neaf.codec.local_kan.format.grid import Floats, Grid, Ints
from neaf.codec.runtime.kernel import float_kernel


def under_windows(values: Floats, grid: Grid, blocks: tuple[Ints, Ints, Ints, Ints]) -> Floats:
    """(blocks, channels, bands): the mean of a map under each block's squared window."""
    start, end, left, right = blocks
    margin = grid.overlap_frames
    return _window_means(values, grid.hop, start + margin, end + margin, left, right)


@float_kernel
def _window_means(
    values: Floats, hop: int, bounds: Ints, ends: Ints, left: Ints, right: Ints
) -> Floats:
    channels, _, bands = values.shape
    means = np.zeros((len(bounds), channels, bands), np.float32)
    for block in range(len(bounds)):
        total = np.float32(0)
        for index in range(
            (bounds[block] - left[block]) // hop, (ends[block] + right[block] - 1) // hop + 1
        ):
            centre = (index + 0.5) * hop
            rise = (centre - bounds[block]) / max(1.5 * left[block], hop)
            fall = (ends[block] - centre) / max(1.5 * right[block], hop)
            share = np.float32(min(max(0.5 + min(rise, fall), 1e-4), 1))
            total += share
            for channel in range(channels):
                for band in range(bands):
                    means[block, channel, band] += share * values[channel, index, band]
        for channel in range(channels):
            for band in range(bands):
                means[block, channel, band] /= total
    return means
