"""`neaf decode`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from neaf.cli.batch import Done, FileBatch, FileJob, against_input
from neaf.cli.inputs import plan_decodes
from neaf.cli.parallel import Jobs, run_here, run_on
from neaf.cli.streams import BitstreamPaths, Force, Output, ServerUrl, bitstream_at, open_output
from neaf.cli.terminal import Progress
from neaf.spec.files import format_by_name
from neaf.spec.options import DecodeOptions, FileFormat, Render, SampleFormat

if TYPE_CHECKING:
    from neaf.client import AsyncClient

_OVERSHOOT = 1.5  # any lossy codec takes loud audio this far past full scale


def decode(
    inputs: BitstreamPaths,
    output: Output = None,
    rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="100 to 768000. Default: the source's.")
    ] = None,
    start: Annotated[float, typer.Option(metavar="S", help="Where to start, in seconds.")] = 0.0,
    end: Annotated[float | None, typer.Option(metavar="S", help="Where to end.")] = None,
    frames: Annotated[
        int | None,
        typer.Option(metavar="N", help="Instead of --end: exactly so many, padded with silence."),
    ] = None,
    channels: Annotated[
        int | None, typer.Option(metavar="N", help="Mix to 1 or 2. Default: the source's.")
    ] = None,
    file_format: Annotated[
        FileFormat | None, typer.Option("--format", help="Default: by the output's name, or wav.")
    ] = None,
    sample_format: Annotated[
        SampleFormat | None, typer.Option(help="Default: the source's.")
    ] = None,
    render: Annotated[
        Render, typer.Option(help="Reach a higher rate by filter, or by sampling the network.")
    ] = "resample",
    salvage: Annotated[
        bool, typer.Option("--salvage", help="Put silence in place of damaged chunks.")
    ] = False,
    jobs: Jobs = None,
    server: ServerUrl = None,
    force: Force = False,
) -> None:
    """Turn bitstreams into audio, at any rate and over any range."""
    plan = plan_decodes(inputs, output, f".{file_format or 'wav'}")
    options = DecodeOptions.of(
        rate=rate,
        start=start,
        end=end,
        frames=frames,
        channels=channels,
        render=render,
        format=file_format or (None if plan.is_bulk else format_by_name(*plan.targets.values())),
        sample_format=sample_format,
        salvage=salvage,
    )
    work, batch = _Decoding(options, force), FileBatch(plan, None if force else Path.is_file)
    if server:
        run_on(server, batch, work.on_server, jobs)
    else:
        run_here(batch, work.here, jobs)
    raise batch.close("decoded", "bitstreams")


@dataclass(frozen=True)
class _Decoding:
    options: DecodeOptions
    force: bool

    def here(self, job: FileJob, progress: Progress) -> Done:
        from neaf.codec import export

        started_s, file_format = time.perf_counter(), self.options.format
        with open_output(job.target, job.origin, force=self.force) as file:
            audio = export(bitstream_at(job.origin), self.options)
            size = audio.write_to(file, progress)
        notes = [f"warning: {warning}" for warning in audio.warnings]
        if audio.clipped_peak > _OVERSHOOT:
            notes.append(
                f"warning: peaks of {audio.clipped_peak:.3g} times full scale were clipped;"
                " a wav with --sample-format f32 keeps them"
            )
        kind = "ogg" if file_format == "ogg" else f"{audio.sample_format} {file_format}"
        summary = (
            f"{audio.frames / audio.rate:.2f} s of {audio.channels}-channel {kind}"
            f" at {audio.rate} Hz"
        )
        return _done(job, size, summary, notes + _gap_notes(audio.gaps), started_s)

    async def on_server(self, client: "AsyncClient", job: FileJob, _progress: Progress) -> Done:
        started_s = time.perf_counter()
        with open_output(job.target, job.origin, force=self.force) as file:
            gaps = await client.decode_to(bitstream_at(job.origin), file, **self.options.given())
            size = file.tell() if file.seekable() else 0
        return _done(job, size, "decoded by the server", _gap_notes(gaps), started_s)


def _gap_notes(gaps: Sequence[tuple[float, float]]) -> list[str]:
    return [f"gap: {start:.3f} to {end:.3f} s was lost, and is silent" for start, end in gaps]


def _done(job: FileJob, size: int, summary: str, notes: list[str], started_s: float) -> Done:
    input_bytes = job.input_bytes
    if size:
        summary = f"{size:,} bytes, {summary}{against_input(size, input_bytes)}"
    said = [f"neaf: {job.origin}: {note}" for note in notes]
    said.append(f"{job.target}: {summary}, in {time.perf_counter() - started_s:.1f} s")
    return Done(said, input_bytes=input_bytes, output_bytes=size)
