"""Working through a batch: in this process, in several, or on a server.

Processes and not threads, because a short clip spends most of its time in Python.
"""

import itertools
import os
import signal
import threading
from collections.abc import Awaitable, Callable, MutableSequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neaf.cli.batch import Done, FileBatch, FileJob, Outcome
from neaf.cli.process import begin_work, collect_rarely
from neaf.cli.terminal import FAILURES, Progress, announce_compiling, progress_bar
from neaf.spec.errors import NeafError

if TYPE_CHECKING:
    from neaf.client import AsyncClient

LocalWork = Callable[[FileJob, Progress], Done | None]
RemoteWork = Callable[["AsyncClient", FileJob, Progress], Awaitable[Done | None]]

REMOTE_JOBS = 4  # more keeps more workers busy, fewer leaves room for others
_PROGRESS_S = 0.2
_QUEUED_EACH = 4  # files for each process, so that none waits for its next

Jobs = Annotated[
    int | None,
    typer.Option(
        "--jobs",
        "-j",
        min=1,
        metavar="N",
        help=f"Files at a time. Default: one for each core, or {REMOTE_JOBS} with --server.",
    ),
]


def run_here(batch: FileBatch, work: LocalWork, jobs: int | None) -> None:
    from neaf.codec.runtime.threads import core_count

    processes = min(jobs or core_count(), len(batch.jobs))
    attempt = partial(_attempt, work, not batch.is_shown)
    with progress_bar(batch.label, wanted=not batch.is_shown) as batch.progress:
        if processes > 1:
            # Twice its share of the cores, so that a long last file does not leave them idle.
            threads = min(2 * -(-core_count() // processes), core_count())
            _run_in_processes(batch, attempt, processes, threads)
            return
        for number, job in enumerate(batch.jobs):
            batch.end(number, attempt(number, job, partial(batch.advance, number)))


def run_on(server: str, batch: FileBatch, work: RemoteWork, jobs: int | None) -> None:
    import asyncio

    from neaf.client import AsyncClient

    waiting = enumerate(batch.jobs)

    async def take_turns(client: AsyncClient) -> None:
        for number, job in waiting:
            outcome: Outcome
            try:
                outcome = await work(client, job, partial(batch.advance, number))
            except FAILURES as error:
                outcome = error
            batch.end(number, outcome)

    async def run_all() -> None:
        async with AsyncClient(server) as client:
            count = min(jobs or REMOTE_JOBS, len(batch.jobs))
            await asyncio.gather(*(take_turns(client) for _ in range(count)))

    with progress_bar(batch.label, wanted=not batch.is_shown) as batch.progress:
        asyncio.run(run_all())


def _attempt(
    work: LocalWork, compiles: bool, number: int, job: FileJob, progress: Progress
) -> Outcome:
    if compiles and not number:  # so only one process says it
        announce_compiling()
    try:
        return work(job, progress)
    except FAILURES as error:
        return error


Attempt = Callable[[int, FileJob, Progress], Outcome]


def _run_in_processes(batch: FileBatch, attempt: Attempt, processes: int, threads: int) -> None:
    import multiprocessing
    from concurrent import futures

    context = multiprocessing.get_context("spawn")  # threads and CUDA do not survive a fork
    shares = context.RawArray("d", len(batch.jobs))
    others = set(multiprocessing.active_children())
    waiting = enumerate(batch.jobs)
    numbers: dict[futures.Future[Outcome], int] = {}
    arguments = attempt, shares, threads
    with futures.ProcessPoolExecutor(processes, context, _Child.start, arguments) as pool:
        try:
            while True:
                room = _QUEUED_EACH * processes - len(numbers)
                for number, job in itertools.islice(waiting, room):
                    numbers[pool.submit(_Child.run, number, job)] = number
                if not numbers:
                    return
                for future in futures.wait(numbers, _PROGRESS_S, futures.FIRST_COMPLETED).done:
                    batch.end(numbers.pop(future), future.result())
                for number in numbers.values():
                    batch.advance(number, shares[number])
        except futures.BrokenExecutor:
            raise NeafError(
                "a process was killed, perhaps for lack of memory; run the command again with"
                " fewer --jobs to finish"
            ) from None
        except BaseException:
            for child in set(multiprocessing.active_children()) - others:
                child.terminate()
            raise


class _Child:
    """The state of one of the pool's processes."""

    attempt: Attempt
    shares: MutableSequence[float]

    @staticmethod
    def start(attempt: Attempt, shares: Any, threads: int) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent hears it too, and ends this one
        collect_rarely()
        from neaf.codec.runtime.threads import CORES_VARIABLE

        os.environ[CORES_VARIABLE] = str(threads)
        _Child.attempt, _Child.shares = attempt, shares
        begin_work()
        threading.Thread(target=_Child.follow_parent, daemon=True).start()

    @staticmethod
    def follow_parent() -> None:
        import multiprocessing

        if parent := multiprocessing.parent_process():
            parent.join()
            os.kill(os.getpid(), signal.SIGTERM)

    @staticmethod
    def run(number: int, job: FileJob) -> Outcome:
        try:
            return _Child.attempt(number, job, partial(_Child.shares.__setitem__, number))
        except SystemExit:  # its output is cleared away, and the pool would go on to the next
            os._exit(1)
