"""Encode and decode time beside Opus, warm and in the same run."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import TypeVar, get_args

import numpy as np
import soxr

from neaf.bench.clips import Clip
from neaf.bench.peers import PEERS
from neaf.codec import decode, encode
from neaf.spec.options import Effort

Result = TypeVar("Result")

_RATE_HZ, _SECONDS, _KBPS = 48_000, 60, 64


def run(files: list[Path], runs: int = 5, best_runs: int = 1) -> None:
    """Time a minute of 48 kHz stereo at 64 kbit/s, made of FILES end to end."""
    parts = [
        soxr.resample(c.samples[:, [0, -1]], c.source.rate, _RATE_HZ) for c in map(Clip.read, files)
    ]
    audio, opus = np.resize(np.concatenate(parts), (_SECONDS * _RATE_HZ, 2)), PEERS["opus"]
    by_opus = opus.encode(audio, _RATE_HZ, _KBPS)
    peer_jobs = (
        partial(opus.encode, audio, _RATE_HZ, _KBPS),
        partial(opus.decode, by_opus, _RATE_HZ, len(audio)),
    )
    print("| Effort | Encode | Opus | Ratio | Decode | Opus | Ratio |\n" + "| --- " * 7 + "|")
    for effort in get_args(Effort):
        count = best_runs if effort == "best" else runs
        if count:
            encode(audio[:_RATE_HZ], _RATE_HZ, effort=effort)
            job = partial(encode, audio, _RATE_HZ, bitrate=_KBPS, effort=effort)
            encoding, data = _beside(job, peer_jobs[0], count)
            decoding, _ = _beside(partial(decode, data), peer_jobs[1], runs)
            print(f"| {effort} | {encoding} | {decoding} |", flush=True)


def _beside(
    ours: Callable[[], Result], peers: Callable[[], object], runs: int
) -> tuple[str, Result]:
    """The two take turns, so that both meet the same load. Returns the medians, and our result."""
    own, peer = [], []
    for _ in range(runs):
        start = time.perf_counter()
        result = ours()
        own.append(time.perf_counter() - start)
        peers()
        peer.append(time.perf_counter() - start - own[-1])
    return f"{median(own):.2f} s | {median(peer):.3f} s | {median(own) / median(peer):.1f}", result
