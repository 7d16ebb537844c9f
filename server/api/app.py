"""The HTTP application."""

from importlib.metadata import version
from pathlib import Path

from fastapi import Depends, Request, Response
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from neaf.server.api import decode_routes, encode_routes, status_routes
from neaf.server.api.auth import AuthMiddleware
from neaf.server.api.cors import Cors
from neaf.server.api.metrics import MetricsMiddleware, make_registry
from neaf.server.api.problems import PROBLEMS, answer_with_problems
from neaf.server.api.service import Service
from neaf.server.api.uploads import UploadWelcome
from neaf.spec.errors import OptionError

_PAGE = Path(__file__).parents[1] / "page"
_PLAYER = Path(__file__).resolve().parents[2] / "player"
_PAGE_POLICY = (
    "default-src 'self'; media-src blob:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'"
)


def create_app(service: Service) -> ASGIApp:
    # FastAPI's own /docs would run a script from another host, on the origin that holds the key.
    app = FastAPIOffline(
        static_url="/docs/files",
        title="neaf",
        summary="Upload audio, get a small safetensors bitstream, decode it at any rate.",
        version=version("neaf"),
        redoc_url=None,
        redirect_slashes=False,
        responses=PROBLEMS,
        # Only so that the OpenAPI page offers to send a key. AuthMiddleware does the checking.
        dependencies=[Depends(HTTPBearer(auto_error=False))] if service.owners.valid else [],
    )
    app.state.service = service
    app.state.registry = make_registry(service)
    for routes in encode_routes, decode_routes, status_routes:
        app.include_router(routes.router, dependencies=[Depends(_refuse_unknown_options)])

    @app.api_route("/", methods=["GET", "HEAD"], include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers={"Content-Security-Policy": _PAGE_POLICY})

    app.mount("/page", StaticFiles(directory=_PAGE, follow_symlink=True), name="page")
    app.mount("/player", StaticFiles(directory=_PLAYER, follow_symlink=True), name="player")
    answer_with_problems(app)
    app.add_exception_handler(UploadWelcome, lambda *_: Response(status_code=204))
    app.add_middleware(AuthMiddleware, service=service)
    app.add_middleware(_SecurityHeaders)
    app.add_middleware(MetricsMiddleware, registry=app.state.registry)
    app.state.operations = app.openapi()["paths"]
    # Around all else, so that a page can read every error too.
    return Cors(app, origins) if (origins := service.settings.cors_origins) else app


async def _refuse_unknown_options(request: Request) -> None:
    method = "get" if request.method == "HEAD" else request.method.lower()
    operation = request.app.state.operations[request.scope["route"].path][method]
    known = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
    for name in request.query_params.keys() - known:
        raise OptionError(f"unknown option {name!r}; the options are {', '.join(known) or 'none'}")


class _SecurityHeaders:
    """No shared cache keeps a response, no browser guesses its type, and no other site embeds it
    without a link."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def mark(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers["Cache-Control"] = "private, no-cache"
                headers["X-Content-Type-Options"] = "nosniff"
                embedders = "cross-origin" if "link" in scope["state"] else "same-origin"
                headers["Cross-Origin-Resource-Policy"] = embedders
            await send(message)

        await self._app(scope, receive, mark)
