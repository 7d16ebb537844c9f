"""What a bitstream holds."""

from dataclasses import dataclass

from neaf.codec.audio.layouts import layout_name
from neaf.codec.bitstream.ceiling import bitrate_of
from neaf.codec.bitstream.container import Bitstream, Container
from neaf.codec.model import LayerInfo
from neaf.codec.registry import describe_layers
from neaf.spec.options import ModelName, SampleFormat
from neaf.spec.source import Chapter, Marker, Picture, values_of


@dataclass(frozen=True)
class Info:
    version: int
    model: ModelName
    layers: list[LayerInfo]
    rate: int
    channels: int
    layout: str
    frames: int
    duration: float  # seconds
    sample_format: SampleFormat
    size: int  # bytes of the whole file
    bitrate: float  # kbit/s of the whole file
    weights_size: int
    chunks: int
    tags: dict[str, str]  # several values are joined by semicolons
    tag_values: dict[str, list[str]]  # the same tags, with their values apart
    pictures: list[Picture]
    chapters: list[Chapter]
    markers: list[Marker]
    root_note: float | None


def inspect(data: Bitstream) -> Info:
    """Describe a bitstream, after checking all of its checksums."""
    container = Container(data)
    container.check(range(container.header.chunk_count))
    source = container.header.source
    attachments = container.attachments()
    return Info(
        version=container.header.file_version,
        model=container.header.model,
        layers=describe_layers(container.header, container.weights),
        rate=source.rate,
        channels=source.channels,
        layout=layout_name(source),
        frames=source.frames,
        duration=source.duration_s,
        sample_format=source.sample_format,
        size=container.size,
        bitrate=bitrate_of(source, container.size),
        weights_size=len(container.weights),
        chunks=container.header.chunk_count,
        tags={name: str(text) for name, text in source.tags.items()},
        tag_values={name: [*values_of(text)] for name, text in source.tags.items()},
        pictures=[*attachments.pictures],
        chapters=[*attachments.chapters],
        markers=[*attachments.markers],
        root_note=attachments.root_note,
    )
