"""FLAC as a stream, with its length, tags and layout at the front."""

import io
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from types import SimpleNamespace

import av

from neaf.codec.audio.pcm import to_integers
from neaf.codec.audio.recording import Samples
from neaf.spec.options import SampleFormat

_LENGTH = slice(18, 26)  # the part of STREAMINFO whose low 36 bits count the frames


def write_flac(
    blocks: Iterable[Samples],
    rate: int,
    layout: str,
    frames: int,
    sample_format: SampleFormat,
    tags: Mapping[str, str],
) -> Iterator[bytes]:
    written = bytearray()
    depth = "s16" if sample_format == "s16" else "s32"

    def write(data: bytes) -> int:
        written.extend(data)
        return len(data)

    sink: io.RawIOBase = SimpleNamespace(write=write)  # type: ignore[assignment]
    with av.open(sink, "w", "flac", container_options={"flush_packets": "1"}) as container:
        container.metadata.update(tags)
        stream = container.add_stream("flac", rate, layout=layout, format=depth)
        assert isinstance(stream, av.AudioStream)
        container.start_encoding()
        # FFmpeg would seek back to fill in the length, which is already known.
        written[_LENGTH] = (int.from_bytes(written[_LENGTH]) | frames).to_bytes(8)
        for block in chain(blocks, [None]):
            frame = None
            if block is not None:
                integers = to_integers(sample_format, block) << (8 if depth == "s32" else 0)
                frame = av.AudioFrame.from_ndarray(integers.reshape(1, -1), depth, layout)
                frame.rate = rate
            container.mux(stream.encode(frame))
            yield bytes(written)
            written.clear()
    yield bytes(written)
