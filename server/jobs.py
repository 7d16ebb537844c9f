"""Jobs, as DBOS workflows. Every call here blocks."""

import math
import time
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa
from dbos import DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, WorkflowStatus

from neaf.client.errors import NotFoundError
from neaf.client.schemas import Job, JobPage
from neaf.server.blobs import Blobs
from neaf.server.records import Progress, Record, Ticket

APPLICATION = "neaf"
# DBOS runs a job only on the version that enqueued it, so this changes only if Ticket must.
VERSION = "1"
WORKFLOW = "encode"
PROGRESS_EVENT = "progress"

# Each lane is a queue with one slot on every worker, for fits expected to take up to this many
# seconds. A job therefore waits only behind jobs of its own kind.
LANES = {"short": 10.0, "medium": 300.0, "long": math.inf}


def lane_for(seconds: float) -> str:
    return next(lane for lane, longest_s in LANES.items() if seconds <= longest_s)


class Jobs:
    def __init__(self, engine: sa.Engine, blobs: Blobs, keep_s: float, *, patient: bool) -> None:
        """A patient instance waits out a database outage; the other kind raises."""
        self._blobs, self._keep_s = blobs, keep_s
        self._dbos = DBOSClient(
            system_database_engine=engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            retry_connection_errors=patient,
        )

    def open_lane(self, lane: str, poll_s: float) -> None:
        self._dbos.register_queue(
            lane, worker_concurrency=1, polling_interval_sec=poll_s, application_name=APPLICATION
        )

    def enqueue(self, ticket: Ticket, owner: str, lane: str) -> None:
        """Does nothing if the id is taken."""
        options = EnqueueOptions(
            workflow_name=WORKFLOW,
            queue_name=lane,
            workflow_id=ticket.id,
            app_version=VERSION,
            authenticated_user=owner,
        )
        self._dbos.enqueue(options, ticket.model_dump())

    def find(self, job_id: str) -> Record | None:
        return next(iter(self.find_all([job_id])), None)

    def find_all(self, job_ids: list[str]) -> list[Record]:
        return self._records(workflow_ids=job_ids) if job_ids else []

    def owned(self, job_id: str, owner: str) -> Record:
        record = self.find(job_id) if job_id.isascii() and job_id.isalnum() else None
        if record and record.status.authenticated_user == owner and not record.expired:
            return record
        raise NotFoundError("there is no such job; it may have expired or been deleted")

    def event(self, job_id: str, name: str) -> Any:
        """What the job's worker last published under this name, or None."""
        return self._dbos.get_event(job_id, name, timeout_seconds=0)

    def progress(self, record: Record) -> Progress:
        published = record.status.output
        if published is None and record.status.executor_id:
            published = self.event(record.ticket.id, PROGRESS_EVENT)
        return Progress.model_validate(published or {})

    def show(self, record: Record) -> Job:
        return record.show(self.progress(record))

    def page(self, owner: str, limit: int, cursor: str | None) -> JobPage:
        """DBOS sorts by a coarse time alone, so read on until the last tie is complete."""
        after = tuple(map(int, cursor.split("-"))) if cursor else None
        until = _iso((after[0] + 1) / 1e3) if after else None
        reading = limit + 8
        while True:
            read = self._records(user=owner, end_time=until, sort_desc=True, limit=reading)
            exhausted = len(read) < reading
            found = [
                record
                for record in sorted(read, key=_position, reverse=True)
                if (exhausted or record.status.created_at != read[-1].status.created_at)
                and (after is None or _position(record) < after)
                and not record.expired
            ]
            if exhausted or len(found) > limit:
                break
            reading *= 2
        more = "{}-{}".format(*_position(found[limit - 1])) if len(found) > limit else None
        return JobPage(jobs=[self.show(record) for record in found[:limit]], next=more)

    def unfinished(self) -> list[WorkflowStatus]:
        return self._dbos.list_queued_workflows(load_input=False, load_output=False)

    def expired(self) -> list[Record]:
        old = self._records(completed_before=_iso(max(time.time() - self._keep_s, 0)))
        return [record for record in old if record.expired]

    def move(self, job_id: str, lane: str) -> None:
        """Put a running job back, in another lane."""
        self._dbos.resume_workflow(job_id, queue_name=lane)
        # DBOS resumes even a job that was cancelled a moment ago; hence the mark `cancel` leaves.
        record = self.find(job_id)
        if record and record.status.attributes:
            self._dbos.cancel_workflow(job_id)

    def cancel(self, record: Record) -> None:
        if not record.ended:
            self._dbos.update_workflow_attributes(record.ticket.id, {"cancelled": True})
            self._dbos.cancel_workflow(record.ticket.id)
            self._blobs.delete_folder(record.ticket.work)

    def delete(self, record: Record) -> None:
        """Blobs first: if this is cut short, the record still leads to what is left."""
        self.cancel(record)
        self._blobs.delete_folder(record.ticket.results)
        self._dbos.delete_workflow(record.ticket.id)

    def tidy(self, ticket: Ticket) -> None:
        """Remove what a worker wrote before it learnt that the job was cancelled or deleted."""
        record = self.find(ticket.id)
        if record is None or record.ticket != ticket or record.status.status == "CANCELLED":
            self._blobs.delete_folder(ticket.work)
            self._blobs.delete_folder(ticket.results)

    def _records(self, **filters: Any) -> list[Record]:
        return [
            Record(status, Ticket.model_validate(status.input["args"][0]), self._keep_s)
            for status in self._dbos.list_workflows(name=WORKFLOW, **filters)
            if status.input  # None while the job is being deleted
        ]


def _position(record: Record) -> tuple[int, int]:
    return record.status.created_at or 0, record.ticket.submitted_ns


def _iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
