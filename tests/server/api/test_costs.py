"""What a small request can make the server spend, under caps on memory and time."""

import io
import resource
import select
from contextlib import ExitStack, contextmanager

import numpy as np
import psutil
import pytest
import soundfile

from neaf import codec
from neaf.client import LimitError
from neaf.codec.model import Cost
from neaf.codec.runtime.threads import core_count
from neaf.server.api.decoders import Decoders
from neaf.server.settings import ServerSettings
from neaf.spec.source import Source
from neaf.spec.wire.errors import BusyError
from tests.costly import costly
from tests.service import assert_problem, clip


@contextmanager
def capped(pid, limit, value):
    usual = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, (value, usual[1]))
    try:
        yield
    finally:
        resource.prlimit(pid, limit, usual)


def test_idle_connections_make_way_and_then_expire(strict, as_ann):
    log = strict.log
    with capped(strict.popen.pid, resource.RLIMIT_NOFILE, 256), ExitStack() as opened:
        idle = [opened.enter_context(strict.connect()) for _ in range(400)]
        idle[-1].sendall(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nNever-Ending: ")
        idle[-2].sendall(b"not HTTP\r\n\r\n")
        assert as_ann.get("/v1/jobs").status_code == 200
        assert idle[0].recv(1) == idle[-3].recv(1) == idle[-1].recv(1) == b""
    assert strict.log == log


@pytest.mark.parametrize("path", ["/v1/encode", "/v1/decode"])
def test_a_trickle_is_dropped(strict, path):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer ann-key\r\n"
    with strict.connect() as connection:
        connection.sendall(f"{head}Content-Length: 2000000\r\n\r\n".encode() + bytes(10**6))
        for _ in range(30):
            if select.select([connection], [], [], 0.7)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("the upload was still welcome")
        assert connection.recv(12) == b"HTTP/1.1 408"


def test_a_tiny_bitstream_cannot_ask_for_much_memory_or_work(public):
    wide = costly("width=1,depth=1", rate=48_000, hop=2**21, segments=2, channels=8)
    slow = costly("width=1400,depth=2", rate=100, hop=500)
    assert max(len(wide), len(slow)) < 256
    with public.http("ann-key", timeout=60) as http:
        assert http.post("/v1/decode", content=slow).status_code == 200
        cap = psutil.Process(public.popen.pid).memory_info().data + (300 << 20)
        with capped(public.popen.pid, resource.RLIMIT_DATA, cap):
            assert_problem(http.post("/v1/decode", content=wide), 413, "over-limit", "memory")
            refused = http.post("/v1/decode?render=field&rate=768000", content=slow)
            assert_problem(refused, 413, "over-limit", "processor time")


def test_decodes_stay_within_the_memory_and_one_owner_never_has_it_all():
    decoders = Decoders(ServerSettings(decode_memory_bytes=1000), owner_count=2)
    with ExitStack() as held:

        def admit(owner, memory_bytes):
            decoders.admit(held.enter_context(decoders.hold(owner)), Cost(memory_bytes, 0), 0)

        admit("ann", 700)
        for owner, memory_bytes in ("ann", 100), ("bob", 301):
            with pytest.raises(BusyError):
                admit(owner, memory_bytes)
        admit("bob", 200)
    with decoders.hold("bob") as slot:
        decoders.admit(slot, Cost(700, 0), 0)


def test_the_work_under_way_has_a_budget_in_which_a_long_recording_counts_for_little():
    decoders = Decoders(ServerSettings(max_decode_s=10), owner_count=1)
    with ExitStack() as held:

        def admit(work_s, size):
            decoders.admit(held.enter_context(decoders.hold("ann")), Cost(0, work_s), size)

        admit(100, 100_000_000)
        slot = held.enter_context(decoders.hold("ann"))
        slot.work_s = 10 * max(core_count(), 2) - 11
        admit(10, 0)
        with pytest.raises(BusyError):
            admit(1, 0)


def flac_of(level, seconds):
    file = io.BytesIO()
    with soundfile.SoundFile(file, "w", 48_000, 2, "PCM_16", format="FLAC") as sound:
        for _ in range(seconds):
            sound.write(np.full((48_000, 2), level, np.int16))
    return file.getvalue()


def test_limits_are_checked_while_an_upload_is_read(public, owners):
    ann = owners[0]
    (worker,) = ann.info().workers
    with capped(worker.pid, resource.RLIMIT_FSIZE, 20 << 20):
        with pytest.raises(LimitError, match="at least"):
            ann.encode(flac_of(0, 300), model="neff-sine", architecture="width=256")
        with pytest.raises(LimitError, match="spool"):
            ann.encode(flac_of(1, 300))
        with pytest.raises(LimitError, match="about 101 s"):
            ann.encode(clip(comment="101"))


def test_silence_takes_no_spool_and_reads_back():
    samples = np.zeros((300_000, 2), np.int16)
    samples[[0, 100_001, 100_002, 250_000], [0, 1, 0, 1]] = 1, -2, 3, 4
    file = io.BytesIO()
    soundfile.write(file, samples, 48_000, format="FLAC")
    with codec.open_audio(io.BytesIO(file.getvalue()), max_spool_bytes=samples.size * 3) as read:
        for start, stop in (0, 300_000), (50_000, 100_002), (100_002, 299_999), (7, 7):
            np.testing.assert_array_equal(read.fetch(start, stop) * 2**15, samples[start:stop])


def test_the_estimate_counts_each_weight_however_short_the_clip():
    options = codec.EncodeOptions("neff-sine", architecture="width=1400,depth=2", effort="fast")
    assert 2 < codec.estimate_s(Source(8000, 1, 1), options) < 10
