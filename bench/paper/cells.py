"""The experiments as cells: one network fitted to one clip.

published.csv lists them, with the figures of Li et al., "Representing Sounds as Neural Amplitude
Fields" (AAAI 2025), and of the poster on waveform encoding. A blank is a figure they do not give.
"""

import csv
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from neaf.codec import open_audio
from neaf.spec.architecture import Architecture

LOW_RATE_HZ = 16_000  # at which the super-resolution networks are fitted
TITLES = {
    "12": "Tables 2 and 12: the leaderboard",
    "3": "Table 3: data sets",
    "4": "Table 4: NeFF's frequencies",
    "5": "Table 5: RFF's frequencies",
    "6": "Table 6: RFF's sigma",
    "8": "Table 8: the Gaussian's width",
    "9": "Table 9: the first layer's omega",
    "10": "Table 10: initialisation",
    "11": "Table 11: use of parameters",
    "heads": "The poster's table 1: softmax heads",
    "super-resolution": "The poster's table 2: fitted at 16 kHz, scored at the clip's rate",
    "full-size": "The paper's two best networks at full size, with the tuned recipe",
}
_FULL_SIZE = {"activation=sine,encoding=neff", "basis=fourier,encoding=identity"}


@dataclass(frozen=True, eq=False)
class MonoClip:
    name: str
    samples: NDArray[np.float32]  # mono, with the peak at 1
    rate: int

    @classmethod
    def read(cls, path: Path) -> "MonoClip":
        with open_audio(path) as recording:
            mono = recording.read(0, recording.source.frames).mean(1)
            return cls(path.stem, mono / (np.abs(mono).max() or 1), recording.source.rate)

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.samples.tobytes() + b"%d" % self.rate).hexdigest()[:12]


@dataclass(frozen=True)
class Cell:
    table: str
    model: str
    network: str  # the text of an architecture
    clip: MonoClip
    published: dict[str, float]  # those of snr, lsd and pesq that the paper gives

    @property
    def architecture(self) -> Architecture:
        return Architecture.parse(self.model, self.network)


def cells_of(table: str, clips: list[MonoClip]) -> Iterator[Cell]:
    """A table's cells on the clips that are named as the paper's are, or else on all of them."""
    with (files("neaf.bench.paper") / "published.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if _belongs(row, table)]
    if table == "super-resolution":
        clips = [clip for clip in clips if clip.rate > LOW_RATE_HZ]
    named = [clip for clip in clips if any(_is_of(row, clip) for row in rows)]
    for model, network in dict.fromkeys((row["model"], row["architecture"]) for row in rows):
        for clip in named or clips:
            published = {
                name: float(row[name])
                for row in rows
                if row["architecture"] == network and _is_of(row, clip)
                for name in ("snr", "lsd", "pesq")
                if row[name]
            }
            yield Cell(table, model, network, clip, published)


def _belongs(row: dict[str, str], table: str) -> bool:
    if table == "full-size":
        return row["table"] == "12" and row["architecture"] in _FULL_SIZE
    return row["table"] == table


def _is_of(row: dict[str, str], clip: MonoClip) -> bool:
    return row["clip"] in clip.name.lower().replace("_", "-").replace(".", "-").split("-")
