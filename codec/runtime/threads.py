"""Work on a stream of items in threads, in order and in bounded memory."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES_VARIABLE = "NUMBA_NUM_THREADS"

_SAMPLES_IN_FLIGHT = 2**23  # more keeps more cores busy; fewer takes less memory

# Any of these, once set, says that nobody wants the present work any more.
_cancellers: ContextVar[tuple[threading.Event, ...]] = ContextVar("cancellers", default=())
_is_brief = ContextVar("is_brief", default=False)


@contextmanager
def brief(is_brief: bool) -> Iterator[None]:
    """Says that no item takes long. A lone one then stays on the caller's thread, which saves a
    fifth of a short clip's encode."""
    token = _is_brief.set(is_brief)
    try:
        yield
    finally:
        _is_brief.reset(token)


@contextmanager
def cancelled_by(event: threading.Event) -> Iterator[None]:
    """Once `event` is set, `check_cancelled` raises here and in each map's threads."""
    token = _cancellers.set((*_cancellers.get(), event))
    try:
        yield
    finally:
        _cancellers.reset(token)


def check_cancelled() -> None:
    """Long work calls this between its steps."""
    if any(event.is_set() for event in _cancellers.get()):
        raise CancelledError


def core_count() -> int:
    """By numba's rule, without the time that importing numba takes."""
    if (given := os.environ.get(CORES_VARIABLE, "")).isdecimal():
        return max(int(given), 1)
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_threads(samples_each: int) -> int:
    """How many items `map_ahead` works on at once."""
    return min(core_count(), max(_SAMPLES_IN_FLIGHT // samples_each, 1))


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    samples_each: int,
    waiting: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Like `map`, with a few items under way while the caller uses the last result.

    `waiting` is called on the caller's thread, twice a second, while a result is overdue. When
    the caller stops, so do the items under way, at their next `check_cancelled`.
    """
    if _is_brief.get() and isinstance(items, Sized) and len(items) == 1:
        yield from map(function, items)
        return
    threads = map_threads(samples_each)
    over = threading.Event()
    pool = ThreadPoolExecutor(
        threads, initializer=_cancellers.set, initargs=((*_cancellers.get(), over),)
    )
    pending: deque[Future[Result]] = deque()

    def oldest() -> Result:
        while not wait([pending[0]], timeout=0.5).done:
            waiting()
        return pending.popleft().result()

    try:
        for item in items:
            check_cancelled()
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        over.set()
        pool.shutdown(wait=False, cancel_futures=True)
