"""Encoding with the papers' networks: plan, then fit batch after batch to its share."""

import struct
from dataclasses import dataclass, field

from neaf.codec.audio.recording import Source
from neaf.codec.bitstream.container import Fitted
from neaf.codec.model import Task
from neaf.codec.paper.batch import Batch
from neaf.codec.paper.compress import AUDIBLE, Budget, Compressor
from neaf.codec.paper.needs import Needs
from neaf.codec.paper.network import load_of
from neaf.codec.paper.plan import Plan, draft_layout, make_plan, plan_of
from neaf.codec.runtime.device import one_thread, within_memory
from neaf.spec.errors import FitError
from neaf.spec.options import EncodeOptions

_ATTEMPTS = 3
_PLAN_SHARE = 0.02  # of the progress
_LOAD_PER_VALUE = 8  # a batch holds at most a sample or a weight for this many activations
_LEAST_LOAD = 1 << 16
_SNR_MARGIN = 0.999  # the decoder's float sums differ a little from the fit's
_LEAST_BYTES_PER_CHANNEL = 40  # for a clip of one segment, so that it is more than a hum
_SECONDS_PER_WORK = 6e-11  # of a step, on two cores; see Architecture.work
_SERIES_WORK = 1500  # for each unit of a Fourier series: its table, and that table's gradient
_EXTRA_STEPS = 20  # what the start and the searches for step sizes cost
_ERROR = struct.Struct("<d")


@dataclass
class _Chunks:
    payloads: list[bytes] = field(default_factory=list)
    size: int = 0
    error: float = 0.0
    sounds: bool = False

    def add(self, record: bytes) -> None:
        """A record, as a checkpoint holds it, is a chunk's error and then its payload."""
        self.payloads.append(record[_ERROR.size :])
        self.size += len(self.payloads[-1])
        self.error += _ERROR.unpack_from(record)[0]
        self.sounds = self.sounds or any(self.payloads[-1])


@one_thread()
def fit(task: Task) -> Fitted:
    layout, done = None, 0.0
    for attempt in range(1 if task.room else _ATTEMPTS):
        fitting = _Attempt(task, attempt, done)
        if layout and layout.to_bytes() == fitting.plan.layout.to_bytes():
            break  # the networks cannot grow any further
        layout, energy = fitting.plan.layout, fitting.needs.energies.sum()
        chunks, done = fitting.run(), 1.0
        if chunks.error <= energy * min(AUDIBLE, 10 ** (-(task.options.snr or 0) / 10)):
            break
    assert layout
    if not chunks.error <= energy * (AUDIBLE if layout.chunk_count == 1 else 1 - 1e-6):
        raise FitError(
            f"{task.options.model} failed to fit this audio: the result is no nearer to it than"
            " silence is; try a higher bitrate or effort, or another architecture"
        )
    return Fitted(layout.to_bytes(), layout.hop * layout.chunk_segments, chunks.payloads)


def estimate_s(source: Source, options: EncodeOptions) -> float:
    layout = draft_layout(source, options)
    recipe = plan_of(layout, options).recipe
    samples = recipe.steps * min(recipe.batch, layout.span) + _EXTRA_STEPS * layout.span
    shape = layout.architecture
    work = shape.work(source.channels) + _SERIES_WORK * shape.width * shape.starts_with_series
    return _SECONDS_PER_WORK * work * samples * layout.segment_count


class _Attempt:
    def __init__(self, task: Task, number: int, done: float) -> None:
        self.task, self.number, self.done = task, number, done
        self.plan: Plan
        self.needs: Needs
        self.plan, self.needs = make_plan(task, number, lambda s: self._tell(s * _PLAN_SHARE))
        self.chunks = _Chunks()
        self.load = load_of(task.device)

    def _tell(self, share: float) -> None:
        self.done = max(self.done, share)
        self.task.progress(self.done)

    def run(self) -> _Chunks:
        saved = self.task.checkpoints
        while (first := len(self.chunks.payloads)) < self.plan.layout.chunk_count:
            if saved is not None and (record := saved.get(self._key(first))) is not None:
                self.chunks.add(record)
                continue
            records = self._fit_from(first)
            if saved is not None:
                # Last first: the first chunk holds the batch's error, and marks the batch as whole.
                for index in reversed(range(len(records))):
                    saved[self._key(first + index)] = records[index]
            for record in records:
                self.chunks.add(record)
        return self.chunks

    def _key(self, chunk: int) -> str:
        return f"networks-{self.number}-{chunk}"

    def _fit_from(self, first: int) -> list[bytes]:
        layout = self.plan.layout
        channels = layout.source.channels
        values = max(layout.span * channels, layout.architecture.weight_count(channels))

        def fit_under(load: int) -> list[bytes]:
            self.load = load
            count = max(1, load // (_LOAD_PER_VALUE * values * layout.chunk_segments))
            return self._fit(range(first, min(first + count, layout.chunk_count)))

        return within_memory(fit_under, self.load, _LEAST_LOAD, self.task.device)

    def _fit(self, chunks: range) -> list[bytes]:
        def progress(share: float) -> None:
            done = (chunks.start + share * len(chunks)) / self.plan.layout.chunk_count
            self._tell(_PLAN_SHARE + (1 - _PLAN_SHARE) * done)

        batch = Batch(self.task.recording, self.plan.layout, chunks, self.task.device)
        budget = self._budget(chunks)
        payloads, error = [b""] * len(chunks), batch.energy
        if batch.live.any() and (budget.size != 0 or budget.must_sound):
            rounding = Compressor(batch, self.plan, budget, self.load, progress).run()
            payloads, error = rounding.payloads, rounding.error
        progress(1)
        return [_ERROR.pack(error * (i == 0)) + payload for i, payload in enumerate(payloads)]

    def _budget(self, chunks: range) -> Budget:
        """The batch's part, by need, of what the earlier batches have left."""
        task, needs, layout = self.task, self.needs, self.plan.layout
        weights = needs.bits if task.room else needs.errors
        rest = weights[chunks.start :].sum()
        share = weights[chunks.start : chunks.stop].sum() / rest if rest else 1.0
        if task.room:
            room = task.room(layout.chunk_count) - len(layout.to_bytes())
            if layout.source.duration_s < 3:
                room = max(room, _LEAST_BYTES_PER_CHANNEL * layout.source.channels)
            last_chance = not self.chunks.sounds and not needs.bits[chunks.stop :].any()
            size = int(share * max(room - self.chunks.size, 0))
            return Budget(size=size, must_sound=last_chance)
        if task.options.snr is None:
            return Budget()
        allowed = _SNR_MARGIN * needs.energies.sum() * 10 ** (-task.options.snr / 10)
        return Budget(error=share * max(allowed - self.chunks.error, 0))
