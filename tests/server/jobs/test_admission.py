"""The limit on unfinished jobs."""

import pytest

from neaf.client import BusyError, Client
from tests.server.raw_http import begin_upload, status_of
from tests.service import ASYNC, assert_problem, clip


def test_a_full_queue_gives_429_but_still_answers_a_retry(strict, ann, as_ann):
    jobs = [ann.submit(clip(), idempotency_key=key) for key in "abc"]
    assert status_of(begin_upload(strict, "/v1/encode", "ann-key")) == 429
    refused = as_ann.post("/v1/encode", content=clip(), headers=ASYNC)
    assert_problem(refused, 429, "busy", "queue")
    assert int(refused.headers["Retry-After"]) > 0
    with pytest.raises(BusyError):
        ann.submit(clip())
    assert ann.submit(clip(), idempotency_key="b").id == jobs[1].id
    ann.cancel(jobs[0])
    assert ann.submit(clip()).state == "queued"


def test_a_queue_that_one_key_has_filled_still_takes_another_s_share(strict, ann):
    for _ in range(3):
        ann.submit(clip())
    with Client(strict.url, "bob-key", retry_s=0) as bob:
        job = bob.submit(clip())
        for owner in ann, bob:
            with pytest.raises(BusyError):
                owner.submit(clip())
        bob.delete(job)
