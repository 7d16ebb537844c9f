"""The blocking client."""

import functools
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from neaf.client.async_client import DEFAULT_RETRY_S, DEFAULT_URL, AsyncClient
from neaf.client.transport import BlockingTransport

P = ParamSpec("P")
T = TypeVar("T")


class _Calls(AsyncClient):
    _transport = BlockingTransport


def _blocking(
    call: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @functools.wraps(call)
    def run(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        try:
            call(self._calls, *args, **kwargs).send(None)
        except StopIteration as done:
            result: T = done.value
            return result
        raise AssertionError("a coroutine suspended over the blocking transport")

    return run


class Client:
    """AsyncClient's calls, blocking. One client may be shared between threads."""

    def __init__(
        self,
        url: str = DEFAULT_URL,
        api_key: str | None = None,
        *,
        retry_s: float = DEFAULT_RETRY_S,
    ) -> None:
        self._calls = _Calls(url, api_key, retry_s=retry_s)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    encode = _blocking(AsyncClient.encode)
    submit = _blocking(AsyncClient.submit)
    wait = _blocking(AsyncClient.wait)
    result = _blocking(AsyncClient.result)
    job = _blocking(AsyncClient.job)
    jobs = _blocking(AsyncClient.jobs)
    links = _blocking(AsyncClient.links)
    cancel = _blocking(AsyncClient.cancel)
    delete = _blocking(AsyncClient.delete)
    decode = _blocking(AsyncClient.decode)
    decode_to = _blocking(AsyncClient.decode_to)
    inspect = _blocking(AsyncClient.inspect)
    info = _blocking(AsyncClient.info)
