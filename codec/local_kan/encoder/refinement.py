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
from neaf.codec.local_kan.encoder.differentiable import Twin
from neaf.codec.local_kan.encoder.gain_fit import Shaping
from neaf.codec.local_kan.encoder.loss import EnvelopeLoss
from neaf.codec.local_kan.encoder.presets import Preset
from neaf.codec.local_kan.encoder.quantise import draft
from neaf.codec.local_kan.format.chunk import Chunk
from neaf.codec.local_kan.format.grid import Floats, band_sums, per_bin
from neaf.codec.local_kan.format.parameters import Settings
from neaf.codec.runtime.device import one_thread, within_memory

Result = TypeVar("Result")
Map = Callable[[Callable[[Any], Any], Sequence[Any]], list[Any]]

RATE = 0.3  # each round goes this far, which averages out the chance in one rounding
AIM_PULL, STEP_PULL = 0.6, 0.5  # the weight of the loss, beside that of the waveform
MOST_AIM = 2.0  # a target moves no further than an error worth the square of this many bits


@dataclass(frozen=True)
class Descent:
    settings: Settings
    preset: Preset
    device: str
    in_threads: Map

    def refine(self, analyses: list[Analysis], price: float) -> list[Analysis]:
        """Descend on the coefficients and the step field."""

        def work(batch: list[Analysis], each: Map) -> list[Analysis]:
            now, slopes = batch, None
            for _ in range(self.preset.rounds):
                drafts = each(partial(self._draft, price), now)
                slopes = slopes or _Slopes(batch, drafts, self.device)
                states = zip(now, batch, drafts, slopes(drafts, of_gains=False), strict=True)
                now = each(lambda state: _stepped(price, *state), list(states))
            return now

        return self._in_batches(work, analyses)

    def write(self, analyses: list[Analysis], price: float) -> list[Chunk]:
        """Descend on the gain field, once the points and the noise are settled."""

        def work(batch: list[Analysis], each: Map) -> list[Chunk]:
            drafts = each(partial(self._draft, price), batch)
            slopes = _Slopes(batch, drafts, self.device)
            for _ in range(self.preset.polishes):
                pairs = zip(drafts, slopes(drafts, of_gains=True), strict=True)
                each(lambda pair: Shaping.step(*pair), list(pairs))
            return [shaping.write() for shaping in drafts]

        return self._in_batches(work, analyses)

    def _draft(self, price: float, analysis: Analysis) -> Shaping:
        return draft(analysis, self.settings, price, self.preset.gain_sweeps)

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
    """Gradients of the loss for a batch of chunks, whose knots and angles stay as they are."""

    def __init__(
        self, analyses: Sequence[Analysis], shapings: Sequence[Shaping], device: str
    ) -> None:
        grid, self._device = analyses[0].grid, device
        self._twin = Twin([shaping.chunk for shaping in shapings], device)
        self._hops = [analysis.knots.at[-1] // grid.hop for analysis in analyses]
        original = self._twin.synthesise(self._join([each.coefficients for each in analyses]))
        references = np.repeat(
            np.array([each.heard.reference for each in shapings], "f4"), self._hops
        )
        prices = np.repeat([each.price for each in shapings], self._hops)
        self._loss = EnvelopeLoss(original, grid, references, prices)

    def __call__(self, shapings: Sequence[Shaping], of_gains: bool) -> list[Floats]:
        """With respect to each chunk's octaves of gain, or else its coefficients."""
        coefficients = self._join(
            [each.chunk.coefficients(each.heard.carrier) for each in shapings]
        )
        octaves = self._join(
            [each.octaves[:, :hops] for each, hops in zip(shapings, self._hops, strict=True)]
        )
        varied = (octaves if of_gains else coefficients).requires_grad_()
        loss = self._loss(
            self._twin.apply_gains(self._twin.synthesise(coefficients), octaves), lows=not of_gains
        )
        [gradient] = torch.autograd.grad(loss, varied)
        ends = np.cumsum(self._hops) * (varied.shape[1] // sum(self._hops))
        return np.split(gradient.cpu().numpy(), ends[:-1], axis=1)

    def _join(self, parts: list[Floats]) -> torch.Tensor:
        return torch.from_numpy(np.concatenate(parts, axis=1)).to(self._device)


def _stepped(
    price: float, now: Analysis, first: Analysis, shaping: Shaping, slope: Floats
) -> Analysis:
    """One step on what the coefficients aim at, and on the weights that set the step field."""
    chunk = shaping.chunk
    error = chunk.coefficients(shaping.heard.carrier) - first.coefficients
    weight = per_bin(first.weight, chunk.bins) * np.float32(price)
    most = MOST_AIM / np.sqrt(weight)
    offset = np.clip(-AIM_PULL * slope / (2 * weight), -most, most) * (chunk.points != 0)
    aim = now.aim + RATE * (first.coefficients + offset - now.aim)
    # Straight through the rounding: a larger step scales the error, and so both its costs.
    coded = per_bin((chunk.noise == 0).astype(np.float32), chunk.bins)
    envelope, waveform = (
        uniform_filter(band_sums(each * error * coded, chunk.knots.at, chunk.bins), (3, 1, 3))
        for each in (slope, 2 * weight * error)
    )
    usual = envelope.sum(axis=(0, 1)) / (waveform.sum(axis=(0, 1)) + 1e-9)
    ratio = np.maximum(envelope + 2 * usual, 0) / (waveform + 2)
    wanted = first.weight * np.clip(
        (1 + STEP_PULL * ratio) / (1 + STEP_PULL * np.maximum(usual, 0)), 0.3, 3
    )
    return replace(now, aim=aim, weight=now.weight * (wanted / now.weight) ** np.float32(RATE))
