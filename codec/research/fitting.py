"""An unquantised fit, of one of the papers' networks or of the user's own module."""

import math
from dataclasses import dataclass, replace
from numbers import Integral, Real

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from neaf.codec.audio.arrays import array_recording
from neaf.codec.audio.recording import Recording
from neaf.codec.paper.encoder.allocation import read_segments
from neaf.codec.paper.encoder.initialisation import draw_cycles, initialise
from neaf.codec.paper.encoder.plan import batch_for, chosen_segmentation
from neaf.codec.paper.encoder.recipes import Recipe, tuned
from neaf.codec.paper.encoder.training import Training, TrainingSet
from neaf.codec.paper.format.network import activation_limit
from neaf.codec.research.pieces import PiecewiseField, Segment
from neaf.codec.runtime.device import resolve_device, torch_defaults
from neaf.spec.architecture import Architecture
from neaf.spec.errors import FitError, OptionError
from neaf.spec.options import EncodeOptions, PaperModel

_OWN_RATE = 1e-3  # for a module that we know nothing of
_CONTRACT = "module must take seconds shaped (n,) and give amplitudes shaped (n, channels)"


@dataclass(frozen=True)
class Fit:
    module: nn.Module  # seconds (n,) in, amplitudes (n, channels) out; on the CPU
    losses: list[float]  # each epoch's mean squared error, or a softmax head's cross-entropy


