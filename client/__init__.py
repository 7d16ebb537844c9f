"""The SDK of the neaf service. It needs neither torch nor, unless given an array, numpy."""

from neaf.client.async_client import AsyncClient
from neaf.client.decoded import Decoded
from neaf.client.sync_client import Client
from neaf.spec.errors import (
    AudioError,
    BitstreamError,
    DeviceError,
    FitError,
    LimitError,
    NeafError,
    OptionError,
    TargetError,
)
from neaf.spec.report import Encoded, Report
from neaf.spec.wire.errors import (
    AuthError,
    BusyError,
    ForbiddenError,
    JobCancelledError,
    JobCrashedError,
    KeyReusedError,
    NotFoundError,
    NotReadyError,
    RequestError,
    ServiceError,
    UnavailableError,
    WaitTimeoutError,
)
from neaf.spec.wire.schemas import Gap, Job, JobPage, Links, ServerInfo

__all__ = [
    "AsyncClient",
    "AudioError",
    "AuthError",
    "BitstreamError",
    "BusyError",
    "Client",
    "Decoded",
    "DeviceError",
    "Encoded",
    "FitError",
    "ForbiddenError",
    "Gap",
    "Job",
    "JobCancelledError",
    "JobCrashedError",
    "JobPage",
    "KeyReusedError",
    "LimitError",
    "Links",
    "NeafError",
    "NotFoundError",
    "NotReadyError",
    "OptionError",
    "Report",
    "RequestError",
    "ServerInfo",
    "ServiceError",
    "TargetError",
    "UnavailableError",
    "WaitTimeoutError",
]
