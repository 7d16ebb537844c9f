"""The jobs, as DBOS workflows. Every call here blocks."""

import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus
from dbos import error as dbos_error

from neaf.server.jobs.lanes import LANES, poll_s
from neaf.server.jobs.records import RESULTS, WORK, JobProgress, JobRecord, JobRequest, statuses_of
from neaf.server.jobs.turns import Turns
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import Blobs
from neaf.server.storage.leases import FolderLeases
from neaf.spec.wire.errors import NotFoundError
from neaf.spec.wire.schemas import Job, JobPage, JobState

APPLICATION = "neaf"
# DBOS runs a job only on the version that enqueued it, so this changes only if JobRequest must.
WORKFLOW_VERSION = "1"
WORKFLOW_NAME = "encode"
PROGRESS_EVENT = "progress"
NO_SUCH_JOB = "there is no such job; it may have expired or been deleted"


class JobStore:
    def __init__(
        self,
        engine: sa.Engine,
        blobs: Blobs,
        settings: ServerSettings,
        *,
        retry: bool,
        renamed: Mapping[str, str] | None = None,
    ) -> None:
        """With `retry`, a call waits out a database outage; without, it raises. `renamed` leads
        from the owner that a job was stored under to the one that it has now."""
        self._blobs, self._keep_s, self._renamed = blobs, settings.keep_s, renamed or {}
        self._turns, self._taking_turn = Turns(engine), threading.Lock()
        self.leases = FolderLeases(engine)
        self._dbos = DBOSClient(
            system_database_engine=engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=retry,
            observability_query_timeout_sec=settings.query_timeout_s,
        )

    def register_lanes(self) -> None:
        for lane in LANES:
            self._dbos.register_queue(
                lane,
                worker_concurrency=1,
                polling_interval_sec=poll_s(lane),
                application_name=APPLICATION,
            )

    def enqueue(self, request: JobRequest, owner: str, lane: str) -> None:
        """Does nothing if the id is taken."""
        options = EnqueueOptions(
            workflow_name=WORKFLOW_NAME,
            queue_name=lane,
            workflow_id=request.id,
            app_version=WORKFLOW_VERSION,
            authenticated_user=owner,
        )
        with self._taking_turn:
            options["priority"] = self._turns.take(owner, lane, self.unfinished())
            self._dbos.enqueue(options, request.model_dump())

    def owner_of(self, status: WorkflowStatus) -> str:
        stored = status.authenticated_user or ""
        return self._renamed.get(stored, stored)

    def former_ids(self, owner: str) -> list[str]:
        return [stored for stored, present in self._renamed.items() if present == owner]

    def find(self, job_id: str) -> JobRecord | None:
        return next(iter(self.find_all([job_id])), None)

    def find_all(self, job_ids: list[str]) -> list[JobRecord]:
        return self._records(workflow_ids=job_ids) if job_ids else []

    def owned(self, job_id: str, owner: str) -> JobRecord:
        record = self.find(job_id) if job_id.isascii() and job_id.isalnum() else None
        if record and self.owner_of(record.status) == owner and not record.expired:
            return record
        raise NotFoundError(NO_SUCH_JOB)

    def event(self, job_id: str, name: str) -> Any:
        """What the job's worker last published under this name, or None."""
        return self._dbos.get_event(job_id, name, timeout_seconds=0)

    def progress(self, record: JobRecord) -> JobProgress:
        published = record.status.output
        if published is None and record.status.executor_id:
            published = self.event(record.request.id, PROGRESS_EVENT)
        return JobProgress.model_validate(published or {})

    def show(self, record: JobRecord) -> Job:
        return record.show(self.progress(record))

    def page(self, owner: str, limit: int, cursor: str | None, state: JobState | None) -> JobPage:
        """DBOS sorts by a coarse time alone, so read on until the last tie is complete."""
        after = tuple(map(int, cursor.split("-"))) if cursor else None
        until = _iso((after[0] + 1) / 1e3) if after else None
        reading = limit + 8
        which = {"user": [owner, *self.former_ids(owner)], "status": state and statuses_of(state)}
        while True:
            read = self._records(**which, end_time=until, sort_desc=True, limit=reading)
            exhausted = len(read) < reading
            found = [
                record
                for record in sorted(read, key=_position, reverse=True)
                if (exhausted or record.status.created_at != read[-1].status.created_at)
                and (after is None or _position(record) < after)
                and not record.expired
                and state in (None, record.state)
            ]
            if exhausted or len(found) > limit:
                break
            reading *= 2
        more = "{}-{}".format(*_position(found[limit - 1])) if len(found) > limit else None
        return JobPage(jobs=[self.show(record) for record in found[:limit]], next=more)

    def unfinished(self) -> list[WorkflowStatus]:
        return self._dbos.list_queued_workflows(load_input=False, load_output=False)

    def expired(self) -> list[JobRecord]:
        old = self._records(completed_before=_iso(max(time.time() - self._keep_s, 0)))
        return [record for record in old if record.expired]

    def move(self, job_id: str, lane: str) -> None:
        """Put a running job back in the queue, in this lane."""
        unfinished = self.unfinished()
        for job in unfinished:
            if job.workflow_id == job_id and job.queue_name != lane:
                self._turns.assign(job_id, self._turns.take(self.owner_of(job), lane, unfinished))
        self._dbos.resume_workflow(job_id, queue_name=lane)
        # DBOS resumes even a job that was cancelled a moment ago; hence the mark `cancel` leaves.
        record = self.find(job_id)
        if record and record.status.attributes:
            self._dbos.cancel_workflow(job_id)

    def cancel(self, record: JobRecord) -> None:
        if not record.ended:
            with suppress(dbos_error.DBOSNonExistentWorkflowError):  # deleted meanwhile
                self._dbos.update_workflow_attributes(record.request.id, {"cancelled": True})
            self._dbos.cancel_workflow(record.request.id)
            self._blobs.delete_folder(record.request.work)

    def delete(self, record: JobRecord) -> None:
        """The record goes first, so that no job is ever seen without its blobs."""
        with self.leases.hold(record.request.id, record.request.folder):
            self._dbos.cancel_workflow(record.request.id)
            self._dbos.delete_workflow(record.request.id)
        self.delete_jobless(record.request.id)

    def delete_jobless(self, job_id: str | None = None) -> None:
        """Delete leased folders that no job has: all with this id, or else those that lapsed."""
        for lease in self.leases.revoke(job_id):
            record = self.find(lease.job_id)
            if record is None or record.request.folder != lease.folder:
                self._delete_blobs(lease.folder)
            self.leases.forget(lease)

    def delete_leftovers(self, request: JobRequest) -> None:
        """Remove what a worker wrote before it learnt that the job was cancelled or deleted."""
        record = self.find(request.id)
        if record is None or record.request != request or record.status.status == "CANCELLED":
            self._delete_blobs(request.folder)

    def _delete_blobs(self, folder: str) -> None:
        for prefix in WORK, RESULTS:
            self._blobs.delete_folder(f"{prefix}/{folder}")

    def _records(self, **filters: Any) -> list[JobRecord]:
        return [
            JobRecord(status, JobRequest.model_validate(status.input["args"][0]), self._keep_s)
            for status in self._dbos.list_workflows(name=WORKFLOW_NAME, **filters)
            if status.input  # None while the job is being deleted
        ]


def _position(record: JobRecord) -> tuple[int, int]:
    return record.status.created_at or 0, record.request.submitted_ns


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
