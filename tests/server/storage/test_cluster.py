"""Many machines, same code: an API and two workers on a real PostgreSQL and a real S3 server."""

import io
import signal
from contextlib import ExitStack
from types import SimpleNamespace

import httpx
import psycopg
import pytest
import soundfile

from neaf import codec
from neaf.bench.launch import Server, StandaloneWorker, wait_for
from neaf.client import Client
from tests.backends import S3, Postgres
from tests.service import ASYNC, RATE, WITH_FAULTS, Fault, assert_problem, clip, wav_of
from tests.signals import music, snr_db


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as running:
        postgres = running.enter_context(Postgres())
        s3 = running.enter_context(S3(tmp_path_factory.mktemp("s3")))
        env = s3.env | WITH_FAULTS | {"NEAF_DATABASE_URL": postgres.url, "NEAF_DEVICE": "cpu"}
        env |= {"NEAF_WORKER_TIMEOUT_S": "8", "NEAF_WORKER": "false", "NEAF_QUERY_TIMEOUT_S": "5"}
        # Each has a folder of its own, as on separate hosts, and all migrate at once.
        workers = [
            running.enter_context(StandaloneWorker(tmp_path_factory.mktemp("worker"), env))
            for _ in range(2)
        ]
        api = running.enter_context(Server(tmp_path_factory.mktemp("api"), env))
        for process in *workers, api:
            process.wait_until_ready()
        yield SimpleNamespace(
            postgres=postgres,
            s3=s3,
            workers=workers,
            client=running.enter_context(Client(api.url, retry_s=600)),
            http=running.enter_context(httpx.Client(base_url=api.url, timeout=180)),
        )


def worker_with(cluster, pid):
    return next(worker for worker in cluster.workers if worker.popen.pid == pid)


def assert_finishes(cluster, job, fault):
    fault.release()
    cluster.client.wait(job, timeout=180)  # with no worker left, `result` would wait for ever
    assert snr_db(fault.samples, codec.decode(cluster.client.result(job)).samples) > 5
    wait_for(lambda: not cluster.s3.keys("work"), "the upload to be deleted")


def test_two_workers_share_the_queue(cluster, tmp_path):
    faults = [Fault("hold", tmp_path) for _ in range(2)]
    jobs = [cluster.client.submit(fault.wav) for fault in faults]
    pids = {fault.held() for fault in faults}
    assert pids == {worker.pid for worker in cluster.client.info().workers}
    faults[1].release()
    for job, fault in zip(jobs, faults, strict=True):
        assert_finishes(cluster, job, fault)


def test_a_large_upload_ranges_audio_and_deleting_work_through_s3(cluster):
    padded = wav_of(music(1, RATE)) + b"JUNK" + (12 << 20).to_bytes(4, "little") + bytes(12 << 20)
    job = cluster.client.wait(cluster.client.submit(padded))
    data = cluster.client.result(job)
    part = cluster.http.get(f"/v1/jobs/{job.id}/bitstream", headers={"Range": "bytes=-100"})
    assert part.content == data[-100:]
    assert soundfile.info(io.BytesIO(cluster.client.decode(job, rate=8000))).frames == 8000
    assert cluster.client.jobs(limit=1).jobs == [job]
    assert any(job.id in key for key in cluster.s3.keys("results"))
    cluster.client.delete(job)
    assert not any(job.id in key for key in cluster.s3.keys(""))


def test_a_link_seeks_through_s3_and_a_job_changes_lane(cluster):
    job = cluster.client.wait(cluster.client.submit(clip(comment="60")))
    part = httpx.get(cluster.client.links(job).audio, headers={"Range": "bytes=-999"})
    assert part.content == cluster.client.decode(job)[-999:]
    assert cluster.client.jobs(1, state="succeeded").jobs == [job]


def test_a_postgresql_crash_gives_503_and_loses_nothing(cluster, hold):
    job = cluster.client.submit(hold.wav)
    hold.held()
    cluster.postgres.stop()
    try:
        refused = cluster.http.post("/v1/encode", content=clip(), headers=ASYNC)
        assert_problem(refused, 503, "unavailable", "database")
        assert_problem(cluster.http.get("/readyz"), 503, "unavailable")
        assert cluster.http.get("/healthz").is_success
        assert cluster.http.get("/metrics").is_success
        hold.release()
    finally:
        cluster.postgres.start()
    assert_finishes(cluster, job, hold)
    assert len(hold.pids("began")) == 1
    assert cluster.client.encode(clip()).report.snr > 5


def test_a_query_that_times_out_stops_neither_heartbeats_nor_recovery(cluster):
    # The last test below needs the recovery that this one interrupts.
    with psycopg.connect(cluster.postgres.url) as database:
        database.execute("LOCK TABLE dbos.workflow_status")
        assert_problem(cluster.http.get("/v1/jobs"), 503, "unavailable", "database")
        for worker in cluster.workers:
            worker.wait_for_log("recovering jobs failed: DBOSQueryTimeoutError")
        assert len(cluster.client.info().workers) == 2
    assert cluster.client.encode(clip()).report.snr > 5


def test_an_s3_outage_gives_503_and_loses_nothing(cluster, hold):
    job = cluster.client.submit(hold.wav)
    worker = worker_with(cluster, hold.held())
    cluster.s3.stop()
    try:
        refused = cluster.http.post("/v1/encode", content=clip(), headers=ASYNC)
        assert_problem(refused, 503, "unavailable", "blob store")
        assert_problem(cluster.http.get("/readyz"), 503, "unavailable")
        hold.release()
        worker.wait_for_log("waiting for the blob store")
    finally:
        cluster.s3.start()
    assert_finishes(cluster, job, hold)


def test_a_frozen_worker_loses_its_job_and_does_no_harm_when_it_thaws(cluster, hold):
    job = cluster.client.submit(hold.wav)
    frozen = worker_with(cluster, hold.held())
    frozen.popen.send_signal(signal.SIGSTOP)
    try:
        assert hold.held(2) != frozen.popen.pid
        assert len(cluster.client.info().workers) == 1
        assert_finishes(cluster, job, hold)
        done = cluster.client.job(job)
    finally:
        frozen.popen.send_signal(signal.SIGCONT)
    wait_for(lambda: len(cluster.client.info().workers) == 2, "the worker to come back")
    assert cluster.client.job(job) == done
    assert cluster.client.result(job)


def test_the_job_of_a_worker_that_never_returns_is_resumed_by_another(cluster, tmp_path):
    hold = Fault("hold", tmp_path, 40, artist="checkpoints")
    job = cluster.client.submit(hold.wav, effort="fast")
    dead = worker_with(cluster, hold.held())
    dead.kill()
    assert_finishes(cluster, job, hold)
    assert len(hold.pids("reused")) == hold.pids("saved").count(dead.popen.pid) > 0
