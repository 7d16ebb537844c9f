"""`neaf serve`, `neaf worker` and `neaf demo`. Every flag has a NEAF_* variable behind it."""

import tempfile
import time
from pathlib import Path
from typing import Annotated

import typer

from neaf.cli.terminal import progress_bar

DataDir = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Jobs, blobs and spool. Default: neaf-data.")
]
DatabaseUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="postgresql://... Default: SQLite in DIR.")
]
BlobUrl = Annotated[
    str | None, typer.Option(metavar="URL", help="s3://bucket/prefix. Default: a folder in DIR.")
]
Device = Annotated[str | None, typer.Option(help="auto (the default), cpu, cuda or cuda:N.")]

_DEMO_SECONDS, _DEMO_RATE_HZ, _DEMO_KBPS = 6, 48_000, 32


def register(app: typer.Typer) -> None:
    for command in serve, worker, demo:
        app.command()(command)


def serve(
    host: Annotated[
        str | None, typer.Option(help="Default: 127.0.0.1. Any but loopback needs API keys.")
    ] = None,
    port: Annotated[int | None, typer.Option(help="Default: 8000. 0 picks a free one.")] = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    blob_url: BlobUrl = None,
    worker: Annotated[
        bool | None, typer.Option("--worker/--no-worker", help="Default: run a worker too.")
    ] = None,
    device: Device = None,
) -> None:
    """Run the HTTP API and its page, with a worker process beside them."""
    flags = dict(locals())
    from neaf.server.serve import serve
    from neaf.server.settings import ServerSettings

    serve(ServerSettings.load(**flags))


def worker(
    device: Device = None,
    data_dir: DataDir = None,
    database_url: DatabaseUrl = None,
    blob_url: BlobUrl = None,
) -> None:
    """Fit the jobs of the servers that share this database and blob store."""
    flags = dict(locals())
    from neaf.server.settings import ServerSettings
    from neaf.server.worker.process import WorkerProcess

    WorkerProcess(ServerSettings.load(**flags)).run()


def demo() -> None:
    """Make a clip, send it through a server started for the purpose, and print the result."""
    from neaf.bench.launch import Server
    from neaf.bench.melody import melody
    from neaf.client import Client

    clip = melody(_DEMO_SECONDS, _DEMO_RATE_HZ)
    print("Starting a server. The first start compiles the kernels, and takes a few minutes.")
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) as server:
        server.wait_until_ready()
        with Client(server.url) as client, progress_bar("fitting") as progress:
            began = time.perf_counter()
            data = client.encode(clip, _DEMO_RATE_HZ, bitrate=_DEMO_KBPS, progress=progress)
            encoded = time.perf_counter()
            wav = client.decode(data, rate=44_100, sample_format="s16")
            decoded = time.perf_counter()
    report, pcm_bytes = data.report, 2 * clip.size
    print(f"Clip:    {_DEMO_SECONDS} s of stereo at {_DEMO_RATE_HZ} Hz, {pcm_bytes:,} bytes as PCM")
    print(
        f"Encoded: {len(data):,} bytes ({pcm_bytes / len(data):.0f} times smaller), "
        f"{report.bitrate:.1f} kbit/s, {report.snr:.1f} dB SNR, "
        f"in {encoded - began:.2f} s on {report.device}"
    )
    print(f"Decoded: {len(wav):,} bytes of WAV at 44100 Hz, in {decoded - encoded:.2f} s")
