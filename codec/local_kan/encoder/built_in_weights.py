"""Fits version 2's built-in weights: run this module with `python -m`, and OUT FILES...

They are part of the format, so only a new version of it may change them. The examples are coded
with the weights that are installed: run this twice, installing the result in between.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from neaf.codec.audio.arrays import array_recording
from neaf.codec.audio.reading import open_audio
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.constant_quality import log_lambda_of
from neaf.codec.local_kan.encoder.examples import magnitude_examples, scale_factor_examples
from neaf.codec.local_kan.encoder.modules import module_for
from neaf.codec.local_kan.encoder.network_fit import BETAS, gradient
from neaf.codec.local_kan.encoder.pipeline import configure
from neaf.codec.local_kan.encoder.quantise import encode_chunk
from neaf.codec.local_kan.format.grid import Ints
from neaf.codec.local_kan.format.networks import BUILT_IN, MAX_WEIGHT, built_in
from neaf.codec.runtime.adam import Adam
from neaf.spec.options import EncodeOptions

Rows = NDArray[np.generic]

STEPS, LEARNING_RATE = 6000, 6e-3
_QUALITIES = 0, 1.5, 3, 5, 7
_SECONDS = 3
# Of one excerpt, so that high bitrates do not drown out low ones.
_MOST_EXAMPLES = {"perceptual magnitudes 2": 30_000, "scale factors": 15_000, "envelope": 24}
_DECAY = 0.01  # so that inputs never seen get no wild answers


def examples_of(path: Path, random: np.random.Generator) -> Iterator[tuple[str, Rows]]:
    """From excerpts at all qualities, and at various speeds and lengths."""
    with open_audio(path) as whole:
        audio, true_rate = whole.read(0, whole.source.frames), whole.source.rate
    for quality in _QUALITIES:
        rate = round(true_rate * random.choice([0.73, 1, 1, 1.088]))
        frames = rate * random.choice([1, _SECONDS, _SECONDS])
        start = random.integers(max(len(audio) - frames, 1))
        excerpt = audio[start : start + frames, : random.choice([1, 2, 2, 2])]
        recording, lmbda = array_recording(excerpt, rate, None), 2 ** log_lambda_of(quality)
        config = configure(recording, EncodeOptions())
        encoded = encode_chunk(Analyser(recording, config).analyse(0, lmbda, lmbda), config, lmbda)
        assert encoded.gain_fit is not None
        chunk = encoded.chunk
        found: list[Rows] = [magnitude_examples(chunk), scale_factor_examples(chunk)]
        found.append(encoded.gain_fit.examples())
        for (name, most), rows in zip(_MOST_EXAMPLES.items(), found, strict=True):
            yield name, rows[random.permutation(len(rows))[:most]]


def train(name: str, examples: list[Rows]) -> Ints:
    # Tiles of the gain field have as many bands as their sample rate gives them.
    by_shape = defaultdict(list)
    for rows in examples:
        by_shape[rows.shape[1:]].append(rows)
    groups = [torch.from_numpy(np.concatenate(each)) for each in by_shape.values()]
    sizes, generator = torch.tensor([len(group) for group in groups]), torch.Generator()
    module = module_for(name)
    fresh = nn.utils.parameters_to_vector(module.parameters()).detach() / module.units
    weights = module.load(built_in()[name] if built_in()[name].any() else fresh.numpy())
    adam = Adam(weights, BETAS, 1e-8)
    for step in range(STEPS):
        rate, slope = LEARNING_RATE * (1 - step / STEPS), torch.zeros_like(weights)
        for index in torch.multinomial(sizes.float(), 2, True, generator=generator):
            chosen = torch.randint(len(groups[index]), (module.batch,), generator=generator)
            slope += gradient(module, groups[index][chosen])
        weights.sub_(adam.direction(slope) + _DECAY * weights, alpha=rate)
    print(f"{name}: {sizes.sum():,} examples at {module.bits(groups[0][::8]).item():.4f} bits")
    return np.asarray((weights / module.units).round().long().numpy())


def main(output: Path, *paths: Path) -> None:
    random, examples = np.random.default_rng(0), defaultdict(list)
    for path in paths:
        for name, rows in examples_of(path, random):
            examples[name].append(rows)
    weights = np.concatenate([train(name, examples[name]) for name in BUILT_IN["weights-2.bin"]])
    weights.clip(-MAX_WEIGHT, MAX_WEIGHT).astype("<i2").tofile(output)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
