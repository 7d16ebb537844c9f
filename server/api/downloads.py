"""Responses that are made while they are sent, and whose work ends with their connection."""

import asyncio
import logging
import threading
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from typing import TypeVar

from anyio import to_thread
from fastapi import Response
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive, Scope, Send

from neaf.codec.runtime.threads import cancelled_by, check_cancelled
from neaf.server.api.pace import Pace
from neaf.server.settings import ServerSettings
from neaf.server.storage.blobs import StorageError
from neaf.spec.errors import NeafError

log = logging.getLogger("neaf.api")

T = TypeVar("T")
Content = tuple[dict[str, str], Iterator[bytes]]  # headers and body


class Download(Response):
    """`begin` runs on a thread before the status is sent, so what it raises becomes a problem."""

    def __init__(self, begin: Callable[[], Content], settings: ServerSettings) -> None:
        super().__init__()
        self._begin, self._pace = begin, Pace(settings)
        self._pieces: Iterator[bytes] = iter(())
        self._lock, self._over = threading.Lock(), threading.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._over.set()

        async def send_in_time(message: Message) -> None:
            await self._pace.wait(send(message))  # or a silent client holds all this
            self._pace.credit(len(message.get("body", b"")))

        watching = asyncio.create_task(watch())
        try:
            await self._stream(send_in_time)
        finally:
            self._over.set()
            watching.cancel()
            await run_in_threadpool(self._close)

    async def _stream(self, send: Send) -> None:
        await self._on_thread(self._open)
        await send(
            {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
        )
        try:
            while piece := await self._on_thread(lambda: next(self._pieces, b"")):
                await send({"type": "http.response.body", "body": piece, "more_body": True})
            await send({"type": "http.response.body"})
        except ClientDisconnect:
            pass
        except (NeafError, StorageError, TimeoutError) as error:
            # The status has gone out. Leaving the body unfinished breaks the connection, which
            # no client mistakes for a whole file.
            log.warning("a download was broken off: %r", error)

    async def _on_thread(self, work: Callable[[], T]) -> T:
        # A stopping server cancels this task, which must hear of it while the thread still works.
        return await to_thread.run_sync(self._step, work, abandon_on_cancel=True)

    def _step(self, work: Callable[[], T]) -> T:
        # Not around the whole response: uvicorn hands its context to the connection's next request.
        with self._lock, cancelled_by(self._over):
            try:
                check_cancelled()
                return work()
            except Exception as error:
                # Its frames hold buffers and threads, which would wait for the garbage collector.
                traceback.clear_frames(error.__traceback__)
                if isinstance(error, CancelledError):
                    raise ClientDisconnect from None
                raise

    def _open(self) -> None:
        headers, pieces = self._begin()
        self._pieces = filter(None, pieces)
        self.status_code = 206 if "Content-Range" in headers else 200
        self.raw_headers = Headers(headers).raw

    def _close(self) -> None:
        """Waits for a step under way, and drops the last references to all that it used."""
        with self._lock:
            del self._pieces, self._begin
