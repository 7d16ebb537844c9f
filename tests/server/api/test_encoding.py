"""POST /v1/encode and /v1/jobs, on the shared server."""

import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from uuid import uuid4

import psutil
import pytest
import soundfile
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from neaf import codec
from neaf.bench.launch import wait_for
from neaf.client import Client
from tests.service import ASYNC, RATE, Fault, assert_problem, clip, spooled, stored, wav_of
from tests.signals import music, snr_db


@pytest.fixture(scope="module")
def finished(server):
    """The path of a job that has succeeded, and its bitstream."""
    with Client(server.url) as client:
        job = client.submit(clip())
        return f"/v1/jobs/{job.id}", client.result(job)


def post_by_hand(server, body, length):
    """Send a request as far as `body` goes, and leave the connection open."""
    connection = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])))
    head = f"POST /v1/encode HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n"
    connection.sendall(head.encode() + body)
    return connection


def test_a_waiting_encode_returns_the_bitstream_and_tells_the_truth_about_it(http):
    wav = clip(4, title="A title")
    response = http.post("/v1/encode?bitrate=24&tune=waveform", content=wav)
    assert response.status_code == 200
    data, headers = response.content, response.headers
    assert 0.99 * 12_000 <= len(data) <= 12_000 + 64  # tags are outside the ceiling
    assert float(headers["Neaf-Bitrate"]) == pytest.approx(len(data) * 8 / 4000)
    measured = snr_db(soundfile.read(io.BytesIO(wav))[0], codec.decode(data).samples)
    assert float(headers["Neaf-Snr"]) == pytest.approx(measured, abs=0.01)
    assert measured > 15
    assert codec.inspect(data).tags["title"] == "A title"
    job = http.get(f"/v1/jobs/{headers['Neaf-Job-Id']}").json()
    assert (job["state"], job["progress"]) == ("succeeded", 1)
    assert job["device"] == headers["Neaf-Device"]
    assert (job["result"]["size"], job["options"]["bitrate"]) == (len(data), 24)
    kept = datetime.fromisoformat(job["expires_at"]) - datetime.fromisoformat(job["finished_at"])
    assert abs(kept - timedelta(days=7)) < timedelta(seconds=1)


def test_the_content_decides_whatever_the_body_is_called(http, finished):
    wav = clip()
    ways = [
        {"files": {"file": ("../<b>.mp3", wav, "text/html")}},
        {"content": wav, "headers": {"Content-Type": "application/x-www-form-urlencoded"}},
        {"content": wav, "headers": {"Content-Type": "application/json"}},
        {"content": iter([wav[:999], wav[999:]])},
    ]
    assert [http.post("/v1/encode", **way).content for way in ways] == [finished[1]] * len(ways)


def test_silence_has_no_snr_and_a_cut_recording_has_a_warning(http):
    assert http.post("/v1/encode", content=wav_of(0 * music(1, RATE))).headers["Neaf-Snr"] == "null"
    flac = io.BytesIO()
    soundfile.write(flac, music(2, RATE), RATE, format="FLAC")
    response = http.post("/v1/encode", content=flac.getvalue()[:-3000])
    assert "cut" in json.loads(response.headers["Neaf-Warnings"])[0]


