"""Fits the built-in weights: run this module with `python -m`, and the arguments OUT FILES...

They are part of the format, so only a new version of it may change them. The examples are coded
with the weights that are installed: run this twice, installing the result in between.
"""

import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from neaf.codec.audio.arrays import array_recording
from neaf.codec.audio.reading import open_audio
from neaf.codec.local_kan.encoder.examples import magnitude_examples, sign_examples
from neaf.codec.local_kan.encoder.network_fit import Adam, Network
from neaf.codec.local_kan.encoder.pipeline import fit
from neaf.codec.local_kan.encoder.presets import PRESETS
from neaf.codec.local_kan.format import network
from neaf.codec.local_kan.format.decoder import LocalKanDecoder
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.network import Bytes
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.codec.model import Task
from neaf.spec.options import EncodeOptions, Tune

STEPS, BATCH, LEARNING_RATE = 24_000, 2048, 7e-3
_KBPS = 6, 12, 20, 32, 48, 80  # for each channel
_SECONDS = 5
_MOST_EXAMPLES = 40_000  # of one excerpt, so that high bitrates do not drown out low ones


def examples_of(
    path: Path, tune: Tune, random: np.random.Generator
) -> Iterator[tuple[Bytes, Bytes]]:
    """Of magnitudes and of signs, from excerpts at all bitrates and various speeds."""
    with open_audio(path) as whole:
        audio, true_rate = whole.read(0, whole.source.frames), whole.source.rate
    for kbps, hints in itertools.product(_KBPS, (False, True)):
        rate = round(true_rate * random.choice([0.5, 0.8, 1, 1, 1.25]))
        start = random.integers(max(len(audio) - _SECONDS * rate, 1))
        excerpt = audio[start : start + _SECONDS * rate, : random.integers(1, 3)]
        recording, preset = array_recording(excerpt, rate, None), PRESETS["normal"]
        room, options = round(125 * kbps * excerpt.size / rate), EncodeOptions(tune=tune)
        task = Task(recording, options, "cpu", partial(_constant, room), lambda _: None)
        fitted = fit(task, replace(preset, network_steps=0, hints=hints, trellis=4 if hints else 2))
        decoder = LocalKanDecoder(recording.source, Parameters.from_bytes(fitted.weights))
        for index, payload in enumerate(fitted.chunks):
            if payload:
                chunk = decoder.read(index, payload)
                yield (
                    random.permutation(magnitude_examples(chunk))[:_MOST_EXAMPLES],
                    random.permutation(sign_examples(chunk))[: _MOST_EXAMPLES // 2],
                )


def _constant(value: int, _: int) -> int:
    return value


def train(examples: list[Bytes], bits: Callable[[Network, Tensor], Tensor]) -> Ints:
    generator, rows = torch.Generator().manual_seed(0), torch.from_numpy(np.concatenate(examples))
    module = Network(generator)
    start = nn.utils.parameters_to_vector(module.parameters()).detach() / module.units
    weights = module.load(start.numpy())
    optimiser = Adam(weights, LEARNING_RATE, STEPS)
    for _ in range(STEPS):
        loss = bits(module, rows[torch.randint(len(rows), (BATCH,), generator=generator)])
        rate = optimiser.step(
            nn.utils.parameters_to_vector(torch.autograd.grad(loss, [*module.parameters()]))
        )
        weights *= 1 - 0.01 * rate  # so that inputs never seen get no wild answers
    print(f"{len(rows):,} examples at {bits(module, rows[::16]).item():.4f} bits", flush=True)
    return np.asarray((weights / module.units).round().long().numpy())


def main(output: Path, *paths: Path) -> None:
    random, networks, signs = np.random.default_rng(0), [], []
    tunes: tuple[Tune, Tune] = "waveform", "listening"
    for tune in tunes:
        found = [pair for path in paths for pair in examples_of(path, tune, random)]
        networks.append(train([pair[0] for pair in found], Network.magnitude_bits))
        signs += [pair[1] for pair in found]
    networks.append(train(signs, Network.sign_bits))
    np.clip(networks, -network.MAX_WEIGHT, network.MAX_WEIGHT).astype("<i2").tofile(output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
