"""Connections that are not making a request cost little, and not for long."""

import asyncio
import resource

from uvicorn.protocols.http.h11_impl import H11Protocol

KEEP_ALIVE_S = 30
_MOST_CONNECTIONS = 8192


def connection_limit() -> int:
    """Half of the files that this process may open; the rest are for spools and the database."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return min(files // 2, _MOST_CONNECTIONS)


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * _MOST_CONNECTIONS)), hard))


def guarded_protocol(header_s: float) -> type[H11Protocol]:
    """uvicorn's own timer runs only between requests, and any byte stops it."""
    idle: dict[H11Protocol, asyncio.TimerHandle] = {}  # the longest idle first

    def forget(connection: H11Protocol) -> None:
        if timer := idle.pop(connection, None):
            timer.cancel()

    def expire(connection: H11Protocol) -> None:
        connection.transport.close()  # once the end of its last response has gone out

    def evict(connection: H11Protocol) -> None:
        forget(connection)
        connection.connections.discard(connection)
        connection.transport.abort()

    class Guarded(H11Protocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            idle[self] = self.loop.call_later(header_s, expire, self)
            if len(self.connections) > connection_limit():
                evict(next(iter(idle)))

        def handle_events(self) -> None:
            super().handle_events()
            if self.cycle and not self.cycle.response_complete:
                forget(self)

        def on_response_complete(self) -> None:
            # This also ends the trickle of a body whose request has been refused.
            forget(self)
            idle[self] = self.loop.call_later(KEEP_ALIVE_S + header_s, expire, self)
            super().on_response_complete()

        def connection_lost(self, exc: Exception | None) -> None:
            forget(self)
            super().connection_lost(exc)

    return Guarded
