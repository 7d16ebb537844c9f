"""The rules for arrays of samples, shared by the library and the SDK. Needs numpy."""

from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from neaf.spec.errors import AudioError, OptionError
from neaf.spec.limits import MAX_CHANNELS, check_size


def as_frames(samples: ArrayLike, rate: object) -> NDArray[Any]:
    """Check an array and its rate, and view it as (frames, channels) without copying."""
    if not isinstance(rate, Real) or rate % 1:
        raise OptionError(f"rate must be a whole number of Hz, not {rate!r}")
    try:
        array = np.asarray(samples)
    except (ValueError, TypeError, RuntimeError) as error:
        raise AudioError(f"samples must be an array of numbers: {error}") from error
    if array.dtype.kind not in "iuf":
        raise AudioError(f"samples must be an array of integers or floats, not of {array.dtype}")
    if array.ndim not in (1, 2):
        raise AudioError(f"samples must be (frames,) or (frames, channels), not {array.shape}")
    if not array.size:
        raise AudioError("the audio is empty: it has no samples")
    array = array.reshape(len(array), -1)
    frames, channels = array.shape
    if frames <= MAX_CHANNELS < channels:
        raise AudioError(
            f"samples of shape {array.shape} look like (channels, frames);"
            " transpose them to (frames, channels)"
        )
    check_size(round(float(rate)), channels, frames)
    is_int64 = array.dtype.kind != "f" and array.itemsize == 8
    if is_int64 and 0 < max(int(array.max()), -int(array.min())) <= 2**32:
        raise AudioError(
            "these 64-bit integers have no clear full scale; convert them to int16, int32 or float"
        )
    return array


def to_float(block: NDArray[Any]) -> NDArray[np.float32]:
    """Float32 with full scale at 1. An integer type's range is its full scale."""
    if block.dtype.kind == "f":
        with np.errstate(over="ignore"):  # refused afterwards, as infinite
            return block.astype(np.float32, copy=False)
    full_scale = 2.0 ** (8 * block.itemsize - 1)
    if block.dtype.kind == "u":
        block = block - full_scale
    return block.astype(np.float32) / np.float32(full_scale)
