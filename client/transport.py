"""All that differs between the two clients: how they wait.

The SDK's logic is written once, as coroutines. Over BlockingTransport they never suspend, so
`Client` runs them to the end on the caller's thread, with no event loop.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    asynccontextmanager,
    nullcontext,
)
from time import sleep
from typing import Any, Protocol, TypeVar

import anyio
import httpx

T = TypeVar("T")


class Transport(Protocol):
    def open(
        self, method: str, path: str, pieces: Iterator[bytes] | None, **request: Any
    ) -> AbstractAsyncContextManager[httpx.Response]:
        """Send a request. The response's body has not been read."""

    def pieces(self, response: httpx.Response) -> AsyncIterator[bytes]: ...

    async def call(self, blocking: Callable[..., T], *args: Any) -> T:
        """Run file input or output."""

    async def sleep(self, seconds: float) -> None: ...

    def shield(self) -> AbstractContextManager[object]:
        """Lets a task that is being cancelled make one more request."""

    async def close(self) -> None: ...


class AsyncTransport:
    def __init__(self, **settings: Any) -> None:
        self._http = httpx.AsyncClient(**settings)

    def open(
        self, method: str, path: str, pieces: Iterator[bytes] | None, **request: Any
    ) -> AbstractAsyncContextManager[httpx.Response]:
        async def content(source: Iterator[bytes]) -> AsyncIterator[bytes]:
            while piece := await self.call(next, source, b""):
                yield piece

        return self._http.stream(method, path, content=pieces and content(pieces), **request)

    def pieces(self, response: httpx.Response) -> AsyncIterator[bytes]:
        return response.aiter_bytes()

    async def call(self, blocking: Callable[..., T], *args: Any) -> T:
        return await anyio.to_thread.run_sync(blocking, *args)

    async def sleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return anyio.CancelScope(shield=True)

    async def close(self) -> None:
        await self._http.aclose()


class BlockingTransport:
    def __init__(self, **settings: Any) -> None:
        self._http = httpx.Client(**settings)

    @asynccontextmanager
    async def open(
        self, method: str, path: str, pieces: Iterator[bytes] | None, **request: Any
    ) -> AsyncIterator[httpx.Response]:
        with self._http.stream(method, path, content=pieces, **request) as response:
            yield response

    async def pieces(self, response: httpx.Response) -> AsyncIterator[bytes]:
        for piece in response.iter_bytes():
            yield piece

    async def call(self, blocking: Callable[..., T], *args: Any) -> T:
        return blocking(*args)

    async def sleep(self, seconds: float) -> None:
        sleep(seconds)

    def shield(self) -> AbstractContextManager[object]:
        return nullcontext()

    async def close(self) -> None:
        self._http.close()
