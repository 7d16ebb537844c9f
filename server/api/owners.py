"""Whose key is whose. Only digests are stored and compared, so neither the database nor timing
leaks a key."""

import hashlib
import secrets
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError

from neaf.server.settings import ServerSettings, is_loopback
from neaf.server.storage.database import generated_key, named_keys

LOCAL_OWNER = "local"  # of all jobs, where no key is needed


@dataclass(frozen=True)
class Owners:
    """An owner without a name goes by its key's digest."""

    valid: dict[str, str]  # by digest; empty if no key is needed
    named: dict[str, str]  # by digest, retired keys too: their older jobs are stored under it


def digest_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()


def load_owners(
    settings: ServerSettings, engine: sa.Engine, announce: Callable[[str], None]
) -> Owners:
    """A key made here is announced."""
    given = {digest_of(key): f"name:{name}" for name, key in settings.names_and_keys}
    for digest, owner in given.items():
        # Another API process may be starting with the same keys.
        with suppress(IntegrityError), engine.begin() as connection:
            naming = named_keys.update().where(named_keys.c.sha256 == digest).values(owner=owner)
            if not connection.execute(naming).rowcount:
                connection.execute(named_keys.insert().values(sha256=digest, owner=owner))
    with engine.connect() as connection:
        named = {row.sha256: row.owner for row in connection.execute(named_keys.select())}
    digests = [*given, *map(digest_of, settings.api_keys)]
    if not (digests or is_loopback(settings.host)):
        digests = [_generated_digest(engine, announce)]
    return Owners({digest: named.get(digest, digest) for digest in digests}, named)


def _generated_digest(engine: sa.Engine, announce: Callable[[str], None]) -> str:
    key = f"neaf_{secrets.token_urlsafe(24)}"
    with suppress(IntegrityError):  # an earlier start made one
        with engine.begin() as connection:
            connection.execute(generated_key.insert().values(id=1, sha256=digest_of(key)))
        announce(key)
    with engine.connect() as connection:
        return str(connection.scalar(sa.select(generated_key.c.sha256)))