class OwnField(nn.Module):
    """The user's module, which gets the seconds in the precision of its own weights."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, seconds: Tensor) -> Tensor:
        amplitudes: Tensor = self.network(seconds.to(next(self.parameters()).real.dtype))
        return amplitudes[:, None] if amplitudes.ndim == 1 else amplitudes


class _LeastSquares(nn.Module):
    """A field as the fitting loop sees it: one segment, with a loss."""

    def __init__(self, field: nn.Module) -> None:
        super().__init__()
        self.field = field

    def loss(self, times: Tensor, targets: Tensor) -> Tensor:
        errors: Tensor = self.field(times).T[None] - targets
        return errors.square().float()


@torch_defaults()
def fit_module(
    samples: ArrayLike,
    rate: int,
    *,
    model: PaperModel | None = None,
    architecture: str | None = None,
    module: nn.Module | None = None,
    epochs: int = 30,
    lr: float | None = None,
    seed: int = 0,
    device: str = "auto",
) -> Fit:
    """Fit a network to samples shaped (frames,) or (frames, channels).

    It is `model` (by default `neff-sine`) in the shape of `architecture` (by default the paper's),
    or else `module`, whose weights change in place.
    """
    if not isinstance(epochs, Integral) or epochs < 1:
        raise OptionError(f"epochs must be a whole number from 1, not {epochs!r}")
    if lr is not None and not (isinstance(lr, Real) and 0 < lr < math.inf):
        raise OptionError(f"lr must be above 0, not {lr!r}")
    if not isinstance(seed, Integral) or not 0 <= seed < 1 << 63:
        raise OptionError(f"seed must be a whole number from 0 to 2^63 - 1, not {seed!r}")
    if module is not None and (model, architecture) != (None, None):
        raise OptionError("give module, or model and architecture, not both")
    generator = torch.Generator().manual_seed(int(seed))
    job = _Job(array_recording(samples, rate, None), epochs, lr, generator, resolve_device(device))
    if module is not None:
        return job.fit_own(module)
    if model == "local-kan":
        raise OptionError("local-kan has no unquantised fit; encode, and then use load_module")
    options = EncodeOptions(model or "neff-sine", architecture=architecture)
    return job.fit_papers(options, Architecture.parse(options.model, architecture or "paper"))


@dataclass(frozen=True)
class _Job:
    recording: Recording
    epochs: int
    lr: float | None
    generator: torch.Generator
    device: str

    def fit_papers(self, options: EncodeOptions, shape: Architecture) -> Fit:
        source, peak = self.recording.source, self.recording.peak or 1
        hop = round(shape.segment * source.rate) if shape.segment else source.frames
        layout = chosen_segmentation(source, options, shape, min(max(hop, 1), source.frames))
        layout = replace(
            layout, cycles=draw_cycles(layout.architecture, self.generator.initial_seed())
        )
        shape, segments = layout.architecture, range(layout.segment_count)
        batch = batch_for(layout.span)
        recipe = tuned(shape, self._steps(layout.span, batch), batch, layout.span)
        network = layout.network(len(segments))
        initialise(network, shape, recipe.gains, self.generator)
        offsets = np.arange(layout.span, dtype=np.float64)
        examples = self._examples(
            layout.times(offsets),
            read_segments(self.recording, layout.hop, layout.span, segments),
            layout.windows(segments, offsets)[:, None],
        )
        losses = self._train(network, examples, recipe, peak**2 if shape.head == "linear" else 1)
        pieces = []
        for index in segments:
            own = layout.network(1, exact=True)
            for weight, all_segments in zip(own.parameters(), network.parameters(), strict=True):
                weight.data = all_segments.data[index : index + 1].clone()
            pieces.append(Segment(layout, index, own, torch.full((source.channels, 1), peak)))
        return Fit(PiecewiseField(source, pieces), losses)

    def fit_own(self, module: nn.Module) -> Fit:
        source = self.recording.source
        if not isinstance(module, nn.Module) or not any(
            w.requires_grad for w in module.parameters()
        ):
            raise OptionError("module must be a torch.nn.Module with weights to fit")
        field = module if isinstance(module, PiecewiseField | OwnField) else OwnField(module)
        for weight in field.parameters():  # the loop moves them through flat views
            weight.data = weight.data.contiguous()
        audio = self.recording.read(0, source.frames).T[None]
        examples = self._examples(np.arange(source.frames) / source.rate, audio, np.ones(1))
        batch = batch_for(source.frames)
        recipe = Recipe(self._steps(source.frames, batch), batch, _OWN_RATE)
        gpus = [] if self.device == "cpu" else [torch.device(self.device)]
        with torch.random.fork_rng(gpus):  # for its dropout
            torch.manual_seed(self.generator.initial_seed())
            _check_contract(
                field.to(self.device).eval(), examples.times.new_zeros(11), source.channels
            )
            losses = self._train(_LeastSquares(field).train(), examples, recipe, 1)
        return Fit(field.eval(), losses)

    def _steps(self, frames: int, batch: int) -> int:
        return int(self.epochs) * -(-frames // batch)

    def _examples(self, times: ArrayLike, audio: ArrayLike, shares: ArrayLike) -> TrainingSet:
        targets, weights = (
            torch.tensor(array, dtype=torch.float32, device=self.device)
            for array in (audio, shares)
        )
        return TrainingSet(
            torch.tensor(times, device=self.device), targets, weights.expand_as(targets)
        )

    def _train(
        self, network: nn.Module, examples: TrainingSet, recipe: Recipe, unit: float
    ) -> list[float]:
        recipe = replace(recipe, learning_rate=float(self.lr or recipe.learning_rate))
        limit = activation_limit(self.device)
        training = Training(network.to(self.device), examples, recipe, self.generator, limit)
        sums = examples.times.new_zeros(recipe.steps)

        def record(share: float) -> None:
            sums[training.step - 1] = training.step_loss.sum()

        training.run(after_step=record)
        network.cpu()
        source = self.recording.source
        means = sums.view(int(self.epochs), -1).mean(1) * (unit / source.frames / source.channels)
        if not means[-1].isfinite():
            raise FitError("the fit diverged; try a lower lr")
        return means.tolist()


@torch.no_grad()
def _check_contract(field: nn.Module, seconds: Tensor, channels: int) -> None:
    try:
        shape = tuple(field(seconds).shape)
    except (RuntimeError, TypeError, IndexError, AttributeError) as error:
        raise OptionError(f"{_CONTRACT}; it failed with: {error}") from error
    if shape != (len(seconds), channels):
        raise OptionError(f"{_CONTRACT}; it gave {shape} for {len(seconds), channels}")
