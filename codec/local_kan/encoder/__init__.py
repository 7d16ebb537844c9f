"""The encoder of `local-kan`. Nothing here is part of the format."""

from neaf.codec.local_kan.encoder.pipeline import estimate_s, fit, uses_torch

__all__ = ["estimate_s", "fit", "uses_torch"]
