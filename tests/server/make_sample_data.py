"""Makes a data folder as a crash leaves it, with a job in each state.

    python -m tests.server.make_sample_data tests/server/sample-data-1

Run it when a release changes what the folder holds, under a new name. The old folders stay, since
every later server must open them.
"""

import os
import shutil
import signal
import sqlite3
import sys
from contextlib import chdir, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from neaf.bench.launch import Server
from neaf.client import Client
from neaf.server.settings import DAY_S
from tests.service import WITH_FAULTS, Fault, clip


def fill(folder):
    env = WITH_FAULTS | {"NEAF_KEEP_S": str(36_500 * DAY_S), "NEAF_DEVICE": "cpu"}
    with Server(folder, env) as server, Client(server.url) as client:
        client.wait(client.submit(clip(0.5, title="Kept"), bitrate=24))
        client.wait(client.submit(b"not audio" * 99))
        running = Fault("hold", Path(), 0.5)
        client.submit(running.wav)
        worker = running.held()
        client.cancel(client.submit(clip(0.5)))
        client.submit(clip(0.5), snr=20)
        os.kill(worker, signal.SIGSTOP)  # or it would hand its job back when the API dies
        server.kill()
        os.kill(worker, signal.SIGKILL)


def make(target):
    with TemporaryDirectory() as scratch, chdir(scratch):
        fill(Path("data").absolute())
        for part in "blobs", "workers":
            shutil.copytree(f"data/{part}", target / part)
        with closing(sqlite3.connect("data/jobs.sqlite", isolation_level=None)) as database:
            database.execute("UPDATE neaf_workers SET host = 'sample'")
            database.execute("PRAGMA page_size = 512")  # most of its tables are empty
            database.execute("VACUUM INTO ?", [str(target / "jobs.sqlite")])


if __name__ == "__main__":
    make(Path(sys.argv[1]).absolute())
