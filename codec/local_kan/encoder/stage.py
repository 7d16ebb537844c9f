"""A finished part of a fit, as it is kept in a checkpoint."""

from dataclasses import dataclass

import numpy as np
from safetensors import numpy as safetensors


@dataclass(frozen=True)
class Stage:
    bias: float  # of the forecast, for the stages that follow
    spent: float
    parts: list[bytes]

    def to_bytes(self) -> bytes:
        return safetensors.save(
            {
                "outcome": np.array([self.bias, self.spent], np.float64),
                "ends": np.cumsum([len(part) for part in self.parts]),
                "parts": np.frombuffer(b"".join(self.parts), np.uint8),
            }
        )

    @staticmethod
    def from_bytes(data: bytes) -> "Stage":
        saved = safetensors.load(data)
        bias, spent = saved["outcome"].tolist()
        parts = np.split(saved["parts"], saved["ends"][:-1])
        return Stage(bias, spent, [part.tobytes() for part in parts])
