"""The audio that only libsndfile reads, or only it reads right."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import soundfile

from neaf.codec.audio.recording import Samples, Source
from neaf.codec.audio.tags.tag_set import TagSet
from neaf.codec.audio.track import BLOCK_FRAMES, Faults, Track, UnreadableError
from neaf.codec.audio.window import Window
from neaf.spec.limits import check_size
from neaf.spec.options import SampleFormat

# How the files start that FFmpeg would garble.
_MISREAD = (
    rb"RIFX",  # big-endian WAV
    rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xfd][\0-\x0b]",  # free-format MP3, which states no bitrate
    rb"\.snd.{8}\0\0\0[\x17\x19\x1a]",  # G.721 and G.723 in AU
    rb"RIFF.{4}WAVEfmt .{4}[\x38\x40]\0",  # NMS ADPCM and G.721 in WAV
)
_SAMPLE_FORMATS: dict[str, SampleFormat] = {
    **dict.fromkeys(["PCM_24", "ALAC_20", "ALAC_24", "DWVW_24"], "s24"),
    **dict.fromkeys(["PCM_32", "ALAC_32", "FLOAT", "DOUBLE"], "f32"),
}


def is_misread_by_ffmpeg(file: Window) -> bool:
    return any(re.match(start, file.at(0, 32), re.DOTALL) for start in _MISREAD)


@contextmanager
def open_sndfile(file: Window) -> Iterator[Track]:
    file.seek(0)
    try:
        sound = soundfile.SoundFile(file)
    except soundfile.LibsndfileError as error:
        what = "big-endian WAV" if file.at(0, 4) == b"RIFX" else "file"
        raise UnreadableError(f"this {what} cannot be read: {error.error_string}") from error
    with sound:
        sample_format = _SAMPLE_FORMATS.get(sound.subtype, "s16")
        source = Source(sound.samplerate, sound.channels, 0, sample_format)
        check_size(source.rate, source.channels, 0)
        tags, faults = TagSet(), Faults()
        for name, text in sound.copy_metadata().items():
            tags.add("track" if name == "tracknumber" else name, [text])
        yield Track(sound.format.lower(), source, _blocks(sound, faults), tags, faults)


def _blocks(sound: soundfile.SoundFile, faults: Faults) -> Iterator[Samples]:
    # Otherwise soundfile seeks after every read, which MP3 and some ADPCM cannot do exactly.
    sound.seekable = lambda: False
    try:
        while len(block := sound.read(BLOCK_FRAMES, "float32", always_2d=True)):
            yield block
    except soundfile.LibsndfileError:
        faults.is_cut = True
