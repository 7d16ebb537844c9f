"""Encode and decode options, declared and validated once for library, command, HTTP and SDK."""

import math
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, Self, get_args

from neaf.spec.architecture import Architecture
from neaf.spec.errors import OptionError
from neaf.spec.limits import (
    MAX_BITRATE_KBPS,
    MAX_CHANNELS,
    MAX_DURATION_S,
    MAX_QUALITY,
    MAX_RATE_HZ,
    MAX_SAMPLES,
    MAX_SNR_DB,
    MIN_RATE_HZ,
)

LocalKan = Literal["local-kan"]
PaperModel = Literal["fourier-kan", "neff-sine"]
ModelName = Literal[LocalKan, PaperModel]  # a bitstream names its model by its place here
Tune = Literal["listening", "waveform"]
Effort = Literal["fast", "normal", "best"]
FileFormat = Literal["wav", "flac", "ogg", "raw"]
SampleFormat = Literal["s16", "s24", "f32"]
Render = Literal["resample", "field"]


class Options:
    @classmethod
    def of(cls, **given: Any) -> Self:
        """Build from keywords, where None means the default and a misspelt name is an error."""
        known = [field.name for field in fields(cls)]  # type: ignore[arg-type]
        for name in given.keys() - known:
            raise OptionError(f"unknown option {name!r}; the options are {', '.join(known)}")
        return cls(**{name: value for name, value in given.items() if value is not None})

    def given(self) -> dict[str, Any]:
        """The options that have a value, as `of` takes them."""
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True)
class EncodeOptions(Options):
    model: ModelName = "local-kan"
    bitrate: float | None = None
    snr: float | None = None
    tune: Tune | None = None
    effort: Effort = "normal"
    architecture: str | None = None
    quality: float | None = None
    chunk_s: float | None = None

    def __post_init__(self) -> None:
        _check_choice("model", self.model, ModelName)
        _check_choice("tune", self.tune, Tune)
        _check_choice("effort", self.effort, Effort)
        _check_positive("bitrate", self.bitrate, MAX_BITRATE_KBPS, "kbit/s")
        _check_positive("snr", self.snr, MAX_SNR_DB, "dB")
        if self.snr is not None and self.bitrate is not None:
            raise OptionError("give bitrate or snr, not both")
        if self.snr is not None and self.tune == "listening":
            raise OptionError("snr implies tune=waveform; leave tune out")
        _check_positive("chunk_s", self.chunk_s, MAX_DURATION_S, "s")
        if self.quality is not None:
            if not (_is_number(self.quality) and 0 <= self.quality <= MAX_QUALITY):
                raise OptionError(f"quality must be from 0 to {MAX_QUALITY}, not {self.quality!r}")
            if not self.for_listening or self.architecture is not None:
                raise OptionError(
                    "quality is for listening with a model's own network; leave out snr,"
                    " tune=waveform and architecture, or give a bitrate instead"
                )
        if self.architecture is not None:
            Architecture.parse(self.model, self.architecture)

    @property
    def for_listening(self) -> bool:
        return self.snr is None and self.tune != "waveform"


@dataclass(frozen=True)
class DecodeOptions(Options):
    rate: int | None = None
    start: float = 0.0
    end: float | None = None
    render: Render = "resample"
    format: FileFormat = "wav"
    sample_format: SampleFormat | None = None
    salvage: bool = False
    frames: int | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        _check_choice("render", self.render, Render)
        _check_choice("format", self.format, FileFormat)
        _check_choice("sample_format", self.sample_format, SampleFormat)
        if self.rate is not None:
            check_rate(self.rate)
        for name, seconds in ("start", self.start), ("end", self.end):
            if seconds is not None and not (_is_number(seconds) and seconds >= 0):
                raise OptionError(f"{name} must be 0 or more seconds, not {seconds!r}")
        if self.end is not None and self.end <= self.start:
            raise OptionError(f"end ({self.end} s) must come after start ({self.start} s)")
        _check_count("frames", self.frames, MAX_SAMPLES)
        _check_count("channels", self.channels, MAX_CHANNELS)
        if self.end is not None and self.frames is not None:
            raise OptionError("give end or frames, not both")


def check_rate(rate: object) -> None:
    if not (isinstance(rate, Integral) and MIN_RATE_HZ <= int(rate) <= MAX_RATE_HZ):
        raise OptionError(
            f"rate must be a whole number from {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz, not {rate!r}"
        )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _check_choice(name: str, value: object, choices: object) -> None:
    if value is not None and value not in get_args(choices):
        raise OptionError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def _check_count(name: str, value: object, most: int) -> None:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if value is not None and not (is_whole and 0 < value <= most):  # type: ignore[operator]
        raise OptionError(f"{name} must be a whole number from 1 to {most}, not {value!r}")


def _check_positive(name: str, value: float | None, most: float, unit: str) -> None:
    if value is not None and not (_is_number(value) and 0 < value <= most):
        raise OptionError(f"{name} must be above 0 and at most {most} {unit}, not {value!r}")
