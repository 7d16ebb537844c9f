"""A real `neaf serve` with its worker, shared by the whole test session, and audio to send it."""

import io
import os
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
import soundfile

from neaf.bench.launch import Server, wait_for
from neaf.client import Client
from tests.signals import music

RATE = 16_000
ASYNC = {"Prefer": "respond-async"}
ROOT = Path(__file__).parents[1]
_PYTHON_PATH = str(ROOT / "tests" / "faults"), os.environ.get("PYTHONPATH")
WITH_FAULTS = {"PYTHONPATH": os.pathsep.join(filter(None, _PYTHON_PATH))}


def wav_of(samples, rate=RATE, **tags):
    file = io.BytesIO()
    channels = samples.reshape(len(samples), -1).shape[1]
    with soundfile.SoundFile(file, "w", rate, channels, "PCM_16", format="WAV") as sound:
        for name, text in tags.items():
            setattr(sound, name, text)
        sound.write(samples)
    return file.getvalue()


def clip(seconds=1.0, seed=0, **tags):
    """The bytes of a small WAV file."""
    return wav_of(music(seconds, RATE, seed=seed), **tags)


class Fault:
    """A clip that misbehaves in the worker; see faults/sitecustomize.py."""

    def __init__(self, kind, folder, seconds=1.0, **tags):
        self._file = folder / f"{kind}-{os.urandom(4).hex()}"
        self._file.touch()
        self._log = Path(f"{self._file}.log")
        self._log.touch()
        self.samples = music(seconds, RATE)
        self.wav = wav_of(self.samples, title=f"{kind} {self._file}", **tags)

    def pids(self, event):
        lines = [line.split() for line in self._log.read_text().splitlines()]
        return [int(line[1]) for line in lines if line[0] == event]

    def held(self, times=1):
        """Wait until a fit has paused this many times, and return its worker's pid."""
        return wait_for(lambda: self.pids("held")[times - 1 :], "the fit to pause")[0]

    def release(self):
        self._file.unlink(missing_ok=True)


def program(name):
    """One of those that .ci/install-services provides."""
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".tools" / "bin")
    if not found:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(
            f"{name} is not installed; run .ci/install-services"
        )
    return Path(found)


def stored(server, prefix):
    return [path for path in (server.folder / "blobs" / prefix).rglob("*") if path.is_file()]


def spooled(server):
    """The API's open temporary files."""
    descriptors = Path(f"/proc/{server.popen.pid}/fd").iterdir()
    return [fd for fd in descriptors if "/spool/" in str(fd.resolve())]


@contextmanager
def failing(server, writes):
    """SQLite gives an OperationalError for these writes, as it does when its disk fails."""
    with closing(sqlite3.connect(server.folder / "jobs.sqlite", timeout=30)) as database:
        database.execute(f"CREATE TRIGGER fault BEFORE {writes} BEGIN SELECT abs(1 << 63); END")
        try:
            yield
        finally:
            database.execute("DROP TRIGGER fault")


def assert_problem(response, status, code, words=""):
    assert response.headers["content-type"] == "application/problem+json"
    problem = response.json()
    assert (response.status_code, problem["status"], problem["code"]) == (status, status, code)
    assert problem["title"]
    assert words in problem["detail"]


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Has `.url`, `.folder` and `.log`. It needs no key; leave it running."""
    with Server(tmp_path_factory.mktemp("server"), WITH_FAULTS) as running:
        running.wait_until_ready()
        yield running


@pytest.fixture
def client(server):
    with Client(server.url) as sdk:
        yield sdk


@pytest.fixture
def http(server):
    with httpx.Client(base_url=server.url, timeout=180) as plain:
        yield plain


@pytest.fixture
def hold(tmp_path):
    """A clip whose fit pauses until it is released, at the latest when the test ends."""
    fault = Fault("hold", tmp_path)
    yield fault
    fault.release()
