"""Finished parts of a fit, kept so that the same job can resume."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from safetensors import numpy as safetensors

from neaf.codec.bitstream.container import VERSION


class Checkpoints(Protocol):
    """Where they are kept. A dict will do."""

    def get(self, key: str, /) -> bytes | None: ...
    def __setitem__(self, key: str, value: bytes, /) -> None: ...


@dataclass(frozen=True)
class Checkpoint:
    payloads: list[bytes]  # at least one
    state: list[float]  # what the rest of the fit needs to know

    def to_bytes(self) -> bytes:
        return safetensors.save(
            {
                "state": np.array(self.state, np.float64),
                "ends": np.cumsum([len(payload) for payload in self.payloads]),
                "payloads": np.frombuffer(b"".join(self.payloads), np.uint8),
            }
        )

    @staticmethod
    def from_bytes(data: bytes) -> "Checkpoint":
        saved = safetensors.load(data)
        payloads = np.split(saved["payloads"], saved["ends"][:-1])
        return Checkpoint([payload.tobytes() for payload in payloads], saved["state"].tolist())


def resume(store: Checkpoints | None, name: str, work: Callable[[], Checkpoint]) -> Checkpoint:
    """The checkpoint of this name, or else what `work` makes, which is then kept."""
    if store is None:
        return work()
    # A job that outlives an upgrade must not mix the chunks of two versions.
    key = f"v{VERSION}-{name}"
    if (saved := store.get(key)) is not None:
        return Checkpoint.from_bytes(saved)
    checkpoint = work()
    store[key] = checkpoint.to_bytes()
    return checkpoint
