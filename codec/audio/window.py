"""Part of a file as a file of its own."""

import io
from collections.abc import Mapping
from typing import IO, Any

_BLOCK_BYTES = 2**16


class Window(io.RawIOBase, IO[bytes]):
    """It has no name, which the libraries would let weigh in on its format. `patches` are bytes
    that it shows in place of the file's, by position."""

    def __init__(
        self, file: IO[bytes], span: range, patches: Mapping[int, bytes] | None = None
    ) -> None:
        self._file, self._start, self._patches = file, span.start, patches or {}
        self._position = 0
        self.size = len(span)

    def part(self, span: range, patches: Mapping[int, bytes] | None = None) -> "Window":
        start, stop = (self._start + min(edge, self.size) for edge in (span.start, span.stop))
        return Window(self._file, range(start, stop), patches)

    def at(self, position: int, count: int) -> bytes:
        """Up to `count` bytes, and none from outside."""
        if not 0 <= position < self.size:
            return b""
        self._file.seek(self._start + position)
        data = self._file.read(min(count, self.size - position))
        for place, patch in self._patches.items():
            first, last = max(place, position), min(place + len(patch), position + len(data))
            if first < last:
                shown = patch[first - place : last - place]
                data = data[: first - position] + shown + data[last - position :]
        return data

    def zeros_end(self, position: int) -> int:
        """Where the run of zeros that starts here ends."""
        while block := self.at(position, _BLOCK_BYTES):
            rest = block.lstrip(b"\0")
            position += len(block) - len(rest)
            if rest:
                break
        return position

    def zeros_start(self, position: int) -> int:
        """Where the run of zeros that ends here starts."""
        while position > 0:
            start = max(position - _BLOCK_BYTES, 0)
            position = start + len(self.at(start, position - start).rstrip(b"\0"))
            if position > start:
                break
        return position

    def find(self, magic: bytes, position: int) -> int:
        """Its first place from here on, or else the size."""
        while block := self.at(position, _BLOCK_BYTES + len(magic)):
            if magic in block:
                return position + block.index(magic)
            position += _BLOCK_BYTES
        return self.size

    def read(self, count: int | None = -1, /) -> bytes:
        data = self.at(self._position, self.size if count is None or count < 0 else count)
        self._position += len(data)
        return data

    def readinto(self, buffer: Any, /) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        position = offset + (0, self._position, self.size)[whence]
        if not 0 <= position < 2**63:  # a damaged header may point anywhere
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    @property
    def name(self) -> str:
        return ""

    @property
    def mode(self) -> str:
        return "rb"
