"""Seeded synthetic audio, and the measure that tests judge it by."""

from pathlib import Path

import numpy as np
import pytest

SHARED_AUDIO = Path(__file__).parents[2] / "shared" / "audio"
needs_shared_audio = pytest.mark.skipif(
    not SHARED_AUDIO.is_dir(), reason="the third-party recordings are not beside the checkout"
)


def tone(seconds, rate=48_000, hz=440.0, level=0.5):
    return (level * np.sin(2 * np.pi * hz * np.arange(round(seconds * rate)) / rate)).astype("f4")


def music(seconds, rate=48_000, channels=1, seed=0):
    """Plucked notes over a little noise, shaped (frames, channels)."""
    random = np.random.default_rng(seed)
    frames = round(seconds * rate)
    audio = 0.001 * random.standard_normal((frames, channels))
    for onset in range(0, frames, rate // 4):
        t = np.arange(min(rate, frames - onset)) / rate
        hz = 110 * 2 ** (random.integers(24) / 12)
        partials = [k for k in range(1, 9) if k * hz < 0.45 * rate]
        note = sum(np.sin(2 * np.pi * k * hz * t) / k for k in partials) * np.exp(-7 * t)
        audio[onset : onset + len(t)] += 0.2 * np.outer(note, random.uniform(0.3, 1, channels))
    return audio.astype("f4")


def snr_db(reference, decoded):
    reference = np.asarray(reference, "f8")
    error = reference - np.reshape(decoded, reference.shape)
    return 10 * (np.log10(np.sum(reference**2)) - np.log10(max(np.sum(error**2), 1e-300)))
