"""The golden bitstreams of `local-kan`: `python -m tests.golden.make_local_kan`.

It only adds what is missing.
"""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from neaf.codec import encode
from neaf.codec.local_kan.encoder import network_fit, pipeline, quantise
from neaf.codec.local_kan.encoder.presets import PRESETS
from neaf.codec.local_kan.format.decoder import open_weights
from tests.forgery import parts
from tests.golden.vectors import add_missing
from tests.signals import music, tone

FOLDER = Path(__file__).parent / "local-kan"
EXPECTED = FOLDER / "expected.npz"


def drums(seconds, rate, channels):
    """Notes, and bursts of noise that move from channel to channel."""
    audio = music(seconds, rate, channels)
    decay = np.exp(-(np.arange(len(audio)) % (rate // 9)) / (rate / 80))[:, None]
    pans = np.cos(np.arange(len(audio))[:, None] // (rate // 9) + np.arange(channels))
    return audio + np.random.default_rng(1).normal(0, 0.2, decay.shape) * decay * pans


def buzz(rate):
    """Notes of many partials that come back, which is what hints are for."""
    notes = [sum(tone(0.1, rate, k * hz, 0.02) for k in range(1, 25)) for hz in (110, 147, 131)]
    return np.tile(np.concatenate(notes) * np.tile(np.linspace(1, 0, len(notes[0])), 3), 3)


def gappy(rate):
    """Two chunks that join inside a note, a silent one, and a short last one."""
    audio = np.zeros(3 * 16_384 + 40, "f4")
    audio[15_500:17_200] = music(1.7, rate)[:, 0]
    audio[-20:] = 0.3
    return audio


# name: (audio, rate, options, changes to the preset)
VECTORS = {
    "stereo": (drums(0.2, 44_100, 2), 44_100, {"bitrate": 64}, {}),
    "five-channels": (drums(0.15, 8000, 5), 8000, {"bitrate": 90, "effort": "fast"}, {}),
    "high-rate": (drums(0.03, 192_000, 1) * 1e5, 192_000, {"bitrate": 200, "effort": "best"}, {}),
    "joins": (gappy(1000), 1000, {"bitrate": 0.25}, {}),
    "hints": (buzz(8000), 8000, {"snr": 40, "effort": "best"}, {}),
    "large-points": (music(0.1, 8000, 2) * 1e-9, 8000, {"snr": 110}, {}),
    **{f"trellis-{n}": (music(0.05, 8000), 8000, {"snr": 45}, {"trellis": n}) for n in range(7)},
}
# Values that the format allows and the encoder does not choose.
_UNUSUAL = {"step_quantum": 9, "step_bins": 16, "noise_bands": 2, "between_quantum": 71, "dense": 9}


def chunks_of(data):
    header, fitted = parts(data)
    field = open_weights(header, fitted.weights)
    return [field.read(index, payload) for index, payload in enumerate(fitted.chunks) if payload]


def symbols_of(data):
    """The integers that the chunks hold, in one row."""
    arrays = []
    for chunk in chunks_of(data):
        quantised = np.split(chunk.quantised, chunk.partition.bounds[1:-1], axis=1)
        arrays += [
            chunk.partition.lengths,
            chunk.partition.overlap,
            chunk.angles,
            chunk.side.steps,
            *quantised,
        ]
        arrays += [chunk.noise, chunk.wavelets] if chunk.quantum else [chunk.noise]
    return np.concatenate([array.ravel() for array in arrays])


def _with_changes(parameters, *_):
    """Clips this short never repay a change of weights."""
    changes = np.random.default_rng(0).laplace(0, 0.12, len(parameters.changes))
    return replace(parameters, weight_step=9, changes=np.rint(changes).astype(np.int64))


def make(name):
    audio, rate, options, changes = VECTORS[name]
    fit_network = _with_changes if name in ("stereo", "hints") else network_fit.fit_network
    with (
        patch.dict(PRESETS, normal=replace(PRESETS["normal"], **changes)),
        patch.dict(quantise.FIELDS, _UNUSUAL if name == "five-channels" else {}),
        patch.object(pipeline, "_STEEPNESS", changes.get("trellis", 2) * 8 // 6),
        patch.object(pipeline, "fit_network", fit_network),
    ):
        return encode(audio, rate, device="cpu", **options)


if __name__ == "__main__":
    add_missing(EXPECTED, VECTORS, make, symbols_of)
