"""All of a download's work and memory end with its connection."""

import socket
import time

import httpx
import numpy as np
import psutil
import pytest

from neaf import codec
from neaf.bench.launch import Server, wait_for
from tests.costly import costly
from tests.service import RATE
from tests.signals import music


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    env = {"NEAF_WORKER": "false", "NEAF_STALL_S": "3"}
    with Server(tmp_path_factory.mktemp("downloads"), env) as running:
        running.wait_until_ready()
        yield running


@pytest.fixture(scope="module")
def long():
    return codec.encode(music(30, RATE), RATE, effort="fast")


@pytest.fixture(scope="module")
def slow():
    """Few frames and a wide network: slow to evaluate at a high rate, but within the limit."""
    return costly("width=256,depth=4", rate=100, hop=400)


def ask(api, query, data):
    connection = api.connect()
    head = f"POST /v1/decode?{query} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}"
    connection.sendall(f"{head}\r\n\r\n".encode() + data)
    return connection


def decodes(api):
    return float(httpx.get(f"{api.url}/metrics").text.partition("\nneaf_decodes ")[2].split()[0])


def cpu_s(api):
    return sum(psutil.Process(api.popen.pid).cpu_times()[:2])


def wait_for_work(api):
    before_s = cpu_s(api)
    wait_for(lambda: cpu_s(api) > before_s + 1, "the decode to be under way")


def test_abandoned_downloads_leave_nothing_behind(api, long):
    process = psutil.Process(api.popen.pid)

    def abandon(times):
        for query in ["rate=768000", "rate=96000&format=flac", "rate=96000&render=field"] * times:
            with ask(api, query, long) as connection:
                assert connection.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 200"
        wait_for(lambda: not decodes(api), "the decoders to be given back", 20)
        return np.array([process.num_threads(), process.num_fds(), process.memory_info().rss >> 20])

    before = abandon(3)
    assert all(abandon(15) - before < [8, 4, 100])


def test_a_client_that_never_reads_loses_its_decoder_and_its_socket(api, long):
    def connected():
        return port in {c.raddr.port for c in process.net_connections() if c.raddr}

    process = psutil.Process(api.popen.pid)
    with ask(api, "rate=768000&sample_format=f32", long) as connection:
        port = connection.getsockname()[1]
        wait_for(connected, "the connection")
        wait_for(lambda: not connected() and not decodes(api), "it to be dropped", 30)


def test_a_field_decode_ends_with_its_client_and_with_the_server(api, slow):
    httpx.post(f"{api.url}/v1/decode", content=slow, timeout=120).raise_for_status()
    with ask(api, "rate=768000&render=field", slow):
        wait_for_work(api)
    wait_for(lambda: not decodes(api), "the decoder to be given back", 5)
    time.sleep(0.5)
    before_s = cpu_s(api)
    time.sleep(1)
    assert cpu_s(api) - before_s < 0.2
    with ask(api, "rate=768000&render=field", slow):
        wait_for_work(api)
        api.popen.terminate()
        assert api.popen.wait(10) == 0
    assert "Traceback" not in api.log
