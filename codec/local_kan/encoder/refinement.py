"""`effort=best`: gradient descent on bits plus the loss, through the decoder's own synthesis.

The envelope model that the other efforts use knows nothing of aliasing, of the noise's real
swells, or of the low bands. Here each step is taken from what the chunks really sound like, and
rounded by the coder that will write it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from scipy.ndimage import uniform_filter

from neaf.codec.local_kan.encoder.analysis import Analysis
from neaf.codec.local_kan.encoder.differentiable import DifferentiableSynthesis
from neaf.codec.local_kan.encoder.gain_fit import GainFit
from neaf.codec.local_kan.encoder.loss import EnvelopeLoss
from neaf.codec.local_kan.encoder.presets import Config
from neaf.codec.local_kan.encoder.quantise import draft
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.grid import Floats, band_sums, per_bin
from neaf.codec.runtime.device import one_thread, within_memory

Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

RATE = 0.3  # each round goes this far, which averages out the chance in one rounding
AIM_PULL, STEP_PULL = 0.6, 0.5  # the weight of the loss, beside that of the waveform
MOST_AIM = 2.0  # a target moves no further than an error worth the square of this many bits


@dataclass(frozen=True)
class Refinement:
    config: Config
    device: str
    in_threads: Map

    def refine(self, analyses: list[Analysis], lmbda: float) -> list[Analysis]:
        """Descend on the coefficients and the step field."""

        def work(batch: list[Analysis], each: Map) -> list[Analysis]:
            now, slopes = batch, None
            for _ in range(self.config.preset.rounds):
                drafts = each(partial(self._draft, lmbda), now)
                slopes = slopes or _Slopes(batch, drafts, self.device)
                states = zip(now, batch, drafts, slopes(drafts, of_gains=False), strict=True)
                now = each(lambda state: _stepped(lmbda, *state), list(states))
            return now

        return self._in_batches(work, analyses)

    def write(self, analyses: list[Analysis], lmbda: float) -> list[Chunk]:
        """Descend on the gain field, once the quantised values and the noise are settled."""

        def work(batch: list[Analysis], each: Map) -> list[Chunk]:
            drafts = each(partial(self._draft, lmbda), batch)
            slopes = _Slopes(batch, drafts, self.device)
            for _ in range(self.config.preset.polishes):
                pairs = zip(drafts, slopes(drafts, of_gains=True), strict=True)
                each(lambda pair: GainFit.step(*pair), list(pairs))
            return [gain_fit.write() for gain_fit in drafts]

        return self._in_batches(work, analyses)

    def _draft(self, lmbda: float, analysis: Analysis) -> GainFit:
        return draft(analysis, self.config, lmbda)

    @one_thread()
    def _in_batches(
        self, work: Callable[[list[Analysis], Map], list[Result]], analyses: list[Analysis]
    ) -> list[Result]:
        """A CPU gives each chunk a core. A GPU takes them all at once, while the cores code."""
        if self.device == "cpu":
            alone = one_thread()(lambda analysis: work([analysis], _in_turn)[0])
            return self.in_threads(alone, analyses)

        def run(size: int) -> list[Result]:
            batches = (analyses[start : start + size] for start in range(0, len(analyses), size))
            return [result for batch in batches for result in work(batch, self.in_threads)]

        return within_memory(run, len(analyses), 1, self.device)


def _in_turn(work: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    return [work(item) for item in items]


class _Slopes:
    """Gradients of the loss for a batch of chunks, whose blocks and angles stay as they are."""

    def __init__(
        self, analyses: Sequence[Analysis], gain_fits: Sequence[GainFit], device: str
    ) -> None:
        grid, self._device = analyses[0].grid, device
        self._synthesis = DifferentiableSynthesis(
            [gain_fit.chunk for gain_fit in gain_fits], device
        )
        self._hops = [analysis.partition.bounds[-1] // grid.hop for analysis in analyses]
        original = self._synthesis.synthesise(self._join([each.coefficients for each in analyses]))
        references = np.repeat(
            np.array([each.heard.reference for each in gain_fits], "f4"), self._hops
        )
        lambdas = np.repeat([each.lmbda for each in gain_fits], self._hops)
        self._loss = EnvelopeLoss(original, grid, references, lambdas)

    def __call__(self, gain_fits: Sequence[GainFit], of_gains: bool) -> list[Floats]:
        """With respect to each chunk's octaves of gain, or else its coefficients."""
        coefficients = self._join(
            [each.chunk.coefficients(each.heard.carrier) for each in gain_fits]
        )
        octaves = self._join(
            [each.octaves[:, :hops] for each, hops in zip(gain_fits, self._hops, strict=True)]
        )
        varied = (octaves if of_gains else coefficients).requires_grad_()
        loss = self._loss(
            self._synthesis.apply_gains(self._synthesis.synthesise(coefficients), octaves),
            lows=not of_gains,
        )
        [gradient] = torch.autograd.grad(loss, varied)
        ends = np.cumsum(self._hops) * (varied.shape[1] // sum(self._hops))
        return np.split(gradient.cpu().numpy(), ends[:-1], axis=1)

    def _join(self, parts: list[Floats]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts, axis=1)).to(self._device)


def _stepped(
    lmbda: float, now: Analysis, first: Analysis, gain_fit: GainFit, slope: Floats
) -> Analysis:
    """One step on what the coefficients aim at, and on the weights that set the step field."""
    chunk = gain_fit.chunk
    error = chunk.coefficients(gain_fit.heard.carrier) - first.coefficients
    weight = per_bin(first.weight, chunk.bins) * np.float32(lmbda)
    most = MOST_AIM / np.sqrt(weight)
    offset = np.clip(-AIM_PULL * slope / (2 * weight), -most, most) * (chunk.quantised != 0)
    target = now.target + RATE * (first.coefficients + offset - now.target)
    # Straight through the rounding: a larger step scales the error, and so both its costs.
    coded = per_bin((chunk.noise == 0).astype(np.float32), chunk.bins)
    envelope, waveform = (
        uniform_filter(
            band_sums(each * error * coded, chunk.partition.bounds, chunk.bins), (3, 1, 3)
        )
        for each in (slope, 2 * weight * error)
    )
    usual = envelope.sum(axis=(0, 1)) / (waveform.sum(axis=(0, 1)) + 1e-9)
    ratio = np.maximum(envelope + 2 * usual, 0) / (waveform + 2)
    wanted = first.weight * np.clip(
        (1 + STEP_PULL * ratio) / (1 + STEP_PULL * np.maximum(usual, 0)), 0.3, 3
    )
    return replace(
        now, target=target, weight=now.weight * (wanted / now.weight) ** np.float32(RATE)
    )
