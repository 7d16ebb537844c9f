"""Samples to bitstream and back.

Importing this loads only numpy. torch, numba and the audio libraries load when first needed.
"""

import importlib
import typing

from neaf.codec.audio.reading import open_audio
from neaf.codec.audio.writing import Export, export
from neaf.codec.decoder import Audio, Gap, decode
from neaf.codec.encoder import encode, encode_recording, estimate_s, warm_up
from neaf.codec.info import Info, inspect
from neaf.codec.runtime.device import resolve_device
from neaf.codec.synthesis import AmplitudeField, open_field
from neaf.spec.errors import (
    AudioError,
    BitstreamError,
    DeviceError,
    FitError,
    LimitError,
    NeafError,
    OptionError,
    TargetError,
)
from neaf.spec.options import DecodeOptions, EncodeOptions
from neaf.spec.report import Encoded, Report
from neaf.spec.source import Chapter, Marker, Picture
from neaf.spec.tagging import retag

if typing.TYPE_CHECKING:
    from neaf.codec.research.fitting import fit_module
    from neaf.codec.research.loading import load_module

_WITH_TORCH = {"fit_module": "fitting", "load_module": "loading"}


def __getattr__(name: str) -> typing.Any:
    if name not in _WITH_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"neaf.codec.research.{_WITH_TORCH[name]}"), name)


__all__ = [
    "AmplitudeField",
    "Audio",
    "AudioError",
    "BitstreamError",
    "Chapter",
    "DecodeOptions",
    "DeviceError",
    "EncodeOptions",
    "Encoded",
    "Export",
    "FitError",
    "Gap",
    "Info",
    "LimitError",
    "Marker",
    "NeafError",
    "OptionError",
    "Picture",
    "Report",
    "TargetError",
    "decode",
    "encode",
    "encode_recording",
    "estimate_s",
    "export",
    "fit_module",
    "inspect",
    "load_module",
    "open_audio",
    "open_field",
    "resolve_device",
    "retag",
    "warm_up",
]
