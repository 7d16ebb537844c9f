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

_RATE_HZ, _SECONDS, _KBPS = 48_000, 60, 96


def run(files: list[Path], runs: int = 5, best_runs: int = 1) -> None:
    """Time our defaults and Opus at 96 kbit/s on a minute of 48 kHz stereo, made of FILES."""
    parts = [
        soxr.resample(c.samples[:, [0, -1]], c.source.rate, _RATE_HZ) for c in map(Clip.read, files)
    ]
    audio, opus = np.resize(np.concatenate(parts), (_SECONDS * _RATE_HZ, 2)), PEERS["opus"]
    by_opus = opus.encode(audio, _RATE_HZ, _KBPS)
    peer_jobs = (
        partial(opus.encode, audio, _RATE_HZ, _KBPS),
        partial(opus.decode, by_opus, _RATE_HZ, len(audio)),
    )
    print(
        "| Effort | Work | Processor time | Opus's | Ratio | On the clock |\n" + "| --- " * 6 + "|"
    )
    for effort in get_args(Effort):
        count = best_runs if effort == "best" else runs
        if count:
            decode(encode(audio[: 3 * _RATE_HZ], _RATE_HZ, effort=effort))
            job = partial(encode, audio, _RATE_HZ, effort=effort)
            encoding, data = _beside(job, peer_jobs[0], count)
            decoding, _ = _beside(partial(decode, data), peer_jobs[1], runs)
            print(
                f"| {effort} | Encode | {encoding} |\n| {effort} | Decode | {decoding} |",
                flush=True,
            )


def _beside(
    ours: Callable[[], Result], peers: Callable[[], object], runs: int
) -> tuple[str, Result]:
    """The two take turns, so that both meet the same load. Returns the medians, and our result."""
    own, peer, clock = [], [], []
    for _ in range(runs):
        began, start = time.perf_counter(), time.process_time()
        result = ours()
        own.append(time.process_time() - start)
        clock.append(time.perf_counter() - began)
        peers()
        peer.append(time.process_time() - start - own[-1])
    times = f"{median(own):.2f} s | {median(peer):.2f} s | {median(own) / median(peer):.1f}"
    return f"{times} | {median(clock):.2f} s", result
