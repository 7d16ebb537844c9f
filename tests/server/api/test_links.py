"""Signed URLs."""

import httpx
import pytest

from neaf.bench.launch import wait_for
from neaf.client import NotFoundError
from tests.service import assert_problem, clip


def test_a_link_opens_one_thing_of_one_job(public, owners):
    ann, bob, _ = owners
    job, other = (ann.wait(ann.submit(clip(0.2, seed))) for seed in range(2))
    links = ann.links(job)
    assert httpx.get(links.bitstream).content == ann.result(job)
    assert httpx.get(f"{links.audio}&rate=8000").content == ann.decode(job, rate=8000)
    assert '"succeeded"' in httpx.get(links.events).text
    token = httpx.URL(links.audio).params["token"]
    expires, rest = token.split(".", 1)
    for url in (
        links.audio.replace(job.id, other.id),
        links.audio.replace("/audio", "/bitstream"),
        links.audio.replace("/audio", ""),
        links.audio.replace(token, f"{int(expires) + 1}.{rest}"),
        links.audio.replace(token, "é"),
        f"{public.url}/v1/jobs?token={token}",
    ):
        for method in "GET", "DELETE":
            assert_problem(httpx.request(method, url), 401, "bad-key")
    with pytest.raises(NotFoundError):
        bob.links(job)
    assert rest not in public.log


def test_a_link_ends_with_its_time_and_with_its_job(owners):
    ann = owners[0]
    job = ann.wait(ann.submit(clip(0.2), idempotency_key="linked"))
    brief, lasting = ann.links(job, lifetime_s=1), ann.links(job)
    wait_for(lambda: httpx.head(brief.audio).status_code == 401, "the link to expire", 10)
    assert httpx.head(lasting.audio).status_code == 200
    ann.delete(job)
    assert ann.submit(clip(0.2, 1), idempotency_key="linked").id == job.id
    for url in lasting.audio, lasting.bitstream, lasting.events:
        assert_problem(httpx.get(url), 404, "not-found")


def test_without_keys_a_link_lets_another_site_in(client):
    links = client.links(client.wait(client.submit(clip(0.2))))
    assert httpx.get(links.audio, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 200
