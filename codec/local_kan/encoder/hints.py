"""Finding hints for the network: an earlier block like this one, and the spacing of its peaks."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from neaf.codec.local_kan.format.context import ECHO, LAG, MAX_LAG
from neaf.codec.local_kan.format.grid import Floats, Ints

ECHO_YIELD, LAG_YIELD = (
    0.45,
    0.45,
)  # of the bits that a regression on a hint saves, the network does
HINT_BITS = 4.0  # for any hint, before its digits
_MOST_ECHOES, _MOST_BINS, _LEAST_BINS = 200, 2048, 16
_SMOOTH = np.array([0.25, 0.5, 0.25], np.float32)
_BELOW = (0.3 * 0.7 ** np.arange(8)).astype(np.float32)


def find_hints(sizes: Floats, bounds: Ints) -> Ints:
    """`sizes` are the magnitudes of the coefficients, (channels, span), in steps."""
    hints, lengths = np.zeros((len(bounds) - 1, len(sizes), 2), np.int64), np.diff(bounds)
    for channel, size in enumerate(sizes):
        logs, smooth = np.log2(size + 1), np.log2(np.convolve(size, _SMOOTH, "same") + 1)
        for block, start in enumerate(bounds[:-1]):
            count = min(
                np.flatnonzero(size[start : bounds[block + 1]] > 2).max(initial=0), _MOST_BINS
            )
            if count < _LEAST_BINS:
                continue
            earlier = np.arange(block - 1, max(block - _MOST_ECHOES, -1), -1)
            places = np.outer(lengths[earlier] / lengths[block], np.arange(count) + 0.5)
            stretched, own = (
                smooth[bounds[earlier, None] + places.astype(np.int64)],
                logs[start:][:count],
            )
            usual = np.convolve(own, _BELOW)[: count - 1]
            usual = np.concatenate([own[:1], usual])
            usual = (usual + stretched[0]) / 2 if block else usual
            if block > 2:
                saved = ECHO_YIELD * _savings(stretched[1:] - usual, own - usual)
                hints[block, channel, ECHO] = _worthiest(saved)
            padded = np.concatenate([np.full(MAX_LAG, np.nan, np.float32), smooth[start:][:count]])
            lagged = np.nan_to_num(sliding_window_view(padded, count)[::-1] - usual)
            saved = LAG_YIELD * _savings(lagged, own - usual)
            saved[:3] = 0  # these overlap the bin itself
            hints[block, channel, LAG] = _worthiest(saved)
    return hints


def _savings(candidates: Floats, surprise: Floats) -> Floats:
    """The bits that regressing on each row would save."""
    surprise = surprise - surprise.mean()
    candidates = candidates - candidates.mean(axis=1, keepdims=True)
    along = np.maximum(np.einsum("cn,n->c", candidates, surprise), 0)
    spread = np.einsum("cn,cn->c", candidates, candidates) * np.mean(surprise**2)
    return np.asarray(0.72 * along**2 / (spread + 1e-6))


def _worthiest(saved: Floats) -> int:
    choices = np.arange(len(saved))
    return int(np.argmax(saved - HINT_BITS * (choices > 0) - np.log2(choices + 1)))
