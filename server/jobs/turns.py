"""Owners take turns in each lane, by start-time fair queueing.

A job's turn is its DBOS priority, so workers take the lowest first. An owner's jobs get successive
turns, and a newcomer starts at the one that is being served.
"""

import sqlalchemy as sa
from dbos import WorkflowStatus

from neaf.server.storage.database import last_turns


class Turns:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine
        self._jobs = sa.table(
            "workflow_status",
            sa.column("workflow_uuid"),
            sa.column("priority"),
            schema="dbos" if engine.dialect.name == "postgresql" else None,
        )

    def take(self, owner: str, lane: str, unfinished: list[WorkflowStatus]) -> int:
        jobs = [job for job in unfinished if job.queue_name == lane]
        running = [job.priority or 1 for job in jobs if job.status == "PENDING"]
        now = max(running) if running else min((job.priority or 1 for job in jobs), default=1)
        own = [job.priority or 1 for job in jobs if job.authenticated_user == owner]
        in_lane = last_turns.c.lane == lane
        mine = in_lane & (last_turns.c.owner == owner)
        with self._engine.begin() as connection:
            # Or two owners who send one job after another would never leave the present turn.
            last = connection.scalar(sa.select(sa.func.max(last_turns.c.turn)).where(mine)) or 0
            turn = max(now, min(last, now) + 1, max(own, default=0) + 1) if jobs else 1
            connection.execute(last_turns.delete().where(mine if jobs else in_lane))
            connection.execute(last_turns.insert().values(lane=lane, owner=owner, turn=turn))
        return turn

    def assign(self, job_id: str, turn: int) -> None:
        """DBOS has no call that changes a priority."""
        job = self._jobs.update().where(self._jobs.c.workflow_uuid == job_id)
        with self._engine.begin() as connection:
            connection.execute(job.values(priority=turn))
