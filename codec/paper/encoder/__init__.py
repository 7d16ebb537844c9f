"""The encoder of the papers' networks. Nothing here is part of the format."""

from neaf.codec.paper.encoder.rate_control import estimate_s, fit, uses_torch

__all__ = ["estimate_s", "fit", "uses_torch"]
