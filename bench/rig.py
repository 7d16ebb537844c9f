"""What the measurements of the service share."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import soundfile

from neaf.bench.launch import Server, StandaloneWorker
from neaf.bench.melody import melody
from neaf.bench.streaming import RATE_HZ


@dataclass(frozen=True)
class Rig:
    """A database and a blob folder, on which to start processes."""

    folder: Path
    env: dict[str, str]

    @contextmanager
    def server(self, **settings: object) -> Iterator[Server]:
        given = {f"NEAF_{name.upper()}": str(value) for name, value in settings.items()}
        with Server(self.folder, self.env | given) as server:
            server.wait_until_ready()
            yield server

    def one_core_worker(self, number: int) -> StandaloneWorker:
        worker = StandaloneWorker(self.folder, self.env)
        pin(worker, number)
        return worker


def pin(worker: StandaloneWorker, number: int) -> None:
    """In time, as torch and numba count their cores long after Python has started."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(worker.popen.pid, {cores[number % len(cores)]})


def wav_of(seconds: float, seed: int = 0) -> bytes:
    file = io.BytesIO()
    soundfile.write(file, melody(seconds, RATE_HZ, seed), RATE_HZ, "PCM_16", format="WAV")
    return file.getvalue()


def row(label: str, figure: str) -> None:
    print(f"| {label} | {figure} |", flush=True)
