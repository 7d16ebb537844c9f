"""One worker's attempt at one job: read the upload, fit, store the bitstream."""

import hashlib
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NoReturn

import torch
from dbos import DBOS
from dbos import error as dbos_error
from sqlalchemy.exc import IntegrityError, OperationalError

from neaf.codec import estimate_s, open_audio
from neaf.codec.encoder import encode_plain
from neaf.server.jobs.lanes import LANES, SLOWEST_LANE, lane_for
from neaf.server.jobs.records import JobProgress, JobRecord
from neaf.server.jobs.store import PROGRESS_EVENT, JobStore
from neaf.server.storage.blobs import STORE_UNAVAILABLE, Blobs, StorageError
from neaf.server.storage.database import DATABASE_ERRORS
from neaf.server.worker.checkpoints import JobCheckpoints
from neaf.spec.errors import LimitError, NeafError, first_line
from neaf.spec.options import EncodeOptions
from neaf.spec.source import Source
from neaf.spec.wire.errors import JobCrashedError, ServiceError, UnavailableError, to_problem
from neaf.spec.wire.schemas import Result

log = logging.getLogger("neaf.worker")

# A crash takes down every lane of a worker. After two, a job moves to the last lane, where
# suspects run one at a time; so the guilty one uses up its tries and its neighbours do not.
SUSPECT_TRIES = 2
MAX_TRIES = 4

_PUBLISH_EVERY_S = 0.4  # also how soon a cancel is noticed
_ETA_WINDOW = 75  # publications that the speed is averaged over
_OVERRUN = 1.5  # times its lane's limit that a job may take before it has to make way
_STORAGE_RETRY_S = 3600
_DATABASE_PAUSE_S = 1.0
# An upload's spool may be this large, and this many times its size: twice what Opus can reach.
_FREE_SPOOL_BYTES, _SPOOL_GROWTH = 512 << 20, 1000


class Abandoned(BaseException):
    """Ends an attempt whose job is no longer this worker's: it was moved, cancelled or taken over.
    Also one that the database failed, whose job the worker then queues again.

    DBOS records an Exception as the job's outcome, and after its own BaseException it keeps the
    thread to poll for the new owner's result.
    """


@dataclass(frozen=True)
class WorkerContext:
    """What the attempts of one worker share."""

    jobs: JobStore
    blobs: Blobs
    device: str
    max_spool_bytes: int
    stopping: threading.Event
    park: Callable[[], NoReturn]  # holds the lane until the stopping worker exits


