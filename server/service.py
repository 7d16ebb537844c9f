"""What the routes share."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from neaf.client.errors import BusyError, UnavailableError
from neaf.client.schemas import Job
from neaf.server.blobs import open_blobs
from neaf.server.intake import Intake
from neaf.server.jobs import Jobs
from neaf.server.records import Record
from neaf.server.roster import Roster
from neaf.server.settings import Settings


class Service:
    def __init__(self, settings: Settings, engine: sa.Engine) -> None:
        self.settings = settings
        self.blobs = open_blobs(settings)
        self.jobs = Jobs(engine, self.blobs, settings.keep_s, patient=False)
        self.intake = Intake(settings, self.jobs, self.blobs)
        self.roster = Roster(engine, settings.worker_timeout_s)
        self.warm = False
        self.closing = False
        self.decodes = 0

    @contextmanager
    def decode_slot(self) -> Iterator[None]:
        if self.decodes >= self.settings.max_decodes:
            raise BusyError(f"all {self.settings.max_decodes} decoders are busy")
        self.decodes += 1
        try:
            yield
        finally:
            self.decodes -= 1

    async def follow(self, job_id: str, owner: str) -> AsyncIterator[tuple[Record, Job]]:
        """The job, again and again, until it has ended. The pauses grow with the wait, so they
        add at most a twentieth to it."""

        def look() -> tuple[Record, Job]:
            record = self.jobs.owned(job_id, owner)
            return record, self.jobs.show(record)

        began_s = time.monotonic()
        while True:
            record, job = await run_in_threadpool(look)
            yield record, job
            if job.ended:
                return
            if self.closing:
                raise UnavailableError(f"the server is stopping; job {job_id} carries on")
            await asyncio.sleep(min(max((time.monotonic() - began_s) / 20, 0.03), 0.5))


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _owner(request: Request) -> str:
    owner: str = request.state.owner
    return owner


TheService = Annotated[Service, Depends(_service)]
Owner = Annotated[str, Depends(_owner)]


def _owned(job_id: str, service: TheService, owner: Owner) -> Record:
    return service.jobs.owned(job_id, owner)


OwnedJob = Annotated[Record, Depends(_owned)]
