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
from neaf.server.jobs.shares import has_place
from neaf.server.jobs.store import JobStore
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import Blobs
from neaf.spec.errors import AudioError
from neaf.spec.options import EncodeOptions
from neaf.spec.wire.errors import BusyError, KeyReusedError, UnavailableError

# No fit gets through an upload faster than this, so a large one skips the quicker lanes.
_FASTEST_BYTES_PER_S = 20e6
_UPLOADS_PER_JOB = 2  # a retry may arrive while its first try still hangs


class Admission:
    def __init__(self, settings: ServerSettings, jobs: JobStore, blobs: Blobs) -> None:
        self._settings, self._jobs, self._blobs = settings, jobs, blobs
        # Job and owner of the uploads under way; each holds a place in the queue.
        self._arriving: list[tuple[str, str]] = []
        self._lock = threading.Lock()

    def job_id_for(self, owner: str, idempotency_key: str | None) -> str:
        if idempotency_key is None:
            return uuid.uuid4().hex
        present, *former = (
            hashlib.sha256(f"{each} {idempotency_key}".encode()).hexdigest()[:32]
            for each in (owner, *self._jobs.former_ids(owner))
        )
        return next((record.request.id for record in self._jobs.find_all(former)), present)

    @contextmanager
    def reserve(self, job_id: str, owner: str) -> Iterator[None]:
        """Entering blocks. It happens before the body is read, so a refusal costs no upload."""
        limit = self._settings.max_jobs
        with self._lock:
            # Read in this order, a job that is just being enqueued is missed by neither.
            arriving = list(self._arriving)
            taken = dict(arriving)
            taken |= {job.workflow_id: self._jobs.owner_of(job) for job in self._jobs.unfinished()}
            full = not has_place(owner, taken.values(), limit)
            if full and job_id not in taken and self._jobs.find(job_id) is None:
                raise BusyError(f"the queue is full, with {len(taken)} unfinished jobs")
            # A repeated request needs no new place in the queue, but its upload is spooled too.
            if not has_place(owner, [each for _, each in arriving], _UPLOADS_PER_JOB * limit):
                raise BusyError(f"{len(arriving)} uploads are under way")
            self._arriving.append((job_id, owner))
        try:
            yield
        finally:
            self._arriving.remove((job_id, owner))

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
