"""What the routes share."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends, Request

from neaf.server.jobs.admission import Admission
from neaf.server.jobs.records import JobRecord
from neaf.server.jobs.store import JobStore
from neaf.server.jobs.watcher import JobWatcher
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import open_blobs
from neaf.server.storage.worker_registry import WorkerRegistry
from neaf.spec.wire.errors import BusyError, UnavailableError
from neaf.spec.wire.schemas import Job


class Service:
    def __init__(self, settings: ServerSettings, engine: sa.Engine) -> None:
        self.settings = settings
        self.blobs = open_blobs(settings)
        self.jobs = JobStore(engine, self.blobs, settings.keep_s, retry=False)
        self.admission = Admission(settings, self.jobs, self.blobs)
        self.workers = WorkerRegistry(engine, settings.worker_timeout_s)
        self._watcher = JobWatcher(self.jobs)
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

    async def watch(self, job_id: str, owner: str) -> AsyncIterator[tuple[JobRecord, Job]]:
        async for record, job in self._watcher.watch(job_id, owner):
            yield record, job
            if self.closing and not job.ended:
                raise UnavailableError(f"the server is stopping; job {job_id} carries on")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _owner(request: Request) -> str:
    owner: str = request.state.owner
    return owner


ServiceDep = Annotated[Service, Depends(_service)]
Owner = Annotated[str, Depends(_owner)]


def _owned(job_id: str, service: ServiceDep, owner: Owner) -> JobRecord:
    return service.jobs.owned(job_id, owner)


OwnedJob = Annotated[JobRecord, Depends(_owned)]
