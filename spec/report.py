"""What an encode gives back."""

from dataclasses import dataclass
from typing import Self


@dataclass(frozen=True)
class Report:
    device: str
    bitrate: float  # kbit/s of the whole file
    snr: float | None  # dB, measured on the decoded bitstream; None for silence
    warnings: tuple[str, ...] = ()


class Encoded(bytes):
    """A bitstream: ordinary bytes that also carry the report of their encode."""

    report: Report

    @classmethod
    def of(cls, data: bytes, report: Report) -> Self:
        encoded = cls(data)
        encoded.report = report
        return encoded
