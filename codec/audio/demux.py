"""The audio track of a file, as FFmpeg reads it."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from itertools import chain
from typing import Any

import av
import numpy as np
from av.codec.context import Flags2
from av.container import InputContainer
from av.stream import Disposition

from neaf.codec.audio.framing import Framing
from neaf.codec.audio.gapless import Trim, has_short_wma_delay, trim_of
from neaf.codec.audio.layouts import stored_layout
from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags.tag_set import TagSet
from neaf.codec.audio.track import BLOCK_FRAMES, Faults, Track, UnreadableError, check_unchanged
from neaf.codec.audio.window import Window
from neaf.spec.errors import UNKNOWN_FORMAT
from neaf.spec.limits import check_size
from neaf.spec.options import SampleFormat
from neaf.spec.samples import to_float
from neaf.spec.source import FRONT_COVER, Chapter

# These name other files or URLs. Should another one try to, it has no protocol to open them with.
_REFERRING = {
    *("avisynth", "concat", "dash", "hls", "image2", "imf", "mlv", "sdp", "vapoursynth", "vobsub"),
    *("webm_dash_manifest", "sbg"),
}
# These have next to no header, so FFmpeg takes some files that are not audio for them.
_HEADERLESS = {"amrnb", "amrwb", "ea_cdata", "gsm"}
_SLACK_S = 0.1  # by which timestamps and stated lengths may be off in a sound file
_EXACT_S = 0.001  # the same, where a header counts samples exactly
_DTYPES = {"u8": "u1", "s16": "i2", "s32": "i4", "s64": "i8", "flt": "f4", "dbl": "f8"}
_BARE_FRAMES = {"aac", "ac3", "amr", "dts", "eac3", "loas", "mlp", "mp3", "truehd"}
_MAX_FRAME_BYTES = 2**14  # of those
_PICTURE_KINDS = {"Other": 0, "Cover (back)": 4, "Leaflet page": 5}  # by FFmpeg's names


@cache
def _containers() -> str:
    names = av.formats_available - _REFERRING - _HEADERLESS
    formats: Iterator[Any] = map(av.ContainerFormat, names)
    return ",".join(each.name for each in formats if each.is_input and not each.input.no_file)


def _open(file: Window, options: dict[str, str]) -> InputContainer:
    options = options | {"format_whitelist": _containers(), "protocol_whitelist": "none"}
    file.seek(0)
    return av.open(file, "r", container_options=options, metadata_errors="surrogateescape")


def _without_padding(file: Window) -> Window:
    """Zeros after a bare run of frames pass for more frames, or for damage. The last frame may
    end with zeros of its own, so it has to be found."""
    end = file.zeros_start(file.size)
    if end == file.size:
        return file
    with suppress(av.FFmpegError), _open(file.part(range(end + _MAX_FRAME_BYTES)), {}) as container:
        kind = container.format.name
        if kind == "mpegts":
            width = 188 if file.at(0, 1) == b"G" else 192
            return file.part(range(end + -end % width))
        longest = 0
        for packet in container.demux() if kind in _BARE_FRAMES else ():
            if packet.pos is not None and packet.pos + packet.size >= end:
                # AC-3's parser adds what follows to the last frame, but frames differ by a word.
                size = min(packet.size, longest + 2) if "ac3" in kind and longest else packet.size
                return file.part(range(max(packet.pos + size, end)))
            longest = max(longest, packet.size)
    return file


@contextmanager
def open_ffmpeg(file: Window, framing: Framing, itunsmpb: str) -> Iterator[Track]:
    """`itunsmpb` is the text of that tag, if it was found outside the container."""
    try:
        file = file if framing.chunks else _without_padding(file)
        container = _open(file, {"ignore_length": "1"} if framing.patches == {} else {})
    except av.FFmpegError as error:
        raise UnreadableError(
            "this MP4 or M4A has no readable index; it is damaged, or was cut short unfinished"
            if file.at(4, 4) == b"ftyp"
            else UNKNOWN_FORMAT
        ) from error
    with container:
        kind, faults = container.format.name.split(",")[0], Faults()
        stream = _audio_stream(container, faults)
        tags = _tags(container, stream)
        packets = _packets(container, stream, tags)
        if framing.lone_page_frames:  # without the side data that tells the decoder to trim
            packets = (av.Packet(bytes(packet)) for packet in packets if packet.size)
        if has_short_wma_delay(stream):
            stream.codec_context.flags2 |= Flags2.skip_manual
        frames = _decode_frames(container, stream, packets, faults)
        first = next(frames, None)
        if first is None:
            raise UnreadableError("the audio is empty or damaged: no sample could be decoded")
        channels = first.layout.nb_channels
        check_size(first.rate, channels, int(_stated_s(container, stream) * first.rate))
        layout = stored_layout(first.layout.name, channels)
        source = Source(first.rate, channels, 0, _sample_format(stream, first), layout)
        trim = trim_of(kind, file, stream, first, "".join(tags.get("iTunSMPB")) or itunsmpb)
        if framing.lone_page_frames:
            trim = Trim(0, framing.lone_page_frames)
        yield Track(kind, source, _gather(chain([first], frames), source), tags, faults, trim)


def _audio_stream(container: InputContainer, faults: Faults) -> av.AudioStream:
    if not container.streams.audio:
        raise UnreadableError("the file has no audio track")
    stream = container.streams.best("audio") or container.streams.audio[0]
    assert isinstance(stream, av.AudioStream)
    if stream.codec_context is None:
        raise UnreadableError("the audio track is in a codec that cannot be decoded")
    if (count := len(container.streams.audio)) > 1:
        number = container.streams.audio.index(stream) + 1
        faults.warnings.append(
            f"the file has {count} audio tracks; only track {number} was encoded"
        )
    return stream


def _tags(container: InputContainer, stream: av.AudioStream) -> TagSet:
    tags = TagSet()
    for name, text in (stream.metadata | container.metadata).items():
        tags.pop(name)
        tags.add(name, [text])
    for chapter in container.chapters():
        tick_s = float(chapter["time_base"] or 0)
        start, end = (round(ticks * tick_s, 9) for ticks in (chapter["start"], chapter["end"]))
        names = {name.lower(): text for name, text in chapter["metadata"].items()}
        tags.chapters.append(Chapter(max(start, 0), end, names.get("title", "")))
    return tags


def _packets(
    container: InputContainer, stream: av.AudioStream, tags: TagSet
) -> Iterator["av.Packet[Any]"]:
    """The track's packets. Pictures come as packets too, and go to `tags`."""
    pictures = [each for each in container.streams if each.disposition & Disposition.attached_pic]
    for packet in container.demux(stream, *pictures):
        if packet.stream.index != stream.index:
            about = packet.stream.metadata
            kind = _PICTURE_KINDS.get(about.get("comment", ""), FRONT_COVER)
            tags.add_picture(bytes(packet), kind, about.get("title", ""))
        else:
            yield packet


