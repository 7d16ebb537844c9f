"""The SDK's calls. `Client` runs these same coroutines without an event loop."""

import hashlib
import io
import json
import logging
import math
import os
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import IO, Any, ClassVar, Self, TypeVar
from urllib.parse import quote

import httpx

from neaf.client.bodies import Audio, File, audio_body, file_body
from neaf.client.decoded import Decoded
from neaf.client.session import Backoff, Session
from neaf.client.transport import AsyncTransport, Transport
from neaf.spec.errors import NeafError
from neaf.spec.files import format_by_name, writing
from neaf.spec.options import DecodeOptions, EncodeOptions
from neaf.spec.report import Encoded
from neaf.spec.wire.errors import (
    JobCancelledError,
    NotFoundError,
    ServiceError,
    UnavailableError,
    from_problem,
)
from neaf.spec.wire.schemas import (
    DEFAULT_LINK_S,
    Gap,
    Job,
    JobPage,
    JobState,
    Links,
    ServerInfo,
    read_gaps,
)

log = logging.getLogger("neaf.client")

T = TypeVar("T")
Target = str | os.PathLike[str] | IO[bytes]

DEFAULT_URL = "http://127.0.0.1:8000"
DEFAULT_RETRY_S = 120.0
_ANNOUNCED_S = 60  # a fit with more than this to go is logged, once
_CANCEL_TIMEOUT_S = 3  # to cancel the job of a caller who has been interrupted
_NO_RESUMING = "the download broke off, and the second try gave other bytes"


