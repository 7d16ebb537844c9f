"""Output files: the format that a name asks for, and writing one whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from neaf.spec.errors import OptionError
from neaf.spec.options import FileFormat

_FORMATS: dict[str, FileFormat] = {
    "": "wav",
    ".wav": "wav",
    ".flac": "flac",
    ".ogg": "ogg",
    ".oga": "ogg",
    ".raw": "raw",
    ".pcm": "raw",
}


def format_by_name(path: str | os.PathLike[str]) -> FileFormat:
    suffix = Path(path).suffix.lower()
    if suffix not in _FORMATS:
        raise OptionError(
            f"cannot write {suffix} files; name the output .wav, .flac, .ogg or .raw,"
            " or give the format"
        )
    return _FORMATS[suffix]


@contextmanager
def writing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Write beside `path` and rename at the end. A device or named pipe is written directly."""
    target = Path(path)
    if target.exists() and not target.is_file():
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    partial = target.with_name(f".neaf-{secrets.token_hex(8)}.part")
    try:
        with partial.open("xb") as file:
            if target.exists():
                partial.chmod(target.stat().st_mode)
            yield file
        partial.replace(target)
    except OSError as error:
        if error.filename == str(partial):
            error.filename = os.fspath(path)
        raise
    finally:
        partial.unlink(missing_ok=True)
