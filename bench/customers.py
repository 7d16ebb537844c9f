"""What a customer sees: behind another's backlog, beside abuse, and when seeking."""

import hashlib
import io
import random
import resource
import socket
import time
from contextlib import ExitStack
from functools import partial

import numpy as np
import psutil

from neaf.bench.launch import Server, wait_for
from neaf.bench.repeat import repeated
from neaf.bench.rig import Rig, row, wav_of
from neaf.bench.streaming import seconds_of
from neaf.client import Client
from neaf.codec import EncodeOptions, encode_recording, open_audio

_CLIP_S = 3
_TIMINGS = 5
_SEEKS = 20
_SEEK_BYTES = 1 << 16  # what a player needs to go on
_WARMING_DOWNLOADS = 10
_PROBES = 100


def fairness(rig: Rig, queued: int) -> None:
    """The backlog is topped up before each timing, and cancelled afterwards."""
    wav = wav_of(_CLIP_S)
    with (
        rig.server(api_keys="busy,quiet") as server,
        Client(server.url, "busy") as busy,
        Client(server.url, "quiet") as quiet,
    ):
        alone_s = np.median([seconds_of(partial(quiet.encode, wav)) for _ in range(1 + _TIMINGS)])

        def backlog() -> list[str]:
            page = busy.jobs(200, state="queued")
            jobs = page.jobs
            while page.next:
                page = busy.jobs(200, page.next, state="queued")
                jobs += page.jobs
            return [job.id for job in jobs]

        behind_s = []
        for _ in range(_TIMINGS):
            while (missing := queued - len(backlog())) > 0:
                for _ in range(missing):
                    busy.submit(wav)
            behind_s.append(seconds_of(partial(quiet.encode, wav)))
        for job_id in backlog():
            busy.delete(job_id)
        for job in busy.jobs(state="running").jobs:
            busy.delete(job)
    row(
        f"A {_CLIP_S} s clip behind another key's {queued}, worst of {_TIMINGS}",
        f"{max(behind_s):.2f} s, and {alone_s:.2f} s alone: {max(behind_s) / alone_s:.1f} times",
    )


def abuse(rig: Rig, abandoned: int, idle: int) -> None:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    data = _long_bitstream(minutes=1)
    # The connections must still be open when the figures are taken.
    with rig.server(worker=False, header_s=600) as server, server.http() as http:
        process = psutil.Process(server.popen.pid)

        def probe_ms() -> float:
            return 1000 * seconds_of(lambda: http.get("/healthz").raise_for_status())

        def abandon(count: int) -> list[float]:
            times_ms = []
            for _ in range(count):
                _abandon_download(server, data)
                times_ms.append(probe_ms())
            wait_for(lambda: "\nneaf_decodes 0" in http.get("/metrics").text, "the decodes to end")
            return times_ms

        abandon(_WARMING_DOWNLOADS)
        before_mb = process.memory_info().rss / 1e6
        with ExitStack() as opened:
            for _ in range(idle):
                opened.enter_context(server.connect())
            wait_for(lambda: process.num_fds() > idle, "the connections to be accepted")
            during_ms = abandon(abandoned)
            after_ms = [probe_ms() for _ in range(_PROBES)]
            after_mb = process.memory_info().rss / 1e6
    row(
        f"{abandoned} abandoned downloads and {idle} idle connections",
        f"`/healthz` {np.percentile(during_ms, 99):.0f} ms meanwhile (99th percentile) and at most"
        f" {max(after_ms):.0f} ms afterwards; memory from {before_mb:.0f} to {after_mb:.0f} MB",
    )


def seek(rig: Rig, minutes: float) -> None:
    """A short job's stored bitstream is swapped for a long one, which saves an hour's fit."""
    data, chance = _long_bitstream(minutes), random.Random(0)
    with rig.server() as server, Client(server.url) as sdk, server.http() as http:
        job = sdk.wait(sdk.submit(wav_of(1), effort="fast"))
        digest = hashlib.sha256(sdk.result(job)).hexdigest()
        (stored,) = rig.folder.rglob(f"{digest}.safetensors")
        stored.write_bytes(data)
        url = sdk.links(job).audio
        size = int(http.head(url).headers["Content-Length"])

        def first_audio_s() -> float:
            # As an audio element does, it asks for all that follows and reads what it needs.
            headers = {"Range": f"bytes={chance.randrange(size - _SEEK_BYTES)}-"}
            began = time.perf_counter()
            with http.stream("GET", url, headers=headers) as response:
                if response.status_code != 206:
                    raise RuntimeError(f"a seek was answered with {response.status_code}")
                next(response.iter_raw(_SEEK_BYTES))
                return time.perf_counter() - began

        times_s = [first_audio_s() for _ in range(_SEEKS)]
    row(
        f"A seek into {minutes:g} minutes of WAV ({size / 1e6:.0f} MB), until 64 KiB have come",
        f"median {np.median(times_s):.2f} s, worst of {_SEEKS} {max(times_s):.2f} s",
    )


def _long_bitstream(minutes: float) -> bytes:
    with open_audio(io.BytesIO(wav_of(12))) as recording:
        return repeated(encode_recording(recording, EncodeOptions()), 60 * minutes)


def _abandon_download(server: Server, data: bytes) -> None:
    head = f"POST /v1/decode HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    with server.connect() as connection:
        connection.sendall(head.encode() + data)
        if (answer := connection.recv(12, socket.MSG_WAITALL)) != b"HTTP/1.1 200":
            raise RuntimeError(f"a download was answered with {answer!r}")
