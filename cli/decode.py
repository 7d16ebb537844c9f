"""`neaf decode`."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from neaf.cli.streams import (
    STANDARD,
    BitstreamPath,
    Force,
    ServerUrl,
    bitstream_at,
    connect,
    open_output,
)
from neaf.cli.terminal import announce_compiling, progress_bar, say
from neaf.spec.files import format_by_name
from neaf.spec.options import DecodeOptions, FileFormat, Render, SampleFormat

_OVERSHOOT = 1.5  # any lossy codec takes loud audio this far past full scale


def decode(
    origin: BitstreamPath,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="A file, or - for stdout. Default: beside the input."),
    ] = None,
    rate: Annotated[
        int | None, typer.Option(metavar="HZ", help="100 to 768000. Default: the source's.")
    ] = None,
    start: Annotated[float, typer.Option(metavar="S", help="Where to start, in seconds.")] = 0.0,
    end: Annotated[float | None, typer.Option(metavar="S", help="Where to end.")] = None,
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
    server: ServerUrl = None,
    force: Force = False,
) -> None:
    """Turn a bitstream into audio, at any rate and over any range."""
    started = time.perf_counter()
    if output is None or output.is_dir():
        name = origin if origin == STANDARD else origin.with_suffix(f".{file_format or 'wav'}")
        output = output / name.name if output else name
    file_format = file_format or format_by_name(output)
    options = DecodeOptions(rate, start, end, render, file_format, sample_format, salvage)
    gaps: Sequence[tuple[float, float]]
    with open_output(output, origin, force=force) as file:
        if server:
            with connect(server) as client:
                gaps = client.decode_to(bitstream_at(origin), file, **options.given())
            summary = f"decoded by {server}"
        else:
            gaps, summary = _decode_here(origin, file, options)
    for gap_start, gap_end in gaps:
        say(f"neaf: gap: {gap_start:.3f} to {gap_end:.3f} s was lost, and is silent")
    say(f"{output}: {summary}, in {time.perf_counter() - started:.1f} s")


def _decode_here(
    origin: Path, file: BinaryIO, options: DecodeOptions
) -> tuple[Sequence[tuple[float, float]], str]:
    from neaf.codec import export

    announce_compiling()
    audio = export(bitstream_at(origin), options)
    with progress_bar(origin.name) as progress:
        size = audio.write_to(file, progress)
    for warning in audio.warnings:
        say(f"neaf: warning: {warning}")
    if audio.clipped_peak > _OVERSHOOT:
        say(
            f"neaf: warning: peaks of {audio.clipped_peak:.3g} times full scale were clipped;"
            " a wav with --sample-format f32 keeps them"
        )
    kind = "ogg" if options.format == "ogg" else f"{audio.sample_format} {options.format}"
    return audio.gaps, (
        f"{size:,} bytes, {audio.frames / audio.rate:.2f} s of {audio.channels}-channel"
        f" {kind} at {audio.rate} Hz"
    )
