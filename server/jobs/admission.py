"""Turns an upload into a job: room in the queue, idempotency, then blob before record."""

import hashlib
import json
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO

from neaf.server.jobs.lanes import lane_for
from neaf.server.jobs.records import JobRecord, JobRequest
from neaf.server.jobs.store import JobStore
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import Blobs
from neaf.spec.errors import AudioError
from neaf.spec.options import EncodeOptions
from neaf.spec.wire.errors import BusyError, KeyReusedError, UnavailableError

# No fit gets through an upload faster than this, so a large one skips the quicker lanes.
_FASTEST_BYTES_PER_S = 20e6


def job_id_for(owner: str, idempotency_key: str | None) -> str:
    if idempotency_key is None:
        return uuid.uuid4().hex
    return hashlib.sha256(f"{owner} {idempotency_key}".encode()).hexdigest()[:32]


class Admission:
    def __init__(self, settings: ServerSettings, jobs: JobStore, blobs: Blobs) -> None:
        self._settings, self._jobs, self._blobs = settings, jobs, blobs
        self._arriving: list[str] = []  # uploads under way; each holds a place in the queue
        self._lock = threading.Lock()

    @contextmanager
    def reserve(self, job_id: str) -> Iterator[None]:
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

    def accept(
        self, job_id: str, owner: str, options: EncodeOptions, upload: IO[bytes]
    ) -> JobRecord:
        """Once this returns, the job survives a crash."""
        digest = hashlib.sha256(json.dumps(options.given(), sort_keys=True).encode())
        while piece := upload.read(1 << 20):
            digest.update(piece)
        size = upload.tell()
        if not size:
            raise AudioError("the upload is empty; send audio as the body, or as form field 'file'")
        request = JobRequest(
            id=job_id,
            submitted_ns=time.time_ns(),
            options=options.given(),
            fingerprint=digest.hexdigest(),
            keep_s=self._settings.keep_s,
            max_fit_s=self._settings.max_fit_s,
        )
        record = self._earlier(job_id) or self._store(request, owner, upload, size)
        if record.request.fingerprint != request.fingerprint:
            raise KeyReusedError("that Idempotency-Key was used for other audio or other options")
        return record

    def _earlier(self, job_id: str) -> JobRecord | None:
        record = self._jobs.find(job_id)
        if record and record.expired:
            self._jobs.delete(record)
            return None
        return record

    def _store(self, request: JobRequest, owner: str, upload: IO[bytes], size: int) -> JobRecord:
        upload.seek(0)
        with self._jobs.leases.hold(request.id, request.folder) as lease:
            try:
                self._blobs.put(request.upload, upload)
            except Exception:
                self._blobs.delete_folder(request.work)
                raise
            # If this fails the job may still have been made, so the upload is left to its lease.
            self._jobs.enqueue(request, owner, lane_for(size / _FASTEST_BYTES_PER_S))
            record = self._jobs.owned(request.id, owner)
            if record.request != request:  # a concurrent request with the same key was first
                self._blobs.delete_folder(request.work)
            if not self._jobs.leases.release(lease) and record.request == request:
                self._jobs.delete(record)
                raise UnavailableError("the upload was dropped while it was stored; send it again")
        return record
