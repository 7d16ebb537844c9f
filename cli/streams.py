"""The command's inputs and outputs: files, `-` and a server."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from neaf.spec.errors import OptionError
from neaf.spec.files import writing

STANDARD = Path("-")
SUFFIX = ".safetensors"

BitstreamPath = Annotated[Path, typer.Argument(metavar="IN", help="A bitstream, or - for stdin.")]
BitstreamPaths = Annotated[
    list[Path], typer.Argument(metavar="IN...", help="Bitstreams, folders, or - for stdin.")
]
Output = Annotated[
    str | None,
    typer.Option(
        "--output", "-o", help="A file, a folder, or - for stdout. Default: beside the input."
    ),
]
Force = Annotated[bool, typer.Option("--force", "-f", help="Overwrite existing files.")]
ServerUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Let this server do the work; its key is $NEAF_API_KEY."),
]


def bitstream_at(path: Path) -> Path | bytes:
    return sys.stdin.buffer.read() if path == STANDARD else path


@contextmanager
def open_output(path: Path, origin: Path, *, force: bool) -> Iterator[BinaryIO]:
    """Open the output before the work starts, so that a bad path costs no fit."""
    if path == STANDARD:
        if sys.stdout.isatty():
            raise OptionError("the output is binary; redirect it, or name a file with -o")
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    if path.is_file() and origin != STANDARD and path.samefile(origin):
        raise OptionError(f"{path} is the input itself; name another output with -o")

    def keep_existing() -> None:
        if path.is_file() and not force:
            raise OptionError(f"{path} exists; use --force to overwrite it")

    keep_existing()
    with writing(path) as file:
        yield file
        keep_existing()  # it may have appeared during a long fit
