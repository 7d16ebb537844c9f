"""The finished parts of one job's fit, from which its next try resumes."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version

from neaf.server.jobs.records import JobRequest
from neaf.server.jobs.store import JobStore
from neaf.server.storage.blobs import Blobs

# Another release may fit otherwise, so after an upgrade a job starts afresh.
_EVENT_PREFIX = f"checkpoint {version('neaf')} "


@dataclass(frozen=True)
class JobCheckpoints:
    """A part is a blob named by its content, and counts once an event of the job points to it.

    Only the job's present worker can set an event, so one that was wrongly taken for dead cannot
    slip a part of its own fit into its successor's.
    """

    jobs: JobStore
    blobs: Blobs
    request: JobRequest
    set_event: Callable[[str, str], None]

    def get(self, key: str, /) -> bytes | None:
        digest = self.jobs.event(self.request.id, _EVENT_PREFIX + key)
        return None if digest is None else self.blobs.get(self.request.checkpoint(digest))

    def __setitem__(self, key: str, value: bytes, /) -> None:
        digest = hashlib.sha256(value).hexdigest()
        self.blobs.put(self.request.checkpoint(digest), value)
        self.set_event(_EVENT_PREFIX + key, digest)
