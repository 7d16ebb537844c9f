"""A recording's channels as mono or stereo."""

import numpy as np

from neaf.codec.audio.layouts import arrange
from neaf.codec.audio.recording import Samples, Source
from neaf.spec.errors import OptionError

_HALF_POWER = 0.5**0.5
# What a speaker gives to left and right, before each side is scaled to a sum of 1.
_CENTRE = _HALF_POWER, _HALF_POWER
_PANS = {
    "FL": (1.0, 0.0),
    "FR": (0.0, 1.0),
    "LFE": (0.0, 0.0),
    **dict.fromkeys(["BL", "SL", "FLC", "TFL", "TBL"], (_HALF_POWER, 0.0)),
    **dict.fromkeys(["BR", "SR", "FRC", "TFR", "TBR"], (0.0, _HALF_POWER)),
}


class Mixer:
    """Mono is the mean. Stereo keeps each speaker on its side, if the layout names them."""

    def __init__(self, source: Source, channels: int) -> None:
        if channels not in (1, 2, source.channels):
            raise OptionError(
                f"channels must be 1, 2 or the recording's own {source.channels}, not {channels}"
            )
        self._is_plain = channels == source.channels
        gains = np.ones((source.channels, channels), np.float32)
        if channels == 2 < source.channels:
            for speaker, channel in arrange(source).items():
                gains[channel] = _PANS.get(speaker, _CENTRE)
        sums = gains.sum(0)
        self._gains = gains / np.where(sums, sums, np.float32(1))

    def __call__(self, block: Samples) -> Samples:
        if self._is_plain:
            return block
        # Not a matrix product, whose rounding can depend on where the block starts.
        mixed = np.zeros((len(block), self._gains.shape[1]), np.float32)
        for (channel, side), gain in np.ndenumerate(self._gains):
            mixed[:, side] += gain * block[:, channel]
        return mixed
