"""The service under load: overhead, latency, killed workers, and two workers against one."""

import io
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, get_args

import httpx
import numpy as np
import psutil
import soundfile
import typer

from neaf.bench import customers
from neaf.bench.launch import wait_for
from neaf.bench.rig import Rig, pin, row, wav_of
from neaf.bench.streaming import seconds_of
from neaf.client import Client, Job
from neaf.codec import EncodeOptions, decode, encode_recording, open_audio, warm_up
from neaf.spec.options import ModelName

_CLIP_S = 5
_STORM_CLIP_S = 2
_LONG_CLIP_S = 120
_KILL_EVERY_S = 20
_PROBE_PAUSE_S = 0.01
_TIMINGS = 7
_CANCELS = 3
_PARTS = "overhead", "health", "cancel", "storm", "scaling", "fairness", "abuse", "seek"


def run(
    only: Annotated[
        str, typer.Option(help=f"Any of {', '.join(_PARTS)}, with commas between.")
    ] = "",
    uploads: int = 500,
    clients: int = 32,
    probes: int = 2000,
    batch: Annotated[int, typer.Option(help="Jobs timed on one worker, and on two.")] = 30,
    queued: Annotated[int, typer.Option(help="The other owner's clips, for fairness.")] = 250,
    abandoned: Annotated[int, typer.Option(help="Downloads left unread, for abuse.")] = 1000,
    idle: Annotated[int, typer.Option(help="Silent connections, for abuse.")] = 2000,
    minutes: Annotated[float, typer.Option(help="Of the recording, for seek.")] = 60,
    database_url: Annotated[str, typer.Option(help="An unused PostgreSQL. Default: SQLite.")] = "",
) -> None:
    """Start real servers and workers on this machine, load them, and print a table."""
    parts: dict[str, Callable[[Rig], None]] = {
        "overhead": _overhead,
        "health": partial(_health, probes=probes),
        "cancel": _cancel,
        "storm": partial(_storm, uploads=uploads, clients=clients),
        "scaling": partial(_scaling, batch=batch),
        "fairness": partial(customers.fairness, queued=queued),
        "abuse": partial(customers.abuse, abandoned=abandoned, idle=idle),
        "seek": partial(customers.seek, minutes=minutes),
    }
    chosen = only.split(",") if only else _PARTS
    if set(chosen) - set(_PARTS):
        raise typer.BadParameter(f"--only takes any of {', '.join(_PARTS)}")
    warm_up()
    print("| What | Measured |\n| --- | --- |")
    for name in chosen:
        with TemporaryDirectory() as folder:
            parts[name](Rig(Path(folder), {"NEAF_DATABASE_URL": database_url}))


def _overhead(rig: Rig) -> None:
    wav = wav_of(_CLIP_S)

    def library() -> None:
        with open_audio(io.BytesIO(wav)) as recording:
            encode_recording(recording, EncodeOptions())

    with rig.server() as server, server.http() as http, Client(server.url) as sdk:
        ways: list[Callable[[], object]] = [
            library,
            lambda: http.post("/v1/encode", content=wav).raise_for_status(),
            partial(sdk.encode, wav),
        ]
        rounds = [[seconds_of(way) for way in ways] for _ in range(1 + _TIMINGS)]
    library_ms, http_ms, sdk_ms = 1000 * np.median(rounds[1:], axis=0)
    row(
        f"A warm {_CLIP_S} s clip",
        f"library {library_ms:.0f} ms; HTTP {http_ms - library_ms:.0f} ms more,"
        f" SDK {sdk_ms - library_ms:.0f} ms more",
    )


def _health(rig: Rig, probes: int) -> None:
    wav, done = wav_of(_CLIP_S), threading.Event()
    with rig.server() as server, server.http() as http, Client(server.url) as sdk:

        def keep_encoding() -> None:
            while not done.is_set():
                sdk.encode(wav)

        slow = _start_slow_fit(sdk, "neff-sine")
        with ThreadPoolExecutor() as pool:
            loads = [pool.submit(keep_encoding) for _ in range(2)]
            times = []
            try:
                for _ in range(probes):
                    times.append(seconds_of(lambda: http.get("/healthz").raise_for_status()))
                    time.sleep(_PROBE_PAUSE_S)
            finally:
                done.set()
        for load in loads:
            load.result()
        if sdk.cancel(slow).state != "cancelled":
            raise RuntimeError("the slow fit ended before the probes did")
    median_ms, tail_ms = 1000 * np.percentile(times, [50, 99])
    row(
        "`/healthz` during a long fit and a stream of short ones",
        f"median {median_ms:.1f} ms, 99th percentile {tail_ms:.1f} ms",
    )