def _decode_frames(
    container: InputContainer,
    stream: av.AudioStream,
    packets: Iterator["av.Packet[Any]"],
    faults: Faults,
) -> Iterator[av.AudioFrame]:
    """Every frame that decodes, with a note of whatever does not."""
    slack_s = _SLACK_S
    if stream.codec_context.name == "flac":
        stream.codec_context.options = {"err_detect": "crccheck+explode"}
        slack_s = _EXACT_S if container.format.name == "flac" else slack_s
    seconds, due_s, has_failed = 0.0, math.inf, False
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
                    faults.damage_s.append(seconds)
                length_s = frame.samples / max(frame.rate, 1)
                seconds, due_s, has_failed = seconds + length_s, start_s + length_s, False
                yield frame
    except av.FFmpegError:
        has_failed = True
    stated_s = _stated_s(container, stream)
    has_failed &= not 0 < stated_s <= seconds + _EXACT_S  # on stray bytes after the audio
    faults.is_cut = has_failed or max(seconds, due_s) + slack_s < stated_s


def _stated_s(container: InputContainer, stream: av.AudioStream) -> float:
    """The length, from headers that count it. An MP3 has a start time only if it has a count."""
    kind = container.format.name.split(",")[0]
    if kind == "matroska" and len(container.streams) == 1:
        return (container.duration or 0) / av.time_base
    is_pcm = stream.codec_context.name.startswith("pcm_")
    is_counted = is_pcm or kind in ("caf", "flac", "mov") or (kind == "mp3" and stream.start_time)
    return float((stream.duration or 0) * (stream.time_base or 0)) if is_counted else 0


def _gather(frames: Iterator[av.AudioFrame], source: Source) -> Iterator[Samples]:
    """Join frames into blocks, which spreads the cost of each later step."""
    pieces: list[Samples] = []
    position = block_start = 0
    for frame in frames:
        check_unchanged(source, frame.rate, frame.layout.nb_channels, position)
        pieces.append(_frame_samples(frame, source.channels))
        position += frame.samples
        if position - block_start >= BLOCK_FRAMES:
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
