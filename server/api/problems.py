"""Every failure, as an RFC 9457 response."""

import logging
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from neaf.server.storage.blobs import STORE_UNAVAILABLE, StorageError
from neaf.server.storage.database import DATABASE_ERRORS
from neaf.spec.errors import NeafError, OptionError, first_line
from neaf.spec.wire.errors import (
    NotFoundError,
    RequestError,
    ServiceError,
    UnavailableError,
    to_problem,
)
from neaf.spec.wire.schemas import Problem

log = logging.getLogger("neaf.api")

MEDIA_TYPE = "application/problem+json"

# For OpenAPI.
PROBLEMS: dict[int | str, dict[str, Any]] = {
    statuses: {"description": meaning, "content": {MEDIA_TYPE: {"schema": schema}}}
    for schema in [Problem.model_json_schema()]
    for statuses, meaning in [("4XX", "The request is at fault."), ("5XX", "The server is.")]
}

_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    503: {"Retry-After": "2"},
}


def problem_response(cause: NeafError | Problem, headers: dict[str, str] | None = None) -> Response:
    problem = cause if isinstance(cause, Problem) else to_problem(cause)
    headers = _HEADERS.get(problem.status, {}) | (headers or {})
    return Response(problem.model_dump_json(), problem.status, headers, MEDIA_TYPE)


def answer_with_problems(app: FastAPI) -> None:
    expected = NeafError, RequestValidationError, HTTPException, ClientDisconnect
    for kind in *expected, *DATABASE_ERRORS, StorageError, OSError, Exception:
        app.add_exception_handler(kind, _respond)


async def _respond(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        kind = NotFoundError if error.status_code == 404 else RequestError
        problem = to_problem(kind(error.detail), error.status_code)
        return problem_response(problem, dict(error.headers or {}))
    return problem_response(_translate(error), getattr(request.state, "problem_headers", None))


def _translate(error: Exception) -> NeafError:
    if isinstance(error, NeafError):
        return error
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        name = first["loc"][-1]
        return OptionError(f"{name}: {first['msg']}, not {first['input']!r}")
    if isinstance(error, ClientDisconnect):
        return RequestError("the client went away")
    # The details name hosts and paths, so they go to the log alone.
    log.warning("%s: %s", type(error).__name__, first_line(error))
    if isinstance(error, DATABASE_ERRORS):
        return UnavailableError("the database is out of reach, or its disk is full")
    if isinstance(error, StorageError):
        return UnavailableError(STORE_UNAVAILABLE)
    if isinstance(error, OSError):
        return UnavailableError(f"the server's storage failed: {error.strerror or 'see its log'}")
    return ServiceError("the server failed; its log has the cause")
