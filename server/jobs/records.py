"""What the database holds about a job, and how that looks from outside."""

import time
from dataclasses import dataclass
from datetime import UTC, datetime

from dbos import WorkflowStatus
from pydantic import BaseModel

from neaf.spec.wire.errors import NotReadyError, ServiceError, to_problem
from neaf.spec.wire.schemas import Job, JobState, Problem, Result

WORK, RESULTS = "work", "results"

_STATES: dict[str, JobState] = {
    "ENQUEUED": "queued",
    "PENDING": "running",
    "CANCELLED": "cancelled",
}


class JobRequest(BaseModel):
    """A request, as the API accepted it: the input of the job's workflow."""

    id: str
    submitted_ns: int
    options: dict[str, str | float]
    fingerprint: str  # of the upload and the options
    keep_s: float
    max_fit_s: float

    @property
    def folder(self) -> str:
        """Has the time in it, because an idempotency key gives a deleted job's id to a new one."""
        return f"{self.id}.{self.submitted_ns}"

    @property
    def work(self) -> str:
        return f"{WORK}/{self.folder}"

    @property
    def upload(self) -> str:
        return f"{self.work}/upload"

    def checkpoint(self, sha256: str) -> str:
        return f"{self.work}/checkpoints/{sha256}"

    @property
    def results(self) -> str:
        return f"{RESULTS}/{self.folder}"

    def bitstream(self, result: Result) -> str:
        """Named by content, so that a worker wrongly taken for dead overwrites nothing."""
        return f"{self.results}/{result.sha256}.safetensors"


class JobProgress(BaseModel):
    """What a worker publishes as it goes, and with a result or an error, the workflow's output."""

    progress: float = 0
    eta_s: float | None = None
    device: str | None = None
    warnings: list[str] = []
    fit_s: float | None = None
    finished_s: float | None = None
    tries: int = 0  # begun since the last checkpoint, and not handed back in good order
    result: Result | None = None
    error: Problem | None = None


def statuses_of(state: JobState) -> list[str]:
    """DBOS's statuses that a job in this state may have."""
    exact = [status for status, its_state in _STATES.items() if its_state == state]
    return exact or ["SUCCESS", "ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


@dataclass(frozen=True)
class JobRecord:
    status: WorkflowStatus
    request: JobRequest
    keep_s: float

    @property
    def ended(self) -> bool:
        return self.status.status not in ("ENQUEUED", "PENDING")

    @property
    def state(self) -> JobState:
        succeeded = (self.status.output or {}).get("result")
        return _STATES.get(self.status.status, "succeeded" if succeeded else "failed")

    @property
    def finished_s(self) -> float | None:
        if not self.ended or self.status.completed_at is None:
            return None
        # An old SQLite counts in whole seconds, so the worker's own note is better.
        noted_s: float | None = (self.status.output or {}).get("finished_s")
        return max(noted_s or self.status.completed_at / 1e3, self.request.submitted_ns / 1e9)

    @property
    def expires_s(self) -> float | None:
        """A server restarted with a shorter setting still keeps what it promised."""
        return self.finished_s and self.finished_s + max(self.keep_s, self.request.keep_s)

    @property
    def expired(self) -> bool:
        return self.expires_s is not None and self.expires_s <= time.time()

    def show(self, progress: JobProgress) -> Job:
        state, error = self.state, progress.error
        if state == "failed" and error is None:
            error = to_problem(ServiceError("the worker failed; its log has the cause"))
        return Job(
            id=self.request.id,
            state=state,
            progress=progress.progress,
            eta_s=progress.eta_s if state == "running" else None,
            fit_s=progress.fit_s,
            device=progress.device,
            warnings=progress.warnings,
            options=self.request.options,
            created_at=datetime.fromtimestamp(self.request.submitted_ns / 1e9, UTC),
            finished_at=_moment(self.finished_s),
            expires_at=_moment(self.expires_s),
            result=progress.result,
            error=error,
        )


def result_of(job: Job) -> Result:
    if job.result is None:
        cause = f": {job.error.detail}" if job.error else ""
        raise NotReadyError(f"there is no bitstream, as the job's state is {job.state}{cause}")
    return job.result


def _moment(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
