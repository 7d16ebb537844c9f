"""What the routes share."""

from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends, Request
from starlette.concurrency import run_in_threadpool

from neaf.server.api.connections import connection_limit
from neaf.server.api.decoders import Decoders
from neaf.server.api.links import LinkedJob, LinkSigner
from neaf.server.api.owners import Owners
from neaf.server.jobs.admission import Admission
from neaf.server.jobs.records import JobRecord
from neaf.server.jobs.shares import has_place
from neaf.server.jobs.store import NO_SUCH_JOB, JobStore
from neaf.server.jobs.watcher import JobWatcher
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import open_blobs
from neaf.server.storage.worker_registry import WorkerRegistry
from neaf.spec.wire.errors import BusyError, NotFoundError, UnavailableError
from neaf.spec.wire.schemas import Job


class Service:
    def __init__(self, settings: ServerSettings, engine: sa.Engine, owners: Owners) -> None:
        self.settings, self.owners = settings, owners
        self.signer = LinkSigner(engine)
        self.blobs = open_blobs(settings)
        self.jobs = JobStore(engine, self.blobs, settings, retry=False, renamed=owners.named)
        self.admission = Admission(settings, self.jobs, self.blobs)
        self.workers = WorkerRegistry(engine, settings.worker_timeout_s)
        self._watcher = JobWatcher(self.jobs)
        self.warm = False
        self.closing = False
        self.decoders = Decoders(settings, len(set(owners.valid.values())))
        self._requests: list[str] = []  # the owner of each that is open

    @contextmanager
    def request_slot(self, owner: str) -> Iterator[None]:
        """So that one owner's event streams cannot take all connections."""
        if not has_place(owner, self._requests, connection_limit() // 2):
            raise BusyError(f"{len(self._requests)} requests are open")
        self._requests.append(owner)
        try:
            yield
        finally:
            self._requests.remove(owner)

    def linked_owner(self, link: LinkedJob) -> str:
        record = self.jobs.find(link.id)
        if record is None or record.request.submitted_ns != link.submitted_ns:
            raise NotFoundError(NO_SUCH_JOB)
        return self.jobs.owner_of(record.status)

    async def watch(self, job_id: str, owner: str) -> AsyncIterator[tuple[JobRecord, Job]]:
        async for record, job in self._watcher.watch(job_id, owner):
            yield record, job
            if self.closing and not job.ended:
                raise UnavailableError(f"the server is stopping; job {job_id} carries on")


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]


async def _owner(request: Request, service: ServiceDep) -> AsyncIterator[str]:
    if link := getattr(request.state, "link", None):
        request.state.owner = await run_in_threadpool(service.linked_owner, link)
    with service.request_slot(request.state.owner):
        yield request.state.owner


Owner = Annotated[str, Depends(_owner)]


def _owned(job_id: str, service: ServiceDep, owner: Owner) -> JobRecord:
    return service.jobs.owned(job_id, owner)


OwnedJob = Annotated[JobRecord, Depends(_owned)]
