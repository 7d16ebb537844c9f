"""What the command says on standard error: lines and a progress bar."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from neaf.spec.errors import NeafError

Progress = Callable[[float], None]  # takes the share done

FAILURES = NeafError, OSError, MemoryError


def printable(text: str) -> str:
    """File names and tags may hold newlines or terminal escapes. Show those spelt out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr)


def describe(error: BaseException) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return "out of memory" if isinstance(error, MemoryError) else str(error)


class Notes(logging.Handler):
    """Shows the library's announcements, above the progress bar if there is one."""

    def emit(self, record: logging.LogRecord) -> None:
        say(f"neaf: {record.getMessage()}")


def announce_compiling() -> None:
    """Have a terminal told, once, why a first run stands still."""
    if not sys.stderr.isatty():
        return
    from numba.core import event

    lines = ["neaf: compiling the codec's kernels; this takes a minute or two, and only once"]

    class Listener(event.Listener):
        def on_start(self, _event: object) -> None:
            if lines:
                say(lines.pop())

        def on_end(self, _event: object) -> None:
            pass

    event.register("numba:compile", Listener())


@contextmanager
def progress_bar(label: str, *, wanted: bool = True) -> Iterator[Progress]:
    """The bar shows only on a terminal."""
    if not (wanted and sys.stderr.isatty()):
        yield lambda share: None
        return
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(printable(label)[-40:], total=1)
        yield lambda share: bar.update(task, completed=share)
