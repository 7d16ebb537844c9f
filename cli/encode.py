"""`neaf encode`: one file, many, or whole folders."""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from neaf.cli.batch import FileBatch, plan
from neaf.cli.streams import STANDARD, Force, ServerUrl
from neaf.cli.tag import Cover, Tags, tag_edit
from neaf.cli.terminal import announce_compiling, progress_bar, say
from neaf.spec.errors import OptionError
from neaf.spec.options import Effort, EncodeOptions, ModelName, Tune
from neaf.spec.report import Encoded
from neaf.spec.tagging import TagEdit

_REMOTE_JOBS = 4  # jobs under way; more keeps more workers busy, fewer leaves room for others


def encode(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="IN...", help="Files, folders, or - for stdin.")
    ],
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help="A file, a folder, or - for stdout. Default: beside the input."
        ),
    ] = None,
    model: Annotated[ModelName, typer.Option(help="The network to fit.")] = "local-kan",
    quality: Annotated[
        float | None, typer.Option(help="0 to 10, at whatever size that takes. Default: 6.")
    ] = None,
    bitrate: Annotated[
        float | None,
        typer.Option(help="kbit/s to fill, for the whole file; with --quality, its ceiling."),
    ] = None,
    snr: Annotated[
        float | None, typer.Option(help="dB to reach in the fewest bytes, instead of a bitrate.")
    ] = None,
    tune: Annotated[
        Tune | None, typer.Option(help="Fit for the ear (default) or for least squared error.")
    ] = None,
    effort: Annotated[Effort, typer.Option(help="More time gives better audio.")] = "normal",
    architecture: Annotated[
        str | None, typer.Option(help="name=value,... for fourier-kan and neff-sine.")
    ] = None,
    chunk_s: Annotated[
        float | None, typer.Option(help="Seconds in a chunk. Short ones seek faster.")
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    tags: Tags = None,
    cover: Cover = None,
    server: ServerUrl = None,
    force: Force = False,
) -> None:
    """Fit a network to each recording and save it as a bitstream."""
    options = EncodeOptions(model, bitrate, snr, tune, effort, architecture, quality, chunk_s)
    if server and device != "auto":
        raise OptionError("a server's workers choose their own device; leave --device out")
    edit = tag_edit(tags, cover)
    targets = plan(inputs, output)
    with progress_bar(
        inputs[0].name if len(targets) == 1 else f"{len(targets):,} files"
    ) as progress:
        batch = FileBatch(targets, progress, force=force)
        if server:
            _encode_on(server, batch, options, edit)
        else:
            _encode_here(batch, options, edit, device)
    if len(targets) > 1:
        say(f"{len(targets) - batch.failures} encoded, {batch.failures} failed")
    raise typer.Exit(1 if batch.failures else 0)


def _encode_here(batch: FileBatch, options: EncodeOptions, edit: TagEdit, device: str) -> None:
    from neaf.codec import encode_recording, open_audio, resolve_device

    announce_compiling()
    if device != "auto":
        resolve_device(device)  # a missing GPU is one error, and not one for each file
    for origin in batch.waiting:
        with (
            batch.track(origin) as progress,
            batch.output(origin) as save,
            open_audio(_audio_at(origin)) as recording,
        ):
            tagged = replace(recording, source=edit.of_source(recording.source))
            save(encode_recording(tagged, options, device=device, progress=progress))


def _encode_on(server: str, batch: FileBatch, options: EncodeOptions, edit: TagEdit) -> None:
    import asyncio

    from neaf.client import AsyncClient

    async def encode_waiting(client: AsyncClient) -> None:
        for origin in batch.waiting:
            with batch.track(origin) as progress, batch.output(origin) as save:
                data = await client.encode(_audio_at(origin), progress=progress, **options.given())
                save(_retagged(data, edit))

    async def encode_all() -> None:
        async with AsyncClient(server) as client, asyncio.TaskGroup() as tasks:
            for _ in range(_REMOTE_JOBS):
                tasks.create_task(encode_waiting(client))

    asyncio.run(encode_all())


def _retagged(data: Encoded, edit: TagEdit) -> Encoded:
    if edit == TagEdit():
        return data
    tagged, report = edit.of_bitstream(data), data.report
    return Encoded.of(tagged, replace(report, bitrate=report.bitrate * len(tagged) / len(data)))


def _audio_at(path: Path) -> Path | BinaryIO:
    return sys.stdin.buffer if path == STANDARD else path
