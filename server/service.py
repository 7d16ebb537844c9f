"""What the routes share."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends, Request

from neaf.client.errors import BusyError, UnavailableError
from neaf.client.schemas import Job
from neaf.server.blobs import open_blobs
from neaf.server.following import Follower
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
        self._follower = Follower(self.jobs)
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
        async for record, job in self._follower.follow(job_id, owner):
            yield record, job
            if self.closing and not job.ended:
                raise UnavailableError(f"the server is stopping; job {job_id} carries on")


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
