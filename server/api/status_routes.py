"""What operators and probes ask."""

from importlib.metadata import version
from typing import get_args

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from neaf.server.api.service import ServiceDep
from neaf.spec import limits
from neaf.spec.options import ModelName
from neaf.spec.wire.errors import UnavailableError
from neaf.spec.wire.schemas import ServerInfo

router = APIRouter(tags=["status"])

_OWN_LIMITS = {"max_upload_bytes", "max_fit_s", "max_jobs", "max_decodes", "max_decode_s", "keep_s"}


@router.get("/v1/info")
def info(service: ServiceDep) -> ServerInfo:
    """Models, limits and live workers."""
    stated = {name.lower(): n for name, n in vars(limits).items() if name[:4] in ("MIN_", "MAX_")}
    stated["decode_memory_bytes"] = service.decoders.memory_bytes
    return ServerInfo(
        version=version("neaf"),
        models=list(get_args(ModelName)),
        limits=stated | service.settings.model_dump(include=_OWN_LIMITS),
        workers=service.workers.alive(),
    )


@router.head("/healthz", include_in_schema=False)
@router.get("/healthz")
async def healthz() -> dict[str, str]:
    """The process is alive. Needs no key."""
    return {"status": "ok"}


@router.head("/readyz", include_in_schema=False)
@router.get("/readyz")
def readyz(service: ServiceDep) -> dict[str, str]:
    """It has warmed up, and reaches its database and its blob store. Needs no key."""
    if service.closing or not service.warm:
        raise UnavailableError(f"the server is {'stopping' if service.closing else 'warming up'}")
    service.workers.alive()
    service.blobs.check()
    return {"status": "ready"}


@router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def metrics(request: Request) -> Response:
    """Prometheus metrics."""
    return Response(generate_latest(request.app.state.registry), media_type=CONTENT_TYPE_LATEST)
