"""Keeps one worker process running beside the API."""

import logging
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from neaf.server.settings import ServerSettings
from neaf.spec.errors import NeafError
from neaf.spec.wire.errors import ServiceError, from_problem
from neaf.spec.wire.schemas import Problem

log = logging.getLogger("neaf.serve")

READY = "ready"  # what the worker prints when it takes jobs; it prints a Problem if it cannot

_RESTART_PAUSE_S = 0.5
_STOP_S = 9  # within Docker's ten seconds


class Supervisor:
    def __init__(self, settings: ServerSettings, give_up: Callable[[NeafError], None]) -> None:
        """`give_up` is called if the worker cannot start at all, as with a missing GPU."""
        self.started = threading.Event()  # a worker has been ready, so the settings are sound
        self._settings, self._give_up = settings, give_up
        self._stopping = threading.Event()
        self._process = self._spawn()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + _STOP_S
        while self._thread.is_alive() and time.monotonic() < deadline:
            self._process.terminate()  # again each time, in case a restart was under way
            self._thread.join(0.5)
        self._process.kill()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        # In its own group, so that Ctrl-C reaches it through `stop` and not in mid-import.
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "neaf.server.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            process_group=0,
        )
        assert process.stdin
        with suppress(BrokenPipeError):
            process.stdin.write(self._settings.model_dump_json().encode() + b"\n")
        return process

    def _watch(self) -> None:
        while True:
            with self._process as process:
                assert process.stdout
                last_line = b""
                for last_line in process.stdout:
                    if last_line.strip() == READY.encode():
                        self.started.set()
                status = process.wait()
            if self._stopping.is_set():
                return
            error = _explain(last_line, status)
            if status > 0 and not self.started.is_set():
                self._give_up(error)
                return
            log.warning("restarting the worker: %s", error)
            if self._stopping.wait(_RESTART_PAUSE_S):
                return
            self._process = self._spawn()


def _explain(last_line: bytes, status: int) -> NeafError:
    try:
        return from_problem(Problem.model_validate_json(last_line))
    except ValueError:
        return ServiceError(f"the worker ended with status {status}")
