"""Where `local-kan` spends its bits, and what each of its tools is worth."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn

from neaf.bench.clips import Clip
from neaf.bench.distortion import snr_db
from neaf.bench.metrics import zimtohrli_score
from neaf.codec import decode
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.bitstream.container import Container
from neaf.codec.local_kan.encoder import analysis
from neaf.codec.local_kan.encoder.examples import magnitude_examples, sign_examples
from neaf.codec.local_kan.encoder.network_fit import Network
from neaf.codec.local_kan.encoder.presets import PRESETS
from neaf.codec.local_kan.format import network, noise
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.decoder import open_weights
from neaf.codec.local_kan.format.grid import Ints, Partition
from neaf.codec.local_kan.format.network import Bytes
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.codec.runtime.device import one_thread
from neaf.spec.options import Effort, Tune

_SHARE, _LARGER = 0.5, 1.25  # of Opus's bytes; a second size gives the slope of quality
_BUILT_IN = network.built_in_weights


def _even_partition(block_cost: Any, span: int, joins: tuple[int, int], sweeps: int) -> Partition:
    bounds = np.append(np.arange(0, span, 16 * block_cost.grid.unit), span)
    return Partition(bounds, np.array([joins[0], *np.diff(bounds)[1:] // 2, joins[1]]))


def _mid_and_side(coefficients: Any, bounds: Ints, bins: Ints, *_: Any) -> Ints:
    return np.full((len(bins), len(coefficients) // 2, bins.shape[1] - 1), 8)


def _preset(effort: Effort, **changes: Any) -> AbstractContextManager[Any]:
    return patch.dict(PRESETS, {effort: replace(PRESETS[effort], **changes)})


# What is taken away: (the effort that it is taken from, whether tune=waveform has it, the patch)
_WITHOUT: dict[str, tuple[Effort, bool, Callable[[], AbstractContextManager[Any]]]] = {
    "The gain field": ("normal", False, lambda: _preset("normal", gain_sweeps=0)),
    "Steady noise": ("normal", False, lambda: patch.object(noise, "_SHORT_FROM_HZ", 10**6)),
    "Block switching": (
        "normal",
        True,
        lambda: patch.multiple(
            analysis,
            choose_partition=_even_partition,
            fit_join=lambda block_cost, _: 2 * block_cost.grid.unit,
        ),
    ),
    "Moving the boundaries": ("normal", True, lambda: _preset("normal", partition_sweeps=0)),
    "Fitted stereo angles": (
        "normal",
        True,
        lambda: patch.object(analysis, "fit_angles", _mid_and_side),
    ),
    "The sign network": (
        "normal",
        True,
        lambda: patch.object(
            network, "built_in_weights", lambda n: _BUILT_IN(n) * (n != network.SIGN_NETWORK)
        ),
    ),
    "Fitting the network": ("normal", True, lambda: _preset("normal", network_steps=0)),
    "16 trellis states, not 4": ("normal", True, lambda: _preset("normal", trellis=0)),
    "Hints": ("best", True, lambda: _preset("best", hints=False)),
    "Gradient descent": ("best", False, lambda: _preset("best", rounds=0)),
}


def run(files: list[Path], bitrate: str = "16,32,48", effort: Effort = "normal") -> None:
    """Measure the tools that EFFORT adds, on FILES in half of Opus's bytes at each BITRATE."""
    clips, bitrates = (
        [Clip.read(path) for path in files],
        [float(each) for each in bitrate.split(",")],
    )
    for kbps in bitrates:
        _print_spending(kbps, [clip.by_neaf(_SHARE, kbps, effort=effort) for clip in clips])

    def fault(tune: Tune, share: float = _SHARE) -> float:
        """The mean log of what is wrong, which falls about evenly with the log of the bytes."""
        return fmean(
            _log_fault(clip, clip.by_neaf(share, kbps, effort=effort, tune=tune), tune)
            for clip, kbps in product(clips, bitrates)
        )

    tunes: tuple[Tune, Tune] = "listening", "waveform"
    whole = {tune: fault(tune) for tune in tunes}
    slope = {
        tune: (whole[tune] - fault(tune, _SHARE * _LARGER)) / math.log(_LARGER) for tune in tunes
    }
    print(
        "| Without | More bytes for the same Zimtohrli | For the same SNR |\n" + "| --- " * 3 + "|"
    )
    for tool, (added_by, for_waveform, take_away) in _WITHOUT.items():
        if added_by == effort:
            with take_away():
                more = [
                    math.expm1((fault(tune) - whole[tune]) / slope[tune])
                    for tune in tunes[: 1 + for_waveform]
                ]
            print(f"| {tool} | " + " | ".join(f"{each:.1%}" for each in more) + " |", flush=True)


