import io
import wave
from dataclasses import replace
from functools import cache
from hashlib import md5

import numpy as np
import pytest
import soundfile
from mutagen.flac import FLAC

from neaf.codec import (
    BitstreamError,
    DecodeOptions,
    EncodeOptions,
    OptionError,
    decode,
    encode,
    encode_recording,
    export,
    open_audio,
)
from neaf.codec.bitstream.container import pack
from neaf.codec.synthesis import AmplitudeField
from neaf.spec.wav import wav_header
from tests.clips import long_bitstream, short_bitstream
from tests.forgery import flipped, parts, repacked
from tests.media import media_file, read, sound_file
from tests.signals import snr_db, tone


def exported(data, **options):
    audio = export(data, DecodeOptions(**options))
    file = b"".join(audio.blocks())
    assert audio.size in (None, len(file))
    return file


def encoded(file):
    with open_audio(io.BytesIO(file)) as recording:
        return encode_recording(recording, EncodeOptions(effort="fast"))


@pytest.mark.parametrize(
    ("file_format", "sample_format", "subtype", "step"),
    [
        ("wav", "s16", "PCM_16", 2**-15),
        ("wav", "s24", "PCM_24", 2**-23),
        ("wav", "f32", "FLOAT", 0),
        ("flac", "s16", "PCM_16", 2**-15),
        ("flac", "s24", "PCM_24", 2**-23),
    ],
)
@pytest.mark.parametrize(("rate", "end"), [(16_000, 1 / 16_000), (44_101, None), (655_350, None)])
def test_another_library_reads_the_decoded_samples(
    file_format, sample_format, subtype, step, rate, end
):
    options = {"format": file_format, "sample_format": sample_format, "rate": rate, "end": end}
    expected = decode(short_bitstream(), rate=rate, end=end).samples
    with soundfile.SoundFile(io.BytesIO(exported(short_bitstream(), **options))) as sound:
        assert (sound.samplerate, sound.frames, sound.subtype) == (rate, len(expected), subtype)
        assert np.abs(sound.read(always_2d=True) - expected).max() <= step / 2


@pytest.mark.parametrize(("rate", "end"), [(16_000, 0.001), (4_001, None), (200_000, None)])
def test_ogg_has_the_exact_length(rate, end):
    expected = decode(short_bitstream(), rate=rate, end=end).samples
    file = exported(short_bitstream(), format="ogg", rate=rate, end=end)
    samples, found_rate = soundfile.read(io.BytesIO(file), always_2d=True)
    assert (found_rate, samples.shape) == (rate, expected.shape)
    assert snr_db(expected, samples) > 12


def test_raw_is_the_data_of_the_wav_and_python_reads_that_wav():
    with wave.open(io.BytesIO(exported(long_bitstream(), sample_format="s24"))) as file:
        data = file.readframes(file.getnframes())
    assert data == exported(long_bitstream(), format="raw", sample_format="s24")


@pytest.mark.parametrize(
    ("kind", "subtype", "wav", "flac"),
    [
        ("WAV", "PCM_16", "PCM_16", "PCM_16"),
        ("FLAC", "PCM_24", "PCM_24", "PCM_24"),
        ("WAV", "FLOAT", "FLOAT", "PCM_24"),
        ("OGG", "VORBIS", "PCM_16", "PCM_16"),
    ],
)
def test_the_sample_format_follows_the_source(kind, subtype, wav, flac):
    data = encoded(sound_file(tone(0.1), 48_000, kind, subtype))
    assert soundfile.info(io.BytesIO(exported(data))).subtype == wav
    assert soundfile.info(io.BytesIO(exported(data, format="flac"))).subtype == flac


@pytest.mark.parametrize("file_format", ["wav", "flac"])
@pytest.mark.parametrize("sample_format", ["s16", "s24"])
def test_overshoot_clips_and_never_wraps(file_format, sample_format):
    loud = tone(0.1, level=3)
    data = encode(loud, 48_000, snr=60)
    audio = export(data, DecodeOptions(format=file_format, sample_format=sample_format))
    assert np.abs(read(b"".join(audio.blocks()))[0][:, 0] - loud.clip(-1, 1)).max() < 0.2
    assert audio.clipped_peak == pytest.approx(3, abs=0.02)
    assert snr_db(loud, read(exported(data))[0]) >= 60


TAGS = {"title": "Füür 🎵", "artist": "a=b\nc", "track": "2", "mood": "calm"}


@cache
def surround(layout, channels):
    audio = np.stack([tone(0.3, hz=50 + 20 * side) for side in range(channels)], axis=1)
    return audio, encoded(media_file(audio, 48_000, "flac", "flac", layout=layout, tags=TAGS))


@pytest.mark.parametrize("file_format", ["wav", "flac", "ogg"])
@pytest.mark.parametrize(("layout", "channels"), [("3.0", 3), ("5.1(side)", 6), ("7.1", 8)])
def test_tags_layout_and_channel_order_are_written_out(file_format, layout, channels):
    audio, data = surround(layout, channels)
    samples, source, warnings = read(exported(data, format=file_format))
    assert min(snr_db(audio[:, side], samples[:, side]) for side in range(channels)) > 10
    assert source.tags == TAGS
    assert source.layout == layout or (file_format, source.layout) == ("ogg", "5.1")
    assert warnings == ()


