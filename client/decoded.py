"""What a decode gives back."""

from typing import Self

from neaf.spec.wire.schemas import Gap


class Decoded(bytes):
    """An audio file: ordinary bytes that also list the gaps that `salvage` left silent."""

    gaps: list[Gap]

    @classmethod
    def of(cls, data: bytes, gaps: list[Gap]) -> Self:
        decoded = cls(data)
        decoded.gaps = gaps
        return decoded
