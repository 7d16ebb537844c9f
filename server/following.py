"""Following jobs as they change, at a cost that does not grow with the number that wait."""

import asyncio
import time
from collections.abc import AsyncIterator

from starlette.concurrency import run_in_threadpool

from neaf.client.schemas import Job
from neaf.server.jobs import Jobs
from neaf.server.records import Record

# Adds half of itself to a job's latency. A shorter one takes CPU time from workers on this host.
_PAUSE_S = 0.08
_PROGRESS_S = 0.4  # between readings of a running job's progress


class Follower:
    def __init__(self, jobs: Jobs) -> None:
        self._jobs = jobs
        self._round: asyncio.Task[dict[str, str]] | None = None

    async def follow(self, job_id: str, owner: str) -> AsyncIterator[tuple[Record, Job]]:
        """The job, again and again, until it has ended."""

        def look() -> tuple[Record, Job]:
            record = self._jobs.owned(job_id, owner)
            return record, self._jobs.show(record)

        while True:
            record, job = await run_in_threadpool(look)
            yield record, job
            if job.ended:
                return
            due_s = time.monotonic() + _PROGRESS_S
            while (await self._next_round()).get(job_id) == record.status.status:
                if time.monotonic() > due_s:
                    if job.state == "running":
                        break
                    due_s += _PROGRESS_S
                    yield record, job

    async def _next_round(self) -> dict[str, str]:
        """The status of every unfinished job, after a pause. All followers share one query."""

        async def read() -> dict[str, str]:
            await asyncio.sleep(_PAUSE_S)
            return {s.workflow_id: s.status for s in await run_in_threadpool(self._jobs.unfinished)}

        if self._round is None or self._round.done():
            self._round = asyncio.create_task(read())
        return await asyncio.shield(self._round)