@pytest.mark.parametrize("rate", [40_000, 48_000, 70_000])
def test_ogg_keeps_the_treble_of_all_six_channels(rate):
    data = encode(np.stack([tone(0.2, hz=5_000 + 500 * side) for side in range(6)], 1), 48_000)
    samples, source, _ = read(exported(data, format="ogg", rate=rate))
    expected = decode(data, rate=rate).samples
    assert source.rate == rate
    assert min(snr_db(expected[:, side], samples[:, side]) for side in range(6)) > 15


def test_channels_in_film_order_reach_their_own_speakers():
    data = repacked(surround("2.1", 3)[1], layout="3 channels (FL+FC+FR)")
    samples, source, _ = read(exported(data, sample_format="f32"))
    assert source.layout == "3.0"
    assert np.array_equal(samples, decode(data).samples[:, [0, 2, 1]])


@pytest.mark.parametrize(
    ("layout", "written"),
    [("2.1", "2.1"), ("3.0(back)", "3.0(back)"), ("3 channels (FL+FR+WL)", "")],
)
def test_a_layout_is_kept_unassigned_or_refused_and_never_becomes_another(layout, written):
    data = repacked(surround("2.1", 3)[1], layout=layout)
    for file_format in "wav", "flac":
        assert read(exported(data, format=file_format))[1].layout == written
    with pytest.raises(OptionError, match="ogg cannot hold the layout"):
        export(data, DecodeOptions(format="ogg"))


@pytest.mark.parametrize("sample_format", ["s16", "s24"])
@pytest.mark.parametrize("rate", [8_000, 32_000], ids=["held", "streamed"])
def test_a_flac_file_has_its_md5(sample_format, rate):
    options = {"rate": rate, "sample_format": sample_format}
    file = io.BytesIO(b"before")
    file.seek(6)
    size = export(long_bitstream(), DecodeOptions(format="flac", **options)).write_to(file)
    assert file.tell() == 6 + size
    stated = FLAC(io.BytesIO(file.getvalue()[6:])).info.md5_signature
    assert stated.to_bytes(16) == md5(exported(long_bitstream(), format="raw", **options)).digest()


def test_a_file_that_only_appends_gets_the_flac_as_it_streams(tmp_path):
    options = {"format": "flac", "rate": 32_000}
    with (tmp_path / "out").open("ab") as file:
        export(long_bitstream(), DecodeOptions(**options)).write_to(file)
    assert (tmp_path / "out").read_bytes() == exported(long_bitstream(), **options)


@pytest.mark.parametrize("layout", ["nonsense", "7.1"])
def test_a_forged_layout_is_refused(layout):
    with pytest.raises(BitstreamError, match="layout"):
        export(repacked(short_bitstream(), layout=layout), DecodeOptions())


@pytest.mark.parametrize("file_format", ["flac", "ogg"])
def test_the_longest_tag_is_written_out(file_format):
    tags = {"lyrics": "la" * 32_700}
    data = repacked(short_bitstream(), tags=tags)
    assert read(exported(data, format=file_format))[1].tags == tags


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"format": "flac", "rate": 96_001}, "multiples of 10 up to 655350"),
        ({"format": "flac", "rate": 768_000}, "wav takes every rate"),
        ({"format": "flac", "sample_format": "f32"}, "s24"),
        ({"format": "flac", "rate": 100, "end": 0.001}, "too short"),
        ({"format": "ogg", "rate": 200_001}, "up to 200000"),
    ],
)
def test_an_impossible_format_is_refused_with_what_would_work(options, message):
    with pytest.raises(OptionError, match=message):
        export(short_bitstream(), DecodeOptions(**options))


def test_damage_in_the_last_chunk_is_raised_before_the_first_byte():
    with pytest.raises(BitstreamError, match="chunk"):
        export(flipped(long_bitstream(), len(long_bitstream()) - 1), DecodeOptions())


@pytest.mark.parametrize("file_format", ["wav", "flac", "ogg", "raw"])
def test_audio_comes_out_before_the_rest_is_rendered(file_format, monkeypatch):
    header, fitted = parts(long_bitstream())
    source = replace(header.source, frames=100 * fitted.chunk_frames)
    data = pack(header.model, source, replace(fitted, chunks=fitted.chunks[:1] * 100))
    rendered, render = [], AmplitudeField._render
    monkeypatch.setattr(
        AmplitudeField, "_render", lambda *given: rendered.append(given) or render(*given)
    )
    blocks, size = export(data, DecodeOptions(format=file_format)).blocks(), 0
    while size < 30_000:
        size += len(next(blocks))
    assert 0 < len(rendered) < 70


def test_a_wav_past_4_gib_is_rf64_with_the_right_length(tmp_path):
    frames, path = 2**30 + 7, tmp_path / "sparse.wav"
    with path.open("wb") as file:
        file.write(wav_header(48_000, 2, frames, "s16", tags={"title": "long"}))
        file.truncate(file.tell() + 4 * frames)
    with soundfile.SoundFile(path) as sound:
        assert (sound.format, sound.frames, sound.title) == ("RF64", frames, "long")
