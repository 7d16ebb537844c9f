"""The worker process: takes jobs from the lanes, and takes over those of workers that died."""

import fcntl
import itertools
import logging
import math
import os
import signal
import socket
import sys
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NoReturn

import torch
from dbos import DBOS, DBOSConfig, DBOSPortableJSONSerializer

from neaf.codec import resolve_device, warm_up
from neaf.server.background import on_thread_death, repeat
from neaf.server.jobs.lanes import FASTEST_LANE
from neaf.server.jobs.records import JobRequest
from neaf.server.jobs.store import APPLICATION, WORKFLOW_NAME, WORKFLOW_VERSION, JobStore
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import StorageError, open_blobs
from neaf.server.storage.database import DATABASE_ERRORS, open_database
from neaf.server.storage.worker_registry import WorkerRegistry
from neaf.server.worker.attempt import Abandoned, JobAttempt, WorkerContext
from neaf.spec.errors import first_line
from neaf.spec.wire.schemas import Worker

log = logging.getLogger("neaf.worker")

_HEARTBEAT_S = 1.0
_WAKE_PAUSES_S = 0.003, 0.004, 0.008
_RELEASE_S = 5.0  # how long a stopping worker waits for its fits to pause


class WorkerProcess:
    def __init__(self, settings: ServerSettings) -> None:
        device = resolve_device(settings.device)
        settings.prepare_process()
        self._settings = settings
        self._engine = open_database(settings)
        self._workers = WorkerRegistry(self._engine, settings.worker_timeout_s)
        self._me = Worker(
            id=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid(), device=device
        )
        self._slot, predecessor = _claim_slot(settings.data_dir, self._me.id)
        self._workers.drop(predecessor)
        blobs = open_blobs(settings)
        jobs = JobStore(self._engine, blobs, settings, retry=True)
        self._stopping = threading.Event()
        self._context = WorkerContext(
            jobs, blobs, device, settings.max_spool_bytes, self._stopping, self._park
        )
        self._fitting: set[int] = set()  # threads
        self._working_on: list[str] = []  # job ids, once for each thread
        self._began = 0  # jobs
        self._threadless: set[str] = set()
        self._heartbeat_s = self._contact_since_s = -math.inf
        self._torch_threads = torch.get_num_threads()

    def run(self, on_ready: Callable[[], None] = lambda: None) -> NoReturn:
        """Work until SIGTERM or SIGINT, then hand back what is unfinished."""
        on_thread_death(lambda: os._exit(1))
        warm_up(device=self._me.device)
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: self._stopping.set())
        self._workers.heartbeat(self._me)
        self._launch()
        log.info("worker %s is ready on %s", self._me.id, self._me.device)
        on_ready()
        # Apart, so that a slow listing of jobs does not make this worker look dead.
        repeat("the heartbeat", self._heartbeat, _HEARTBEAT_S)
        repeat("recovering jobs", self._recover_orphans, _HEARTBEAT_S)
        while not self._stopping.is_set():  # not wait(), whose lock the handler would need
            time.sleep(0.1)
        # On a thread, because with the database down it would wait for ever.
        draining = threading.Thread(target=self._drain, daemon=True)
        draining.start()
        draining.join(_RELEASE_S + 3)
        sys.stderr.flush()
        os._exit(0)  # an orderly exit would wait for the parked threads

    def _launch(self) -> None:
        DBOS(
            config=DBOSConfig(
                name=APPLICATION,
                application_version=WORKFLOW_VERSION,
                executor_id=self._me.id,
                system_database_url=str(self._engine.url),
                system_database_engine=self._engine,
                serializer=DBOSPortableJSONSerializer(),
                run_migrations=False,
                log_level="WARNING",
            )
        )

        # DBOS's own limit would count deploys as crashes; JobAttempt keeps the count instead.
        @DBOS.workflow(name=WORKFLOW_NAME, max_recovery_attempts=None)
        def encode(given: dict[str, Any]) -> dict[str, Any]:
            request = JobRequest.model_validate(given)
            self._working_on.append(request.id)
            self._began += 1
            try:
                outcome = DBOS.run_step({"name": "fit"}, self._fit, request)
                with suppress(StorageError):  # the sweep will try again
                    self._context.blobs.delete_folder(request.work)
                return outcome
            except DATABASE_ERRORS as error:  # from DBOS's own reads and writes
                raise _interrupted(request, error) from None
            finally:
                self._working_on.remove(request.id)
                threading.Thread(target=self._hasten_next, daemon=True).start()

        self._context.jobs.register_lanes()
        DBOS.launch()

    def _fit(self, request: JobRequest) -> dict[str, Any]:
        self._fitting.add(threading.get_ident())
        # A new thread would keep whatever count another lane's fit has set for the moment.
        torch.set_num_threads(self._torch_threads)
        try:
            record = self._context.jobs.find(request.id)
            if record is None or record.request != request:
                raise Abandoned
            return JobAttempt(self._context, record).run().model_dump()
        except DATABASE_ERRORS as error:
            raise _interrupted(request, error) from None
        except Abandoned:
            with suppress(StorageError, *DATABASE_ERRORS):
                self._context.jobs.delete_leftovers(request)
            raise
        finally:
            self._fitting.discard(threading.get_ident())

    def _hasten_next(self) -> None:
        """A short job would wait as long for the lane's next poll as it takes to fit. DBOS frees
        the lane once the outcome is stored, and does not say when that is."""
        began = self._began
        for pause_s in _WAKE_PAUSES_S:
            time.sleep(pause_s)
            if self._began != began or self._stopping.is_set():
                return
            DBOS.wake_queue(FASTEST_LANE)

    def _park(self) -> NoReturn:
        self._fitting.discard(threading.get_ident())
        while True:
            time.sleep(60)

    def _heartbeat(self) -> None:
        if self._stopping.is_set():
            return
        self._workers.heartbeat(self._me)
        now, patience_s = time.monotonic(), self._settings.worker_timeout_s / 2
        # After an outage every heartbeat is old, and the others need time to come back.
        if now - self._heartbeat_s > patience_s:
            self._contact_since_s = now
        self._heartbeat_s = now
        if now - self._contact_since_s > patience_s:
            self._workers.drop_silent()

    def _recover_orphans(self) -> None:
        """Queue again each running job that has no worker, or no thread in this one."""
        if self._stopping.is_set():
            return
        # In this order: a worker is listed before it takes its first job.
        running = [s for s in self._context.jobs.unfinished() if s.status == "PENDING"]
        gone = {s.executor_id for s in running} - {worker.id for worker in self._workers.listed()}
        if gone:
            log.warning("taking back the jobs of %d worker(s) that died", len(gone))
            DBOS.recover_workflows([holder for holder in gone if holder])
        lanes = {s.workflow_id: s.queue_name for s in running if s.executor_id == self._me.id}
        # Twice in a row, because a job has no thread for a moment at its start and at its end.
        earlier, self._threadless = self._threadless, lanes.keys() - set(self._working_on)
        for job_id in earlier & self._threadless:
            log.warning("job %s lost its thread, and is queued again", job_id)
            self._context.jobs.move(job_id, lanes[job_id] or FASTEST_LANE)
            self._threadless.remove(job_id)

    def _drain(self) -> None:
        deadline = time.monotonic() + _RELEASE_S
        while self._fitting and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(*DATABASE_ERRORS):
            DBOS.recover_workflows([self._me.id])
            self._workers.drop(self._me.id)


def _interrupted(request: JobRequest, error: Exception) -> Abandoned:
    log.warning("the database failed job %s: %s", request.id, first_line(error))
    return Abandoned()


def _claim_slot(data_dir: Path, worker_id: str) -> tuple[IO[str], str]:
    """Lock the first free slot of this folder, and return it with the id of its last holder.

    That holder is surely dead, so its jobs need not wait for the heartbeat to time out.
    """
    folder = data_dir / "workers"
    folder.mkdir(exist_ok=True)
    for number in itertools.count():
        slot = (folder / f"{number}.lock").open("a+")
        try:
            fcntl.flock(slot, fcntl.LOCK_EX | fcntl.LOCK_NB)
            break
        except BlockingIOError:
            slot.close()
    slot.seek(0)
    predecessor = slot.read()
    slot.truncate(0)
    slot.write(worker_id)
    slot.flush()
    return slot, predecessor
