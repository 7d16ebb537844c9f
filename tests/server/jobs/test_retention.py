"""What is deleted in time, and what is not."""

import shutil
import time

import pytest

from neaf.bench.launch import wait_for
from neaf.client import NotFoundError
from tests.service import clip, failing, stored


def test_the_sweep_takes_expired_jobs_and_old_orphans_and_nothing_else(strict, ann):
    work = strict.folder / "blobs" / "work"
    old, young = (work / f"{'0' * 32}.{moment}" for moment in (1, time.time_ns()))
    foreign = work / "notes"
    for folder in old, young, foreign:
        folder.mkdir(parents=True)
    queued, ended = ann.submit(clip()), ann.cancel(ann.submit(clip()))
    assert (ended.expires_at - ended.finished_at).total_seconds() == pytest.approx(4)
    wait_for(lambda: len(ann.jobs().jobs) == 1 and not old.exists(), "the sweep")
    with pytest.raises(NotFoundError):
        ann.job(ended)
    assert young.exists()
    assert foreign.exists()
    assert [queued.id in str(path) for path in stored(strict, "work")] == [True]


def test_expired_results_are_freed_while_the_database_takes_no_writes(strict, ann):
    job = ann.submit(clip())
    (work,) = (strict.folder / "blobs" / "work").glob(f"{job.id}.*")
    result = shutil.copytree(work, strict.folder / "blobs" / "results" / work.name)
    ann.cancel(job)
    with failing(strict, "INSERT ON neaf_folder_leases"):
        wait_for(lambda: not result.exists(), "the sweep", 30)
