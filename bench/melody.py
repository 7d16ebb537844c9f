"""A seeded stereo clip, for the demo and for loading the service."""

import numpy as np
from numpy.typing import NDArray

_PENTATONIC = (0, 3, 5, 7, 10, 12, 15, 17)
_NOTES_PER_S = 5


def melody(seconds: float, rate: int, seed: int = 0) -> NDArray[np.float32]:
    """Bell-like notes, scattered between the speakers over faint noise: (frames, 2)."""
    random = np.random.default_rng(seed)
    audio = random.normal(0, 3e-4, (round(seconds * rate), 2))
    for onset in range(0, len(audio), rate // _NOTES_PER_S):
        ringing = audio[onset : onset + rate]
        t = np.arange(len(ringing)) / rate
        phase = 2 * np.pi * 220 * 2 ** (random.choice(_PENTATONIC) / 12) * t
        note = np.sin(phase + 2 * np.exp(-6 * t) * np.sin(2 * phase)) * np.exp(-6 * t)
        angle = random.uniform(0.1, 0.4) * np.pi
        ringing += 0.3 * np.outer(note, [np.cos(angle), np.sin(angle)])
    return audio.astype(np.float32)