class JobAttempt:
    def __init__(self, context: WorkerContext, record: JobRecord) -> None:
        self._context, self._request = context, record.request
        self._lane = record.status.queue_name or ""
        self._state = context.jobs.progress(record)
        self._state.device, self._state.eta_s = context.device, None
        self._began_s, self._published_s = time.monotonic(), 0.0
        self._history: deque[tuple[float, float]] = deque(maxlen=_ETA_WINDOW)
        self._estimate_s, self._earlier_s = 0.0, self._state.fit_s or 0.0

    def run(self) -> JobProgress:
        try:
            self._begin()
            self._state.result = self._encode_with_retries()
            self._state.progress = 1
        except NeafError as error:
            self._state.error = to_problem(error)
        except DATABASE_ERRORS:
            raise  # no fault of the job's
        except FileNotFoundError:
            self._fail(ServiceError("the upload is gone; do API and worker share one blob store?"))
        except OSError as error:
            self._fail(UnavailableError(f"the worker's disk failed: {error.strerror}"))
        except MemoryError:
            self._fail(UnavailableError("the worker ran out of memory"))
        except torch.AcceleratorError:
            # CUDA stays broken for the life of the process, which would fail every job it took.
            log.exception("the GPU failed on job %s, so this worker ends", self._request.id)
            os._exit(1)
        except Exception as error:
            self._fail(ServiceError(f"the worker failed with {type(error).__name__}"))
        self._count_time()
        self._state.finished_s = time.time()
        return self._state

    def _count_time(self) -> None:
        self._state.fit_s = round(self._earlier_s + time.monotonic() - self._began_s, 3)

    def _fail(self, error: ServiceError) -> None:
        self._publish()  # raises if the cause is that the job was cancelled
        log.exception("job %s failed", self._request.id)
        self._state.error = to_problem(error)

    def _begin(self) -> None:
        crashes = self._state.tries
        if crashes >= MAX_TRIES:
            raise JobCrashedError(f"the worker died {crashes} times on this job; giving up")
        self._state.tries += 1
        if crashes >= SUSPECT_TRIES:
            self._demote_to(SLOWEST_LANE)
        self._tick()

    def _encode_with_retries(self) -> Result:
        deadline = None
        while True:
            try:
                return self._encode()
            except StorageError as error:
                deadline = deadline or time.monotonic() + _STORAGE_RETRY_S
                if time.monotonic() > deadline:
                    raise UnavailableError(STORE_UNAVAILABLE) from error
                log.warning("waiting for the blob store: %s", first_line(error))
                for _ in range(5):
                    time.sleep(_PUBLISH_EVERY_S)
                    self._tick()

    def _encode(self) -> Result:
        request, blobs = self._request, self._context.blobs
        options = EncodeOptions.of(**request.options)

        def reading() -> None:
            self._demote_to(lane_for((time.monotonic() - self._began_s) / _OVERRUN))
            self._tick()

        def check(so_far: Source) -> None:
            self._check_estimate(estimate_s(so_far, options), "at least")

        with ExitStack() as opened:
            upload = opened.enter_context(blobs.open(request.upload, reading))
            earned = _FREE_SPOOL_BYTES + _SPOOL_GROWTH * os.fstat(upload.fileno()).st_size
            most = min(earned, self._context.max_spool_bytes)
            recording = opened.enter_context(
                open_audio(upload, progress=reading, check=check, max_spool_bytes=most)
            )
            self._state.warnings = list(recording.warnings)
            self._apply_estimate(estimate_s(recording.source, options))
            data, report = encode_plain(
                recording,
                options,
                device=self._context.device,
                progress=self._advance,
                checkpoints=JobCheckpoints(
                    self._context.jobs, blobs, request, self._note_checkpoint
                ),
            )
        self._state.warnings = list(report.warnings)
        self._state.device = report.device
        result = Result(
            size=len(data),
            sha256=hashlib.sha256(data).hexdigest(),
            duration_s=recording.source.duration_s,
            bitrate=report.bitrate,
            snr=report.snr,
            weights=report.weights,
        )
        blobs.put(request.bitstream(result), data)
        self._publish()  # if the job has gone meanwhile, this is the last chance to clean up
        return result

    def _check_estimate(self, seconds: float, how: str) -> None:
        if seconds > self._request.max_fit_s:
            raise LimitError(
                f"this fit would take {how} {seconds:.0f} s on two CPU cores and the server allows "
                f"{self._request.max_fit_s:g}; use a faster model, less effort or a shorter clip"
            )

    def _apply_estimate(self, seconds: float) -> None:
        self._check_estimate(seconds, "about")
        self._demote_to(lane_for(seconds))
        self._estimate_s = self._state.eta_s = round(seconds, 1)
        if seconds > _PUBLISH_EVERY_S:
            self._publish()

    def _advance(self, share: float) -> None:
        # A resumed fit races through its checkpoints; what users see never goes back.
        self._state.progress = max(self._state.progress, min(share, 1.0))
        if self._due():
            now = time.monotonic()
            self._history.append((now, share))
            then, earlier = self._history[0]
            measured = now - then > 2 and share > earlier
            whole_s = (now - then) / (share - earlier) if measured else self._estimate_s
            self._state.eta_s = round(max(1 - share, 0) * whole_s, 1)
            # Estimates can be far out. Moving repeats some work, so only a gross overrun does.
            if min(now - self._began_s, self._state.eta_s) > _OVERRUN * LANES[self._lane]:
                self._demote_to(lane_for(self._state.eta_s))
        self._tick()

    def _note_checkpoint(self, event: str, digest: str) -> None:
        _set_event(event, digest)
        self._state.tries = 1  # a job that gets somewhere between crashes is not their cause
        self._tick()

    def _demote_to(self, lane: str) -> None:
        if LANES[lane] > LANES[self._lane]:
            self._release()
            self._context.jobs.move(self._request.id, lane)
            raise Abandoned

    def _tick(self) -> None:
        if self._context.stopping.is_set():
            self._release()
            self._context.park()
        if self._due():
            self._publish()

    def _release(self) -> None:
        self._state.tries -= 1
        self._publish()

    def _due(self) -> bool:
        return time.monotonic() - self._published_s >= _PUBLISH_EVERY_S

    def _publish(self) -> None:
        self._count_time()
        _set_event(PROGRESS_EVENT, self._state.model_dump())
        self._published_s = time.monotonic()


def _set_event(name: str, value: object) -> None:
    """Waits until the database takes writes, which DBOS does by itself only for PostgreSQL."""
    while True:
        try:
            return DBOS.set_event(name, value)
        except (dbos_error.DBOSBaseException, IntegrityError):  # the latter: the job was deleted
            raise Abandoned from None
        except OperationalError as error:
            log.warning("waiting for the database: %s", first_line(error))
            time.sleep(_DATABASE_PAUSE_S)
