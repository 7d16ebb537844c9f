"""What travels over HTTP, written once for the server and the SDK."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field, create_model

from neaf.spec.options import DecodeOptions, EncodeOptions
from neaf.spec.report import Report, Weights

JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Gap = tuple[float, float]  # start and end, in seconds

GAPS_HEADER = "Neaf-Gaps"
# Keeps the header within the 4 KiB that proxies allow by default.
MAX_LISTED_GAPS = 100

# With this header and no body, a request asks whether an upload of so many bytes would be taken.
LENGTH_HEADER = "Neaf-Upload-Length"

DEFAULT_LINK_S, MAX_LINK_S = 3600, 7 * 24 * 3600


def _query_schema(options: Any) -> type[BaseModel]:
    declared: dict[str, Any] = {
        field.name: (field.type, field.default) for field in fields(options)
    }
    return create_model(options.__name__, **declared)


EncodeQuery = _query_schema(EncodeOptions)
DecodeQuery = _query_schema(DecodeOptions)


class Problem(BaseModel):
    """An error, as RFC 9457 describes it."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str = Field(description="The cause, in one line.")
    code: str = Field(description="The kind of error; stable between releases.")


class Result(BaseModel):
    size: int = Field(description="Bytes in the bitstream.")
    sha256: str
    duration_s: float
    bitrate: float = Field(description="kbit/s of the whole file.")
    snr: float | None = Field(description="dB, of what it decodes to; null for silence.")
    weights: Weights = Field("fitted", description="Whether its networks were fitted to the clip.")


class Job(BaseModel):
    id: str
    state: JobState
    progress: float = Field(0, description="The share done, from 0 to 1.")
    eta_s: float | None = Field(None, description="Estimated seconds left, while it runs.")
    fit_s: float | None = Field(None, description="Seconds that workers have spent on it.")
    device: str | None = None
    warnings: list[str] = []
    options: dict[str, str | float]
    created_at: datetime
    finished_at: datetime | None = None
    expires_at: datetime | None = Field(None, description="When job and result are deleted.")
    result: Result | None = None
    error: Problem | None = None

    @property
    def ended(self) -> bool:
        return self.state not in ("queued", "running")

    def report(self) -> Report:
        assert self.result and self.device, "only a job that succeeded has a report"
        result = self.result
        return Report(self.device, result.bitrate, result.snr, tuple(self.warnings), result.weights)


class JobPage(BaseModel):
    jobs: list[Job] = Field(description="Newest first.")
    next: str | None = Field(description="The `cursor` of the next page; null on the last.")


class Links(BaseModel):
    """URLs that need no key. They end with their job, if that comes first."""

    audio: str = Field(description="Decoding options may be added to its query.")
    bitstream: str
    events: str
    expires_at: datetime


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    device: str


class ServerInfo(BaseModel):
    version: str
    models: list[str]
    limits: dict[str, int | float]
    workers: list[Worker] = Field(description="Those that are alive.")


def write_gaps(gaps: Sequence[Gap]) -> dict[str, str]:
    """The header for these gaps. Past the limit, the last entry spans all that remain."""
    listed = list(gaps[:MAX_LISTED_GAPS])
    if not listed:
        return {}
    listed[-1] = (listed[-1][0], gaps[-1][1])
    return {GAPS_HEADER: json.dumps([[round(edge, 6) for edge in gap] for gap in listed])}


def read_gaps(headers: Mapping[str, str]) -> list[Gap]:
    return [(start, end) for start, end in json.loads(headers.get(GAPS_HEADER, "[]"))]
