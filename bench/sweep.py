"""The time of each feature through library, command, HTTP and SDK."""

import os
import statistics
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, get_args

import httpx
import numpy as np
import soundfile
import soxr

from neaf.bench.launch import NEAF, Server
from neaf.bench.melody import melody
from neaf.bench.streaming import seconds_of
from neaf.client import Client
from neaf.codec import (
    Audio,
    DecodeOptions,
    EncodeOptions,
    encode_recording,
    export,
    open_audio,
    warm_up,
)
from neaf.codec.audio.recording import Samples
from neaf.spec.options import PaperModel

_REPEATS = 3  # of a job that is quick enough for chance to matter
_QUICK_S = 2.0
_REQUESTS_AT_ONCE = 4  # for a folder, as `neaf encode --server` sends it
_VOICE_RATE_HZ = 16_000
_PAPER_S = 1


@dataclass(frozen=True)
class Timed:
    label: str
    verb: str  # "encode" or "decode"
    path: Path  # a file, or a folder of files to encode
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def files(self) -> list[Path]:
        return sorted(self.path.glob("*.wav")) if self.path.is_dir() else [self.path]


def run(speech: Path | None = None, minutes: float = 60, files: int = 1000, only: str = "") -> None:
    """Time encodes and decodes of many kinds.

    The mono rows loop the recording given as --speech; the other rows, and those too without it,
    get a synthetic melody. --only picks the rows whose label contains its text.
    """
    voice = _voice(speech)
    warm_up()
    with TemporaryDirectory() as name, Server(Path(name, "server")) as server:
        server.wait_until_ready()
        with server.http() as http, Client(server.url) as sdk:
            ways: list[Callable[[Timed], None]] = [
                partial(_each_file, _library, 1),
                _command,
                partial(_each_file, partial(_http, http), _REQUESTS_AT_ONCE),
                partial(_each_file, partial(_sdk, sdk), _REQUESTS_AT_ONCE),
            ]
            print("| Seconds | Library | Command | HTTP | SDK |\n| --- | --- | --- | --- | --- |")
            for job in _jobs(Path(name), voice, minutes, files):
                if only in job.label:
                    if not job.path.exists():  # its encode's row was left out
                        _command(_quick_encode(job.path))
                    cells = (f"{_typical_s(partial(way, job)):.3g}" for way in ways)
                    print(f"| {job.label} | {' | '.join(cells)} |", flush=True)


def _quick_encode(bitstream: Path) -> Timed:
    """A paper model's clip is named after it."""
    model = {"model": bitstream.stem} if bitstream.stem in get_args(PaperModel) else {}
    return Timed("", "encode", bitstream.with_suffix(".wav"), {"effort": "fast"} | model)


def _voice(path: Path | None) -> Audio:
    if path is None:
        return Audio(melody(17, _VOICE_RATE_HZ), _VOICE_RATE_HZ)
    with open_audio(path) as recording:
        return Audio(recording.read(0, recording.source.frames), recording.source.rate)


