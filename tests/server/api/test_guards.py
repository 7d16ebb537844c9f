"""Keys, origins and limits."""

import resource

import httpx
import pytest

from neaf.bench.launch import wait_for
from neaf.client import AuthError, Client, LimitError, NotFoundError
from neaf.server.api.owners import digest_of, load_owners
from neaf.server.settings import ServerSettings
from neaf.server.storage.database import open_database
from tests.server.raw_http import begin_upload, status_of
from tests.service import ASYNC, assert_problem, clip, stored


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.example"},
        {"Host": "127.0.0.1.rebound.example:8000"},
        {"Host": "localhost@rebound.example"},
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_without_keys_other_origins_and_host_names_are_refused(http, headers):
    assert_problem(http.get("/v1/jobs", headers=headers), 403, "forbidden")
    assert_problem(http.post("/v1/encode", content=b"x", headers=headers), 403, "forbidden")
    assert http.get("/healthz", headers=headers).status_code == 200


@pytest.mark.parametrize("host", ["localhost:8000", "127.0.0.1", "[::1]:9"])
def test_its_own_page_is_served_under_each_name_of_loopback(http, host):
    own = {"Host": host, "Origin": f"http://{host}", "Sec-Fetch-Site": "same-origin"}
    assert http.get("/v1/info", headers=own).status_code == 200
    assert http.get("/", headers={"Host": host, "Sec-Fetch-Site": "cross-site"}).status_code == 200


def test_a_key_is_checked_before_the_body_is_read(strict):
    assert status_of(begin_upload(strict, "/v1/encode", "wrong")) == 401
    for path in "/v1/info", "/v1/jobs", "/metrics", "/page/../v1/jobs/x", "/nothing":
        response = httpx.get(strict.url + path)
        assert_problem(response, 401, "bad-key")
        assert response.headers["WWW-Authenticate"] == "Bearer"
    public = "/", "/page/main.js", "/docs", "/docs/files/swagger-ui.css", "/openapi.json"
    for path in "/healthz", "/readyz", *public:
        assert httpx.get(strict.url + path).status_code == 200
    with Client(strict.url, "") as client, pytest.raises(AuthError):
        client.submit(bytes(3_000_000))


def test_a_key_sees_only_its_own_jobs(strict, ann, monkeypatch):
    hers = ann.submit(clip(), idempotency_key="shared")
    monkeypatch.setenv("NEAF_API_KEY", "bob-key")
    with Client(strict.url) as bob:
        assert bob.jobs().jobs == []
        for call in bob.job, bob.wait, bob.cancel, bob.decode:
            with pytest.raises(NotFoundError):
                call(hers)
        bob.delete(hers)
        his = bob.submit(clip(seed=1), idempotency_key="shared")
        assert his.id != hers.id
        bob.delete(his)
    assert [(job.id, job.state) for job in ann.jobs().jobs] == [(hers.id, "queued")]


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "neaf.example"])
def test_beyond_loopback_a_key_is_made_and_announced_once(tmp_path, host):
    settings, announced = ServerSettings(host=host, data_dir=tmp_path), []
    engine = open_database(settings)
    starts = [load_owners(settings, engine, announced.append).valid for _ in range(2)]
    (key,) = announced
    assert starts == [{digest_of(key): digest_of(key)}] * 2
    assert not any(key.encode() in path.read_bytes() for path in tmp_path.iterdir())
    chosen = ServerSettings(host=host, data_dir=tmp_path, api_keys="mine")
    assert list(load_owners(chosen, engine, announced.append).valid) == [digest_of("mine")]


def test_only_the_operator_reads_the_metrics(strict, as_ann):
    assert_problem(as_ann.get("/metrics"), 401, "bad-key", "NEAF_METRICS_KEY")
    with strict.http("operator-key") as operator:
        assert "neaf_workers" in operator.get("/metrics").text
        assert_problem(operator.get("/v1/jobs"), 401, "bad-key")


def test_a_silent_client_holds_only_its_own_decoder_and_only_until_it_times_out(strict, as_ann):
    silent = begin_upload(strict, "/v1/decode", "ann-key")
    with strict.http("operator-key") as operator, strict.http("bob-key") as as_bob:
        wait_for(lambda: "neaf_decodes 1.0" in operator.get("/metrics").text, "the decoder")
        assert_problem(as_ann.post("/v1/decode", content=b"x"), 429, "busy", "decoders")
        assert_problem(as_bob.post("/v1/decode", content=b"x"), 422, "bad-bitstream")
    assert status_of(silent) == 408
    assert_problem(as_ann.post("/v1/decode", content=b"x"), 422, "bad-bitstream")


def test_an_upload_over_the_limit_is_refused_however_it_is_sent(strict, ann, as_ann):
    assert status_of(begin_upload(strict, "/v1/encode", "ann-key", 10**12)) == 413
    chunked = as_ann.post("/v1/encode", content=iter([bytes(10**6)] * 5))
    assert_problem(chunked, 413, "over-limit", "4000000")
    with pytest.raises(LimitError):
        ann.decode(bytes(4_000_001))
    assert not stored(strict, "")


def test_a_disk_that_takes_no_more_gives_503_and_acknowledges_nothing(strict, ann, as_ann):
    pid, limit = strict.popen.pid, resource.RLIMIT_FSIZE
    usual = resource.prlimit(pid, limit)
    resource.prlimit(pid, limit, (500_000, usual[1]))
    try:
        for way in {"content": bytes(2_000_000)}, {"files": {"file": bytes(900_000)}}:
            assert_problem(as_ann.post("/v1/encode", headers=ASYNC, **way), 503, "unavailable")
    finally:
        resource.prlimit(pid, limit, usual)
    assert ann.jobs().jobs == stored(strict, "") == []
    assert ann.submit(bytes(2_000_000)).state == "queued"
