"""`neaf tag`, and the options that `neaf encode` shares with it."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from neaf.cli.streams import STANDARD, BitstreamPath, Force, bitstream_at, open_output
from neaf.cli.terminal import say
from neaf.spec.errors import OptionError
from neaf.spec.files import writing
from neaf.spec.limits import MAX_PICTURE_BYTES
from neaf.spec.tagging import TagEdit

Tags = Annotated[
    list[str] | None,
    typer.Option(
        "--tag",
        "-t",
        metavar="NAME=VALUE",
        help="Set a tag. Repeat a name for several values; an empty value removes it.",
    ),
]
Cover = Annotated[Path | None, typer.Option(metavar="IMAGE", help="Set the front cover.")]


def tag_edit(assignments: list[str] | None, cover: Path | None) -> TagEdit:
    spellings: dict[str, str] = {}
    tags: dict[str, list[str]] = {}
    for assignment in assignments or ():
        name, equals, value = assignment.partition("=")
        if not name or not equals:
            raise OptionError(f"a tag is given as NAME=VALUE, not as {assignment!r:.80}")
        values = tags.setdefault(spellings.setdefault(name.casefold(), name), [])
        if value:
            values.append(value)
    if cover is None:
        return TagEdit(tags)
    with cover.open("rb") as file:
        return TagEdit(tags, file.read(MAX_PICTURE_BYTES + 1))


def tag(
    origin: BitstreamPath,
    tags: Tags = None,
    cover: Cover = None,
    no_pictures: Annotated[
        bool, typer.Option("--no-pictures", help="First remove all pictures.")
    ] = False,
    clear: Annotated[
        bool, typer.Option("--clear", help="First remove tags, pictures, chapters and markers.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file, or - for stdout. Default: the input itself."),
    ] = None,
    force: Force = False,
) -> None:
    """Change a bitstream's tags and cover. The audio stays as it is."""
    edit = replace(tag_edit(tags, cover), pictures=() if no_pictures else None, clear=clear)
    if edit == TagEdit():
        raise OptionError("give --tag, --cover, --no-pictures or --clear; neaf info shows the tags")
    data = edit.of_bitstream(bitstream_at(origin))
    if output or origin == STANDARD:
        with open_output(output or STANDARD, origin, force=force) as file:
            file.write(data)
    elif not origin.is_file():
        raise OptionError(f"{origin} is no ordinary file; name an output with -o")
    else:
        with writing(origin) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())  # it is about to replace what may be the only copy
    say(f"{output or origin}: {len(data):,} bytes")
