"""`neaf encode`: one file, many, or whole folders."""

import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, BinaryIO

import typer

from neaf.cli.streams import STANDARD, SUFFIX, Force, Server, connect, open_output
from neaf.cli.terminal import FAILURES, describe, progress_bar, say
from neaf.spec.errors import OptionError
from neaf.spec.options import Effort, EncodeOptions, ModelName, Tune
from neaf.spec.report import Encoded

Encoder = Callable[[Path | BinaryIO, Callable[[float], None]], Encoded]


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
    bitrate: Annotated[
        float | None,
        typer.Option(help="Ceiling in kbit/s for the whole file. Default: up to 48 a channel."),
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
    device: Annotated[str, typer.Option(help="auto, cpu, cuda or cuda:N.")] = "auto",
    server: Server = None,
    force: Force = False,
) -> None:
    """Fit a network to each recording and save it as a bitstream."""
    options = EncodeOptions(model, bitrate, snr, tune, effort, architecture)
    if server and device != "auto":
        raise OptionError("a server's workers choose their own device; leave --device out")
    into_folder = output and (output[-1] in "/\\" or Path(output).is_dir())
    if len(inputs) == 1 and not inputs[0].is_dir() and not into_folder:
        origin = inputs[0]
        target = Path(output) if output else _beside(origin)
        with _encoder(options, device, server) as encoder:
            _encode_one(encoder, origin, target, force)
        return

    jobs = _plan(inputs, Path(output) if output else None)
    failures = 0
    with _encoder(options, device, server) as encoder:
        for origin, target in jobs.items():
            try:
                target.parent.mkdir(parents=True, exist_ok=True)
                _encode_one(encoder, origin, target, force)
            except FAILURES as error:
                failures += 1
                say(f"neaf: {origin}: {describe(error).removeprefix(f'{origin}: ')}")
    if len(jobs) > 1:
        say(f"{len(jobs) - failures} encoded, {failures} failed")
    raise typer.Exit(1 if failures else 0)


def _encode_one(encoder: Encoder, origin: Path, target: Path, force: bool) -> None:
    started = time.perf_counter()
    with open_output(target, origin, force=force) as file, progress_bar(origin.name) as progress:
        encoded = encoder(sys.stdin.buffer if origin == STANDARD else origin, progress)
        file.write(encoded)
    report = encoded.report
    for warning in report.warnings:
        say(f"neaf: {origin}: warning: {warning}")
    quality = "silence" if report.snr is None else f"SNR {report.snr:.1f} dB"
    say(
        f"{target}: {len(encoded):,} bytes, {report.bitrate:.1f} kbit/s, {quality},"
        f" {time.perf_counter() - started:.1f} s on {report.device}"
    )


@contextmanager
def _encoder(options: EncodeOptions, device: str, server: str | None) -> Iterator[Encoder]:
    if server:
        with connect(server) as client:
            yield lambda audio, progress: client.encode(audio, progress=progress, **options.given())
        return
    from neaf.codec import encode_recording, open_audio, resolve_device

    if device != "auto":
        resolve_device(device)  # a missing GPU is one error, and not one for each file

    def encode_here(audio: Path | BinaryIO, progress: Callable[[float], None]) -> Encoded:
        with open_audio(audio) as recording:
            return encode_recording(recording, options, device=device, progress=progress)

    yield encode_here


def _beside(origin: Path) -> Path:
    return origin if origin == STANDARD else origin.with_suffix(SUFFIX)


def _plan(inputs: list[Path], folder: Path | None) -> dict[Path, Path]:
    """Each input file's output. A folder's tree is mirrored."""
    if STANDARD in (*inputs, folder):
        raise OptionError("- stands for one file, so it cannot go with a folder or other inputs")
    if folder and (folder.is_file() or folder.suffix == SUFFIX):
        raise OptionError(f"with several inputs, -o must name a folder, not {folder}")
    places: dict[Path, Path] = {}
    for given in inputs:
        if given.suffix == SUFFIX and given.is_file():
            continue  # from an earlier run, picked up by a shell pattern
        root = given if given.is_dir() else given.parent
        for origin in _files_in(given) if given.is_dir() else [given]:
            places[origin] = folder / origin.relative_to(root) if folder else origin
    if not places:
        raise OptionError("there are no files to encode, other than bitstreams")
    # talk.wav and talk.mp3 would share a name, so those keep their suffixes.
    uses = Counter(map(_beside, places.values()))
    jobs = {
        origin: _beside(place) if uses[_beside(place)] == 1 else Path(f"{place}{SUFFIX}")
        for origin, place in places.items()
    }
    for target, count in Counter(jobs.values()).items():
        if count > 1:
            raise OptionError(f"{count} inputs would be saved as {target}; encode them separately")
    return jobs


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.suffix != SUFFIX
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
