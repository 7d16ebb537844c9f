"""Real `neaf serve` and `neaf worker` processes, for the demo, the benchmark and the tests."""

import os
import re
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self, TypeVar

import httpx

from neaf.client import ServiceError

T = TypeVar("T")

NEAF = (sys.executable, "-P", "-c", "from neaf.cli.main import main; main()")
_NOT_INHERITED = ("NEAF_", "AWS_")  # they may lead to the caller's real database and bucket
_START_S = 900  # room for a first compile on a busy machine


def wait_for(condition: Callable[[], T | None], what: str, seconds: float = 180) -> T:
    deadline = time.monotonic() + seconds
    while not (outcome := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"gave up after {seconds:g} s on: {what}")
        time.sleep(0.05)
    return outcome


class Process:
    """Runs with `folder` as its data folder."""

    def __init__(self, command: str, folder: Path, env: Mapping[str, str] | None = None) -> None:
        self.folder = folder
        self._command = [*NEAF, command, "--data-dir", str(folder)]
        inherited = {n: text for n, text in os.environ.items() if not n.startswith(_NOT_INHERITED)}
        self._env = inherited | dict(env or {})
        folder.mkdir(parents=True, exist_ok=True)
        self.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        """Since the latest start."""
        return self._log_path.read_text(errors="replace")

    def start(self) -> None:
        self._log_path = self.folder / f"{uuid.uuid4().hex}.log"
        with self._log_path.open("wb") as log:
            self.popen = subprocess.Popen(
                self._command, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    def stop(self) -> int:
        self.popen.terminate()
        try:
            return self.popen.wait(60)
        finally:
            self.popen.kill()

    def kill(self) -> None:
        self.popen.kill()
        self.popen.wait()

    def wait_for_log(self, pattern: str) -> "re.Match[str]":
        def found() -> "re.Match[str] | None":
            ended = self.popen.poll() is not None
            match = re.search(pattern, self.log)
            if ended and not match:
                last_line = self.log.strip().rpartition("\n")[2]
                raise ServiceError(f"the process ended while starting: {last_line}")
            return match

        return wait_for(found, pattern, _START_S)


class StandaloneWorker(Process):
    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        super().__init__("worker", folder, env)

    def wait_until_ready(self) -> None:
        self.wait_for_log("is ready")


class Server(Process):
    """On a free port of loopback, which it keeps when started again."""

    def __init__(self, folder: Path, env: Mapping[str, str] | None = None) -> None:
        super().__init__("serve", folder, {"NEAF_PORT": "0", **(env or {})})
        try:
            self._env["NEAF_PORT"] = port = self.wait_for_log(r"listening on \S+:(\d+)")[1]
        except BaseException:
            self.stop()
            raise
        self.url = f"http://127.0.0.1:{port}"

    def http(self, key: str | None = None, timeout: float | None = None) -> httpx.Client:
        """A plain client, which never goes through a proxy."""
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        return httpx.Client(base_url=self.url, headers=headers, timeout=timeout, trust_env=False)

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", int(self._env["NEAF_PORT"])), 60)

    def wait_until_ready(self) -> None:
        self.wait_for_log("ready at")
        with self.http(timeout=60) as http:
            wait_for(lambda: http.get("/readyz").is_success, "/readyz")
