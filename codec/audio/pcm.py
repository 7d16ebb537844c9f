"""Float samples as PCM. Overshoot clips, where a plain cast would wrap."""

import numpy as np
from numpy.typing import NDArray

from neaf.codec.audio.recording import Samples
from neaf.spec.options import SampleFormat


def to_integers(sample_format: SampleFormat, block: Samples) -> NDArray[np.int16 | np.int32]:
    full_scale, dtype = (2**15, "<i2") if sample_format == "s16" else (2**23, "<i4")
    scaled = block * np.float32(full_scale)
    np.clip(scaled, -full_scale, full_scale - 1, out=scaled)
    np.rint(scaled, out=scaled)
    return scaled.astype(dtype)


def pcm_bytes(sample_format: SampleFormat, block: Samples) -> bytes:
    """Interleaved and little-endian."""
    if sample_format == "f32":
        return block.astype("<f4", copy=False).tobytes()
    integers = to_integers(sample_format, block)
    if sample_format == "s16":
        return integers.tobytes()
    return np.ndarray(block.size, "V3", integers.data, strides=4).tobytes()
