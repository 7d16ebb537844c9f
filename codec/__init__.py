"""Samples to bitstream and back.

Importing this loads only numpy. torch, numba and the audio libraries load when first needed.
"""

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
    "inspect",
    "open_audio",
    "open_field",
    "resolve_device",
    "retag",
    "warm_up",
]
