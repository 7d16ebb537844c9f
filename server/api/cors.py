"""Lets the pages of named origins call the API and read its answers."""

from starlette.datastructures import Headers
from starlette.middleware.cors import CORSMiddleware
from starlette.responses import Response
from starlette.types import ASGIApp

from neaf.server.api.problems import problem_response
from neaf.spec.wire.errors import ForbiddenError

_EXPOSED = (
    *("Accept-Ranges", "Content-Disposition", "Content-Length", "Content-Range", "ETag"),
    *("Location", "Preference-Applied", "Retry-After", "WWW-Authenticate"),
    *("Neaf-Job-Id", "Neaf-Bitrate", "Neaf-Snr", "Neaf-Device", "Neaf-Warnings"),
    "Neaf-Weights",
    *("Neaf-Rate", "Neaf-Channels", "Neaf-Frames", "Neaf-Sample-Format", "Neaf-Gaps"),
)


class Cors(CORSMiddleware):
    def __init__(self, app: ASGIApp, origins: tuple[str, ...]) -> None:
        super().__init__(
            app, origins, allow_methods=["*"], allow_headers=["*"], expose_headers=_EXPOSED
        )

    def preflight_response(self, request_headers: Headers) -> Response:
        if self.is_allowed_origin(request_headers["origin"]):
            return super().preflight_response(request_headers)
        return problem_response(ForbiddenError("that origin is not in NEAF_CORS_ORIGINS"))
