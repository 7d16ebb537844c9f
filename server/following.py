"""Following jobs as they change, at a cost that does not grow with the number that wait."""

import asyncio
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool

from neaf.client.schemas import Job
from neaf.server.jobs import Jobs
from neaf.server.records import Record

# A pause is a twentieth of the time that the job has spent in its state, within these bounds.
_SHORTEST_PAUSE_S, _LONGEST_PAUSE_S = 0.02, 0.4
_QUEUE_FRESH_S = 0.05


class Follower:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._queued: set[str] = set()
        self._read_s = 0.0
        self._reading = asyncio.Lock()

    async def follow(self, job_id: str, owner: str) -> AsyncIterator[tuple[Record, Job]]:
        """The job, again and again, until it has ended."""

        def look() -> tuple[Record, Job]:
            record = self._jobs.owned(job_id, owner)
            return record, self._jobs.show(record)

        state, since_s = None, 0.0
        while True:
            if state != "queued" or not await self._is_queued(job_id):
                record, job = await run_in_threadpool(look)
            if job.state != state:
                state, since_s = job.state, time.monotonic()
            yield record, job
            if job.ended:
                return
            pause_s = (time.monotonic() - since_s) / 20
            await asyncio.sleep(min(max(pause_s, _SHORTEST_PAUSE_S), _LONGEST_PAUSE_S))

    async def _is_queued(self, job_id: str) -> bool:
        """Few jobs run at once but many may wait, so those share one query."""
        async with self._reading:
            if time.monotonic() - self._read_s > _QUEUE_FRESH_S:
                self._queued = set()  # if the query fails, the others find out for themselves
                try:
                    unfinished = await run_in_threadpool(self._jobs.unfinished)
                finally:
                    self._read_s = time.monotonic()
                self._queued = {s.workflow_id for s in unfinished if s.status == "ENQUEUED"}
        return job_id in self._queued
