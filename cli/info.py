"""`neaf info`."""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from neaf.cli.streams import BitstreamPath, ServerUrl, bitstream_at, connect
from neaf.cli.terminal import printable

_PICTURE = "{media_type}, {size:,} bytes, kind {kind} {description}"
_CHAPTER = "{start:.3f} to {end:.3f} s {title}"


def info(
    origin: BitstreamPath,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    server: ServerUrl = None,
) -> None:
    """Check a bitstream and show what it holds."""
    facts: dict[str, Any]
    if server:
        with connect(server) as client:
            facts = client.inspect(bitstream_at(origin))
    else:
        from neaf.codec import inspect

        facts = asdict(inspect(bitstream_at(origin)))
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    for label, text in _rows(facts):
        print(printable(f"{label:<9}{text}".rstrip(" ")))


def _rows(facts: dict[str, Any]) -> list[tuple[str, str]]:
    rows = {
        "audio": "{rate} Hz, {layout}, {sample_format}",
        "length": "{duration:.3f} s, {frames:,} frames",
        "size": "{size:,} bytes, {bitrate:.2f} kbit/s, format version {version}",
        "chunks": "{chunks:,}",
        "model": "{model}, {weights_size:,} bytes of shared weights",
    }
    return [
        *((label, row.format_map(facts)) for label, row in rows.items()),
        *(
            ("layer", f"{layer['kind']} {' x '.join(map(str, layer['shape']))}")
            for layer in facts["layers"]
        ),
        *(
            ("tag", f"{name}: {text}")
            for name, values in facts["tag_values"].items()
            for text in values
        ),
        *(("picture", _PICTURE.format_map(picture)) for picture in facts["pictures"]),
        *(("chapter", _CHAPTER.format_map(chapter)) for chapter in facts["chapters"]),
        *map(_marker_row, facts["markers"]),
    ]


def _marker_row(marker: dict[str, Any]) -> tuple[str, str]:
    place = "frame {start:,}" if marker["end"] is None else "frames {start:,} to {end:,}"
    text = " ".join(filter(None, [place.format_map(marker), marker["loop"], marker["label"]]))
    return "loop" if marker["loop"] else "marker", text
