"""Who may use the API. Decided from the headers alone, before any of the body is read."""

import hashlib
import re
import secrets
from collections.abc import Callable
from contextlib import suppress

import sqlalchemy as sa
from sqlalchemy.exc import IntegrityError
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from neaf.server.api.problems import problem_response
from neaf.server.settings import ServerSettings, is_loopback
from neaf.server.storage.database import generated_key
from neaf.spec.wire.errors import AuthError, ForbiddenError, ServiceError

LOCAL_OWNER = "local"

_HEALTH_PATHS = ("/healthz", "/readyz")
# The same for everyone, and the page is where a browser's user types the key.
_STATIC = re.compile(r"/|/(page|docs/files)/[\w.-]+|/docs|/openapi\.json")
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:]+)\]|(?P<name>[\w.-]+))(?::[0-9]+)?")


def owner_of(key: str) -> str:
    """Only digests are stored and compared, so neither the database nor timing leaks a key."""
    return hashlib.sha256(key.encode()).hexdigest()


def load_owners(
    settings: ServerSettings, engine: sa.Engine, announce: Callable[[str], None]
) -> frozenset[str]:
    """The owners of the valid keys; empty if no key is needed. A key made here is announced."""
    if settings.api_keys or is_loopback(settings.host):
        return frozenset(map(owner_of, settings.api_keys))
    key = f"neaf_{secrets.token_urlsafe(24)}"
    with suppress(IntegrityError):  # an earlier start made one
        with engine.begin() as connection:
            connection.execute(generated_key.insert().values(id=1, sha256=owner_of(key)))
        announce(key)
    with engine.connect() as connection:
        return frozenset(connection.scalars(sa.select(generated_key.c.sha256)))


class AuthMiddleware:
    """Turns away a request, or notes its owner in `request.state`."""

    def __init__(self, app: ASGIApp, owners: frozenset[str]) -> None:
        self._app, self._owners = app, owners

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in _HEALTH_PATHS:
            headers, static = Headers(scope=scope), bool(_STATIC.fullmatch(scope["path"]))
            try:
                if not self._owners:
                    _check_local(headers, static)
                    scope["state"]["owner"] = LOCAL_OWNER
                elif not static:
                    scope["state"]["owner"] = self._check_key(headers)
            except ServiceError as error:
                return await problem_response(error)(scope, receive, send)
        await self._app(scope, receive, send)

    def _check_key(self, headers: Headers) -> str:
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            raise AuthError("this server needs an API key: send 'Authorization: Bearer KEY'")
        owner = owner_of(key.strip())
        if owner not in self._owners:
            raise AuthError("this server does not know that API key")
        return owner


def _check_local(headers: Headers, static: bool) -> None:
    """Any web page can make a browser call loopback, directly or by rebinding its own name."""
    host = headers.get("host", "")
    parts = _HOST.fullmatch(host)
    if not (parts and is_loopback(parts["v6"] or parts["name"])):
        raise ForbiddenError(
            "without API keys this server answers only as localhost; "
            "set NEAF_API_KEYS to use it under another name"
        )
    # Media elements and links send no Origin, but they do send Sec-Fetch-Site.
    own_origin = headers.get("origin", f"http://{host}") == f"http://{host}"
    own_site = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if not (static or (own_origin and own_site)):
        raise ForbiddenError("a page from another origin may not use this server")
