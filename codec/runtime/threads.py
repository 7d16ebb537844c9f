"""Work on a stream of items in threads, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

_SAMPLES_IN_FLIGHT = 2**23  # more keeps more cores busy; fewer takes less memory


def core_count() -> int:
    import numba

    return int(vars(numba.config)["NUMBA_NUM_THREADS"])  # follows CPU affinity, or that variable


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    samples_each: int,
    waiting: Callable[[], None] = lambda: None,
) -> Iterator[Result]:
    """Like `map`, with a few items under way while the caller uses the last result.

    `waiting` is called on the caller's thread, twice a second, while a result is overdue.
    """
    threads = min(core_count(), max(_SAMPLES_IN_FLIGHT // samples_each, 1))
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Result]] = deque()

    def oldest() -> Result:
        while not wait([pending[0]], timeout=0.5).done:
            waiting()
        return pending.popleft().result()

    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield oldest()
        while pending:
            yield oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
