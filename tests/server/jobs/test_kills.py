"""An API that is killed between its write to the blob store and its write to the database."""

import shutil
import sqlite3
from contextlib import closing

import httpx
import pytest

from neaf.bench.launch import Server, wait_for
from neaf.client import Client, NotFoundError
from tests.service import ASYNC, WITH_FAULTS, clip, stored


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    env = WITH_FAULTS | {"API_FAULTS": str(folder), "NEAF_WORKER": "false"}
    with Server(folder, env) as running:
        yield running


def kill_at(server, moment, method, path, key="none"):
    (server.folder / moment).touch()
    headers = ASYNC | {"Idempotency-Key": key}
    with pytest.raises(httpx.TransportError):
        httpx.request(method, server.url + path, content=clip(), headers=headers, timeout=60)
    server.popen.wait()
    server.start()
    server.wait_for_log("listening")


def test_deleting_a_retried_job_also_deletes_the_first_upload(server):
    kill_at(server, "before enqueue", "POST", "/v1/encode", "retried")
    with Client(server.url) as client:
        job = client.submit(clip(), idempotency_key="retried")
        assert len(stored(server, "work")) == 2
        client.delete(job)
    assert not stored(server, "")


def test_each_job_is_whole_or_gone_with_all_its_blobs(server):
    with Client(server.url) as client:
        kept, deleted = client.submit(clip()), client.submit(clip())
        for upload in stored(server, "work"):  # stands in for a worker's result
            shutil.copytree(upload.parent, server.folder / "blobs/results" / upload.parent.name)
        kill_at(server, "before enqueue", "POST", "/v1/encode", "never retried")
        kill_at(server, "after enqueue", "POST", "/v1/encode", "queued")
        kill_at(server, "before delete_workflow", "DELETE", f"/v1/jobs/{kept.id}")
        kill_at(server, "after delete_workflow", "DELETE", f"/v1/jobs/{deleted.id}")
        with closing(sqlite3.connect(server.folder / "jobs.sqlite")) as database:
            leases = "SELECT * FROM neaf_folder_leases"
            wait_for(lambda: not database.execute(leases).fetchall(), "leases to lapse", 60)
        with pytest.raises(NotFoundError):
            client.job(deleted)
        queued, _ = client.jobs().jobs
    assert [kept.id in str(path) for path in stored(server, "results")] == [True]
    assert [queued.id in str(path) for path in stored(server, "work")] == [True]


def test_a_thread_that_dies_ends_the_server(server):
    server.wait_until_ready()
    (server.folder / "thread").touch()
    assert server.popen.wait(30) != 0
    assert "ZeroDivisionError" in server.log
