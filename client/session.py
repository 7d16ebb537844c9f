"""Requests to one server, repeated through outages. Every request that the SDK makes is safe to
repeat: uploads carry an idempotency key, and the rest change nothing the second time."""

import math
import os
import random
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from ipaddress import IPv6Address, ip_address
from typing import Any, TypeVar

import httpx

from neaf.client.bodies import Body
from neaf.client.transport import Transport
from neaf.spec.errors import NeafError, OptionError
from neaf.spec.wire.errors import (
    BusyError,
    ServiceError,
    UnavailableError,
    WaitTimeoutError,
    from_problem,
)
from neaf.spec.wire.schemas import LENGTH_HEADER, Problem

T = TypeVar("T")

_FIRST_CONTACT_S = 5  # a server that has never answered is more likely a wrong address
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 3.0
_GATEWAY_STATUSES = (502, 503, 504)
_REFUSALS = (401, 403, 413, 429, *_GATEWAY_STATUSES)  # which need no look at the body
_OCTETS = "application/octet-stream"
_UNANNOUNCED_BYTES = 1 << 16  # a body this small costs less than the round trip to ask first
# Not a limit on a fit: its events come at least every ten seconds, and a silent stream is reopened.
_TIMEOUT = httpx.Timeout(300, connect=10, pool=None)


class Backoff:
    """How long one call has been failing, and how long it may go on."""

    def __init__(self, limit_s: float, deadline: float = math.inf) -> None:
        self.limit_s, self.deadline = limit_s, deadline
        self.reset()

    def reset(self) -> None:
        self.failing_since: float | None = None
        self.pause_s = _FIRST_PAUSE_S

    def left_s(self) -> float:
        left_s = self.deadline - time.monotonic()
        if left_s <= 0:
            raise WaitTimeoutError("the timeout passed before the job ended; it carries on")
        return left_s


class Session:
    def __init__(
        self, transport: Callable[..., Transport], url: str, api_key: str | None, retry_s: float
    ) -> None:
        base = _parse_url(url)
        headers = {"User-Agent": f"neaf/{version('neaf')}"}
        if key := (api_key or os.environ.get("NEAF_API_KEY", "")).strip():
            if not (key.isascii() and key.isprintable()):
                raise OptionError("the API key has characters that no key has")
            headers["Authorization"] = f"Bearer {key}"
        self.transport = transport(
            base_url=base,
            headers=headers,
            timeout=_TIMEOUT,
            limits=httpx.Limits(max_connections=None),  # each waiting job holds one
            # A proxy would get the key and the audio, and pass them to its own loopback.
            trust_env=not _is_this_machine(base.host),
            verify=httpx.create_ssl_context(),  # reads SSL_CERT_FILE either way
        )
        self.retry_s = retry_s
        self._name = str(base.copy_with(userinfo=b""))
        self._has_answered = False

    async def request(
        self,
        method: str,
        path: str,
        consume: Callable[[httpx.Response], Awaitable[T]],
        body: Body | None = None,
        backoff: Backoff | None = None,
        **request: Any,
    ) -> T:
        """`consume` gets each successful response; if its reading fails, all is done again."""
        backoff = backoff or Backoff(self.retry_s)
        ask_first = body is not None and body.size > _UNANNOUNCED_BYTES
        while True:
            asked_s = 0.0
            if backoff.deadline < math.inf:
                request["timeout"] = min(backoff.left_s(), 60)
            try:
                async with self._open(method, path, body, ask_first, request) as response:
                    if response.is_success:
                        return await consume(response)
                    error = await self._error_of(response)
                    asked = response.headers.get("Retry-After", "")
                    asked_s = float(asked) if asked.isdecimal() else 0
            except httpx.TransportError as cause:
                reason = str(cause) or type(cause).__name__
                error = UnavailableError(f"no answer from {self._name}: {reason}")
            if not isinstance(error, BusyError | UnavailableError):
                raise error
            ask_first = True
            await self._pause(backoff, error, asked_s)

    async def read(self, response: httpx.Response) -> bytes:
        return b"".join([piece async for piece in self.transport.pieces(response)])

    @asynccontextmanager
    async def _open(
        self, method: str, path: str, body: Body | None, ask_first: bool, request: dict[str, Any]
    ) -> AsyncIterator[httpx.Response]:
        """httpx sends a whole body before it reads a refusal, and knows no `100 Continue`."""

        def adding(headers: dict[str, str]) -> dict[str, Any]:
            return request | {"headers": request.get("headers", {}) | headers}

        if body and ask_first:
            question = adding({LENGTH_HEADER: str(body.size)})
            async with self.transport.open(method, path, None, **question) as answer:
                self._has_answered = True
                if answer.status_code in _REFUSALS:
                    yield answer
                    return
                await self.read(answer)  # so that the upload can use this connection
        if body:
            request = adding({"Content-Length": str(body.size), "Content-Type": _OCTETS})
        pieces = body.pieces() if body else None
        async with self.transport.open(method, path, pieces, **request) as response:
            self._has_answered = True
            yield response

    async def _pause(self, backoff: Backoff, error: NeafError, asked_s: float) -> None:
        now = time.monotonic()
        backoff.failing_since = backoff.failing_since or now
        limit_s = backoff.limit_s
        if not self._has_answered:
            limit_s = min(limit_s, _FIRST_CONTACT_S)
        if now + asked_s - backoff.failing_since >= limit_s:
            raise error
        pause_s = max(asked_s, backoff.pause_s) * random.uniform(1, 1.5)
        backoff.pause_s = min(2 * backoff.pause_s, _LONGEST_PAUSE_S)
        await self.transport.sleep(min(pause_s, backoff.left_s()))

    async def _error_of(self, response: httpx.Response) -> NeafError:
        try:
            return from_problem(Problem.model_validate_json(await self.read(response)))
        except ValueError:  # from a proxy, or from something that is not neaf
            status = response.status_code
            passing = UnavailableError if status in _GATEWAY_STATUSES else ServiceError
            kind = BusyError if status == 429 else passing
            return kind(f"{self._name} answered {status} {response.reason_phrase}")


def _is_this_machine(host: str) -> bool:
    with suppress(OSError):
        host = socket.inet_ntoa(socket.inet_aton(host))  # short forms, such as 127.1
    try:
        address = ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return address.is_loopback or address.is_unspecified


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise OptionError("the server's URL must look like http://127.0.0.1:8000")
    return parsed
