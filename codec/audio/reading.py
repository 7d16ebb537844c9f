"""An audio file as a recording. It is decoded once into a spool, since a fit reads it often."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from neaf.codec.audio.arrays import checked_peak
from neaf.codec.audio.framing import ape_tag_of_mp3
from neaf.codec.audio.recording import Recording, Samples
from neaf.spec.errors import AudioError
from neaf.spec.limits import check_size

_SPOOL_MEMORY_BYTES = 2**26  # a longer recording goes to disk


@contextmanager
def open_audio(
    file: str | os.PathLike[str] | IO[bytes],
    spool_dir: str | os.PathLike[str] | None = None,
    progress: Callable[[], None] | None = None,
) -> Iterator[Recording]:
    """Read an audio or video file, by its content. `progress` is called often, and may raise."""
    from neaf.codec.audio.demux import open_track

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
            if tag := ape_tag_of_mp3(file):
                tagged, file = file, stack.enter_context(new_spool())
                _copy_without(tag, tagged, file)
            track = stack.enter_context(open_track(file))
            frames, peak = 0, 0.0
            for block in track.blocks:
                check_size(track.source.rate, track.source.channels, frames + len(block))
                peak = max(peak, checked_peak(block, frames, track.source.rate))
                spool.write(block.data)
                frames += len(block)
                if progress:
                    progress()
        if not frames:
            raise AudioError("the audio is empty: it has no samples")
        source = replace(track.source, frames=frames)
        lock = threading.Lock()

        def fetch(start: int, stop: int) -> Samples:
            # Not a memory map, whose pages would count against the process as they are read.
            samples = np.empty((stop - start, source.channels), np.float32)
            with lock:
                spool.seek(start * source.channels * samples.itemsize)
                spool.readinto(samples.data)
            return samples

        yield Recording(source, fetch, peak, tuple(track.warnings))


def _copy_without(part: range, source: IO[bytes], target: IO[bytes]) -> None:
    for start, to in (0, 0), (part.stop, part.start):
        source.seek(start)
        target.seek(to)
        shutil.copyfileobj(source, target)
    target.truncate()
