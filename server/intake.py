"""Turns an upload into a job: room in the queue, idempotency, then blob before record."""

import hashlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from neaf.client.errors import BusyError, KeyReusedError
from neaf.server.blobs import Blobs
from neaf.server.jobs import Jobs, lane_for
from neaf.server.records import Record, Ticket
from neaf.server.settings import Settings
from neaf.spec.errors import AudioError
from neaf.spec.options import EncodeOptions

# No fit gets through an upload faster than this, so a large one skips the quicker lanes.
_FASTEST_BYTES_PER_S = 20e6


def job_id_for(owner: str, idempotency_key: str | None) -> str:
    if idempotency_key is None:
        return uuid.uuid4().hex
    return hashlib.sha256(f"{owner} {idempotency_key}".encode()).hexdigest()[:32]


class Intake:
    def __init__(self, settings: Settings, jobs: Jobs, blobs: Blobs) -> None:
        self._settings, self._jobs, self._blobs = settings, jobs, blobs
        self._arriving: list[str] = []  # uploads under way; each holds a place in the queue
        self._lock = threading.Lock()

    @contextmanager
    def place(self, job_id: str) -> Iterator[None]:
        """Entering blocks. It happens before the body is read, so a refusal costs no upload."""
        with self._lock:
            # Read in this order, a job that is just being enqueued is missed by neither.
            arriving = set(self._arriving)
            taken = arriving | {status.workflow_id for status in self._jobs.unfinished()}
            full = len(taken) >= self._settings.max_jobs
            if full and job_id not in taken and self._jobs.find(job_id) is None:
                raise BusyError(f"the queue is full, with {len(taken)} unfinished jobs")
            self._arriving.append(job_id)
        try:
            yield
        finally:
            self._arriving.remove(job_id)

    def accept(self, job_id: str, owner: str, options: EncodeOptions, upload: IO[bytes]) -> Record:
        """Once this returns, the job survives a crash."""
        digest = hashlib.sha256(json.dumps(options.given(), sort_keys=True).encode())
        while piece := upload.read(1 << 20):
            digest.update(piece)
        size = upload.tell()
        if not size:
            raise AudioError("the upload is empty; send audio as the body, or as form field 'file'")
        ticket = Ticket(
            id=job_id,
            submitted_ns=time.time_ns(),
            options=options.given(),
            fingerprint=digest.hexdigest(),
            keep_s=self._settings.keep_s,
            max_fit_s=self._settings.max_fit_s,
        )
        record = self._earlier(job_id) or self._store(ticket, owner, upload, size)
        if record.ticket.fingerprint != ticket.fingerprint:
            raise KeyReusedError("that Idempotency-Key was used for other audio or other options")
        return record

    def _earlier(self, job_id: str) -> Record | None:
        record = self._jobs.find(job_id)
        if record and record.expired:
            self._jobs.delete(record)
            return None
        return record

    def _store(self, ticket: Ticket, owner: str, upload: IO[bytes], size: int) -> Record:
        upload.seek(0)
        try:
            self._blobs.put(ticket.upload, upload)
        except Exception:
            self._blobs.delete_folder(ticket.work)
            raise
        # If this fails the job may still have been made, so the upload is left to the sweep.
        self._jobs.enqueue(ticket, owner, lane_for(size / _FASTEST_BYTES_PER_S))
        record = self._jobs.owned(ticket.id, owner)
        if record.ticket != ticket:  # a twin with the same key got there first
            self._blobs.delete_folder(ticket.work)
        return record
