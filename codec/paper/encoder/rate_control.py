"""Encoding with the papers' networks: plan, then fit batch after batch to its share."""

from dataclasses import dataclass, field
from functools import partial

from neaf.codec.audio.recording import Source
from neaf.codec.bitstream.container import Fitted
from neaf.codec.model import Task
from neaf.codec.paper.encoder.allocation import Allocation
from neaf.codec.paper.encoder.batch import SegmentBatch
from neaf.codec.paper.encoder.compress import AUDIBLE, BatchTarget, Compressor
from neaf.codec.paper.encoder.plan import Plan, draft_segmentation, make_plan, plan_of
from neaf.codec.paper.encoder.soap import LONGEST_SIDE
from neaf.codec.paper.format.network import activation_limit
from neaf.codec.runtime.checkpoints import Checkpoint, resume
from neaf.codec.runtime.device import one_thread, within_memory
from neaf.spec.errors import FitError
from neaf.spec.options import EncodeOptions

_ATTEMPTS = 3
_PLAN_SHARE = 0.02  # of the progress
ACTIVATIONS_PER_VALUE = 8  # a batch holds at most a sample or a weight for this many
_LEAST_ACTIVATIONS = 1 << 16
_SNR_MARGIN = 0.999  # the decoder's float sums differ a little from the fit's
_LEAST_BYTES_PER_CHANNEL = 40  # for a clip of one segment, so that it is more than a hum
_SECONDS_PER_WORK = 6e-11  # of a step, on two cores; see Architecture.work
_SHAPING_WORK = 4000  # for each sample of a shaped series, whose table is read at its own times
_SERIES_WORK = 1500  # for each unit of a Fourier series: its table, and that table's gradient
_EXTRA_STEPS = 20  # what the start and the searches for step sizes cost
# What a step costs however few its samples: for each matrix, and for each weight of a segment.
_MATRIX_S, _WEIGHT_S = 3e-4, 1e-8
# SOAP, for each side that it rotates: by weights times the side, and by the side cubed.
_ROTATION_S, _REFRESH_S = 6e-11, 2.5e-11
_SHORT_CLIP_S = 3  # a shorter clip gets the least bytes, whatever its ceiling


@dataclass
class _Chunks:
    payloads: list[bytes] = field(default_factory=list)
    size: int = 0
    error: float = 0.0
    sounds: bool = False

    def add(self, batch: Checkpoint) -> None:
        """A batch's state is its error."""
        self.payloads += batch.payloads
        self.size += sum(map(len, batch.payloads))
        self.error += batch.state[0]
        self.sounds = self.sounds or any(map(any, batch.payloads))


@one_thread()  # for the spectra and the searches, whose sums would vary with the cores
def fit(task: Task) -> Fitted:
    segmentation, done = None, 0.0
    for attempt in range(1 if task.room or task.options.quality is not None else _ATTEMPTS):
        rate_control = _RateControl(task, attempt, done)
        if segmentation and segmentation.to_bytes() == rate_control.plan.segmentation.to_bytes():
            break  # the networks cannot grow any further
        segmentation, energy = (
            rate_control.plan.segmentation,
            rate_control.allocation.energies.sum(),
        )
        chunks, done = rate_control.run(), 1.0
        if chunks.error <= energy * min(AUDIBLE, 10 ** (-(task.options.snr or 0) / 10)):
            break
    assert segmentation
    if not chunks.error <= energy * (AUDIBLE if segmentation.chunk_count == 1 else 1 - 1e-6):
        raise FitError(
            f"{task.options.model} failed to fit this audio: the result is no nearer to it than"
            " silence is; try a higher bitrate or effort, or another architecture"
        )
    return Fitted(
        segmentation.to_bytes(), segmentation.hop * segmentation.chunk_segments, chunks.payloads
    )


def uses_torch(source: Source, options: EncodeOptions) -> bool:
    return True


