"""Blob folders whose job is just being made or deleted.

Database and blob store share no transaction. So a process takes a lease on a folder before it
changes either, and a lease that has lapsed leads to whatever a crash left behind.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import sqlalchemy as sa

from neaf.server.storage.database import folder_leases, now_s

LEASE_S = 15
_REVOKED = 0  # as `until_s`; a revoked lease is never renewed

_columns = folder_leases.c
_live = _columns.until_s != _REVOKED


class Lease(NamedTuple):
    id: str
    job_id: str
    folder: str


class FolderLeases:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._held: set[str] = set()

    @contextmanager
    def hold(self, job_id: str, folder: str) -> Iterator[Lease]:
        """The lease is renewed inside the block. Unless released, it lapses afterwards."""
        lease = Lease(uuid.uuid4().hex, job_id, folder)
        self._write(folder_leases.insert().values(**lease._asdict(), until_s=now_s + LEASE_S))
        self._held.add(lease.id)
        try:
            yield lease
        finally:
            self._held.remove(lease.id)

    def renew(self) -> None:
        if held := list(self._held):
            mine = folder_leases.update().where(_columns.id.in_(held), _live)
            self._write(mine.values(until_s=now_s + LEASE_S))

    def release(self, lease: Lease) -> bool:
        """False if it was revoked first, and the folder may be gone."""
        return bool(self._write(folder_leases.delete().where(_columns.id == lease.id, _live)))

    def revoke(self, job_id: str | None = None) -> list[Lease]:
        """All the leases of this job, or else those that have lapsed."""
        which = _columns.job_id == job_id if job_id else _columns.until_s < now_s
        with self._engine.connect() as connection:
            if not connection.scalar(sa.select(sa.exists().where(which))):
                return []
        revoking = folder_leases.update().where(which).values(until_s=_REVOKED)
        with self._engine.begin() as connection:
            rows = connection.execute(revoking.returning(*(_columns[n] for n in Lease._fields)))
            return [Lease(*row) for row in rows]

    def forget(self, lease: Lease) -> None:
        self._write(folder_leases.delete().where(_columns.id == lease.id))

    def _write(self, statement: sa.Executable) -> int:
        with self._engine.begin() as connection:
            return connection.execute(statement).rowcount
