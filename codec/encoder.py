"""Samples to bitstream: set the budget, fit, pack, and report what was reached."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neaf.codec.audio.arrays import array_recording
from neaf.codec.audio.recording import Recording, Samples, Source
from neaf.codec.bitstream.ceiling import Ceiling, bitrate_of, with_defaults
from neaf.codec.bitstream.container import Fitted, pack_emptying
from neaf.codec.decoder import Decoding, decode
from neaf.codec.model import Task
from neaf.codec.registry import load_encoder
from neaf.codec.runtime.checkpoints import Checkpoints
from neaf.codec.runtime.device import resolve_device, torch_defaults
from neaf.codec.runtime.threads import brief
from neaf.spec.errors import BitstreamError, FitError, LimitError, TargetError
from neaf.spec.limits import MAX_FIT_S
from neaf.spec.options import DecodeOptions, EncodeOptions
from neaf.spec.report import Encoded, Report, Weights

Progress = Callable[[float], None]

_log = logging.getLogger(__name__)

_BRIEF_FIT_S = 0.3  # so quick that no progress is due within it
_ANNOUNCED_FIT_S = 60
_REFITS = 8  # at most, to find a bitrate that works when the one asked for does not
_UNTRIED_MARGIN = 1.5
_FIT_SHARE = 0.95  # of the progress; the rest is measuring the SNR
_BLOCK_FRAMES = 2**18
_LEAST_KNOWN_ERROR = 1e-6  # of the signal; below it, the decoder's own rounding counts
_EXACT_SNR_DB = 200  # reported for a decode without error, since JSON has no infinity


def encode(
    samples: ArrayLike,
    rate: int,
    *,
    device: str = "auto",
    tags: Mapping[str, str | Sequence[str]] | None = None,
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
    return Encoded.of(
        *encode_plain(recording, options, device=device, progress=progress, checkpoints=checkpoints)
    )


def encode_plain(
    recording: Recording,
    options: EncodeOptions,
    *,
    device: str,
    progress: Progress | None,
    checkpoints: Checkpoints | None = None,
) -> tuple[bytes, Report]:
    """The bitstream and its report apart, since making an `Encoded` copies the bytes."""
    source = recording.source
    report_share = progress or (lambda share: None)
    options = with_defaults(source, options)
    uses_torch = load_encoder(options.model).uses_torch(source, options)
    if uses_torch or device not in ("auto", "cpu"):  # a device that is named must be there
        device = resolve_device(device)
    device = device if uses_torch else "cpu"
    seconds = estimate_s(source, options)
    _announce_if_slow(seconds, options, device)

    def report_fit(share: float) -> None:
        report_share(_FIT_SHARE * min(share, 1))

    report_share(0.0)
    ceiling = None if options.bitrate is None else Ceiling(options.model, source, options.bitrate)
    room = None if ceiling is None else ceiling.room
    task = Task(recording, options, device, room, report_fit, checkpoints)
    with torch_defaults() if uses_torch else brief(seconds < _BRIEF_FIT_S):
        return _encode(task, ceiling, report_share)


def _encode(task: Task, ceiling: Ceiling | None, report_share: Progress) -> tuple[bytes, Report]:
    recording, options, source = task.recording, task.options, task.recording.source
    fitted = load_encoder(options.model).fit(task)
    warnings = recording.warnings
    if ceiling is not None and not ceiling.holds(fitted):
        if not ceiling.may_give_way:
            raise TargetError(
                f"{options.model} cannot fit this audio in {ceiling.kbps:g} kbit/s;"
                f" the least that it can is {_least_bitrate(task, ceiling, fitted)} kbit/s"
            )
        warnings += (f"the clip is so short that its overhead exceeds {ceiling.kbps:g} kbit/s",)
    known_error = fitted.error if any(fitted.chunks) else None
    data = pack_emptying(options.model, source, fitted)
    snr = _measure_snr(recording, data, known_error, report_share)
    if options.snr is not None and snr is not None and snr < options.snr:
        raise TargetError(
            f"{options.model} cannot reach {options.snr:g} dB on this audio;"
            f" it reached {math.floor(10 * snr) / 10:g} dB"
        )
    weights: Weights = "fitted" if fitted.is_trained else "built-in"
    return data, Report(task.device, bitrate_of(source, len(data)), snr, warnings, weights)


def estimate_s(source: Source, options: EncodeOptions) -> float:
    """Roughly how many seconds the fit takes on two CPU cores."""
    return load_encoder(options.model).estimate_s(source, with_defaults(source, options))


def warm_up(*, encoder: bool = True, device: str = "cpu") -> None:
    """Compile the default model's kernels, or load them from the cache.

    Without `encoder` it readies only decoding, and torch is not loaded.
    """
    from neaf.codec.local_kan.format import decoder

    decoder.warm_up()
    if encoder:
        noise = np.random.default_rng(0).normal(0, 0.1, (16_000, 2))
        for tune in "listening", "waveform":
            decode(encode(noise, 8000, device=device, tune=tune, bitrate=8), rate=44_100)


def _announce_if_slow(seconds: float, options: EncodeOptions, device: str) -> None:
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


def _least_bitrate(task: Task, ceiling: Ceiling, fitted: Fitted) -> str:
    """The smallest fit depends a little on the room it aimed for, so a figure is tried before it
    is quoted, unless that would take long."""
    ceiling = ceiling.raised_to(fitted)
    is_quick = estimate_s(ceiling.source, task.options) <= _ANNOUNCED_FIT_S
    for _ in range(_REFITS if is_quick else 0):
        options = replace(task.options, bitrate=ceiling.kbps)
        retry = Task(task.recording, options, task.device, ceiling.room, lambda _: task.progress(1))
        fitted = load_encoder(options.model).fit(retry)
        if ceiling.holds(fitted):
            return f"{ceiling.kbps:g}"
        ceiling = ceiling.raised_to(fitted)
    return f"about {_UNTRIED_MARGIN * ceiling.kbps:.3g}"


def _measure_snr(
    recording: Recording, data: bytes, known_error: float | None, report_share: Progress
) -> float | None:
    """Decodes the result, unless the model already knows its error."""
    frames = recording.source.frames
    starts = range(0, frames, _BLOCK_FRAMES)
    signal = sum(_energy(recording.fetch(at, min(at + _BLOCK_FRAMES, frames))) for at in starts)
    noise, audible = known_error, True
    if noise is None or noise < _LEAST_KNOWN_ERROR * signal:
        noise, position, audible = 0.0, 0, False
        try:
            for block in Decoding(data, DecodeOptions()).blocks():
                noise += _energy(recording.fetch(position, position + len(block)) - block)
                position, audible = position + len(block), audible or bool(block.any())
                report_share(1 - (1 - _FIT_SHARE) * (1 - position / frames))
        except BitstreamError as error:
            raise FitError(f"the fit failed, as its result does not decode: {error}") from error
    report_share(1)
    if not signal:
        return None
    if not audible:
        raise FitError("the fit failed: its result is silence")
    return min(10 * math.log10(signal / noise), _EXACT_SNR_DB) if noise else _EXACT_SNR_DB


def _energy(samples: Samples) -> float:
    return float(np.einsum("ij,ij", samples, samples, dtype=np.float64))
