"""Deletes expired jobs, and blobs that a crash or a race left behind."""

import itertools
import re
import time

from neaf.server.background import repeat
from neaf.server.jobs.records import RESULTS, WORK
from neaf.server.jobs.store import JobStore
from neaf.server.storage.blobs import Blobs
from neaf.server.storage.leases import LEASE_S

_ROUND_S = 30
_RESULT_ROUNDS = 120  # results are many, so they are listed only about once an hour
# An upload is stored before its job exists, so a folder with no job may only be early.
_ORPHAN_AGE_S = 6 * 3600
_FOLDER = re.compile(r"([0-9a-f]{32})\.([0-9]{1,20})")
_IDS_PER_QUERY = 500


def start_sweeping(jobs: JobStore, blobs: Blobs, keep_s: float) -> None:
    round_numbers = itertools.count()

    def sweep() -> None:
        expired = jobs.expired()
        for record in expired:  # first, as this frees a disk that is too full for the database
            blobs.delete_folder(record.request.results)
        for record in expired:
            jobs.delete(record)
        delete_strays(jobs, blobs, WORK, keep_s)
        if next(round_numbers) % _RESULT_ROUNDS == 0:
            delete_strays(jobs, blobs, RESULTS, keep_s)

    repeat("the sweep", sweep, min(max(keep_s / 2, 1), _ROUND_S))
    repeat("renewing leases", jobs.leases.renew, LEASE_S / 5)
    repeat("clearing lapsed leases", jobs.delete_jobless, LEASE_S / 5)


def delete_strays(jobs: JobStore, blobs: Blobs, prefix: str, keep_s: float) -> None:
    """Folders with no job are kept as long as results are, so that starting a server with the
    right bucket and the wrong database destroys nothing before its time."""
    orphans_before_ns = (time.time() - max(keep_s, _ORPHAN_AGE_S)) * 1e9
    names = [name for name in map(_FOLDER.fullmatch, blobs.folders(prefix)) if name]
    for first in range(0, len(names), _IDS_PER_QUERY):
        batch = names[first : first + _IDS_PER_QUERY]
        records = {r.request.folder: r for r in jobs.find_all([name[1] for name in batch])}
        for name in batch:
            record = records.get(name[0])
            if (prefix == WORK and record.ended) if record else int(name[2]) < orphans_before_ns:
                blobs.delete_folder(f"{prefix}/{name[0]}")
