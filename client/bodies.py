"""Paths, bytes, files and arrays as request bodies that can be sent again after a failure."""

import io
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypeAlias

from neaf.spec.errors import AudioError, OptionError
from neaf.spec.wav import SAMPLE_BYTES, wav_header

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

File: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | IO[bytes]
Audio: TypeAlias = "File | ArrayLike"

_SEND_BYTES = 1 << 18
_SEND_FRAMES = 1 << 15


@dataclass(frozen=True)
class Body:
    size: int
    pieces: Callable[[], Iterator[bytes]]  # from the start, each time


def audio_body(audio: Audio, rate: int | None, opened: ExitStack) -> Body:
    if isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview) or hasattr(
        audio, "read"
    ):
        if rate is not None:
            raise OptionError("rate goes with an array of samples; a file states its own")
        return file_body(audio, opened)  # type: ignore[arg-type]
    if rate is None:
        raise OptionError("an array of samples needs its rate, as in rate=48_000")
    return _array_body(audio, rate)


def file_body(given: File, opened: ExitStack) -> Body:
    """A file object is read from where it stands, and is left open."""
    file: IO[bytes]
    if isinstance(given, str | os.PathLike):
        file = opened.enter_context(Path(given).open("rb"))  # noqa: SIM115
    elif isinstance(given, bytes | bytearray | memoryview):
        file = io.BytesIO(given)
    elif hasattr(given, "read") and not isinstance(given, io.TextIOBase):
        file = given
    else:
        raise OptionError(f"expected a path, bytes or a binary file, not {type(given).__name__}")
    if not (hasattr(file, "seekable") and file.seekable()):
        stream, file = file, opened.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        shutil.copyfileobj(stream, file)
        file.seek(0)
    start = file.tell()
    file.seek(0, os.SEEK_END)
    end = max(file.tell(), start)

    def pieces() -> Iterator[bytes]:
        file.seek(start)
        while (left := end - file.tell()) > 0:
            piece = file.read(min(left, _SEND_BYTES))
            if not piece:
                raise AudioError("the file became shorter while it was being sent")
            yield piece

    return Body(end - start, pieces)


def _array_body(samples: "ArrayLike", rate: int) -> Body:
    """As a float WAV, so that the bitstream is the one that the library makes of the array."""
    from neaf.spec.samples import as_frames, to_float

    array = as_frames(samples, rate)
    frames, channels = array.shape
    header = wav_header(int(rate), channels, frames, "f32")

    def pieces() -> Iterator[bytes]:
        yield header
        for start in range(0, frames, _SEND_FRAMES):
            yield to_float(array[start : start + _SEND_FRAMES]).astype("<f4").tobytes()

    return Body(len(header) + array.size * SAMPLE_BYTES["f32"], pieces)
