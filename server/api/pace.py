"""The least rate of an upload or a download."""

import asyncio
import time
from collections.abc import Awaitable
from typing import TypeVar

from neaf.server.settings import ServerSettings

T = TypeVar("T")


class Pace:
    """A client may fall `stall_s` behind the least rate, and cannot save up more than that."""

    def __init__(self, settings: ServerSettings) -> None:
        self._settings, self._left_s = settings, settings.stall_s

    async def wait(self, client: Awaitable[T]) -> T:
        """Raises TimeoutError. Only time spent here counts against the client."""
        began_s = time.monotonic()
        async with asyncio.timeout(self._left_s):
            outcome = await client
        self._left_s -= time.monotonic() - began_s
        return outcome

    def credit(self, size: int) -> None:
        earned_s = size / self._settings.min_bytes_per_s
        self._left_s = min(self._left_s + earned_s, self._settings.stall_s)
