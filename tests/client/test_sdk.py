"""Client and AsyncClient, against the shared server."""

import asyncio
import io
import os
import re
import select
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress

import httpx
import numpy as np
import pytest
import soundfile

import neaf.client
from neaf import codec
from neaf.bench.launch import NEAF, Server
from neaf.client import (
    AsyncClient,
    AudioError,
    AuthError,
    BitstreamError,
    BusyError,
    Client,
    JobCancelledError,
    LimitError,
    NotFoundError,
    OptionError,
    TargetError,
    UnavailableError,
    WaitTimeoutError,
)
from tests.service import RATE, clip
from tests.signals import music, snr_db


@pytest.fixture(scope="module")
def data(server):
    with Client(server.url) as client:
        return client.encode(clip(4))


def pipe_of(content):
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return os.fdopen(reading, "rb")


@contextmanager
def flaky_link(server, allowances, sent=None, **settings):
    """A relay to the server. It cuts each connection after so many bytes of the answer, and
    adds the sizes of what the client sends to the list `sent`."""

    def pump(source, sink, allowance, sizes=None):
        with suppress(OSError):
            while (piece := source.recv(1 << 16)) and len(piece) <= allowance:
                if sizes is not None:
                    sizes.append(len(piece))
                sink.sendall(piece)
                allowance -= len(piece)
            sink.sendall(piece[: int(min(allowance, len(piece)))])
        for end in source, sink:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        source.close()

    def relay():
        with suppress(OSError):
            while True:
                near, _ = listener.accept()
                far = socket.create_connection(("127.0.0.1", httpx.URL(server.url).port))
                allowance = allowances.pop(0) if allowances else np.inf
                for way in (near, far, np.inf, sent), (far, near, allowance):
                    threading.Thread(target=pump, args=way, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, daemon=True).start()
        with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", **settings) as client:
            yield client
        listener.shutdown(socket.SHUT_RDWR)
    assert not allowances


def test_the_public_names_exist_and_both_clients_have_the_same_calls():
    assert all(hasattr(neaf.client, name) for name in neaf.client.__all__)
    calls = [{name for name in vars(kind) if name[0] != "_"} for kind in (Client, AsyncClient)]
    assert calls[0] == calls[1]
    assert neaf.client.NeafError is codec.NeafError


def test_importing_the_sdk_loads_no_numerical_library():
    check = "import sys, neaf.client; sys.exit(bool({'numpy', 'torch'} & sys.modules.keys()))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_paths_bytes_files_and_pipes_give_one_bitstream(client, tmp_path):
    wav = clip(0.5)
    path = tmp_path / "ünï code.bin"
    path.write_bytes(wav)
    past_a_prefix = io.BytesIO(b"prefix" + wav)
    past_a_prefix.seek(6)
    with path.open("rb") as file, pipe_of(wav) as pipe:
        inputs = path, str(path), wav, memoryview(wav), file, past_a_prefix, pipe
        assert len({bytes(client.encode(given)) for given in inputs}) == 1
        assert not file.closed


@pytest.mark.parametrize(("kind", "scale"), [("f8", 1000), ("i2", 32_767)])
def test_an_array_is_encoded_as_the_library_would(client, kind, scale):
    samples = (scale * music(0.5, RATE, channels=2)).astype(kind)
    data = client.encode(samples, RATE, snr=20)
    wanted = samples / (32_768 if kind == "i2" else 1)
    assert 20 <= snr_db(wanted, codec.decode(data).samples) < 21
    assert codec.inspect(data).sample_format == "f32"


def test_an_architecture_reaches_the_worker(client):
    options = {"model": "neff-sine", "architecture": "width=11,depth=2", "effort": "fast"}
    layers = client.inspect(client.encode(clip(0.1), **options))["layers"]
    assert any(11 in layer["shape"] for layer in layers)


def test_errors_are_typed_and_leave_no_output(client, data, tmp_path):
    cases = [
        (AudioError, "", lambda: client.encode(b"not audio" * 99)),
        (AudioError, "channels, frames", lambda: client.encode(np.zeros((2, 999)), RATE)),
        (AudioError, "frame 7", lambda: client.encode(np.r_[np.ones(7), np.nan, 1], RATE)),
        (OptionError, "rate", lambda: client.encode(np.zeros(999))),
        (OptionError, "bitrat", lambda: client.encode(clip(), bitrat=8)),
        (OptionError, "binary", lambda: client.encode(io.StringIO("text"))),
        (OptionError, "mp3", lambda: client.decode_to(data, tmp_path / "out.mp3")),
        (OptionError, "URL", lambda: Client("localhost:8000")),
        (TargetError, "least", lambda: client.encode(clip(4), bitrate=0.01)),
        (BitstreamError, "", lambda: client.decode_to(data[:-1], tmp_path / "out.wav")),
        (NotFoundError, "", lambda: client.job("../info")),
        (NotFoundError, "", lambda: client.result("0" * 32)),
        (FileNotFoundError, "absent", lambda: client.encode(tmp_path / "absent.wav")),
    ]
    for kind, words, call in cases:
        with pytest.raises(kind) as raised:
            call()
        assert words in str(raised.value)
    assert not list(tmp_path.iterdir())


