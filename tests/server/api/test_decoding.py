"""POST /v1/decode, /v1/inspect and a job's audio, on the shared server."""

import io
import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from neaf import codec
from neaf.bench.launch import Server, wait_for
from neaf.client import Client
from neaf.codec.bitstream.container import Container
from tests.service import RATE, assert_problem, clip, spooled


@pytest.fixture(scope="module")
def job(server):
    with Client(server.url) as client:
        return client.wait(client.submit(clip(30, title="Ünïcode\r\nX-Evil: 1"), effort="fast"))


@pytest.fixture(scope="module")
def data(server, job):
    with Client(server.url) as client:
        return client.result(job)


def damaged(data):
    at = len(data) // 2
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    "options",
    [{}, {"rate": 44_101, "start": 1.5, "end": 2}, {"rate": 32_000, "end": 0.1, "render": "field"}],
)
def test_http_gives_the_library_s_samples(http, job, data, options):
    wanted = codec.decode(data, **options)
    query = options | {"sample_format": "f32"}
    response = http.post("/v1/decode", content=data, params=query)
    assert response.headers["content-type"] == "audio/wav"
    assert int(response.headers["content-length"]) == len(response.content)
    samples, rate = soundfile.read(io.BytesIO(response.content), dtype="f4", always_2d=True)
    assert rate == wanted.rate
    np.testing.assert_allclose(samples, wanted.samples, atol=1e-6)
    assert http.get(f"/v1/jobs/{job.id}/audio", params=query).content == response.content
    assert http.post("/v1/decode", files={"file": data}, params=query).content == response.content


@pytest.mark.parametrize(
    "query",
    [
        "",
        "format=raw&sample_format=f32&start=2.5",
        "rate=11025&sample_format=s24&start=1&end=20",  # an odd size, so the WAV is padded
        "rate=20000&render=field&end=2&sample_format=f32",
    ],
)
def test_a_range_of_audio_is_that_part_of_the_whole(http, job, query):
    path = f"/v1/jobs/{job.id}/audio?{query}"
    whole, head = http.get(path), http.head(path)
    size, etag = len(whole.content), whole.headers["ETag"]
    assert (head.headers["Content-Length"], head.headers["ETag"]) == (str(size), etag)
    spans = [(0, 0), (7, 999), (size // 3, size * 2 // 3), (size - 1, size - 1), (size - 9, size)]
    for first, last in spans:
        part = http.get(path, headers={"Range": f"bytes={first}-{last}", "If-Range": etag})
        assert (part.status_code, part.content) == (206, whole.content[first : last + 1])
        assert part.headers["Content-Range"] == f"bytes {first}-{min(last, size - 1)}/{size}"
    assert http.get(path, headers={"If-None-Match": etag}).status_code == 304
    assert_problem(http.get(path, headers={"Range": f"bytes={size}-"}), 416, "bad-request")
    other = http.get(f"{path}&salvage=true", headers={"Range": "bytes=0-9", "If-Range": etag})
    assert (other.status_code, len(other.content)) == (200, size)


def test_a_range_decodes_only_the_chunks_that_it_covers(data, monkeypatch):
    read, payload = [], Container.payload
    monkeypatch.setattr(
        Container, "payload", lambda *given: read.append(given[1]) or payload(*given)
    )
    export = codec.export(data, codec.DecodeOptions())
    assert len(b"".join(export.blocks(range(export.size - 100, export.size)))) == 100
    assert read == [codec.inspect(data).chunks - 1] != [0]


def test_compressed_audio_ignores_a_range(http, job):
    whole = http.get(f"/v1/jobs/{job.id}/audio?format=flac&end=1", headers={"Range": "bytes=9-"})
    assert (whole.status_code, whole.headers["Accept-Ranges"]) == (200, "none")
    assert whole.content.startswith(b"fLaC")


@pytest.mark.parametrize("kind", ["wav", "flac", "ogg"])
def test_each_format_carries_the_tags(http, data, kind):
    response = http.post(f"/v1/decode?format={kind}&end=1", content=data)
    assert response.headers["content-type"] == f"audio/{kind}"
    assert "x-evil" not in response.headers
    with codec.open_audio(io.BytesIO(response.content)) as recording:
        assert recording.source.frames == RATE
        assert recording.source.tags["title"] == "Ünïcode\r\nX-Evil: 1"


def test_raw_audio_is_described_in_headers(http, data):
    response = http.post("/v1/decode?format=raw&end=1&rate=8000", content=data)
    names = "Rate", "Channels", "Frames", "Sample-Format"
    assert [response.headers[f"Neaf-{name}"] for name in names] == ["8000", "1", "8000", "s16"]
    assert len(response.content) == 16_000


def test_inspect_is_the_library_s(http, data):
    shown, info = http.post("/v1/inspect", content=data).json(), codec.inspect(data)
    assert (shown["frames"], shown["tags"]) == (30 * RATE, info.tags)
    assert shown["layers"][0]["shape"] == list(info.layers[0].shape)


def test_damage_is_named_and_salvage_lists_the_gaps(http, data):
    for broken in damaged(data), data[:-7], b"", clip():
        assert_problem(http.post("/v1/decode", content=broken), 422, "bad-bitstream")
    response = http.post("/v1/decode?salvage=true", content=damaged(data))
    gaps = codec.decode(damaged(data), salvage=True).gaps
    assert gaps
    np.testing.assert_allclose(json.loads(response.headers["Neaf-Gaps"]), gaps, atol=1e-6)
    assert soundfile.info(io.BytesIO(response.content)).frames == 30 * RATE


@pytest.mark.parametrize(
    ("query", "words"),
    [("rate=99", "100"), ("start=31", "end"), ("format=ogg&rate=768000", "wav"), ("rte=8", "rte")],
)
def test_an_impossible_decode_says_what_would_work(http, data, query, words):
    assert_problem(http.post(f"/v1/decode?{query}", content=data), 422, "bad-option", words)


def test_audio_is_sent_while_it_is_rendered_and_a_decoder_is_always_given_back(server, http, data):
    def decodes():
        return float(http.get("/metrics").text.partition("\nneaf_decodes ")[2].split()[0])

    # 92 MB, of which the network's buffers hold a few.
    with http.stream("POST", "/v1/decode?rate=768000&sample_format=f32", content=data) as response:
        pieces = response.iter_bytes()
        assert next(pieces).startswith(b"RIFF")
        assert decodes() == 1
    wait_for(lambda: decodes() == 0, "the decoder to be given back")
    wait_for(lambda: not spooled(server), "the upload to be dropped", 10)


def test_an_api_alone_decodes_and_never_loads_torch(tmp_path, data):
    with Server(tmp_path, {"NEAF_WORKER": "false"}) as api, Client(api.url) as client:
        api.wait_until_ready()
        assert soundfile.info(io.BytesIO(client.decode(data, end=1))).frames == RATE
        assert client.submit(clip()).state == "queued"
        assert client.info().workers == []
        assert "libtorch" not in Path(f"/proc/{api.popen.pid}/maps").read_text()