def _cancel(rig: Rig) -> None:
    with rig.server() as server, Client(server.url) as sdk:

        def handover_s(model: ModelName) -> list[float]:
            """From each cancel until the worker has taken the job that waited behind it."""
            running, times = _start_slow_fit(sdk, model), []
            for _ in range(_CANCELS):
                waiting = _submit_slow_fit(sdk, model)
                # It has a device once a worker has read it and sent it to its lane.
                wait_for(partial(_shows, sdk, waiting, "queued", "device"), "the job to queue")
                began = time.perf_counter()
                sdk.cancel(running)
                wait_for(partial(_shows, sdk, waiting, "running"), "the next job")
                times.append(time.perf_counter() - began)
                wait_for(partial(_shows, sdk, waiting, "running", "progress"), "its fit")
                running = waiting
            sdk.cancel(running)
            return times

        figures = [f"`{model}` {max(handover_s(model)):.2f} s" for model in get_args(ModelName)]
    row(f"From a cancel to the next job's start, worst of {_CANCELS}", ", ".join(figures))


def _storm(rig: Rig, uploads: int, clients: int) -> None:
    """The queue is smaller than the crowd, so some are refused; they come back when told to."""
    refusals: list[float] = []
    memory_mib: list[list[float]] = []  # of the API and the spared worker, after each upload
    with (
        ThreadPoolExecutor(clients) as pool,
        rig.server(worker=False, max_jobs=max(clients * 3 // 4, 1)) as server,
        rig.one_core_worker(0) as spared,
        rig.one_core_worker(1) as victim,
        server.http() as http,
    ):

        def upload(seed: int) -> httpx.Response:
            wav = wav_of(_STORM_CLIP_S, seed)
            while (response := http.post("/v1/encode", content=wav)).status_code == 429:
                refusals.append(pause_s := float(response.headers["Retry-After"]))
                time.sleep(pause_s)
            processes = [psutil.Process(each.popen.pid) for each in (server, spared)]
            memory_mib.append([process.memory_info().rss / 2**20 for process in processes])
            return response

        spared.wait_until_ready()
        victim.wait_until_ready()
        began, kills = time.perf_counter(), 0
        answers = [pool.submit(upload, seed) for seed in range(uploads)]
        while not all(answer.done() for answer in answers):
            time.sleep(0.1)
            if time.perf_counter() - began > (kills + 1) * _KILL_EVERY_S:
                victim.kill()
                victim.start()
                pin(victim, 1)
                kills += 1
        took_s = time.perf_counter() - began
    right = sum(_is_right(seed, answer.result()) for seed, answer in enumerate(answers))
    row(
        f"{uploads} uploads from {clients} clients, a worker killed every {_KILL_EVERY_S} s",
        f"{right} right bitstreams, {uploads - right} other endings; {kills} kills and"
        f" {len(refusals)} answers of 429 on the way; {took_s:.0f} s",
    )
    fifths = [np.median(part, axis=0) for part in np.array_split(np.array(memory_mib), 5)]
    for name, sizes in zip(("API", "other worker"), np.transpose(fifths), strict=True):
        row(f"Memory of the {name}, by fifths", ", ".join(f"{m:.0f}" for m in sizes) + " MiB")


def _scaling(rig: Rig, batch: int) -> None:
    wavs, speeds = [wav_of(_CLIP_S, seed) for seed in range(batch)], []
    with rig.server(worker=False) as server, Client(server.url) as sdk, ExitStack() as running:

        def drain(clips: list[bytes]) -> None:
            for job in [sdk.submit(wav) for wav in clips]:
                sdk.result(job)

        for number in range(2):
            running.enter_context(rig.one_core_worker(number)).wait_until_ready()
            drain(wavs[:4])
            speeds.append(batch / seconds_of(partial(drain, wavs)))
    row(
        f"{batch} clips of {_CLIP_S} s on one-core workers",
        f"one does {speeds[0]:.2f} a second, two do {speeds[1]:.2f}:"
        f" {speeds[1] / speeds[0]:.2f} times as many",
    )


def _is_right(seed: int, response: httpx.Response) -> bool:
    """It decodes to this upload's audio, at the SNR that the server stated."""
    if response.status_code != 200:
        return False
    sent, _ = soundfile.read(io.BytesIO(wav_of(_STORM_CLIP_S, seed)))
    error = sent - decode(response.content).samples
    snr = float(10 * np.log10(np.sum(sent**2) / np.sum(error**2)))
    return snr > 10 and abs(snr - float(response.headers["Neaf-Snr"])) < 0.01


def _submit_slow_fit(sdk: Client, model: ModelName) -> Job:
    return sdk.submit(wav_of(_LONG_CLIP_S), model=model, effort="best", bitrate=48)


def _start_slow_fit(sdk: Client, model: ModelName) -> Job:
    job = _submit_slow_fit(sdk, model)
    wait_for(partial(_shows, sdk, job, "running", "progress"), "a slow fit")
    return job


def _shows(sdk: Client, job: Job, state: str, field: str = "id") -> bool:
    now = sdk.job(job)
    if now.ended:
        raise RuntimeError(f"a job that was to be slow has {now.state}: {now.error}")
    return now.state == state and bool(getattr(now, field))
