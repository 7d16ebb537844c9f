"""The errors of the service, below those that it shares with the library.

NeafError                 see neaf.spec.errors for OptionError, AudioError and the rest
└── ServiceError          the server failed, or is not a neaf server
    ├── RequestError      the request is malformed
    ├── AuthError         the API key is missing or wrong
    ├── ForbiddenError    a server without keys was reached from another origin or host name
    ├── NotFoundError     there is no such job: never was, deleted, expired, or another key's
    ├── NotReadyError     the job has no bitstream
    ├── KeyReusedError    the idempotency key was first used for another request
    ├── JobCancelledError
    ├── JobCrashedError   the job killed its worker on every try
    ├── WaitTimeoutError  the caller's timeout passed; the job carries on
    ├── BusyError         the queue or the decoders are full
    └── UnavailableError  the server, its database or its storage is out of reach
"""

from collections.abc import Iterator
from http import HTTPStatus

from neaf.spec.errors import DeviceError, LimitError, NeafError
from neaf.spec.wire.schemas import Problem


class ServiceError(NeafError):
    code = "server-error"
    status = 500


class RequestError(ServiceError):
    code = "bad-request"
    status = 400


class AuthError(ServiceError):
    code = "bad-key"
    status = 401


class ForbiddenError(ServiceError):
    code = "forbidden"
    status = 403


class NotFoundError(ServiceError):
    code = "not-found"
    status = 404


class NotReadyError(ServiceError):
    code = "not-ready"
    status = 409


class KeyReusedError(ServiceError):
    code = "key-reused"
    status = 422


class JobCancelledError(ServiceError):
    code = "job-cancelled"
    status = 409


class JobCrashedError(ServiceError):
    code = "job-crashed"


class WaitTimeoutError(ServiceError, TimeoutError):
    code = "wait-timeout"


class BusyError(ServiceError):
    code = "busy"
    status = 429


class UnavailableError(ServiceError):
    code = "unavailable"
    status = 503


def to_problem(error: NeafError, status: int | None = None) -> Problem:
    status = status or _status_of(error)
    title = HTTPStatus(status).phrase
    # A message may quote the user's input, and JSON cannot carry a lone surrogate.
    detail = str(error).encode(errors="backslashreplace").decode()
    return Problem(title=title, status=status, detail=detail, code=error.code)


def from_problem(problem: Problem) -> NeafError:
    kind = next((kind for kind in _kinds(NeafError) if kind.code == problem.code), ServiceError)
    return kind(problem.detail)


def _status_of(error: NeafError) -> int:
    if isinstance(error, ServiceError):
        return error.status
    if isinstance(error, LimitError):
        return 413
    return 503 if isinstance(error, DeviceError) else 422


def _kinds(root: type[NeafError]) -> Iterator[type[NeafError]]:
    yield root
    for kind in root.__subclasses__():
        yield from _kinds(kind)
