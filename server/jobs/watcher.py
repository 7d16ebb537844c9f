"""Watching jobs as they change, at a cost that does not grow with the number that wait."""

import asyncio
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool

from neaf.server.jobs.records import JobRecord
from neaf.server.jobs.store import JobStore
from neaf.spec.wire.schemas import Job

# Adds half of itself to a job's latency. A shorter one takes CPU time from workers on this host.
_PAUSE_S = 0.08
_PROGRESS_S = 0.4  # between readings of a running job's progress


class JobWatcher:
    def __init__(self, jobs: JobStore) -> None:
        self._jobs = jobs
        self._poll: asyncio.Task[dict[str, str]] | None = None

    async def watch(self, job_id: str, owner: str) -> AsyncIterator[tuple[JobRecord, Job]]:
        """The job, again and again, until it has ended."""

        def look() -> tuple[JobRecord, Job]:
            record = self._jobs.owned(job_id, owner)
            return record, self._jobs.show(record)

        while True:
            record, job = await run_in_threadpool(look)
            yield record, job
            if job.ended:
                return
            due_s = time.monotonic() + _PROGRESS_S
            while (await self._next_poll()).get(job_id) == record.status.status:
                if time.monotonic() > due_s:
                    if job.state == "running":
                        break
                    due_s += _PROGRESS_S
                    yield record, job

    async def _next_poll(self) -> dict[str, str]:
        """The status of every unfinished job, after a pause. All watchers share one query."""

        async def read() -> dict[str, str]:
            await asyncio.sleep(_PAUSE_S)
            return {s.workflow_id: s.status for s in await run_in_threadpool(self._jobs.unfinished)}

        if self._poll is None or self._poll.done():
            self._poll = asyncio.create_task(read())
        return await asyncio.shield(self._poll)
