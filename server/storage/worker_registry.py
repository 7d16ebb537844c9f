"""Which workers are alive, by their heartbeats."""

import sqlalchemy as sa

from neaf.server.storage.database import now_s, workers
from neaf.spec.wire.schemas import Worker


class WorkerRegistry:
    def __init__(self, engine: sa.Engine, timeout_s: float) -> None:
        self._engine = engine
        self._silent = workers.c.seen_s < now_s - timeout_s

    def heartbeat(self, worker: Worker) -> None:
        """Also lets a worker that was wrongly dropped back in."""
        refresh = workers.update().where(workers.c.id == worker.id).values(seen_s=now_s)
        with self._engine.begin() as connection:
            if not connection.execute(refresh).rowcount:
                connection.execute(workers.insert().values(**worker.model_dump(), seen_s=now_s))

    def alive(self) -> list[Worker]:
        return self._select(~self._silent)

    def listed(self) -> list[Worker]:
        """Alive, or silent and not yet dropped."""
        return self._select(sa.true())

    def drop(self, worker_id: str) -> None:
        self._delete(workers.c.id == worker_id)

    def drop_silent(self) -> None:
        self._delete(self._silent)

    def _select(self, condition: sa.ColumnElement[bool]) -> list[Worker]:
        with self._engine.connect() as connection:
            rows = connection.execute(workers.select().where(condition).order_by(workers.c.id))
            return [Worker.model_validate(dict(row)) for row in rows.mappings()]

    def _delete(self, condition: sa.ColumnElement[bool]) -> None:
        with self._engine.begin() as connection:
            connection.execute(workers.delete().where(condition))