def test_decoding_to_a_path_follows_its_suffix_and_salvage_lists_gaps(client, data, tmp_path):
    assert client.decode_to(data, tmp_path / "out.flac", rate=8000) == []
    with soundfile.SoundFile(tmp_path / "out.flac") as sound:
        assert (sound.format, sound.frames) == ("FLAC", 32_000)
    assert client.decode(data[:-1], salvage=True).gaps[-1][1] == 4


def test_a_timeout_leaves_the_job_running_and_cancel_ends_it(client, hold):
    job = client.submit(hold.wav)
    with pytest.raises(WaitTimeoutError):
        client.wait(job, timeout=0.5)
    assert not client.job(job.id).ended
    client.cancel(job)
    with pytest.raises(JobCancelledError):
        client.result(job)


def test_an_interrupted_encode_cancels_its_job(client, hold):
    def interrupt(share):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.encode(hold.wav, progress=interrupt)
    assert client.jobs(limit=1).jobs[0].state == "cancelled"


def test_a_lost_answer_makes_no_second_job_and_a_broken_download_resumes(server, client, data):
    before = {job.id for job in client.jobs().jobs}
    with flaky_link(server, [0, 0]) as flaky, pipe_of(clip(0.5)) as once:
        assert codec.inspect(flaky.encode(once)).duration == 0.5
    assert len({job.id for job in client.jobs().jobs} - before) == 1
    for kind in "wav", "flac", "ogg":
        with flaky_link(server, [9000, 5000]) as flaky:
            assert flaky.decode(data, format=kind) == client.decode(data, format=kind)


def test_a_refusal_costs_no_upload(tmp_path):
    env = {"NEAF_WORKER": "false", "NEAF_API_KEYS": "k", "NEAF_MAX_JOBS": "1"}
    size, sent = 1_000_000, []
    with Server(tmp_path, env | {"NEAF_MAX_UPLOAD_BYTES": str(size)}) as server:
        with flaky_link(server, [], sent, api_key="k", retry_s=3) as client:
            client.submit(bytes(size))
            with pytest.raises(BusyError):
                client.submit(bytes(size))
            with pytest.raises(LimitError):
                client.decode(bytes(size + 1))
        with flaky_link(server, [], sent, api_key="wrong") as client, pytest.raises(AuthError):
            client.submit(bytes(size))
    assert size < sum(sent) < size + 10_000


@pytest.mark.parametrize("host", ["127.0.0.1", "LocalHost", "127.1"])
def test_loopback_is_never_reached_through_a_proxy(server, monkeypatch, host):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in "no_proxy", "NO_PROXY":
            monkeypatch.delenv(name, raising=False)
        for name in "http_proxy", "all_proxy":
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")

        def ask(url):
            with Client(url, "secret", retry_s=0) as client, suppress(neaf.client.NeafError):
                client.wait("0", timeout=1)
            return bool(select.select([proxy], [], [], 0)[0])

        assert not ask(server.url.replace("127.0.0.1", host))
        assert ask("http://neaf.invalid")


def test_an_address_where_nothing_listens_is_named():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with Client(url, retry_s=0.2) as client, pytest.raises(UnavailableError, match=url):
            client.info()


def test_the_async_client_runs_jobs_side_by_side_and_cancels_with_its_task(server, hold, tmp_path):
    async def scenario():
        async with AsyncClient(server.url) as client:
            shares = []
            encodes = [client.encode(clip(n / 4), progress=shares.append) for n in (1, 2, 3)]
            made = await asyncio.gather(*encodes)
            assert [(await client.inspect(data))["duration"] for data in made] == [0.25, 0.5, 0.75]
            assert shares.count(1) >= 3
            await client.decode_to(made[0], tmp_path / "out.wav")
            assert (tmp_path / "out.wav").read_bytes() == await client.decode(made[0])

            began = asyncio.Event()
            task = asyncio.create_task(client.encode(hold.wav, on_update=lambda _: began.set()))
            await began.wait()
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task
            assert (await client.jobs(limit=1)).jobs[0].state == "cancelled"

    asyncio.run(scenario())


def test_the_demo_sends_a_clip_through_its_own_server(tmp_path):
    ended = subprocess.run([*NEAF, "demo"], cwd=tmp_path, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    bitrate, snr = re.search(r"([\d.]+) kbit/s, ([\d.]+) dB", ended.stdout).groups()
    assert 31.6 <= float(bitrate) <= 32
    assert float(snr) > 10
    assert not list(tmp_path.iterdir())
