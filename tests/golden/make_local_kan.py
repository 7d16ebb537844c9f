"""The golden bitstreams of `local-kan`: `python -m tests.golden.make_local_kan`.

It only adds what is missing. Those of version 1 were made by release 0.1.0.
"""

from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

from neaf.codec import encode
from neaf.codec.local_kan.encoder import gain_fit, pipeline, quantise
from neaf.codec.local_kan.encoder.presets import PRESETS, TUNINGS
from neaf.codec.local_kan.format.decoder import open_weights
from neaf.codec.local_kan.format.networks import built_in
from neaf.codec.local_kan.format.parameters import Update
from tests.forgery import parts
from tests.golden.vectors import add_missing
from tests.signals import music, tone

FOLDERS = {1: Path(__file__).parent / "local-kan", 2: Path(__file__).parent / "local-kan-2"}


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
    """Two short chunks that join inside a note, a silent one, and a very short last one."""
    audio = np.zeros(3 * 1024 + 10, "f4")
    audio[300:1300] = music(1, rate)[:, 0]
    audio[-5:] = 0.3
    return audio


# name: (audio, rate, options)
_RECIPES = {
    "stereo": (drums(0.3, 44_100, 2), 44_100, {"bitrate": 40}),
    "five-channels": (drums(0.15, 16_000, 5), 16_000, {"bitrate": 80}),
    "high-rate": (drums(0.03, 192_000, 1) * 1e5, 192_000, {"bitrate": 200, "effort": "best"}),
    "fast": (drums(0.15, 48_000, 1), 48_000, {"quality": 2, "effort": "fast"}),
    "joins": (gappy(1000), 1000, {"quality": 3, "chunk_s": 1}),
    "short-chunks": (drums(1.1, 8000, 2), 8000, {"bitrate": 12, "chunk_s": 0.5}),
    "lowest-rate": (np.random.default_rng(0).normal(0, 0.1, 300), 100, {"quality": 0}),
    "hints": (buzz(8000), 8000, {"snr": 40, "effort": "best", "chunk_s": 0.5}),
    "large-values": (music(0.1, 8000, 2) * 1e-9, 8000, {"quality": 10}),
}
_FIRST = ["stereo", "five-channels", "high-rate", "joins", "hints", "large-points"]
VECTORS = {1: [*_FIRST, *(f"trellis-{n}" for n in range(7))], 2: [*_RECIPES]}
# Values that the format allows and the encoder does not choose.
_UNUSUAL = {"step_quantum": 9, "step_bins": 16, "noise_bands": 2, "between_quantum": 71, "dense": 9}


def vector(version, name):
    return (FOLDERS[version] / f"{name}.safetensors").read_bytes()


def chunks_of(data):
    header, fitted = parts(data)
    decoder = open_weights(header, fitted.weights)
    return [decoder.read(index, payload) for index, payload in enumerate(fitted.chunks) if payload]


def symbols_of(data):
    """The integers that the chunks hold, in one row."""
    arrays = []
    for chunk in chunks_of(data):
        partition = chunk.partition
        values = np.split(chunk.quantised, partition.bounds[1:-1], axis=1)
        arrays += [partition.lengths, partition.overlap, chunk.angles, chunk.side.steps, *values]
        arrays += [chunk.noise, chunk.wavelets] if chunk.quantum else [chunk.noise]
    return np.concatenate([array.ravel() for array in arrays])


def make(name):
    audio, rate, options = _RECIPES[name]
    configure, random = pipeline.configure, np.random.default_rng(0)

    def with_updates(*arguments):
        """Clips this short never repay a change of weights."""
        config = configure(*arguments)
        networks = [config.parameters.magnitude_network, "envelope"][: 1 + config.tuning.listening]
        changes = {key: random.laplace(0, 0.12, len(built_in()[key])) for key in networks}
        updates = {key: Update(9, np.rint(each).astype("i8")) for key, each in changes.items()}
        return replace(config, parameters=replace(config.parameters, updates=updates))

    unusual = name == "five-channels"
    tuning, preset = TUNINGS["listening"], PRESETS["listening"]["normal"]
    with (
        patch.object(gain_fit, "_PREDICTION_BITS", 0),
        patch.dict(quantise.FIELDS, _UNUSUAL if unusual else {}),
        patch.dict(TUNINGS, listening=replace(tuning, steepness=1) if unusual else tuning),
        patch.dict(PRESETS["listening"], normal=replace(preset, hints=unusual)),
        patch.object(
            pipeline, "configure", with_updates if name in ("stereo", "hints") else configure
        ),
    ):
        return encode(audio, rate, device="cpu", **options)


if __name__ == "__main__":
    add_missing(FOLDERS[2] / "expected.npz", VECTORS[2], make, symbols_of)
