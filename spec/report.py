"""What an encode gives back."""

from dataclasses import dataclass
from typing import Literal, Self

Weights = Literal["fitted", "built-in"]


@dataclass(frozen=True)
class Report:
    device: str
    bitrate: float  # kbit/s of the whole file
    snr: float | None  # dB, of what the bitstream decodes to; None for silence
    warnings: tuple[str, ...] = ()
    weights: Weights = "fitted"  # whether the networks were fitted to this recording


class Encoded(bytes):
    """A bitstream: ordinary bytes that also carry the report of their encode."""

    report: Report

    @classmethod
    def of(cls, data: bytes, report: Report) -> Self:
        encoded = cls(data)
        encoded.report = report
        return encoded
