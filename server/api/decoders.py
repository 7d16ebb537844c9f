"""Admits decodes by their number, and by the memory and work that they are estimated to take."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from neaf.codec.model import Cost
from neaf.codec.runtime.threads import core_count
from neaf.server.jobs.shares import has_place
from neaf.server.settings import ServerSettings
from neaf.spec.errors import LimitError
from neaf.spec.wire.errors import BusyError

_MEMORY_PER_CORE = 512 << 20  # a decode renders a chunk on each core
_OWNER_SHARE = 0.75  # of the budget that the other owners leave, so that some is always free


@dataclass(eq=False)
class DecodeSlot:
    owner: str
    memory_bytes: int = 0
    work_s: float = 0  # scaled down for the size of its bitstream


class Decoders:
    def __init__(self, settings: ServerSettings, owner_count: int) -> None:
        self._settings = settings
        cores = max(core_count(), 2)
        self.memory_bytes = settings.decode_memory_bytes or _MEMORY_PER_CORE * cores
        self._work_s = settings.max_decode_s * cores
        self._share = _OWNER_SHARE if owner_count > 1 else 1
        self._lock = threading.Lock()
        self.slots: list[DecodeSlot] = []

    @contextmanager
    def hold(self, owner: str) -> Iterator[DecodeSlot]:
        """Taken before the bitstream is read."""
        slot, limit = DecodeSlot(owner), self._settings.max_decodes
        with self._lock:
            if not has_place(owner, [each.owner for each in self.slots], limit):
                raise BusyError(f"all {limit} decoders are busy")
            self.slots.append(slot)
        try:
            yield slot
        finally:
            with self._lock:
                self.slots.remove(slot)

    def admit(self, slot: DecodeSlot, cost: Cost, bitstream_bytes: int) -> None:
        """The work allowed grows with the bitstream, as that of any real recording does."""
        scale = 1 + bitstream_bytes / 1e6
        if cost.work_s > (allowed_s := self._settings.max_decode_s * scale):
            raise LimitError(
                f"this decode would take about {cost.work_s:.0f} s of processor time and the server"
                f" allows {allowed_s:.0f}; ask for a shorter range, a lower rate or render=resample"
            )
        if cost.memory_bytes > (most := int(self._share * self.memory_bytes)):
            raise LimitError(
                f"this decode would take about {cost.memory_bytes >> 20} MiB of memory and the"
                f" server allows {most >> 20}"
            )
        wanted = {"memory_bytes": cost.memory_bytes, "work_s": cost.work_s / scale}
        with self._lock:
            for kind, budget in ("memory_bytes", self.memory_bytes), ("work_s", self._work_s):
                own = sum(getattr(each, kind) for each in self.slots if each.owner == slot.owner)
                others = sum(getattr(each, kind) for each in self.slots) - own
                if own + wanted[kind] > self._share * (budget - others):
                    raise BusyError("the decoders have too little memory or time free for this")
            slot.memory_bytes, slot.work_s = cost.memory_bytes, cost.work_s / scale
