"""An audio file as a recording. It is decoded once into a spool, since a fit reads it often."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from neaf.codec.audio.recording import Recording, Samples
from neaf.codec.audio.window import Window

_SPOOL_MEMORY_BYTES = 2**26  # a longer recording goes to disk


@contextmanager
def open_audio(
    file: str | os.PathLike[str] | IO[bytes],
    spool_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[], None] | None = None,
) -> Iterator[Recording]:
    """Read an audio or video file, by its content. `progress` is called often, and may raise."""
    from neaf.codec.audio.spooling import Spooler

    folder = None if spool_dir is None else os.fspath(spool_dir)

    def new_spool() -> "SpooledTemporaryFile[bytes]":
        return SpooledTemporaryFile(_SPOOL_MEMORY_BYTES, dir=folder)

    with new_spool() as spool:
        with ExitStack() as stack:
            if isinstance(file, str | os.PathLike):
                file = stack.enter_context(Path(file).open("rb"))
            if not file.seekable() or file.tell():  # an M4A may keep its index at the very end
                stream, file = file, stack.enter_context(new_spool())
                shutil.copyfileobj(stream, file)
            whole = Window(file, range(file.seek(0, os.SEEK_END)))
            read = Spooler(whole, spool, progress or (lambda: None))
        source, lock = read.source, threading.Lock()

        def fetch(start: int, stop: int) -> Samples:
            # Not a memory map, whose pages would count against the process as they are read.
            samples = np.empty((stop - start, source.channels), np.float32)
            with lock:
                spool.seek((read.skipped + start) * source.channels * samples.itemsize)
                spool.readinto(samples.data)
            return samples

        yield Recording(source, fetch, read.peak, tuple(read.warnings))
