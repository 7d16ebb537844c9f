"""Fitting and scoring one cell."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import soxr
import torch
from numpy.typing import NDArray

from neaf.bench.distortion import lsd, lsd_as_coded, pesq_wb, snr_db
from neaf.bench.paper.cells import LOW_RATE_HZ, Cell
from neaf.codec.paper.encoder import recipes
from neaf.codec.paper.encoder.initialisation import draw_cycles, initialise
from neaf.codec.paper.encoder.training import Training, TrainingSet
from neaf.codec.paper.format.network import activation_limit, build, evaluate
from neaf.codec.runtime.threads import core_count
from neaf.spec.architecture import Architecture

Waveform = NDArray[np.float32]

_SPOKEN_TABLES = "heads", "super-resolution"
_LEAST_SPOKEN_S = 0.3  # PESQ needs a quarter of a second
_LEAST_FRAMES = 2048
_FULL_SIZE_BATCH, _SCALE_MODEL_BATCH = 8192, 512


@dataclass(frozen=True)
class Budget:
    """`share` makes a scale model: that part of the clip, and about that share of the weights."""

    share: float
    epochs: int
    tuned: bool


BUDGETS = {"reduced": Budget(1 / 64, 24, tuned=True), "full": Budget(1, 1000, tuned=False)}
# Aimed at the paper's figure for each clip. Other clips get Bach's.
FULL_SIZE_EPOCHS = {
    "neff-sine": {"bach": 70, "counting": 60, "blues": 100},
    "fourier-kan": {"bach": 30, "counting": 8, "blues": 16},
}


@dataclass(frozen=True)
class Experiment:
    cell: Cell
    architecture: Architecture
    recipe: recipes.Recipe
    frames: slice  # of the clip
    fit_rate: int

    @property
    def key(self) -> str:
        """The same for experiments that must give the same result."""
        shape = replace(self.architecture, frequencies=self.architecture.frequency_count)
        spoken = self.cell.table in _SPOKEN_TABLES
        return repr(
            (self.cell.clip.fingerprint, shape, self.recipe, self.frames, self.fit_rate, spoken)
        )

    @property
    def reference(self) -> Waveform:
        return self.cell.clip.samples[self.frames]


def design(cell: Cell, budget: Budget, epochs: int | None) -> Experiment:
    """`epochs` replaces the budget's."""
    clip, shape = cell.clip, cell.architecture
    least = _LEAST_SPOKEN_S * clip.rate if cell.table in _SPOKEN_TABLES else _LEAST_FRAMES
    if cell.table == "full-size":
        known = FULL_SIZE_EPOCHS[cell.model]
        name = next((name for name in known if name in clip.name.lower()), "bach")
        budget = Budget(1, known[name], tuned=True)
    share = min(max(budget.share, least / len(clip.samples)), 1)
    shape = replace(shape, width=max(1, round(shape.width * math.sqrt(share))))
    frames = _loudest(clip.samples, round(share * len(clip.samples)))
    fit_rate = LOW_RATE_HZ if cell.table == "super-resolution" else clip.rate
    samples = (epochs or budget.epochs) * (frames.stop - frames.start) * fit_rate / clip.rate
    tuned_batch = _FULL_SIZE_BATCH if cell.table == "full-size" else _SCALE_MODEL_BATCH
    batch = tuned_batch if budget.tuned else recipes.PUBLISHED_BATCH
    steps = math.ceil(samples / batch)
    recipe = recipes.published(steps)
    if budget.tuned:
        stretch = cell.table == "full-size"  # it would hide the effect of NeFF's frequencies
        recipe = recipes.tuned(shape, steps, batch, len(clip.samples), stretch)
    return Experiment(cell, shape, recipe, frames, fit_rate)


def conduct(
    experiment: Experiment, device: str, progress: Callable[[float], None]
) -> tuple[dict[str, float], Waveform]:
    """Returns the scores and the fitted waveform."""
    clip, shape, recipe = experiment.cell.clip, experiment.architecture, experiment.recipe
    reference, stride = experiment.reference, clip.rate / experiment.fit_rate
    target = reference if stride == 1 else soxr.resample(reference, clip.rate, experiment.fit_rate)

    def times(count: int, stride: float) -> torch.Tensor:
        """The whole clip spans [-1, 1] even in a scale model, so frequencies keep their meaning."""
        frames = experiment.frames.start + stride * np.arange(count, dtype=np.float64)
        return torch.tensor(2 * frames / len(clip.samples) - 1, device=device)

    began, began_cpu = time.perf_counter(), time.process_time()
    generator, max_activations = torch.Generator().manual_seed(0), activation_limit(device)
    network = build(shape, draw_cycles(shape), segments=1, channels=1)
    initialise(network, shape, recipe.gains, generator)
    targets = torch.tensor(target, device=device)[None, None]
    examples = TrainingSet(times(len(target), stride), targets, torch.ones_like(targets))
    training = Training(network.to(device), examples, recipe, generator, max_activations)
    training.run(after_step=progress)
    fitted = (
        evaluate(network, times(len(reference), 1), max_activations)[0, 0]
        .nan_to_num(0)
        .cpu()
        .numpy()
    )
    scores = {
        "seconds": time.perf_counter() - began,
        "cpu_seconds": time.process_time() - began_cpu,
        "threads": min(core_count(), len(training.pieces)) if training.in_threads else 1,
        "steps": recipe.steps,
        "weights": sum(parameter.numel() for parameter in network.parameters()),
        "snr": snr_db(reference, fitted),
        "lsd": lsd(reference, fitted),
        "lsd_as_coded": lsd_as_coded(reference, fitted),
    }
    if experiment.cell.table in _SPOKEN_TABLES:
        scores["pesq"] = pesq_wb(reference, fitted, clip.rate)
    return scores, fitted


def _loudest(samples: Waveform, count: int) -> slice:
    energy = np.concatenate([[0], np.square(samples, dtype=np.float64).cumsum()])
    start = int((energy[count:] - energy[:-count]).argmax())
    return slice(start, start + count)
