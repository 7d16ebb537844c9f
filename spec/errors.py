"""The errors that every interface shares.

NeafError
├── OptionError      an option is unknown, out of range or at odds with another
├── AudioError       the input is not audio that can be read
├── BitstreamError   the input is damaged, foreign or from a newer version
├── LimitError       the input or the output is past a stated limit
├── TargetError      the bitrate or SNR cannot be met
├── FitError         the fit diverged and did not recover
└── DeviceError      the device is missing or out of memory
"""

UNKNOWN_FORMAT = "this is not an audio or video file in a known format, or its header is damaged"


class NeafError(Exception):
    """A failure whose message names its cause in one line. `code` is its name on the wire."""

    code = "error"


class OptionError(NeafError):
    code = "bad-option"


class AudioError(NeafError):
    code = "bad-audio"


class BitstreamError(NeafError):
    code = "bad-bitstream"


class LimitError(NeafError):
    code = "over-limit"


class TargetError(NeafError):
    code = "target-not-met"


class FitError(NeafError):
    code = "fit-failed"


class DeviceError(NeafError):
    code = "bad-device"


def first_line(error: object) -> str:
    """A library's error, cut down to fit one of our messages."""
    return str(error).partition("\n")[0]
