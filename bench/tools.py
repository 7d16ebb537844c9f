"""Where `local-kan` spends its bits, and what each of its tools is worth."""

import math
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor, nn
from typer import Option

from neaf.bench.clips import Clip
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.bitstream.container import Container
from neaf.codec.local_kan.encoder import examples, psychoacoustics
from neaf.codec.local_kan.encoder.modules import Network, module_for
from neaf.codec.local_kan.encoder.presets import PRESETS
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.decoder import open_weights
from neaf.codec.local_kan.format.entropy_model import INPUTS, OUTPUTS
from neaf.codec.runtime.device import one_thread

_SHARE, _LARGER = 0.5, 1.3  # of Opus's bytes; a second size gives the slope of quality
_JUDGES = ["nmr", "zimtohrli"]


def _preset(**changes: Any) -> Callable[[], AbstractContextManager[Any]]:
    presets = PRESETS["listening"]
    return lambda: patch.dict(presets, normal=replace(presets["normal"], **changes))


_WITHOUT: dict[str, Callable[[], AbstractContextManager[Any]]] = {
    "fitting": _preset(network_steps=0),
    "envelope-network": _preset(predicts_envelope=False),
    "gain-field": _preset(gain_sweeps=0),
    "analysis-by-synthesis": _preset(rounds=0),
    "moving-boundaries": _preset(partition_sweeps=0),
    "tonality": lambda: patch.multiple(psychoacoustics, TONAL_STEPS=0, TONAL_VALUES=0),
}


def run(
    files: list[Path],
    bitrate: Annotated[str, Option(help="Of Opus, in kbit/s for each channel.")] = "16,32",
    tools: str = ",".join(_WITHOUT),
) -> None:
    """Take each of TOOLS away in turn, on FILES in half of Opus's bytes at each BITRATE."""
    cases = [*product(map(Clip.read, files), map(float, bitrate.split(",")))]
    bitstreams = [clip.by_neaf(_SHARE, kbps) for clip, kbps in cases]
    shares: dict[str, float] = defaultdict(float)
    for data in bitstreams:
        for part, size in spending(data).items():
            shares[part] += size / len(data) / len(bitstreams)
    print(", ".join(f"{part} {share:.1%}" for part, share in shares.items()))

    def faults(encoded: list[bytes]) -> Any:
        """The mean log of what is wrong, which falls about evenly with the log of the bytes."""
        scores = [
            clip.scores(data, _JUDGES) for (clip, _), data in zip(cases, encoded, strict=True)
        ]
        return np.array([[each["nmr"], math.log(5 - each["zimtohrli"])] for each in scores]).mean(0)

    whole = faults(bitstreams)
    larger = faults([clip.by_neaf(_SHARE * _LARGER, kbps) for clip, kbps in cases])
    slope = (whole - larger) / math.log(_LARGER)
    print(
        "| Without | More bytes at equal NMR | At equal Zimtohrli | Mean |\n" + "| --- " * 4 + "|"
    )
    for tool in filter(None, tools.split(",")):
        with _WITHOUT[tool]():
            more = np.expm1(
                (faults([c.by_neaf(_SHARE, kbps) for c, kbps in cases]) - whole) / slope
            )
        print(f"| {tool} | {more[0]:.1%} | {more[1]:.1%} | {fmean(more):.1%} |", flush=True)


@one_thread()
def spending(data: bytes) -> dict[str, float]:
    """The bytes of each part, and those that linear entropy models would add."""
    container = Container(data)
    weights, decoder = container.weights, open_weights(container.header, container.weights)
    sizes: dict[str, float] = {"container": len(data) - len(weights), "weights": len(weights)}

    def count(part: str, chunk: Chunk) -> None:
        size = rc.bytes_coded(chunk.stream) - sum(read)
        read.append(size)
        sizes[part], sizes["container"] = sizes.get(part, 0) + size, sizes["container"] - size

    chunks = []
    for index in range(container.header.chunk_count):
        read: list[float] = []
        if payload := container.payload(index):
            chunks.append(decoder.read(index, payload, count))
    parameters, added = chunks[0].parameters, -float(len(weights))
    for name, rows_of in (
        (parameters.magnitude_network, examples.magnitude_examples),
        ("signs", examples.sign_examples),
        ("scale factors", examples.scale_factor_examples),
    ):
        module, rows = module_for(name), torch.from_numpy(np.concatenate([*map(rows_of, chunks)]))
        module.load(parameters.weights(name))
        added -= _bytes(module, rows)
        added += _bytes(_made_linear(module, rows), rows)
    return sizes | {"(linear models add)": added}


@torch.no_grad()
def _bytes(module: Network, rows: Tensor) -> float:
    return sum(module.bits(part).item() * len(part) for part in rows.split(2**14)) / 8


def _made_linear(module: Network, rows: Tensor) -> Network:
    """The same inputs and outputs, fitted to the clip. Its weights are not charged for."""
    line, some = nn.Linear(INPUTS, OUTPUTS), rows[:: 1 + len(rows) // 30_000]
    module.forward = lambda rows: line(rows[:, :INPUTS] / 16 - 2)  # type: ignore[method-assign]
    optimiser = torch.optim.LBFGS(line.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        bits = module.bits(some)
        bits.backward()
        return bits

    optimiser.step(loss)
    return module