def estimate_s(source: Source, options: EncodeOptions) -> float:
    segmentation = draft_segmentation(source, options)
    recipe = plan_of(segmentation, options).recipe
    samples = recipe.steps * min(recipe.batch, segmentation.span) + _EXTRA_STEPS * segmentation.span
    shape = segmentation.architecture
    work = shape.work(source.channels) + _SERIES_WORK * shape.width * shape.starts_with_series
    work += _SHAPING_WORK * segmentation.shaped
    update_s = sum(
        _update_s(rows, columns, recipe.rotate) for rows, columns in segmentation.shapes.tolist()
    )
    segment_s = _SECONDS_PER_WORK * work * samples + recipe.steps * update_s
    overhead_s = recipe.steps * _MATRIX_S * len(segmentation.shapes)
    return segment_s * segmentation.segment_count + overhead_s


def _update_s(rows: int, columns: int, rotate: bool) -> float:
    """One step of the optimiser, on one segment's matrix."""
    sides = [side for side in (rows, columns) if rotate and 1 < side <= LONGEST_SIDE]
    weight_s = _WEIGHT_S + _ROTATION_S * sum(sides)
    return rows * columns * weight_s + _REFRESH_S * sum(side**3 for side in sides)


class _RateControl:
    """One pass over the recording, with one size of network."""

    def __init__(self, task: Task, attempt: int, done: float) -> None:
        self.task, self.attempt, self.done = task, attempt, done
        self.plan: Plan
        self.allocation: Allocation
        self.plan, self.allocation = make_plan(
            task, attempt, lambda s: self._report(s * _PLAN_SHARE)
        )
        self.chunks = _Chunks()
        self.max_activations = activation_limit(task.device)

    def _report(self, share: float) -> None:
        self.done = max(self.done, share)
        self.task.progress(self.done)

    def run(self) -> _Chunks:
        while (first := len(self.chunks.payloads)) < self.plan.segmentation.chunk_count:
            # Named by its first chunk alone, so a fit resumes with batches of any size.
            name = f"networks-{self.attempt}-{first}"
            self.chunks.add(resume(self.task.checkpoints, name, partial(self._fit_from, first)))
        return self.chunks

    def _fit_from(self, first: int) -> Checkpoint:
        segmentation = self.plan.segmentation
        channels = segmentation.source.channels
        values = max(segmentation.span * channels, segmentation.architecture.weight_count(channels))

        def fit_under(max_activations: int) -> Checkpoint:
            self.max_activations = max_activations
            count = max(
                1, max_activations // (ACTIVATIONS_PER_VALUE * values * segmentation.chunk_segments)
            )
            return self._fit(range(first, min(first + count, segmentation.chunk_count)))

        return within_memory(fit_under, self.max_activations, _LEAST_ACTIVATIONS, self.task.device)

    def _fit(self, chunks: range) -> Checkpoint:
        def progress(share: float) -> None:
            done = (chunks.start + share * len(chunks)) / self.plan.segmentation.chunk_count
            self._report(_PLAN_SHARE + (1 - _PLAN_SHARE) * done)

        batch = SegmentBatch(self.task.recording, self.plan, chunks, self.task.device)
        target = self._target(chunks)
        payloads, error = [b""] * len(chunks), batch.energy
        if batch.live.any() and (target.size != 0 or target.must_sound):
            rounding = Compressor(batch, self.plan, target, self.max_activations, progress).run()
            payloads, error = rounding.payloads, rounding.error
        progress(1)
        return Checkpoint(payloads, [error])

    def _target(self, chunks: range) -> BatchTarget:
        """The batch's allocated part of what the earlier batches have left."""
        task, allocation, segmentation = self.task, self.allocation, self.plan.segmentation
        weights = allocation.bits if task.room else allocation.errors
        rest = weights[chunks.start :].sum()
        share = weights[chunks.start : chunks.stop].sum() / rest if rest else 1.0
        last_chance = not self.chunks.sounds and not allocation.bits[chunks.stop :].any()
        if task.room:
            room = task.room(segmentation.chunk_count) - len(segmentation.to_bytes())
            if segmentation.source.duration_s < _SHORT_CLIP_S:
                room = max(room, _LEAST_BYTES_PER_CHANNEL * segmentation.source.channels)
            size = int(share * max(room - self.chunks.size, 0))
            return BatchTarget(size=size, must_sound=last_chance)
        if task.options.snr is None:
            return BatchTarget(must_sound=last_chance and task.options.quality is not None)
        allowed = _SNR_MARGIN * allocation.energies.sum() * 10 ** (-task.options.snr / 10)
        return BatchTarget(error=share * max(allowed - self.chunks.error, 0))