class AsyncClient:
    """`api_key` defaults to $NEAF_API_KEY. A call rides out up to `retry_s` seconds of a server
    that is busy, restarting or out of reach."""

    _transport: ClassVar[Callable[..., Transport]] = AsyncTransport

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        retry_s: float = DEFAULT_RETRY_S,
    ) -> None:
        self._session = Session(type(self)._transport, url, api_key, retry_s)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.transport.close()

    async def encode(
        self,
        /,
        audio: Audio,
        rate: int | None = None,
        *,
        progress: Callable[[float], None] | None = None,
        on_update: Callable[[Job], None] | None = None,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Encoded:
        """Submit, wait and download. If the caller is interrupted, or a callback raises, the job
        is cancelled, unless the caller's own `idempotency_key` lets it come back for it."""
        job = await self.submit(audio, rate, idempotency_key=idempotency_key, **options)
        try:
            job = await self.wait(job, progress=progress, on_update=on_update)
        except UnavailableError as error:
            raise UnavailableError(f"{error}; job {job.id} may still finish") from error
        except BaseException:
            if idempotency_key is None:
                await self._abandon(job)
            raise
        return await self.result(job)

    async def submit(
        self,
        /,
        audio: Audio,
        rate: int | None = None,
        *,
        idempotency_key: str | None = None,
        **options: Any,
    ) -> Job:
        """Upload a path, bytes, a binary file, or an array with its `rate`, and return the job."""
        params = EncodeOptions.of(**options).given()
        key = quote(idempotency_key or uuid.uuid4().hex, safe="!#$&'()*+,/:;=?@[]")
        headers = {"Prefer": "respond-async", "Idempotency-Key": key}
        with ExitStack() as opened:
            body = await self._session.transport.call(audio_body, audio, rate, opened)
            return await self._request_json(
                Job.model_validate, "POST", "/v1/encode", body=body, params=params, headers=headers
            )

    async def wait(
        self,
        job: Job | str,
        *,
        progress: Callable[[float], None] | None = None,
        on_update: Callable[[Job], None] | None = None,
        timeout: float | None = None,
    ) -> Job:
        """Return the job once it has succeeded, failed or been cancelled. `progress` gets the
        share done and `on_update` the whole job, whenever it changes."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        backoff = Backoff(self._session.retry_s, deadline)
        announced = False

        def tell(current: Job) -> None:
            nonlocal announced
            if not announced and current.eta_s and current.eta_s > _ANNOUNCED_S:
                announced = True
                log.warning("the server expects this fit to take %.0f min", current.eta_s / 60)
            if on_update:
                on_update(current)
            if progress:
                progress(current.progress)

        async def listen(response: httpx.Response) -> Job:
            unread = b""
            async for piece in self._session.transport.pieces(response):
                *lines, unread = (unread + piece).split(b"\n")
                for line in filter(None, lines):
                    backoff.reset()
                    if line.startswith(b"data:"):
                        current = _parse(Job.model_validate, line[5:])
                        tell(current)
                        if current.ended:
                            return current
                backoff.left_s()
            raise httpx.ReadError("the events stopped before the job ended")

        return await self._session.request("GET", f"{_path(job)}/events", listen, None, backoff)

    async def result(self, job: Job | str) -> Encoded:
        """Wait if need be, then return the job's bitstream or raise its error."""
        ended = job if isinstance(job, Job) and job.ended else await self.wait(job)
        if ended.error:
            raise from_problem(ended.error)
        if ended.result is None:
            raise JobCancelledError(f"job {ended.id} was cancelled")
        data = await self._session.request("GET", f"{_path(job)}/bitstream", self._session.read)
        if hashlib.sha256(data).hexdigest() != ended.result.sha256:
            raise ServiceError(f"the bitstream of job {ended.id} was damaged on its way here")
        return Encoded.of(data, ended.report())

    async def job(self, job: Job | str) -> Job:
        """The job as it is now."""
        return await self._request_json(Job.model_validate, "GET", _path(job))

    async def jobs(
        self, limit: int = 50, cursor: str | None = None, *, state: JobState | None = None
    ) -> JobPage:
        """A page of the owner's jobs, newest first; its `next` is the `cursor` of the following."""
        given = {"cursor": cursor, "state": state}
        params = {"limit": limit} | {name: value for name, value in given.items() if value}
        return await self._request_json(JobPage.model_validate, "GET", "/v1/jobs", params=params)

    async def links(self, job: Job | str, *, lifetime_s: int = DEFAULT_LINK_S) -> Links:
        """URLs of the job's audio, bitstream and events that need no key, and expire."""
        path, params = f"{_path(job)}/links", {"lifetime_s": lifetime_s}
        return await self._request_json(Links.model_validate, "POST", path, params=params)

    async def cancel(self, job: Job | str) -> Job:
        """Stop the job, unless it has ended."""
        return await self._request_json(Job.model_validate, "POST", f"{_path(job)}/cancel")

    async def delete(self, job: Job | str) -> None:
        """Remove the job and its result. It is no error if they are gone already."""
        with suppress(NotFoundError):
            await self._session.request("DELETE", _path(job), self._session.read)

    async def decode(self, /, bitstream: File | Job, **options: Any) -> Decoded:
        """The bytes of an audio file, from a bitstream or from a job that has succeeded."""
        buffer = io.BytesIO()
        gaps = await self.decode_to(bitstream, buffer, **options)
        return Decoded.of(buffer.getvalue(), gaps)

    async def decode_to(
        self, /, bitstream: File | Job, target: Target, **options: Any
    ) -> list[Gap]:
        """Stream the audio file to a path, which appears only when whole, or to a binary file.
        Returns the gaps that `salvage` left."""
        if isinstance(target, str | os.PathLike):
            options["format"] = options.get("format") or format_by_name(target)
        params = DecodeOptions.of(**options).given()
        transport = self._session.transport
        with ExitStack() as opened:
            if isinstance(bitstream, Job):
                method, path, body = "GET", f"{_path(bitstream)}/audio", None
            else:
                method, path = "POST", "/v1/decode"
                body = await transport.call(file_body, bitstream, opened)
            is_path = isinstance(target, str | os.PathLike)
            file: Any = opened.enter_context(writing(target)) if is_path else target  # type: ignore[arg-type]
            written = hashlib.sha256()
            written_bytes = 0

            async def save(response: httpx.Response) -> list[Gap]:
                # A pipe cannot be rewound, so a second try skips what the first one wrote.
                nonlocal written_bytes
                repeated, to_skip = hashlib.sha256(), written_bytes
                async for piece in transport.pieces(response):
                    if to_skip:
                        repeated.update(piece[:to_skip])
                        piece, to_skip = piece[to_skip:], max(to_skip - len(piece), 0)
                        if not to_skip and repeated.digest() != written.digest():
                            raise UnavailableError(_NO_RESUMING)
                    await transport.call(file.write, piece)
                    written.update(piece)
                    written_bytes += len(piece)
                if to_skip:
                    raise UnavailableError(_NO_RESUMING)
                return read_gaps(response.headers)

            return await self._session.request(method, path, save, body, params=params)

    async def inspect(self, bitstream: File) -> dict[str, Any]:
        """What `neaf info --json` shows of a bitstream."""
        with ExitStack() as opened:
            body = await self._session.transport.call(file_body, bitstream, opened)
            return await self._request_json(dict, "POST", "/v1/inspect", body=body)

    async def info(self) -> ServerInfo:
        """The server's models, limits and live workers."""
        return await self._request_json(ServerInfo.model_validate, "GET", "/v1/info")

    async def _request_json(
        self, build: Callable[[Any], T], method: str, path: str, **request: Any
    ) -> T:
        return _parse(
            build, await self._session.request(method, path, self._session.read, **request)
        )

    async def _abandon(self, job: Job) -> None:
        backoff = Backoff(0, time.monotonic() + _CANCEL_TIMEOUT_S)
        with suppress(NeafError), self._session.transport.shield():
            path = f"{_path(job)}/cancel"
            await self._session.request("POST", path, self._session.read, None, backoff)


def _path(job: Job | str) -> str:
    job_id = job.id if isinstance(job, Job) else job
    if not (isinstance(job_id, str) and job_id.isalnum()):
        raise NotFoundError(f"{job_id!r} is not the id of a job")
    return f"/v1/jobs/{job_id}"


def _parse(build: Callable[[Any], T], text: bytes) -> T:
    try:
        return build(json.loads(text))
    except (ValueError, TypeError) as error:
        raise ServiceError("the answer is not one that a neaf server gives") from error
