"""Nothing acknowledged is lost: real processes, killed in mid-fit, on SQLite and a folder."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

from neaf import codec
from neaf.bench.launch import Server, wait_for
from neaf.client import Client, JobCrashedError
from neaf.server.worker.attempt import MAX_TRIES
from tests.service import WITH_FAULTS, Fault, assert_problem, clip, failing, stored
from tests.signals import snr_db


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # A heartbeat that never times out shows that a restart alone brings jobs back.
    env = WITH_FAULTS | {"NEAF_WORKER_TIMEOUT_S": "9999", "NEAF_DEVICE": "cpu", "COLD_WORKERS": ""}
    with Server(tmp_path_factory.mktemp("durable"), env) as running:
        running.wait_until_ready()
        yield running


@pytest.fixture
def client(server):
    with Client(server.url, retry_s=600) as patient:
        yield patient


def assert_right(fault, data):
    assert snr_db(fault.samples, codec.decode(data).samples) == pytest.approx(
        data.report.snr, abs=0.1
    )
    assert data.report.snr > 5


def has_ended(pid):
    return not psutil.pid_exists(pid) or psutil.Process(pid).status() == psutil.STATUS_ZOMBIE


def test_one_sdk_call_survives_kill_9_of_the_worker_of_the_api_and_of_both(server, client, hold):
    with ThreadPoolExecutor(1) as pool:
        shares = []
        call = pool.submit(client.encode, hold.wav, progress=shares.append)
        try:
            os.kill(hold.held(), signal.SIGKILL)

            orphan = hold.held(2)
            server.kill()
            wait_for(lambda: has_ended(orphan), "the worker to follow its parent")
            server.start()

            os.kill(hold.held(3), signal.SIGKILL)
            server.kill()
            server.start()
            hold.held(4)
        finally:
            hold.release()
        assert_right(hold, call.result())
    assert shares == sorted(shares)
    assert len(client.jobs().jobs) == 1
    assert not stored(server, "work")


def test_deploys_cost_a_job_none_of_its_tries(server, client, hold):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(httpx.post, f"{server.url}/v1/encode", content=hold.wav, timeout=600)
        hold.held()
        assert server.stop() == 0
    assert_problem(waiting.result(), 503, "unavailable", "carries on")
    server.start()
    for deploy in range(2, MAX_TRIES + 1):
        os.kill(hold.held(deploy), signal.SIGTERM)
    hold.held(MAX_TRIES + 1)
    hold.release()
    assert_right(hold, client.result(waiting.result().headers["Neaf-Job-Id"]))


def test_a_long_job_resumes_from_its_finished_chunks(client, tmp_path):
    long = Fault("hold", tmp_path, 40, artist="checkpoints")
    job = client.submit(long.wav, effort="fast", bitrate=12)
    first_worker = long.held()
    saved = len(long.pids("saved"))
    os.kill(first_worker, signal.SIGKILL)
    long.release()
    assert_right(long, client.result(job))
    assert len(long.pids("reused")) == saved > 0


@pytest.mark.parametrize(
    "writes",
    [
        "INSERT ON workflow_events",
        "INSERT ON operation_outputs",
        "UPDATE ON workflow_status WHEN new.status IN ('SUCCESS', 'ERROR')",
    ],
)
def test_a_job_outlasts_writes_that_fail(server, client, hold, writes):
    job = client.submit(hold.wav)
    hold.held()
    failures = server.log.count("integer overflow")
    with failing(server, writes):
        hold.release()
        wait_for(lambda: server.log.count("integer overflow") > failures, "a write to fail", 60)
    assert_right(hold, client.result(client.wait(job, timeout=30)))


def test_a_gpu_fault_ends_the_worker_and_not_the_job(client, tmp_path):
    fault = Fault("gpu", tmp_path)
    assert_right(fault, client.encode(fault.wav))
    assert len(set(fault.pids("began"))) == 2


def test_a_job_that_kills_every_worker_fails_alone(server, client, tmp_path):
    neighbour = Fault("hold", tmp_path, comment="100")  # in another lane, so both die together
    innocent = client.submit(neighbour.wav)
    neighbour.held()
    poison = Fault("poison", tmp_path)
    guilty, behind = client.submit(poison.wav), client.submit(clip())
    wait_for(lambda: len(neighbour.pids("began")) > 1, "the neighbour to begin again")
    # Not later: a job that dies twice beside the guilty one joins the neighbour's lane.
    neighbour.release()
    assert client.wait(behind, timeout=120).state == "succeeded"
    assert_right(neighbour, client.result(innocent))
    with pytest.raises(JobCrashedError, match=f"{MAX_TRIES} times"):
        client.result(guilty)
    assert len(poison.pids("began")) == MAX_TRIES
    assert not stored(server, "work")
