"""Audio and video files as real programs write them, made from an array."""

import io

import av
import numpy as np
import soundfile

from neaf.codec import open_audio

BARE_MP3 = {"id3v2_version": "0", "write_xing": "0"}


def sound_file(samples, rate, kind="WAV", subtype=None, **options):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind, **options)
    return file.getvalue()


def media_file(
    samples,
    rate,
    container,
    codec,
    *,
    layout=None,
    tags=None,
    video=False,
    tracks=1,
    options=None,
    chapters=(),
):
    layout = layout or {1: "mono", 2: "stereo"}[samples.shape[1]]
    file = io.BytesIO()
    with av.open(file, "w", container, container_options=options) as output:
        output.set_chapters([*chapters])
        output.metadata.update(tags or {})
        picture = video and output.add_stream("mpeg4", 5, width=32, height=32)
        streams = [output.add_stream(codec, rate, layout=layout) for _ in range(tracks)]
        for stream in streams if codec.startswith("wma") else ():
            stream.bit_rate = 128_000  # it has no default
        for _ in range(5 * video):
            output.mux(picture.encode(av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), "u1"))))
        for stream in streams:
            for start in range(0, len(samples), 1024):
                block = np.ascontiguousarray(samples[start : start + 1024], "f4")
                frame = av.AudioFrame.from_ndarray(block.reshape(1, -1), "flt", layout)
                frame.rate, frame.pts = rate, start
                output.mux(stream.encode(frame))
        for stream in output.streams:
            output.mux(stream.encode(None))
    return file.getvalue()


def image(seed=0, size=3_000):
    """What passes for a JPEG with anything that only carries it."""
    return b"\xff\xd8\xff\xe0" + np.random.default_rng(seed).bytes(size)


def edited(data, kind, change):
    """The file after `change` has had its way with mutagen's view of it."""
    file = io.BytesIO(data)
    parsed = kind(file)
    if parsed.tags is None:
        parsed.add_tags()
    change(parsed)
    file.seek(0)
    parsed.save(file)
    return file.getvalue()


def read(file):
    """The samples, source and warnings that neaf reads from bytes, a path or a file."""
    with open_audio(io.BytesIO(file) if isinstance(file, bytes) else file) as recording:
        return recording.read(0, recording.source.frames), recording.source, recording.warnings
