"""Stated limits, checked before memory or time is spent."""

from neaf.spec.errors import LimitError

MAX_CHANNELS = 8
MIN_RATE_HZ = 100
MAX_RATE_HZ = 768_000
MAX_DURATION_S = 12 * 3600
MAX_SAMPLES = 2**33  # frames times channels, of a recording and of a decode
MAX_ARRAY_SAMPLES = 2**31  # of a decode that is held in memory: 8 GiB
MAX_CHUNK_SAMPLES = 2**25
MAX_TAG_BYTES = 2**16
MAX_PICTURE_BYTES = 16_000_000  # each; a FLAC block holds little more
MAX_PICTURES_BYTES = 2**26  # all together
MAX_PICTURES = 256
MAX_MARKS = 10_000  # chapters, and markers
MAX_LABEL_CHARS = 1_000  # a chapter's title, a marker's label or a picture's description
MAX_DIRECTORY_BYTES = 2**22  # the list of pictures, chapters and markers, as stored
MAX_PEAK = 1e15  # times full scale; keeps sums of squares inside float32
MAX_BITRATE_KBPS = 20_000
MAX_SNR_DB = 120
MAX_QUALITY = 10
MAX_FIT_S = 24 * 3600  # as estimated for two CPU cores


def check_size(rate: int, channels: int, frames: int) -> None:
    """Refuse audio that is past a limit, whether it is read, claimed by a header or asked for."""
    if not MIN_RATE_HZ <= rate <= MAX_RATE_HZ:
        raise LimitError(
            f"the sample rate is {rate} Hz; the limits are {MIN_RATE_HZ} and {MAX_RATE_HZ} Hz"
        )
    if channels > MAX_CHANNELS:
        raise LimitError(f"the audio has {channels} channels; the limit is {MAX_CHANNELS}")
    if frames > MAX_DURATION_S * rate:
        raise LimitError(f"the audio is longer than the limit of {MAX_DURATION_S // 3600} hours")
    if frames * channels > MAX_SAMPLES:
        raise LimitError(f"the audio has more than the limit of {MAX_SAMPLES:,} samples")
