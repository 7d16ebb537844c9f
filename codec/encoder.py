"""Samples to bitstream: set the budget, fit, pack, then decode to see what was reached."""

import logging
import math
from bisect import bisect_right
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neaf.codec.arrays import array_recording
from neaf.codec.container import file_bytes, pack
from neaf.codec.decoder import Decoding, decode
from neaf.codec.device import resolve_device
from neaf.codec.model import Checkpoints, Fitted, Task, load_fitter
from neaf.codec.recording import Recording, Source
from neaf.spec.errors import BitstreamError, FitError, LimitError, TargetError
from neaf.spec.limits import MAX_FIT_S
from neaf.spec.options import DecodeOptions, EncodeOptions
from neaf.spec.report import Encoded, Report

Progress = Callable[[float], None]

_log = logging.getLogger(__name__)

# The default bitrate per channel: 2 bits a sample, kept within these kbit/s.
_DEFAULT_BITS_PER_SAMPLE = 2
_DEFAULT_KBPS = 2, 48
_SHORT_CLIP_S = 3  # below this the fixed overhead may exceed the ceiling
_SHORT_CLIP_BYTES = 48  # per channel: the least room that such a clip gets
_ANNOUNCED_FIT_S = 60
_FIT_SHARE = 0.95  # of the progress; the rest is the checking decode
_EXACT_SNR_DB = 200  # reported for a decode without error, since JSON has no infinity


def encode(
    samples: ArrayLike,
    rate: int,
    *,
    device: str = "auto",
    tags: Mapping[str, str] | None = None,
    progress: Progress | None = None,
    **options: Any,
) -> Encoded:
    """Encode samples shaped (frames,) or (frames, channels); `options` are EncodeOptions' fields.

    `progress` is called with the share done, and may raise to cancel.
    """
    chosen = EncodeOptions.of(**options)
    recording = array_recording(samples, rate, tags)
    return encode_recording(recording, chosen, device=device, progress=progress)


def encode_recording(
    recording: Recording,
    options: EncodeOptions,
    *,
    device: str = "auto",
    progress: Progress | None = None,
    checkpoints: Checkpoints | None = None,
) -> Encoded:
    """Encode a recording of any length in bounded memory."""
    source = recording.source
    report_share = progress or (lambda share: None)
    device = resolve_device(device)
    options = _with_default_bitrate(source, options)
    _announce_if_slow(source, options, device)

    def report_fit(share: float) -> None:
        report_share(_FIT_SHARE * min(share, 1))

    report_share(0.0)
    room = None if options.bitrate is None else cache(partial(_room, source, options))
    task = Task(recording, options, device, room, report_fit, checkpoints)
    fitted = load_fitter(options.model).fit(task)
    warnings = recording.warnings + _check_ceiling(source, options, fitted)
    data = pack(options.model, source, fitted)
    snr = _measure_snr(recording, data, report_share)
    if options.snr is not None and snr is not None and snr < options.snr:
        raise TargetError(
            f"{options.model} cannot reach {options.snr:g} dB on this audio;"
            f" it reached {math.floor(10 * snr) / 10:g} dB"
        )
    return Encoded.of(data, Report(device, _kbps(source, len(data)), snr, warnings))


def estimate_s(source: Source, options: EncodeOptions) -> float:
    """Roughly how many seconds the fit takes on two CPU cores."""
    return load_fitter(options.model).estimate_s(source, _with_default_bitrate(source, options))


def warm_up(*, encoder: bool = True) -> None:
    """Compile the default model's kernels, or load them from the cache."""
    if encoder:
        noise = np.random.default_rng(0).normal(0, 0.1, (12_000, 2))
        for tune in "listening", "waveform":
            decode(encode(noise, 48_000, device="cpu", tune=tune), rate=44_100)


def _with_default_bitrate(source: Source, options: EncodeOptions) -> EncodeOptions:
    if (options.bitrate, options.snr, options.architecture) != (None, None, None):
        return options
    least, most = _DEFAULT_KBPS
    kbps = min(max(_DEFAULT_BITS_PER_SAMPLE * source.rate / 1000, least), most)
    return replace(options, bitrate=kbps * source.channels)


def _announce_if_slow(source: Source, options: EncodeOptions, device: str) -> None:
    seconds = estimate_s(source, options)
    length = f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} hours"
    forecast = (
        f"fitting {options.model} at effort={options.effort} to this audio takes about {length}"
        " on two CPU cores"
    )
    if seconds > MAX_FIT_S and device == "cpu":
        raise LimitError(
            f"{forecast}, and the limit is {MAX_FIT_S // 3600} hours;"
            " use local-kan, a lower effort or a GPU"
        )
    if seconds > _ANNOUNCED_FIT_S:
        _log.warning("%s", forecast)


def _untagged(source: Source) -> Source:
    """Tags are outside the ceiling."""
    return replace(source, tags={})


def _ceiling_bytes(source: Source, options: EncodeOptions) -> int:
    assert options.bitrate is not None
    return math.floor(float(options.bitrate) * 125 * source.frames / source.rate)


def _room(source: Source, options: EncodeOptions, chunk_count: int) -> int:
    ceiling = _ceiling_bytes(source, options)
    size = partial(file_bytes, options.model, _untagged(source), chunk_count)
    room = max(bisect_right(range(ceiling), ceiling, key=size) - 1, 0)
    if source.duration_s < _SHORT_CLIP_S:
        return max(room, _SHORT_CLIP_BYTES * source.channels)
    return room


def _check_ceiling(source: Source, options: EncodeOptions, fitted: Fitted) -> tuple[str, ...]:
    """Refuse a fit that is over the ceiling, or return the warning that a short clip gets."""
    if options.bitrate is None:
        return ()
    content_bytes = len(fitted.weights) + sum(map(len, fitted.chunks))
    size = file_bytes(options.model, _untagged(source), len(fitted.chunks), content_bytes)
    if size <= _ceiling_bytes(source, options):
        return ()
    if source.duration_s < _SHORT_CLIP_S:
        return (f"the clip is so short that its fixed overhead exceeds {options.bitrate:g} kbit/s",)
    raise TargetError(
        f"{options.model} cannot fit this audio in {options.bitrate:g} kbit/s;"
        f" the least that it can is {math.ceil(100 * _kbps(source, size + 1)) / 100:g} kbit/s"
    )


def _measure_snr(recording: Recording, data: bytes, report_share: Progress) -> float | None:
    signal = noise = 0.0
    position, audible = 0, False
    try:
        for block in Decoding(data, DecodeOptions()).blocks():
            audible = audible or bool(block.any())
            original = recording.fetch(position, position + len(block)).astype(np.float64)
            signal += float(np.einsum("ij,ij", original, original))
            original -= block
            noise += float(np.einsum("ij,ij", original, original))
            position += len(block)
            report_share(1 - (1 - _FIT_SHARE) * (1 - position / recording.source.frames))
    except BitstreamError as error:
        raise FitError(f"the fit failed, as its result does not decode: {error}") from error
    if not signal:
        return None
    if not audible:
        raise FitError("the fit failed: its result is silence")
    return min(10 * math.log10(signal / noise), _EXACT_SNR_DB) if noise else _EXACT_SNR_DB


def _kbps(source: Source, size: int) -> float:
    return size / 125 / source.duration_s