def _log_fault(clip: Clip, data: bytes, tune: Tune) -> float:
    decoded = decode(data).samples
    if tune == "waveform":
        return -snr_db(clip.samples, decoded)
    return math.log(5 - zimtohrli_score(clip.samples, decoded, clip.source.rate))


def _print_spending(kbps: float, bitstreams: list[bytes]) -> None:
    shares: dict[str, float] = defaultdict(float)
    for data in bitstreams:
        for part, size in spending(data).items():
            shares[part] += size / len(data) / len(bitstreams)
    print(f"At {kbps:g}: " + ", ".join(f"{part} {share:.1%}" for part, share in shares.items()))


@one_thread()
def spending(data: bytes) -> dict[str, float]:
    """The bytes of each part, and those that other models would add to the magnitudes'."""
    container = Container(data)
    header, weights = container.header, container.weights
    field = open_weights(header, weights)
    sizes: dict[str, float] = {"container": len(data) - len(weights), "weights": len(weights)}
    found: list[tuple[Bytes, Bytes]] = []

    def count(part: str, chunk: Chunk) -> None:
        size = rc.bytes_read(chunk.stream) - sum(read)
        read.append(size)
        sizes[part], sizes["container"] = sizes.get(part, 0) + size, sizes["container"] - size
        if part == "coefficients":
            found.append((magnitude_examples(chunk), sign_examples(chunk)))

    for index in range(header.chunk_count):
        read: list[float] = []
        if payload := container.payload(index):
            field.read(index, payload, count)
    magnitudes, signs = (
        torch.from_numpy(np.concatenate(kind)) for kind in zip(*found, strict=True)
    )
    module, parameters = Network(torch.Generator()), Parameters.from_bytes(weights)

    def size(weights: Ints, bits: Callable[[Tensor], Tensor], examples: Tensor) -> float:
        module.load(weights)
        return sum(bits(part).item() * len(part) for part in examples.split(2**14)) / 8

    sizes["signs"] = size(_BUILT_IN(network.SIGN_NETWORK), module.sign_bits, signs)
    sizes["magnitudes"] = sizes.pop("coefficients") - sizes["signs"]
    fitted = size(parameters.weights, module.magnitude_bits, magnitudes) + len(weights)
    sizes["(built-in weights add)"] = (
        size(parameters.built_in, module.magnitude_bits, magnitudes) - fitted
    )
    sizes["(a linear model adds)"] = (
        size(parameters.weights, _fit_linear(magnitudes).magnitude_bits, magnitudes) - fitted
    )
    return sizes


class _Linear(Network):
    def __init__(self) -> None:
        super().__init__(torch.Generator())
        self.line = nn.Linear(network.INPUTS, network.OUTPUTS)

    def forward(self, examples: Tensor) -> Tensor:
        outputs: Tensor = self.line(examples[:, : network.INPUTS] / 16 - 2)
        return outputs


def _fit_linear(examples: Tensor) -> _Linear:
    """The same inputs and outputs, fitted to the clip. Its weights are not charged for."""
    model, some = _Linear(), examples[:: 1 + len(examples) // 30_000]
    optimiser = torch.optim.LBFGS(
        model.line.parameters(), max_iter=60, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        bits = model.magnitude_bits(some)
        bits.backward()
        return bits

    optimiser.step(loss)
    return model
