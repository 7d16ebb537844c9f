"""`neaf encode`: one file, many, or whole folders."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO

import typer

from neaf.cli.batch import Done, FileBatch, FileJob, against_input
from neaf.cli.inputs import is_named_as_audio, is_whole_bitstream, plan_encodes
from neaf.cli.parallel import Jobs, run_here, run_on
from neaf.cli.streams import STANDARD, Force, Output, ServerUrl, open_output
from neaf.cli.tag import Cover, Tags, tag_edit
from neaf.cli.terminal import Progress
from neaf.spec.errors import UNKNOWN_FORMAT, AudioError, OptionError
from neaf.spec.options import Effort, EncodeOptions, ModelName, Tune
from neaf.spec.report import Report
from neaf.spec.tagging import TagEdit

if TYPE_CHECKING:
    from neaf.client import AsyncClient

_GPU_JOBS = 4  # each holds a CUDA context of its own


def encode(
    inputs: Annotated[
        list[Path], typer.Argument(metavar="IN...", help="Files, folders, or - for stdin.")
    ],
    output: Output = None,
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
    jobs: Jobs = None,
    server: ServerUrl = None,
    force: Force = False,
) -> None:
    """Fit a network to each recording and save it as a bitstream."""
    options = EncodeOptions(model, bitrate, snr, tune, effort, architecture, quality, chunk_s)
    if server and device != "auto":
        raise OptionError("a server's workers choose their own device; leave --device out")
    work = _Encoding(options, tag_edit(tags, cover), device, force)
    batch = FileBatch(plan_encodes(inputs, output), None if force else is_whole_bitstream)
    if server:
        run_on(server, batch, work.on_server, jobs)
    else:
        run_here(batch, work.here, _jobs_on(device, options, jobs, len(batch.jobs)))
    raise batch.close("encoded", "recordings")


def _jobs_on(device: str, options: EncodeOptions, asked: int | None, files: int) -> int:
    """Asking for the device loads torch, so this does it only if the answer matters."""
    from neaf.codec import resolve_device
    from neaf.codec.runtime.threads import core_count

    if device not in ("auto", "cpu"):
        resolve_device(device)  # a missing GPU is one error, and not one for each file
    trains = options.effort != "fast" or options.model != EncodeOptions.model
    may_crowd = not asked and trains and min(core_count(), files) > _GPU_JOBS
    return _GPU_JOBS if may_crowd and resolve_device(device) != "cpu" else asked or core_count()


@dataclass(frozen=True)
class _Encoding:
    options: EncodeOptions
    edit: TagEdit
    device: str
    force: bool

    def here(self, job: FileJob, progress: Progress) -> Done | None:
        from neaf.codec import open_audio
        from neaf.codec.encoder import encode_plain

        started_s = time.perf_counter()
        with _unless_foreign(job):
            with (
                open_output(job.target, job.origin, force=self.force) as file,
                open_audio(_audio_at(job.origin)) as recording,
            ):
                tagged = replace(recording, source=self.edit.of_source(recording.source))
                data, report = encode_plain(
                    tagged, self.options, device=self.device, progress=progress
                )
                file.write(data)
            return _done(job, len(data), report, started_s)
        return None

    async def on_server(
        self, client: "AsyncClient", job: FileJob, progress: Progress
    ) -> Done | None:
        started_s, options = time.perf_counter(), self.options.given()
        with _unless_foreign(job):
            with open_output(job.target, job.origin, force=self.force) as file:
                encoded = await client.encode(_audio_at(job.origin), progress=progress, **options)
                data = encoded if self.edit == TagEdit() else self.edit.of_bitstream(encoded)
                file.write(data)
            bitrate = encoded.report.bitrate * len(data) / len(encoded)
            return _done(job, len(data), replace(encoded.report, bitrate=bitrate), started_s)
        return None


@contextmanager
def _unless_foreign(job: FileJob) -> Iterator[None]:
    """Among many, a file that neither name nor content shows to be audio is no failure."""
    try:
        yield
    except AudioError as error:
        if not job.is_bulk or is_named_as_audio(job.origin) or str(error) != UNKNOWN_FORMAT:
            raise


def _done(job: FileJob, size: int, report: Report, started_s: float) -> Done:
    said = [f"neaf: {job.origin}: warning: {warning}" for warning in report.warnings]
    quality = "silence" if report.snr is None else f"SNR {report.snr:.1f} dB"
    input_bytes = job.input_bytes
    said.append(
        f"{job.target}: {size:,} bytes, {report.bitrate:.1f} kbit/s, {quality}"
        f"{against_input(size, input_bytes)}, {time.perf_counter() - started_s:.1f} s"
        f" on {report.device}, {report.weights} weights"
    )
    return Done(said, input_bytes=input_bytes, output_bytes=size)


def _audio_at(path: Path) -> Path | BinaryIO:
    return sys.stdin.buffer if path == STANDARD else path