@pytest.mark.parametrize(
    ("query", "body", "status", "code", "words"),
    [
        ("", b"", 422, "bad-audio", "empty"),
        ("", b"not audio at all" * 99, 422, "bad-audio", ""),
        ("bitrat=24", None, 422, "bad-option", "unknown option 'bitrat'"),
        ("device=cuda", None, 422, "bad-option", "'device'"),
        ("bitrate=24k", None, 422, "bad-option", "'24k'"),
        ("bitrate=nan", None, 422, "bad-option", "bitrate"),
        ("model=mp3", None, 422, "bad-option", "local-kan"),
        ("bitrate=8&snr=20", None, 422, "bad-option", "not both"),
        ("model=neff-sine&architecture=width=9999999", None, 422, "bad-option", "width"),
        ("bitrate=0.01", None, 422, "target-not-met", "least"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_gets_a_problem_that_names_the_cause(http, query, body, status, code, words):
    response = http.post(f"/v1/encode?{query}", content=clip(4) if body is None else body)
    assert_problem(response, status, code, words)


def test_options_in_a_form_are_refused_rather_than_ignored(http):
    response = http.post("/v1/encode", files={"file": clip()}, data={"bitrate": "8"})
    assert_problem(response, 400, "bad-request", "query string")
    assert_problem(http.post("/v1/encode", files={"audio": clip()}), 400, "bad-request", "'audio'")


def test_the_framework_s_own_errors_are_problems_too(http):
    assert_problem(http.get("/v1/nothing"), 404, "not-found")
    assert_problem(http.get("/v1/jobs/%00"), 404, "not-found")
    assert_problem(http.put("/v1/encode"), 405, "bad-request")


def test_a_job_shows_its_progress_and_has_no_result_until_it_ends(server, http, hold):
    response = http.post("/v1/encode", content=hold.wav, headers=ASYNC)
    assert response.status_code == 202
    path = response.headers["Location"]
    assert path == f"/v1/jobs/{response.json()['id']}"
    hold.held()
    seen = []
    with http.stream("GET", f"{path}/events") as events:
        assert events.headers["content-type"].startswith("text/event-stream")
        for line in events.iter_lines():
            if line.startswith("data:"):
                seen.append(job := json.loads(line[5:]))
                if job["state"] == "running" and job["progress"] and job["eta_s"] is not None:
                    assert_problem(http.get(f"{path}/bitstream"), 409, "not-ready")
                    assert_problem(http.get(f"{path}/audio"), 409, "not-ready")
                    assert stored(server, "work")
                    hold.release()
                    break
    assert 0 < seen[-1]["progress"] < 1
    last = json.loads(http.get(f"{path}/events").text.strip().rpartition("data:")[2])
    assert (last["state"], last["eta_s"]) == ("succeeded", None)
    assert len(http.get(f"{path}/bitstream").content) == last["result"]["size"]
    assert not stored(server, "work")


def test_one_idempotency_key_makes_one_job(http):
    key, wav = {"Idempotency-Key": uuid4().hex}, clip()
    with ThreadPoolExecutor(4) as pool:
        repeats = list(
            pool.map(lambda _: http.post("/v1/encode", content=wav, headers=key), "abcd")
        )
    assert {response.status_code for response in repeats} == {200}
    assert len({(repeat.headers["Neaf-Job-Id"], repeat.content) for repeat in repeats}) == 1
    assert_problem(http.post("/v1/encode", content=clip(seed=1), headers=key), 422, "key-reused")
    assert_problem(http.post("/v1/encode?bitrate=9", content=wav, headers=key), 422, "key-reused")
    http.delete(f"/v1/jobs/{repeats[0].headers['Neaf-Job-Id']}")
    again = http.post("/v1/encode", content=clip(2), headers=key)
    assert codec.inspect(again.content).duration == 2


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(first=st.none() | st.integers(0, 6000), last=st.none() | st.integers(0, 6000))
def test_any_range_of_a_bitstream_is_as_rfc_9110_says(http, finished, first, last):
    path, data = finished
    asked = f"bytes={'' if first is None else first}-{'' if last is None else last}"
    response = http.get(f"{path}/bitstream", headers={"Range": asked})
    if last is None:
        wanted = None if first is None else data[first:]
    elif first is None:
        wanted = data[-last:] if last else b""
    else:
        wanted = data[first : last + 1] if first <= last else None
    if wanted == b"":
        assert_problem(response, 416, "bad-request")
    else:
        assert (response.status_code, response.content) == (206 if wanted else 200, wanted or data)


def test_the_etag_spares_a_download(http, finished):
    path, data = f"{finished[0]}/bitstream", finished[1]
    etag = http.head(path).headers["ETag"]
    assert http.get(path, headers={"If-None-Match": etag}).status_code == 304
    part = http.get(path, headers={"Range": "bytes=5-9", "If-Range": etag})
    assert part.headers["Content-Range"] == f"bytes 5-9/{len(data)}"
    assert http.get(path, headers={"Range": "bytes=5-9", "If-Range": '"old"'}).content == data


def test_pages_hold_every_job_once_newest_first(client):
    made = [client.submit(b"not audio").id for _ in range(14)]
    listed, cursor = [], None
    while len(listed) < len(made):
        page = client.jobs(limit=3, cursor=cursor)
        listed += [job.id for job in page.jobs]
        cursor = page.next
        client.submit(b"a newer job must not shift the pages")
    assert listed[: len(made)] == made[::-1]


def test_cancelling_frees_the_worker_and_deletes_the_upload(server, client, hold):
    running, waiting = client.submit(hold.wav), hold.held() and client.submit(clip())
    assert client.cancel(waiting).state == client.cancel(running).state == "cancelled"
    done = client.wait(client.submit(clip()), timeout=120)  # in the lane that `hold` still wants
    assert client.cancel(done).state == "succeeded"
    assert not stored(server, "work")
    assert "Traceback" not in server.log.rpartition("ZeroDivisionError")[2]


def test_deleting_removes_a_job_whether_it_runs_or_has_ended(server, client, http, hold):
    running = client.submit(hold.wav)
    hold.held()
    assert http.delete(f"/v1/jobs/{running.id}").status_code == 204
    ended = client.wait(client.submit(clip()), timeout=120)
    assert any(ended.id in str(path) for path in stored(server, "results"))
    client.delete(ended)
    for job in running, ended:
        assert_problem(http.get(f"/v1/jobs/{job.id}"), 404, "not-found")
        assert not any(job.id in str(path) for path in stored(server, ""))


def test_a_client_that_leaves_in_mid_upload_leaves_nothing_behind(server, client):
    newest = client.jobs(limit=1).jobs
    with post_by_hand(server, bytes(3 << 20), 9 << 20):
        wait_for(lambda: spooled(server), "the upload to begin")
    wait_for(lambda: not spooled(server), "the upload to be dropped")
    assert [job.id for job in client.jobs(limit=1).jobs] == [job.id for job in newest]
    assert not stored(server, "work")
    assert not list((server.folder / "spool").glob("tmp*"))


def test_a_client_that_stops_waiting_stops_its_fit(server, client, hold):
    with post_by_hand(server, hold.wav, len(hold.wav)):
        hold.held()
    assert client.wait(client.jobs(limit=1).jobs[0], timeout=120).state == "cancelled"


def test_a_long_fit_announces_its_time_and_does_not_hold_up_a_short_one(client):
    long = client.submit(clip(60), model="neff-sine", effort="best")
    try:
        assert wait_for(lambda: client.job(long).eta_s, "an estimate") > 10
        assert client.encode(clip()).report.snr > 5
        assert client.job(long).state == "running"
    finally:
        client.cancel(long)


def test_a_fit_that_outlasts_its_estimate_makes_way(client, tmp_path):
    crawling = client.submit(Fault("crawl", tmp_path).wav)
    try:
        assert client.wait(client.submit(clip()), timeout=180).state == "succeeded"
        assert wait_for(lambda: (client.job(crawling).eta_s or 0) > 3000, "a measured estimate")
    finally:
        client.cancel(crawling)


def test_a_bug_in_the_worker_fails_one_job_and_leaks_nothing(http, tmp_path):
    response = http.post("/v1/encode", content=Fault("bug", tmp_path).wav)
    assert_problem(response, 500, "server-error", "ZeroDivisionError")
    assert "secret" not in response.text
    assert http.post("/v1/encode", content=clip()).status_code == 200


def test_info_and_metrics_describe_the_running_service(server, client, http, finished):
    info = client.info()
    assert info.models == ["local-kan", "fourier-kan", "neff-sine"]
    assert info.limits["max_duration_s"] >= 4 * 3600
    (worker,) = info.workers
    assert psutil.Process(worker.pid).ppid() == server.popen.pid
    metrics = http.get("/metrics").text
    assert "neaf_workers 1.0" in metrics
    assert 'neaf_requests_total{route="encode",status="202"}' in metrics
    assert 'neaf_jobs{lane="long",state="queued"} 0.0' in metrics
