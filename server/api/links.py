"""Signed URLs, each of which opens one thing of one job until it expires."""

import hmac
import re
import secrets
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from neaf.server.jobs.records import JobRequest
from neaf.server.storage.database import link_secret
from neaf.spec.wire.errors import AuthError
from neaf.spec.wire.schemas import Links

TOKEN = "token"  # the query option
_LINKED = "audio", "bitstream", "events"
LINKED_PATH = re.compile(rf"/v1/jobs/(\w+)/(?:{'|'.join(_LINKED)})")
_TOKEN = re.compile(r"([0-9]{1,12})\.([0-9]{1,20})\.[0-9a-f]{64}")


class LinkedJob(NamedTuple):
    id: str
    submitted_ns: int  # since an idempotency key gives a deleted job's id to a new one


class LinkSigner:
    """The secret is in the database, so all API processes have the same."""

    def __init__(self, engine: sa.Engine) -> None:
        with suppress(IntegrityError), engine.begin() as connection:  # an earlier start made one
            connection.execute(link_secret.insert().values(id=1, hex=secrets.token_hex(32)))
        with engine.connect() as connection:
            self._secret = bytes.fromhex(str(connection.scalar(sa.select(link_secret.c.hex))))

    def links(self, base_url: str, job: JobRequest, expires_s: int) -> Links:
        paths = {name: f"/v1/jobs/{job.id}/{name}" for name in _LINKED}
        urls = {
            name: f"{base_url}{path}?{TOKEN}={self._token(path, expires_s, job.submitted_ns)}"
            for name, path in paths.items()
        }
        return Links(**urls, expires_at=datetime.fromtimestamp(expires_s, UTC))

    def check(self, path: str, token: str) -> LinkedJob:
        job, parts = LINKED_PATH.fullmatch(path), _TOKEN.fullmatch(token)
        expires_s, submitted_ns = map(int, parts.groups()) if parts else (0, 0)
        wanted = self._token(path, expires_s, submitted_ns)
        if not (job and parts and hmac.compare_digest(token, wanted)):
            raise AuthError("this link is not one that the server gave out")
        if expires_s <= time.time():
            raise AuthError("this link has expired")
        return LinkedJob(job[1], submitted_ns)

    def _token(self, path: str, expires_s: int, submitted_ns: int) -> str:
        claim = f"{expires_s}.{submitted_ns}"
        return f"{claim}.{hmac.digest(self._secret, f'{claim}{path}'.encode(), 'sha256').hex()}"
