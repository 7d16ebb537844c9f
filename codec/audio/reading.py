"""An audio file as a recording. It is decoded once into a spool, since a fit reads it often."""

import math
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from neaf.codec.audio.recording import Recording, Samples, Source
from neaf.codec.audio.spool import Spool
from neaf.codec.audio.window import Window

_SPOOL_MEMORY_BYTES = 2**26  # a longer recording goes to disk


@contextmanager
def open_audio(
    file: str | os.PathLike[str] | IO[bytes],
    spool_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[], None] | None = None,
    *,
    check: Callable[[Source], None] = lambda so_far: None,
    max_spool_bytes: float = math.inf,
) -> Iterator[Recording]:
    """Read an audio or video file, by its content. `progress` is called often, and may raise.
    So may `check`, which is told now and then how much of a long recording has been read."""
    from neaf.codec.audio.spooling import Spooler

    folder = None if spool_dir is None else os.fspath(spool_dir)

    def new_spool() -> "SpooledTemporaryFile[bytes]":
        return SpooledTemporaryFile(_SPOOL_MEMORY_BYTES, dir=folder)

    with new_spool() as backing:
        spool = Spool(backing, max_spool_bytes)
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).open("rb"))
            if not file.seekable() or file.tell():  # an M4A may keep its index at the very end
                stream, file = file, stack.enter_context(new_spool())
                shutil.copyfileobj(stream, file)
            whole = Window(file, range(file.seek(0, os.SEEK_END)))
            read = Spooler(whole, spool, progress or (lambda: None), check)
        source, lock = read.source, threading.Lock()

        def fetch(start: int, stop: int) -> Samples:
            first, last = ((read.skipped + frame) * source.channels for frame in (start, stop))
            with lock:
                return spool.read(first, last).reshape(-1, source.channels)

        yield Recording(source, fetch, read.peak, tuple(read.warnings))
