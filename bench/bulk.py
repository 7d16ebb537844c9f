"""What a data set's user waits for: crops, whole commands, a first run and many short clips."""

import compileall
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, get_args

import numpy as np
import soundfile
import soxr
from typer import Argument, Option

from neaf import codec
from neaf.bench.launch import NEAF, Server
from neaf.bench.melody import melody
from neaf.bench.peers import PEERS
from neaf.bench.streaming import seconds_of
from neaf.codec import NeafError, decode, encode, open_audio
from neaf.codec.audio.recording import Samples

Part = Literal["crop", "commands", "first", "clips", "service"]
Rows = Iterator[tuple[str, str]]

_RATE_HZ, _CROP_RATE_HZ = 48_000, 16_000
_OPUS_KBPS = 96
_CLIP_FRAMES, _CLIP_STEP = 8_000, 4_999  # at the crops' rate


def run(
    files: Annotated[list[Path] | None, Argument(help="Default: a synthetic melody.")] = None,
    only: Annotated[list[Part] | None, Option(help="Repeat it for several parts.")] = None,
    seconds: Annotated[float, Option(min=2, help="Of the audio that is cropped.")] = 60,
    crops: int = 200,
    runs: int = 5,
    clips: int = 1000,
) -> None:
    """Time each part on FILES, end to end and looped, as 48 kHz stereo."""
    audio = _audio(files or [], seconds)
    print("| What | Measured |\n| --- | --- |")
    for part in only or get_args(Part):
        with TemporaryDirectory() as name:
            folder = Path(name)
            parts: dict[Part, Rows] = {
                "crop": _crops(folder, audio, crops),
                "commands": _commands(folder, audio, runs),
                "first": _first_runs(folder, audio, runs),
                "clips": _clips_here(folder, audio, clips),
                "service": _clips_served(folder, audio, clips),
            }
            for label, figure in parts[part]:
                print(f"| {label} | {figure} |", flush=True)


def _audio(files: list[Path], seconds: float) -> Samples:
    parts = [] if files else [melody(seconds, _RATE_HZ)]
    for path in files:
        with open_audio(path) as recording:
            samples = recording.read(0, recording.source.frames)[:, [0, -1]]
            parts.append(soxr.resample(samples, recording.source.rate, _RATE_HZ))
    return np.resize(np.concatenate(parts), (round(seconds * _RATE_HZ), 2))


def _crops(folder: Path, audio: Samples, count: int) -> Rows:
    ours, theirs = folder / "crops.safetensors", folder / "crops.opus"
    size = ours.write_bytes(encode(audio, _RATE_HZ, chunk_s=1))
    theirs.write_bytes(PEERS["opus"].encode(audio, _RATE_HZ, _OPUS_KBPS))

    def by_neaf(start: float) -> None:
        decode(ours, rate=_CROP_RATE_HZ, start=start, frames=_CROP_RATE_HZ, channels=1)

    def by_opus(start: float) -> None:
        samples, _ = soundfile.read(theirs, _RATE_HZ, round(start * _RATE_HZ), dtype="float32")
        soxr.resample((samples[:, 0] + samples[:, 1]) / 2, _RATE_HZ, _CROP_RATE_HZ)

    starts = np.random.default_rng(0).uniform(0, len(audio) / _RATE_HZ - 1, count + 1)
    turns = [[_times_ms(partial(way, start)) for way in (by_neaf, by_opus)] for start in starts]
    by_clock = np.median(turns[1:], axis=0).T  # the first turn loads the kernels
    for clock, (own, peer) in zip(("processor time", "on the clock"), by_clock, strict=True):
        figure = f"{own:.1f} ms, Opus {peer:.1f} ms: {own / peer:.2f} times"
        yield f"A random 1 s crop as 16 kHz mono, {clock}", figure
    yield "Bytes that `chunk_s=1` adds", f"{size / len(encode(audio, _RATE_HZ)) - 1:.1%}"


