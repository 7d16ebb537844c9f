"""The papers' networks as codecs, and their fields as a way of raising the sample rate."""

import statistics
import timeit
from collections.abc import Iterator
from functools import partial
from time import perf_counter
from typing import get_args

import soxr

from neaf.bench.distortion import lsd, snr_db
from neaf.bench.paper.cells import LOW_RATE_HZ, MonoClip
from neaf.codec import decode, encode
from neaf.spec.options import ModelName, Render

KBPS = 48


def codec_table(clip: MonoClip, device: str) -> Iterator[str]:
    yield f"## The models as codecs at {KBPS} kbit/s, tune=waveform\n"
    yield "| Model | kbit/s | SNR, dB | Encode, s | Decode, times real time |"
    yield "| --- | --- | --- | --- | --- |"
    for model in get_args(ModelName):
        fit = partial(encode, device=device, model=model, bitrate=KBPS, tune="waveform")
        fit(clip.samples[: clip.rate // 10], clip.rate)  # loads the kernels
        began = perf_counter()
        data = fit(clip.samples, clip.rate)
        encode_s = perf_counter() - began
        decode_s = statistics.median(timeit.repeat(partial(decode, data), number=1, repeat=5))
        yield (
            f"| {model} | {data.report.bitrate:.1f} | {data.report.snr or 0:.1f} | {encode_s:.1f}"
            f" | {len(clip.samples) / clip.rate / decode_s:.0f} |"
        )
    yield ""


def render_table(clip: MonoClip, device: str) -> Iterator[str]:
    yield f"## Encoded at {LOW_RATE_HZ} Hz and {KBPS} kbit/s, decoded at {clip.rate} Hz\n"
    yield "SNR in dB / LSD, against the clip at its own rate.\n"
    yield "| Model | " + " | ".join(f"render={render}" for render in get_args(Render)) + " |"
    yield "| --- | --- | --- |"
    low = soxr.resample(clip.samples, clip.rate, LOW_RATE_HZ)
    for model in get_args(ModelName):
        data = encode(low, LOW_RATE_HZ, device=device, model=model, bitrate=KBPS, tune="waveform")
        entries = []
        for render in get_args(Render):
            decoded = decode(data, rate=clip.rate, render=render).samples[: len(clip.samples)]
            reference = clip.samples[: len(decoded)]
            entries.append(f"{snr_db(reference, decoded):.1f} / {lsd(reference, decoded):.2f}")
        yield f"| {model} | {' | '.join(entries)} |"
    yield ""
