"""Owners take turns."""

import pytest

from neaf.bench.launch import wait_for
from tests.service import Fault, clip


@pytest.mark.parametrize("estimate", [{}, {"comment": "60"}], ids=["first lane", "after a move"])
def test_a_backlog_delays_only_its_own_owner(public, owners, tmp_path, estimate):
    ann, bob, cy = owners
    hold = Fault("hold", tmp_path, **estimate)
    jobs = [("a", ann, ann.submit(hold.wav))]
    try:
        hold.held()
        for name, owner in [("a", ann)] * 3 + [("b", bob)] * 2 + [("c", cy)]:
            jobs.append((name, owner, owner.submit(clip(0.2, **estimate))))
        if estimate:  # a job has a device once a worker has read it
            for _, owner, job in jobs:
                wait_for(lambda o=owner, j=job: o.job(j).device, "the job to be read")
            cy.wait(cy.submit(b"ends once the first lane is empty"))
    finally:
        hold.release()
    ended = [(owner.wait(job), name) for name, owner, job in jobs]
    assert {job.state for job, _ in ended} == {"succeeded"}
    # The times of a job's end may be too coarse to tell the order.
    results = public.folder / "blobs" / "results"
    stored = {job.id: next(results.glob(f"{job.id}*/*")).stat().st_mtime_ns for job, _ in ended}
    assert "".join(name for job, name in sorted(ended, key=lambda e: stored[e[0].id])) == "abcabaa"
