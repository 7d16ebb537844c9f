"""The audio track of a file. PyAV reads everything except big-endian WAV, which it garbles."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from itertools import chain
from types import SimpleNamespace
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer

from neaf.codec.audio.framing import is_truncated, lone_vorbis_page_frames, uncounted_bytes
from neaf.codec.audio.layouts import stored_layout
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags import kept_tags
from neaf.spec.errors import AudioError
from neaf.spec.limits import check_size
from neaf.spec.options import SampleFormat
from neaf.spec.samples import to_float

# FFmpeg also reads playlists, which name other files and URLs. These hold their own audio.
_CONTAINERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dsf,dts,eac3,flac,flv,loas,matroska,mov,mp3,mpc,mpc8,"
    "mpeg,mpegts,mxf,nistsphere,ogg,rm,shn,sox,tak,truehd,tta,voc,w64,wav,wv"
)
_OPEN_OPTIONS = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
_BLOCK_FRAMES = 2**16
_SLACK_S = 0.1  # by which timestamps and stated lengths may be off in a sound file
_EXACT_S = 0.001  # the same, where a header counts samples exactly
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}


@dataclass(frozen=True)
class Track:
    source: Source  # without a frame count, because headers get it wrong
    blocks: Iterator[Samples]
    warnings: list[str]  # complete once the blocks have run out


def open_track(file: IO[bytes]) -> AbstractContextManager[Track]:
    file.seek(0)
    head = file.read(8)
    if not head:
        raise AudioError("the audio is empty: the file has no bytes")
    options, warnings = dict(_OPEN_OPTIONS), []
    if uncounted := uncounted_bytes(file):
        fate = "left out"
        if head.startswith((b"RIFF", b"RF64")):
            options["ignore_length"], fate = "1", "read as audio"
        warnings.append(
            f"the header does not count the file's last {uncounted:,} bytes; they were {fate}"
        )
    if head.startswith(b"RIFX"):
        return _open_rifx(file, warnings)
    return _open_av(file, options, warnings, is_mp4=head.endswith(b"ftyp"))


@contextmanager
def _open_rifx(file: IO[bytes], warnings: list[str]) -> Iterator[Track]:
    import soundfile

    formats: dict[str, SampleFormat] = {"PCM_24": "s24"}
    formats |= dict.fromkeys(["PCM_32", "FLOAT", "DOUBLE"], "f32")
    is_cut = is_truncated(file)
    try:
        with soundfile.SoundFile(_nameless(file)) as sound:
            if is_cut:
                warnings.append(_cut_short(sound.frames / sound.samplerate))
            tags = kept_tags(sound.copy_metadata(), warnings)
            sample_format = formats.get(sound.subtype, "s16")
            source = Source(sound.samplerate, sound.channels, 0, sample_format, tags=tags)
            check_size(source.rate, source.channels, 0)
            yield Track(source, sound.blocks(_BLOCK_FRAMES, dtype="f4", always_2d=True), warnings)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"this big-endian WAV cannot be read: {error.error_string}") from error


@contextmanager
def _open_av(
    file: IO[bytes], options: dict[str, str], warnings: list[str], *, is_mp4: bool
) -> Iterator[Track]:
    is_cut, exact_frames = is_truncated(file), lone_vorbis_page_frames(file)
    try:
        container = av.open(
            _nameless(file), "r", container_options=options, metadata_errors="surrogateescape"
        )
    except av.FFmpegError as error:
        raise AudioError(
            "this MP4 or M4A has no readable index; it is damaged, or was cut short unfinished"
            if is_mp4
            else "this is not an audio or video file in a known format, or its header is damaged"
        ) from error
    with container:
        if not container.streams.audio:
            raise AudioError("the file has no audio track")
        stream = container.streams.best("audio") or container.streams.audio[0]
        assert isinstance(stream, av.AudioStream)
        if stream.codec_context is None:
            raise AudioError("the audio track is in a codec that cannot be decoded")
        if (count := len(container.streams.audio)) > 1:
            number = container.streams.audio.index(stream) + 1
            warnings.append(f"the file has {count} audio tracks; only track {number} was encoded")
        packets: Iterator[av.Packet[Any]] = container.demux(stream)
        if exact_frames:  # without the side data that tells the decoder to trim
            packets = (av.Packet(bytes(packet)) for packet in packets if packet.size)
        frames = _decode_frames(container, stream, packets, is_cut, warnings)
        first = next(frames, None)
        if first is None:
            raise AudioError("the audio is empty or damaged: no sample could be decoded")
        channels = first.layout.nb_channels
        check_size(first.rate, channels, int(_stated_s(container, stream) * first.rate))
        layout = stored_layout(first.layout.name, channels)
        tags = kept_tags(stream.metadata | container.metadata, warnings)
        source = Source(first.rate, channels, 0, _sample_format(stream, first), layout, tags)
        blocks = _gather(chain([first], frames), source)
        if exact_frames:
            blocks = iter([np.concatenate([*blocks])[:exact_frames]])
        yield Track(source, blocks, warnings)


def _nameless(file: IO[bytes]) -> IO[bytes]:
    """The file from its start. The libraries would let its name weigh in on its format."""

    def seek(offset: int, whence: int = io.SEEK_SET) -> int:
        try:
            return file.seek(offset, whence)
        except (OSError, ValueError, OverflowError):  # a damaged header may point anywhere
            return -1

    file.seek(0)
    return SimpleNamespace(read=file.read, seek=seek, tell=file.tell, mode="rb")  # type: ignore[return-value]


def _decode_frames(
    container: InputContainer,
    stream: av.AudioStream,
    packets: Iterator["av.Packet[Any]"],
    is_cut: bool,
    warnings: list[str],
) -> Iterator[av.AudioFrame]:
    """Every frame that decodes, with a warning for whatever does not."""
    slack_s = _SLACK_S
    if stream.codec_context.name == "flac":
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        slack_s = _EXACT_S if container.format.name == "flac" else slack_s
    seconds, due_s, has_failed = 0.0, math.inf, False
    damage_s: list[float] = []
    try:
        for packet in packets:
            try:
                frames = stream.decode(packet)
            except av.FFmpegError:
                has_failed = True
                continue
            for frame in frames:
                # Demuxers skip damage without a word, but the timestamps then jump.
                start_s = due_s if frame.time is None else frame.time
                if has_failed or start_s > due_s + slack_s:
                    damage_s.append(seconds)
                length_s = frame.samples / max(frame.rate, 1)
                seconds, due_s, has_failed = seconds + length_s, start_s + length_s, False
                yield frame
    except av.FFmpegError:
        has_failed = True
    if damage_s:
        warnings.append(
            f"the file is damaged in {len(damage_s)} place{'s' * (len(damage_s) > 1)}, first at"
            f" {damage_s[0]:.2f} s; what could not be read is left out"
        )
    stated_s = _stated_s(container, stream)
    has_failed &= not 0 < stated_s <= seconds + _EXACT_S  # on padding or a tag after the audio
    if is_cut or has_failed or max(seconds, due_s) + slack_s < stated_s:
        warnings.append(_cut_short(seconds))


def _stated_s(container: InputContainer, stream: av.AudioStream) -> float:
    """The length, from headers that count it. An MP3 has a start time only if it has a count."""
    kind = container.format.name.split(",")[0]
    if kind == "matroska" and len(container.streams) == 1:
        return (container.duration or 0) / av.time_base
    is_pcm = stream.codec_context.name.startswith("pcm_")
    is_counted = is_pcm or kind in ("caf", "flac", "mov") or (kind == "mp3" and stream.start_time)
    return float((stream.duration or 0) * (stream.time_base or 0)) if is_counted else 0


def _cut_short(seconds: float) -> str:
    return f"the recording is cut short; its first {seconds:.2f} s were read"


def _gather(frames: Iterator[av.AudioFrame], source: Source) -> Iterator[Samples]:
    """Join frames into blocks, which spreads the cost of each later step."""
    pieces: list[Samples] = []
    position = block_start = 0
    for frame in frames:
        if (frame.rate, frame.layout.nb_channels) != (source.rate, source.channels):
            raise AudioError(
                f"the audio changes at {position / source.rate:.2f} s from {source.channels}"
                f" channels at {source.rate} Hz to {frame.layout.nb_channels} at {frame.rate} Hz;"
                " split the file there"
            )
        pieces.append(_frame_samples(frame, source.channels))
        position += frame.samples
        if position - block_start >= _BLOCK_FRAMES:
            yield np.concatenate(pieces)
            pieces, block_start = [], position
    if position > block_start:
        yield np.concatenate(pieces)


def _frame_samples(frame: av.AudioFrame, channels: int) -> Samples:
    dtype = _DTYPES[frame.format.packed.name]
    planes: Sequence[Any] = frame.planes  # buffers, which PyAV's types do not say
    if not frame.format.is_planar:
        packed = np.frombuffer(planes[0], dtype, frame.samples * channels)
        return to_float(packed).reshape(-1, channels)
    return to_float(np.stack([np.frombuffer(plane, dtype, frame.samples) for plane in planes], 1))


def _sample_format(stream: av.AudioStream, frame: av.AudioFrame) -> SampleFormat:
    codec = stream.codec_context.codec
    if not codec.lossless or frame.format.bits <= 16:
        return "s16"
    # FFmpeg hands 24 bits over as 32. True 32-bit PCM is nearest to float.
    return "s24" if frame.format.name.startswith("s32") and "32" not in codec.name else "f32"
