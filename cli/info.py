"""`neaf info`."""

import json
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from neaf.cli.batch import Done, FileBatch, FileJob
from neaf.cli.inputs import plan_inspections
from neaf.cli.parallel import Jobs, run_here, run_on
from neaf.cli.streams import BitstreamPaths, ServerUrl, bitstream_at
from neaf.cli.terminal import Progress, printable

if TYPE_CHECKING:
    from neaf.client import AsyncClient

_PICTURE = "{media_type}, {size:,} bytes, kind {kind} {description}"
_CHAPTER = "{start:.3f} to {end:.3f} s {title}"


def info(
    inputs: BitstreamPaths,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print JSON; for many files, a line for each.")
    ] = False,
    jobs: Jobs = None,
    server: ServerUrl = None,
) -> None:
    """Check bitstreams and show what they hold."""
    work, batch = _Inspection(as_json), FileBatch(plan_inspections(inputs), is_shown=True)
    if server:
        run_on(server, batch, work.on_server, jobs)
    else:
        run_here(batch, work.here, jobs)
    raise batch.close("checked", "bitstreams")


@dataclass(frozen=True)
class _Inspection:
    as_json: bool

    def here(self, job: FileJob, _progress: Progress) -> Done:
        from neaf.codec import inspect

        return self._done(job, asdict(inspect(bitstream_at(job.origin))))

    async def on_server(self, client: "AsyncClient", job: FileJob, _progress: Progress) -> Done:
        return self._done(job, await client.inspect(bitstream_at(job.origin)))

    def _done(self, job: FileJob, facts: dict[str, Any]) -> Done:
        name = {"file": str(job.origin)} if job.is_bulk else {}
        if self.as_json:
            shown = json.dumps(name | facts, indent=None if name else 2)
        else:
            rows = [*name.items(), *_rows(facts)]
            shown = "\n".join(printable(f"{label:<9}{text}".rstrip(" ")) for label, text in rows)
            shown += "\n" if name else ""
        return Done(shown=shown, input_bytes=facts["size"])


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
