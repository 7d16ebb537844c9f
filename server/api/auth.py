"""Who may use the API. Decided from URL and headers alone, before any of the body is read."""

import re
from urllib.parse import urlencode

from starlette.datastructures import Headers, QueryParams
from starlette.types import ASGIApp, Receive, Scope, Send

from neaf.server.api.links import LINKED_PATH, TOKEN
from neaf.server.api.owners import LOCAL_OWNER, digest_of
from neaf.server.api.problems import problem_response
from neaf.server.api.service import Service
from neaf.server.settings import is_loopback
from neaf.spec.wire.errors import AuthError, ForbiddenError, ServiceError

_HEALTH_PATHS = ("/healthz", "/readyz")
# The same for everyone, and the page is where a browser's user types the key.
_STATIC = re.compile(r"/|/(page|player|docs/files)/[\w.-]+|/docs|/openapi\.json")
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-fA-F:]+)\]|(?P<name>[\w.-]+))(?::[0-9]+)?")


class AuthMiddleware:
    """Turns away a request, or notes its `owner` or its `link` in `request.state`."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._signer = app, service.signer
        self._settings, self._owners = service.settings, service.owners.valid

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["path"] not in _HEALTH_PATHS:
            try:
                self._check(scope)
            except ServiceError as error:
                return await problem_response(error)(scope, receive, send)
        await self._app(scope, receive, send)

    def _check(self, scope: Scope) -> None:
        path, headers = scope["path"], Headers(scope=scope)
        query, static = QueryParams(scope["query_string"]), bool(_STATIC.fullmatch(path))
        if TOKEN in query and scope["method"] in ("GET", "HEAD") and LINKED_PATH.fullmatch(path):
            scope["state"]["link"] = self._signer.check(path, query[TOKEN])
            # Nothing further in sees the token, so no error or log line can quote it.
            options = [pair for pair in query.multi_items() if pair[0] != TOKEN]
            scope["query_string"] = urlencode(options).encode()
        elif path == "/metrics" and (self._owners or self._settings.metrics_key):
            operator = self._settings.metrics_key
            if not operator or _digest_in(headers) != digest_of(operator):
                raise AuthError("/metrics needs the operator's key, which NEAF_METRICS_KEY sets")
        elif not self._owners:
            _check_local(headers, static or headers.get("origin") in self._settings.cors_origins)
            scope["state"]["owner"] = LOCAL_OWNER
        elif not static:
            if (owner := self._owners.get(_digest_in(headers))) is None:
                raise AuthError("this server does not know that API key")
            scope["state"]["owner"] = owner


def _digest_in(headers: Headers) -> str:
    scheme, _, key = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise AuthError("this server needs an API key: send 'Authorization: Bearer KEY'")
    return digest_of(key.strip())


def _check_local(headers: Headers, from_any_site: bool) -> None:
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
    if not (from_any_site or (own_origin and own_site)):
        raise ForbiddenError("a page from another origin may not use this server")
