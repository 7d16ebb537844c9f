"""Long recordings: memory, scaling with length, seeks, and the first audio over HTTP."""

import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import soundfile

from neaf.bench.launch import NEAF, Server
from neaf.bench.melody import melody
from neaf.codec import decode
from neaf.spec.options import Effort

RATE_HZ = 48_000
_THEME_S = 61  # no whole number of chunks, so that repeats do not line up with them
_SHORT_S = 20
_SEEKS = 21
_FIRST_AUDIO_BYTES = 2**16
# A child's peak memory starts from its parent's, so a small process stands in between.
_USAGE_OF = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stderr=subprocess.DEVNULL)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
"""


def run(minutes: float = 60, effort: Effort = "fast") -> None:
    """Stream a long 48 kHz stereo recording through the command, the library and a server."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        lengths_s = {"blip": 0.1, "short": _SHORT_S, "tenth": 6 * minutes, "long": 60 * minutes}
        encodes, decodes = {}, {}
        for clip, seconds in lengths_s.items():
            wav, bitstream = folder / f"{clip}.wav", folder / f"{clip}.safetensors"
            _write_recording(wav, seconds)
            for _ in range(2 if clip == "blip" else 1):  # the first may compile kernels
                encodes[clip] = _command("encode", wav, "--effort", effort, "--force")
                decodes[clip] = _command("decode", bitstream, "--force")

        print(f"| {minutes:g} min of 48 kHz stereo, effort={effort} | Measured |\n| --- | --- |")
        for job, runs in ("encode", encodes), ("decode", decodes):
            (blip_s, _), (tenth_s, _), (long_s, peak) = runs["blip"], runs["tenth"], runs["long"]
            _row(f"`neaf {job}`", f"{long_s:.1f} s of processor time, peak memory {peak:.0f} MiB")
            _row(
                f"That time over that of {minutes / 10:g} min",
                f"{long_s / tenth_s:.1f}, or {(long_s - blip_s) / (tenth_s - blip_s):.1f}"
                f" without {blip_s:.1f} s of start-up",
            )
        _measure_seeks(folder, lengths_s["long"])
        _measure_http(folder)


def _write_recording(path: Path, seconds: float) -> None:
    """A 16-bit WAV of any length, in little memory."""
    theme, frames = melody(min(seconds, _THEME_S), RATE_HZ), round(seconds * RATE_HZ)
    gains = np.random.default_rng(0)
    with soundfile.SoundFile(path, "w", RATE_HZ, 2, "PCM_16") as sound:
        for start in range(0, frames, len(theme)):
            sound.write(theme[: frames - start] * np.float32(gains.uniform(0.5, 1)))


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def _row(label: str, figure: str) -> None:
    print(f"| {label} | {figure} |", flush=True)


def _command(*arguments: str | Path) -> tuple[float, float]:
    """A whole process's processor seconds, which other programs disturb least, and peak MiB."""
    output = subprocess.check_output([sys.executable, "-c", _USAGE_OF, *NEAF, *arguments])
    seconds, peak = map(float, output.split())
    return seconds, peak / (2**20 if sys.platform == "darwin" else 2**10)


def _measure_seeks(folder: Path, long_s: float) -> None:
    def seek_ms(clip: str, start: float) -> float:
        path = folder / f"{clip}.safetensors"
        return 1000 * seconds_of(partial(decode, path, start=start, end=start + 1))

    turns = [
        (seek_ms("short", _SHORT_S / 2 + offset), seek_ms("long", long_s / 2 + offset))
        for offset in np.linspace(-8, 8, _SEEKS)
    ]
    short_ms, long_ms = np.median(turns, axis=0)
    _row(
        "One second from the middle",
        f"{long_ms:.0f} ms; from a {_SHORT_S} s file {short_ms:.0f} ms",
    )
    start = round(long_s / 2)
    part = decode(folder / "long.safetensors", start=start, end=start + 1).samples
    whole, _ = soundfile.read(folder / "long.wav", RATE_HZ, start * RATE_HZ, dtype="int16")
    differing = np.count_nonzero(np.rint(part * 2**15).clip(-(2**15), 2**15 - 1) != whole)
    _row("Its samples that differ from the full decode's", str(differing))


def _measure_http(folder: Path) -> None:
    with Server(folder / "server") as server:
        server.wait_until_ready()
        data = (folder / "long.safetensors").read_bytes()
        started, size, first_s = time.perf_counter(), 0, 0.0
        with server.http() as http, http.stream("POST", "/v1/decode", content=data) as response:
            for block in response.raise_for_status().iter_raw():
                size += len(block)
                if size >= _FIRST_AUDIO_BYTES:
                    first_s = first_s or time.perf_counter() - started
        total_s = time.perf_counter() - started
    _row("`POST /v1/decode`", f"first audio after {first_s:.2f} s, all after {total_s:.1f} s")
