"""POST /v1/encode, and the jobs that it makes."""

import json
import math
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress
from typing import Annotated, Any

from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from neaf.server.api.downloads import Download
from neaf.server.api.problems import problem_response
from neaf.server.api.ranges import RequestConditions, length_headers
from neaf.server.api.service import OwnedJob, Owner, Service, ServiceDep
from neaf.server.api.uploads import FILE_BODY, receive_file
from neaf.server.jobs.records import JobRecord, result_of
from neaf.server.storage.database import DATABASE_ERRORS
from neaf.spec.options import EncodeOptions
from neaf.spec.wire.errors import JobCancelledError, ServiceError
from neaf.spec.wire.schemas import (
    DEFAULT_LINK_S,
    MAX_LINK_S,
    EncodeQuery,
    Job,
    JobPage,
    JobState,
    Links,
    Result,
)

router = APIRouter(prefix="/v1", tags=["jobs"])

_OCTETS = "application/octet-stream"
_BITSTREAM: dict[str, Any] = {"description": "The bitstream.", "content": {_OCTETS: {}}}
_PING_S = 10  # keeps proxies and clients from closing a quiet event stream


@router.post(
    "/encode",
    response_class=Response,
    responses={200: _BITSTREAM, 202: {"description": "The job.", "model": Job}},
    openapi_extra=FILE_BODY,
)
async def encode(
    request: Request,
    service: ServiceDep,
    owner: Owner,
    query: Annotated[EncodeQuery, Query()],  # type: ignore[valid-type]
    prefer: Annotated[str, Header()] = "",
    idempotency_key: Annotated[str | None, Header(min_length=1, max_length=255)] = None,
) -> Response:
    """Fit a model to an audio file, as a job. Waits and returns the bitstream, unless the request
    has `Prefer: respond-async`. `bitrate` is a ceiling in kbit/s for the whole file; `snr` is a
    target in dB, instead of it."""
    options = EncodeOptions.of(**dict(query))
    job_id = await run_in_threadpool(service.admission.job_id_for, owner, idempotency_key)
    with ExitStack() as held:
        await run_in_threadpool(held.enter_context, service.admission.reserve(job_id, owner))
        async with receive_file(request, service.settings, service.blobs.check) as upload:
            record = await run_in_threadpool(
                service.admission.accept, job_id, owner, options, upload
            )
    named = {"Neaf-Job-Id": job_id, "Location": f"/v1/jobs/{job_id}"}

    if "respond-async" in prefer.lower():
        job = await run_in_threadpool(service.jobs.show, record)
        headers = named | {"Preference-Applied": "respond-async"}
        return Response(job.model_dump_json(), 202, headers, "application/json")

    request.state.problem_headers = named
    async for record, job in service.watch(job_id, owner):
        if not job.ended and await request.is_disconnected():
            # With a key, the client can come back for it. Without, nobody is waiting any more.
            if idempotency_key is None:
                await run_in_threadpool(service.jobs.cancel, record)
            raise ClientDisconnect
    if job.result is None:
        return problem_response(job.error or JobCancelledError("the job was cancelled"), named)
    return _send_bitstream(service, record, job, job.result, None)


@router.get("/jobs")
def list_jobs(
    service: ServiceDep,
    owner: Owner,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,13}-[0-9]{1,19}$")] = None,
    state: JobState | None = None,
) -> JobPage:
    """The jobs of this API key's owner."""
    return service.jobs.page(owner, limit, cursor, state)


@router.get("/jobs/{job_id}")
def get_job(service: ServiceDep, record: OwnedJob) -> Job:
    return service.jobs.show(record)


@router.get(
    "/jobs/{job_id}/events",
    response_class=Response,
    responses={200: {"description": "Jobs as JSON.", "content": {"text/event-stream": {}}}},
)
async def follow_job(service: ServiceDep, owner: Owner, record: OwnedJob) -> Response:
    """Server-sent events: the job now, and whenever it changes, until it has ended."""

    async def events() -> AsyncIterator[str]:
        last, sent_s = None, 0.0
        # The stream just ends; a client that reconnects is then told why.
        with suppress(ServiceError, *DATABASE_ERRORS):
            async for _, job in service.watch(record.request.id, owner):
                if job != last or time.monotonic() - sent_s > _PING_S:
                    yield f"data: {job.model_dump_json()}\n\n" if job != last else ": ping\n\n"
                    last, sent_s = job, time.monotonic()

    headers = {"X-Accel-Buffering": "no"}
    return StreamingResponse(events(), headers=headers, media_type="text/event-stream")


@router.head("/jobs/{job_id}/bitstream", include_in_schema=False)
@router.get(
    "/jobs/{job_id}/bitstream",
    response_class=Response,
    responses={200: _BITSTREAM, 206: _BITSTREAM, 304: {"description": "The ETag matches."}},
)
def get_bitstream(service: ServiceDep, record: OwnedJob, conditions: RequestConditions) -> Response:
    """The result; 409 until there is one."""
    job = service.jobs.show(record)
    result = result_of(job)
    etag = _etag(result)
    if conditions.is_cached(etag):
        return Response(status_code=304, headers={"ETag": etag})
    return _send_bitstream(service, record, job, result, conditions.span(etag, result.size))


@router.post("/jobs/{job_id}/links")
def make_links(
    request: Request,
    service: ServiceDep,
    record: OwnedJob,
    lifetime_s: Annotated[int, Query(ge=1, le=MAX_LINK_S)] = DEFAULT_LINK_S,
) -> Links:
    """URLs of the job's audio, bitstream and events, for a browser that cannot send a key."""
    expires_s = math.ceil(min(time.time() + lifetime_s, record.expires_s or math.inf))
    base_url = service.settings.public_url or str(request.base_url)
    return service.signer.links(base_url.rstrip("/"), record.request, expires_s)


@router.post("/jobs/{job_id}/cancel")
def cancel_job(service: ServiceDep, owner: Owner, record: OwnedJob) -> Job:
    """Stop the job. One that has already ended stays as it is."""
    service.jobs.cancel(record)
    return service.jobs.show(service.jobs.owned(record.request.id, owner))


@router.delete("/jobs/{job_id}", status_code=204)
def delete_job(service: ServiceDep, record: OwnedJob) -> None:
    """Stop the job, and delete it with its upload and its result."""
    service.jobs.delete(record)


def _etag(result: Result) -> str:
    return f'"{result.sha256}"'


def _send_bitstream(
    service: Service, record: JobRecord, job: Job, result: Result, span: range | None
) -> Response:
    headers = length_headers(span, result.size) | {
        "Content-Type": _OCTETS,
        "Content-Disposition": f'attachment; filename="{job.id}.safetensors"',
        "Accept-Ranges": "bytes",
        "ETag": _etag(result),
        "Neaf-Job-Id": job.id,
        "Neaf-Device": job.device or "",
        "Neaf-Bitrate": json.dumps(result.bitrate),
        "Neaf-Snr": json.dumps(result.snr),
        "Neaf-Weights": result.weights,
    }
    if job.warnings:
        headers["Neaf-Warnings"] = json.dumps(job.warnings)
    key = record.request.bitstream(result)
    return Download(lambda: (headers, service.blobs.stream(key, span)), service.settings)