def _times_ms(work: Callable[[], None]) -> tuple[float, float]:
    started_s = time.process_time()
    clock_s = seconds_of(work)
    return 1000 * (time.process_time() - started_s), 1000 * clock_s


def _command_s(*command: str | Path, **variables: str) -> float:
    env = os.environ | variables
    return seconds_of(partial(subprocess.run, command, check=True, capture_output=True, env=env))


def _torch_s() -> float:
    return _command_s(sys.executable, "-c", "import torch")


def _one_second(folder: Path, audio: Samples) -> dict[str, tuple[str | Path, ...]]:
    """The command line of each verb. All have run once, so their kernels are cached."""
    wav, bitstream = folder / "clip.wav", folder / "clip.safetensors"
    soundfile.write(wav, audio[len(audio) // 2 :][:_RATE_HZ], _RATE_HZ)
    commands: dict[str, tuple[str | Path, ...]] = {
        "encode": (*NEAF, "encode", wav, "--force"),
        "decode": (*NEAF, "decode", bitstream, "-o", folder / "back.wav", "--force"),
        "info": (*NEAF, "info", bitstream),
    }
    for command in commands.values():
        _command_s(*command)
    return commands


def _over_torch(own_s: float, torch_s: float) -> str:
    return f"{own_s:.2f} s: {own_s / torch_s:.2f} times the {torch_s:.2f} s of `import torch`"


def _commands(folder: Path, audio: Samples, runs: int) -> Rows:
    commands = _one_second(folder, audio)
    turns = [[_torch_s(), *(_command_s(*each) for each in commands.values())] for _ in range(runs)]
    torch_s, *own = np.median(turns, axis=0)
    for verb, own_s in zip(commands, own, strict=True):
        yield f"`neaf {verb}` of 1 s", _over_torch(own_s, torch_s)


def _first_runs(folder: Path, audio: Samples, runs: int) -> Rows:
    commands, torch_s = _one_second(folder, audio), median(_torch_s() for _ in range(runs))
    for verb in "decode", "encode":
        # A copy of the codec, since kernels are also found beside the installed one.
        site, cache = folder / verb, folder / verb / "kernels"
        shutil.copytree(
            Path(codec.__file__).parent,
            site / "neaf" / "codec",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
        compileall.compile_dir(site, quiet=1)  # as pip does
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        own_s = _command_s(*commands[verb], NUMBA_CACHE_DIR=str(cache), PYTHONPATH=path)
        if not any(each.is_file() for each in cache.rglob("*")):
            raise NeafError("the kernels were found elsewhere, so this was no first run")
        yield f"The first `neaf {verb}` after an install", _over_torch(own_s, torch_s)


def _clips_here(folder: Path, audio: Samples, count: int) -> Rows:
    yield from _clips(folder, audio, count, "by one command")


def _clips_served(folder: Path, audio: Samples, count: int) -> Rows:
    with Server(folder / "server") as server:
        server.wait_until_ready()
        yield from _clips(folder, audio, count, "with `--server`", "--server", server.url)


def _clips(folder: Path, audio: Samples, count: int, how: str, *where: str) -> Rows:
    mono = soxr.resample(audio.mean(1), _RATE_HZ, _CROP_RATE_HZ)
    clips, archive = folder / "clips", folder / "archive"
    clips.mkdir()
    for number in range(count):
        frames = number * _CLIP_STEP + np.arange(_CLIP_FRAMES)
        soundfile.write(clips / f"{number}.wav", mono.take(frames, mode="wrap"), _CROP_RATE_HZ)
    encoding = *NEAF, "encode", "--effort=fast", *where
    _command_s(*encoding, clips / "0.wav")  # may compile kernels
    took_s = _command_s(*encoding, clips, "-o", archive)
    yield f"Encode {count:,} clips of 0.5 s at `fast`, {how}", f"{took_s:.1f} s"
    took_s = _command_s(*NEAF, "decode", archive, *where)
    yield f"Decode them, {how}", f"{took_s:.1f} s"