def _jobs(folder: Path, voice: Audio, minutes: float, files: int) -> Iterator[Timed]:
    def clip(name: str, seconds: float, rate: int, channels: int) -> Path:
        pairs = [melody(seconds, rate, seed) for seed in range(channels // 2)]
        soundfile.write(folder / name, np.hstack(pairs), rate)
        return folder / name

    @cache
    def voice_at(rate: int) -> Samples:
        samples: Samples = soxr.resample(voice.samples[:, 0], voice.rate, rate)
        return samples

    def talk(name: str, seconds: float, rate: int = _VOICE_RATE_HZ, start: int = 0) -> Path:
        looped = np.resize(np.roll(voice_at(rate), -start), round(seconds * rate))
        soundfile.write(folder / name, looped, rate)
        return folder / name

    def decoding(label: str, name: str, **options: Any) -> Timed:
        return Timed(f"Decode {label}", "decode", folder / f"{name}.safetensors", options)

    fast, long = {"effort": "fast"}, f"{minutes:g} min"
    (folder / "many").mkdir()
    for number in range(files):
        talk(f"many/{number}.wav", 0.5, start=number * 4_999)
    yield Timed("Encode 0.3 s, 44.1 kHz stereo", "encode", clip("blip.wav", 0.3, 44_100, 2))
    yield Timed(
        f"Encode {files:,} files of 0.5 s, 16 kHz mono, fast", "encode", folder / "many", fast
    )
    yield Timed("Encode 30 s, 8 kHz mono", "encode", talk("phone.wav", 30, 8_000))
    yield Timed("Encode 10 s, 96 kHz 5.1", "encode", clip("surround.wav", 10, 96_000, 6))
    yield Timed("Encode 10 s, 48 kHz stereo", "encode", clip("song.wav", 10, 48_000, 2))
    yield Timed("Encode it to 30 dB SNR", "encode", clip("snr.wav", 10, 48_000, 2), {"snr": 30})
    yield Timed(f"Encode {long}, 16 kHz mono, fast", "encode", talk("long.wav", 60 * minutes), fast)
    for model in get_args(PaperModel):
        path = talk(f"{model}.wav", _PAPER_S)
        label = f"{_PAPER_S} s, 16 kHz mono, {model}"
        yield Timed(f"Encode {label}, fast", "encode", path, fast | {"model": model})
        yield decoding(f"the {label}", model)
    yield decoding("the 0.3 s", "blip")
    yield decoding("the 8 kHz mono", "phone")
    yield decoding("the 5.1", "surround")
    yield decoding(f"the {long}", "long")
    yield decoding("1 s from its middle", "long", start=30 * minutes, end=30 * minutes + 1)
    crop = {"start": 5, "frames": 16_000, "rate": 16_000, "channels": 1}
    yield decoding("1 s of the 10 s stereo as 16 kHz mono", "song", **crop)
    yield decoding("the 10 s stereo to 16-bit WAV", "song")
    yield decoding("it to 24-bit WAV", "song", sample_format="s24")
    yield decoding("it to raw float", "song", format="raw", sample_format="f32")
    yield decoding("it to FLAC", "song", format="flac")
    yield decoding("it to Ogg", "song", format="ogg")
    for rate in 101, 16_000, 44_101, 192_000:
        yield decoding(f"it at {rate:,} Hz", "song", rate=rate)
    yield decoding("1 s of it at 96,000 Hz, as a field", "song", rate=96_000, end=1, render="field")


def _typical_s(work: Callable[[], None]) -> float:
    times = [seconds_of(work)]
    if times[0] < _QUICK_S:
        times += [seconds_of(work) for _ in range(_REPEATS - 1)]
    return statistics.median(times)


def _each_file(work: Callable[[Timed, Path], None], at_once: int, job: Timed) -> None:
    with ThreadPoolExecutor(at_once) as pool:
        list(pool.map(partial(work, job), job.files))


def _library(job: Timed, path: Path) -> None:
    if job.verb == "encode":
        with open_audio(path) as recording:
            encode_recording(recording, EncodeOptions(**job.options))
    else:
        for _ in export(path, DecodeOptions(**job.options)).blocks():
            pass


def _command(job: Timed) -> None:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.options.items()]
    output = ["--force"] if job.verb == "encode" else ["-o", os.devnull]
    subprocess.run([*NEAF, job.verb, job.path, *flags, *output], check=True, capture_output=True)


def _http(http: httpx.Client, job: Timed, path: Path) -> None:
    with (
        path.open("rb") as body,
        http.stream("POST", f"/v1/{job.verb}", params=job.options, content=body) as response,
    ):
        for _ in response.raise_for_status().iter_raw():
            pass


def _sdk(sdk: Client, job: Timed, path: Path) -> None:
    if job.verb == "encode":
        sdk.encode(path, **job.options)
    else:
        sdk.decode_to(path, os.devnull, **job.options)
