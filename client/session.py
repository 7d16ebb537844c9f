"""Requests to one server, repeated through outages. Every request that the SDK makes is safe to
repeat: uploads carry an idempotency key, and the rest change nothing the second time."""

import math
import os
import random
import time
from collections.abc import Awaitable, Callable
from importlib.metadata import version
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
from neaf.spec.wire.schemas import Problem

T = TypeVar("T")

_FIRST_CONTACT_S = 5  # a server that has never answered is more likely a wrong address
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.1, 3.0
_GATEWAY_STATUSES = (502, 503, 504)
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
        if body:
            sized = {"Content-Length": str(body.size), "Content-Type": "application/octet-stream"}
            request["headers"] = request.get("headers", {}) | sized
        while True:
            asked_s = 0.0
            if backoff.deadline < math.inf:
                request["timeout"] = min(backoff.left_s(), 60)
            try:
                pieces = body.pieces() if body else None
                async with self.transport.open(method, path, pieces, **request) as response:
                    self._has_answered = True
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
            await self._pause(backoff, error, asked_s)

    async def read(self, response: httpx.Response) -> bytes:
        return b"".join([piece async for piece in self.transport.pieces(response)])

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


def _parse_url(url: str) -> httpx.URL:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise OptionError("the server's URL must look like http://127.0.0.1:8000")
    return parsed
