"""Ogg Vorbis as a stream."""

import io
from collections.abc import Iterable, Iterator, Mapping

import soundfile

from neaf.codec.recording import Samples

_COMPRESSION = 0.4  # Vorbis quality 6: the lossy second generation should not be heard
_TAGS = {name: name for name in ("title", "artist", "album", "comment", "date", "genre")}


def write_ogg(
    blocks: Iterable[Samples], rate: int, channels: int, tags: Mapping[str, str]
) -> Iterator[bytes]:
    sink = io.BytesIO()
    with soundfile.SoundFile(
        sink, "w", rate, channels, "VORBIS", format="OGG", compression_level=_COMPRESSION
    ) as sound:
        for name, text in tags.items():
            if text and name.lower() in _TAGS:
                setattr(sound, _TAGS[name.lower()], text)
        for block in blocks:
            sound.write(block.clip(-1, 1))
            yield _drain(sink)
    yield _drain(sink)


def _drain(sink: io.BytesIO) -> bytes:
    data = sink.getvalue()
    sink.seek(0)
    sink.truncate()
    return data
