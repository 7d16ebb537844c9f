"""The worker process: takes jobs from the lanes, and takes over those of workers that died."""

import fcntl
import itertools
import json
import logging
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
from sqlalchemy.exc import SQLAlchemyError

from neaf.client.errors import to_problem
from neaf.client.schemas import Worker
from neaf.codec import resolve_device, warm_up
from neaf.server.attempt import Abandoned, Attempt, Workshop
from neaf.server.blobs import StorageError, open_blobs
from neaf.server.database import open_database
from neaf.server.jobs import APPLICATION, LANES, VERSION, WORKFLOW, Jobs
from neaf.server.records import Ticket
from neaf.server.roster import Roster
from neaf.server.settings import Settings
from neaf.server.supervisor import READY
from neaf.spec.errors import NeafError

log = logging.getLogger("neaf.worker")

_BEAT_S = 1.0
_HAND_BACK_S = 5.0  # how long a stopping worker waits for its fits to pause


def _poll_s(lane: str) -> float:
    """Part of every job's latency, and a cost while idle."""
    return 0.04 if lane == next(iter(LANES)) else 0.25


class WorkerProcess:
    def __init__(self, settings: Settings) -> None:
        device = resolve_device(settings.device)
        settings.prepare_process()
        self._settings = settings
        self._engine = open_database(settings)
        self._roster = Roster(self._engine, settings.worker_timeout_s)
        self._me = Worker(
            id=uuid.uuid4().hex, host=socket.gethostname(), pid=os.getpid(), device=device
        )
        self._slot, predecessor = _claim_slot(settings.data_dir, self._me.id)
        self._roster.drop(predecessor)
        blobs = open_blobs(settings)
        jobs = Jobs(self._engine, blobs, settings.keep_s, patient=True)
        self._stopping = threading.Event()
        self._workshop = Workshop(jobs, blobs, device, self._stopping, self._park)
        self._fitting: set[int] = set()  # threads
        self._torch_threads = torch.get_num_threads()

    def run(self, on_ready: Callable[[], None] = lambda: None) -> NoReturn:
        """Work until SIGTERM or SIGINT, then hand back what is unfinished."""
        warm_up()
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: self._stopping.set())
        self._roster.beat(self._me)
        self._launch()
        log.info("worker %s is ready on %s", self._me.id, self._me.device)
        on_ready()
        threading.Thread(target=self._keep_watch, daemon=True).start()
        while not self._stopping.is_set():  # not wait(), whose lock the handler would need
            time.sleep(0.1)
        # On a thread, because with the database down it would wait for ever.
        leaving = threading.Thread(target=self._leave, daemon=True)
        leaving.start()
        leaving.join(_HAND_BACK_S + 3)
        sys.stderr.flush()
        os._exit(0)  # an orderly exit would wait for the parked threads

    def _launch(self) -> None:
        DBOS(
            config=DBOSConfig(
                name=APPLICATION,
                application_version=VERSION,
                executor_id=self._me.id,
                system_database_url=str(self._engine.url),
                system_database_engine=self._engine,
                serializer=DBOSPortableJSONSerializer(),
                run_migrations=False,
                log_level="WARNING",
            )
        )

        # DBOS's own limit would count deploys as crashes; Attempt keeps the count instead.
        @DBOS.workflow(name=WORKFLOW, max_recovery_attempts=None)
        def encode(given: dict[str, Any]) -> dict[str, Any]:
            ticket = Ticket.model_validate(given)
            outcome = DBOS.run_step({"name": "fit"}, self._fit, ticket)
            with suppress(StorageError):  # the sweep will try again
                self._workshop.blobs.delete_folder(ticket.work)
            return outcome

        for lane in LANES:
            self._workshop.jobs.open_lane(lane, _poll_s(lane))
        DBOS.launch()

    def _fit(self, ticket: Ticket) -> dict[str, Any]:
        self._fitting.add(threading.get_ident())
        # A new thread would keep whatever count another lane's fit has set for the moment.
        torch.set_num_threads(self._torch_threads)
        try:
            record = self._workshop.jobs.find(ticket.id)
            if record is None or record.ticket != ticket:
                raise Abandoned
            return Attempt(self._workshop, record).run().model_dump()
        except Abandoned:
            with suppress(StorageError, SQLAlchemyError):
                self._workshop.jobs.tidy(ticket)
            raise
        finally:
            self._fitting.discard(threading.get_ident())

    def _park(self) -> NoReturn:
        self._fitting.discard(threading.get_ident())
        while True:
            time.sleep(60)

    def _keep_watch(self) -> None:
        contact_since = last_beat = time.monotonic()
        while not self._stopping.is_set():
            try:
                self._roster.beat(self._me)
                now = time.monotonic()
                # After an outage every heartbeat is old, and the others need time to come back.
                if now - last_beat > self._settings.worker_timeout_s / 2:
                    contact_since = now
                last_beat = now
                if now - contact_since > self._settings.worker_timeout_s / 2:
                    self._roster.drop_silent()
                self._adopt_orphans()
            except SQLAlchemyError as error:
                log.warning("no heartbeat: %s", str(error).splitlines()[0])
            time.sleep(_BEAT_S)

    def _adopt_orphans(self) -> None:
        # In this order: a worker is listed before it takes its first job.
        holders = {s.executor_id for s in self._workshop.jobs.unfinished() if s.status == "PENDING"}
        gone = holders - {worker.id for worker in self._roster.listed()}
        if gone:
            log.warning("taking back the jobs of %d worker(s) that died", len(gone))
            DBOS.recover_workflows([holder for holder in gone if holder])

    def _leave(self) -> None:
        deadline = time.monotonic() + _HAND_BACK_S
        while self._fitting and time.monotonic() < deadline:
            time.sleep(0.05)
        with suppress(SQLAlchemyError):
            DBOS.recover_workflows([self._me.id])
            self._roster.drop(self._me.id)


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


def _work_for_parent() -> None:
    """The worker of `neaf serve`. Settings come on standard input, which closes when it dies."""

    def follow_parent() -> None:
        os.read(sys.stdin.fileno(), 1)
        os.kill(os.getpid(), signal.SIGTERM)

    settings = Settings(**json.loads(sys.stdin.readline()))
    threading.Thread(target=follow_parent, daemon=True).start()
    try:
        WorkerProcess(settings).run(lambda: print(READY, flush=True))
    except NeafError as error:
        print(to_problem(error).model_dump_json())
        sys.exit(1)


if __name__ == "__main__":
    _work_for_parent()
