"""`neaf serve`: the API, its worker and its housekeeping, from start to stop."""

import asyncio
import logging
import signal
import socket
import sys
import threading
from contextlib import ExitStack
from types import FrameType

import uvicorn

from neaf.codec import warm_up
from neaf.server.api.app import create_app
from neaf.server.api.connections import KEEP_ALIVE_S, guarded_protocol, raise_file_limit
from neaf.server.api.owners import load_owners
from neaf.server.api.service import Service
from neaf.server.background import on_thread_death
from neaf.server.jobs.retention import start_sweeping
from neaf.server.settings import ServerSettings
from neaf.server.storage.database import open_database
from neaf.server.worker.supervisor import Supervisor
from neaf.spec.errors import NeafError, OptionError
from neaf.spec.wire.errors import ServiceError

log = logging.getLogger("neaf.serve")

_DRAIN_S = 5  # for transfers under way when the server is told to stop
# asyncio accepts a whole backlog at once, which could use up the files before any is closed.
_ACCEPTED_AT_ONCE, _BACKLOG = 16, 4096


class _Server(uvicorn.Server):
    def __init__(self, service: Service) -> None:
        config = uvicorn.Config(
            create_app(service),
            http=guarded_protocol(service.settings.header_s),
            backlog=_ACCEPTED_AT_ONCE,
            log_config=None,
            access_log=False,
            server_header=False,
            ws="none",
            timeout_keep_alive=KEEP_ALIVE_S,
            timeout_graceful_shutdown=_DRAIN_S,
        )
        super().__init__(config)
        self._service = service
        self.failure: NeafError | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or ():
            listener.listen(_BACKLOG)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self._close()

    def give_up(self, error: NeafError) -> None:
        self.failure = error
        self._close()

    def _close(self) -> None:
        self._service.closing = self.should_exit = True


def serve(settings: ServerSettings) -> None:
    """Run until SIGTERM or SIGINT."""
    with ExitStack() as running:
        listener = running.enter_context(_listen(settings))
        settings.prepare_process()
        engine = open_database(settings)
        running.callback(engine.dispose)
        raise_file_limit()
        logging.getLogger("uvicorn.error").addFilter(_is_worth_logging)
        service = Service(settings, engine, load_owners(settings, engine, _announce_key))
        server = _Server(service)
        on_thread_death(lambda: server.give_up(ServiceError("a thread died; see the log")))
        start_sweeping(service.jobs, service.blobs, settings.keep_s)
        supervisor = None
        if settings.worker:
            supervisor = Supervisor(settings, server.give_up)
            running.callback(supervisor.stop)
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"http://{host}:{listener.getsockname()[1]}"
        keys = ", API key required" if service.owners.valid else ""
        log.info("listening on %s%s; warming up", url, keys)
        threading.Thread(target=_warm_up, args=(service, supervisor, url), daemon=True).start()
        server.run([listener])
    if server.failure:
        raise server.failure


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Anyone can make uvicorn warn, without end. A request cancelled by SIGTERM is no fault."""
    cancelled = record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError)
    return record.levelno >= logging.ERROR and not cancelled


def _listen(settings: ServerSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        where = f"{settings.host} port {settings.port}"
        raise OptionError(f"cannot listen on {where}: {error.strerror}") from None
    # Connections inherit it. Without it a body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if sys.platform == "linux":
        # Closing waits until all is sent, which to a client that never reads is for ever.
        stall_ms = min(int(settings.stall_s * 1000), 2**31 - 1)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, stall_ms)
    return listener


def _announce_key(key: str) -> None:
    print(
        f"This address needs an API key and none was set, so here is one. It is shown only once:\n"
        f"\n    {key}\n\nTo choose your own, or if you lose this one, set NEAF_API_KEYS.",
        file=sys.stderr,
        flush=True,
    )


def _warm_up(service: Service, supervisor: Supervisor | None, url: str) -> None:
    # After the worker, which on a first start compiles the kernels that the API then only loads.
    if supervisor:
        supervisor.started.wait()
    warm_up(encoder=False)
    service.warm = True
    log.info("ready at %s", url)
