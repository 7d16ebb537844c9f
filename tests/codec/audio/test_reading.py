import csv
import io
import os
import struct
import threading

import numpy as np
import pytest

from neaf.codec import (
    AudioError,
    EncodeOptions,
    LimitError,
    NeafError,
    decode,
    encode_recording,
    open_audio,
)
from neaf.spec.wav import wav_header
from tests.media import BARE_MP3, media_file, read, sound_file
from tests.signals import SHARED_AUDIO, music, needs_shared_audio, snr_db

RATE = 48_000
AUDIO = music(3, RATE, 2)
LOSSLESS = {
    "wav-u8": (lambda: sound_file(AUDIO, RATE, "WAV", "PCM_U8"), "s16", 20),
    "wav-s16": (lambda: sound_file(AUDIO, RATE, "WAV", "PCM_16"), "s16", 70),
    "wav-s24": (lambda: sound_file(AUDIO, RATE, "WAVEX", "PCM_24"), "s24", 110),
    "wav-s32": (lambda: sound_file(AUDIO, RATE, "WAV", "PCM_32"), "f32", 140),
    "wav-s64": (lambda: media_file(AUDIO, RATE, "wav", "pcm_s64le"), "f32", 140),
    "wav-f32": (lambda: sound_file(AUDIO, RATE, "WAV", "FLOAT"), "f32", 140),
    "wav-f64": (lambda: sound_file(AUDIO, RATE, "WAV", "DOUBLE"), "f32", 140),
    "wav-ulaw": (lambda: sound_file(AUDIO, RATE, "WAV", "ULAW"), "s16", 30),
    "rifx-s24": (lambda: sound_file(AUDIO, RATE, "WAV", "PCM_24", endian="BIG"), "s24", 110),
    "rifx-f32": (lambda: sound_file(AUDIO, RATE, "WAV", "FLOAT", endian="BIG"), "f32", 140),
    "rf64": (lambda: sound_file(AUDIO, RATE, "RF64", "PCM_16"), "s16", 70),
    "w64": (lambda: sound_file(AUDIO, RATE, "W64", "PCM_16"), "s16", 70),
    "aiff": (lambda: sound_file(AUDIO, RATE, "AIFF", "PCM_24"), "s24", 110),
    "caf": (lambda: sound_file(AUDIO, RATE, "CAF", "PCM_16"), "s16", 70),
    "flac": (lambda: sound_file(AUDIO, RATE, "FLAC", "PCM_24"), "s24", 110),
    "alac": (lambda: media_file(AUDIO, RATE, "ipod", "alac"), "s24", 110),
}
LOSSY = {
    "mp3": (lambda: media_file(AUDIO, RATE, "mp3", "libmp3lame"), "s16", 10),
    "vorbis": (lambda: sound_file(AUDIO, RATE, "OGG"), "s16", 10),
    "opus": (lambda: media_file(AUDIO, RATE, "ogg", "libopus"), "s16", 10),
    "webm": (lambda: media_file(AUDIO, RATE, "webm", "libopus"), "s16", 10),
    "m4a": (lambda: media_file(AUDIO, RATE, "ipod", "aac"), "s16", 10),
    "video": (lambda: media_file(AUDIO, RATE, "mp4", "aac", video=True), "s16", 10),
}
KINDS = LOSSLESS | LOSSY


def made(kind):
    return KINDS[kind][0]()


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_reads_by_its_content_whatever_its_name(kind, tmp_path):
    make, sample_format, least_snr = KINDS[kind]
    path = tmp_path / "http:misleading 100%d.m3u8"
    path.write_bytes(make())
    samples, source, warnings = read(path)
    assert (source.rate, source.channels, source.sample_format) == (RATE, 2, sample_format)
    assert (source.tags, source.layout, warnings) == ({}, "", ())
    assert len(samples) == len(AUDIO)
    assert snr_db(AUDIO, samples) > least_snr


@pytest.mark.parametrize("frames", [1, 100, 5_000, 14_400, 100_000])
def test_a_short_vorbis_clip_has_its_exact_length(frames):
    audio = 0.5 * np.cos(np.arange(frames) / 100)
    samples, _, warnings = read(sound_file(audio, RATE, "OGG"))
    assert (samples.shape, warnings) == ((frames, 1), ())
    assert snr_db(audio, samples) > 10


def expected_readings():
    if not SHARED_AUDIO.is_dir():
        return [{"file": "absent"}]
    with (SHARED_AUDIO / "formats" / "expected.tsv").open() as table:
        return list(csv.DictReader(table, delimiter="\t"))


def level_db(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype="f8")) + 1e-20)


@needs_shared_audio
@pytest.mark.parametrize("row", expected_readings(), ids=lambda row: row["file"])
def test_a_file_from_a_real_program_reads_as_expected_and_survives(row):
    with open_audio(SHARED_AUDIO / "formats" / row["file"]) as recording:
        samples = recording.read(0, recording.source.frames)
        decoded = decode(encode_recording(recording, EncodeOptions(effort="fast")))
    assert decoded.rate == int(row["rate"])
    assert samples.shape == decoded.samples.shape == (int(row["frames"]), int(row["channels"]))
    assert level_db(samples) == pytest.approx(float(row["rms_dbfs"]), abs=0.06)
    assert level_db(decoded.samples) == pytest.approx(level_db(samples), abs=1)


@pytest.mark.parametrize(
    "kind", ["wav-s16", "rifx-s24", "rf64", "w64", "aiff", "flac", "mp3", "vorbis", "webm"]
)
def test_a_cut_recording_keeps_what_is_there_and_says_so(kind):
    data = made(kind)
    samples, _, warnings = read(data[: 2 * len(data) // 3 + 1])
    assert len(samples) > len(AUDIO) / 2
    assert snr_db(AUDIO[: len(samples)][:-2_000], samples[:-2_000]) > 10
    assert warnings == (
        f"the recording is cut short; its first {len(samples) / RATE:.2f} s were read",
    )


@pytest.mark.parametrize("kind", ["flac", "mp3", "vorbis", "m4a"])
def test_damage_in_the_middle_is_passed_over_and_named(kind):
    data = bytearray(made(kind))
    data[len(data) // 2 : len(data) // 2 + 600] = bytes(range(200)) * 3
    samples, _, warnings = read(bytes(data))
    assert len(samples) > 0.85 * len(AUDIO)
    assert "damaged in 1 place, first at 1." in warnings[0]


@pytest.mark.parametrize("size", [0, 0x7FFFFFFF, 0xFFFFFFFF])
def test_a_wav_that_was_written_to_a_pipe_reads_whole(size):
    data, stated = made("wav-s16"), struct.pack("<I", size)
    samples, _, warnings = read(data[:4] + stated + data[8:40] + stated + data[44:])
    assert (len(samples), warnings) == (len(AUDIO), ())


def stale(data, size_at, order, frames):
    """As a recorder leaves a file when it dies after `frames`, its last update of the header."""
    data = bytearray(data)
    for at in size_at:
        data[at : at + 4] = (
            int.from_bytes(data[at : at + 4], order) - 4 * (len(AUDIO) - frames)
        ).to_bytes(4, order)
    return bytes(data)


@pytest.mark.parametrize("tail", [b"", b"TAG".ljust(128, b" ")], ids=["bare", "tagged"])
@pytest.mark.parametrize("counted", [0, 9_000])
@pytest.mark.parametrize(
    ("kind", "endian", "size_at"),
    [
        ("WAV", "little", (4, 40)),
        ("WAV", "little", (40,)),
        ("WAV", "big", (4, 40)),
        ("AIFF", "big", (4, 42)),
        ("AIFF", "big", (42,)),
        ("W64", "little", (16, 96)),
        ("AU", "big", (8,)),
    ],
)
def test_audio_that_a_stale_header_does_not_count_is_read(kind, endian, size_at, counted, tail):
    data = sound_file(AUDIO, RATE, kind, "PCM_16", endian="FILE" if kind != "WAV" else endian)
    samples, _, warnings = read(stale(data, size_at, endian, counted) + tail)
    assert np.array_equal(samples, read(data)[0])
    assert warnings == (
        f"the header does not count the file's last {4 * (len(AUDIO) - counted):,} bytes;"
        " they were read as audio",
    ) or (kind, counted, warnings) == ("AU", 0, ())  # as if written to a pipe


@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *[("AU", "G721_32"), ("AU", "G723_40"), ("WAV", "G721_32"), ("WAV", "NMS_ADPCM_24")],
        *[("AIFF", "DWVW_16"), ("PAF", "PCM_24"), ("MAT5", "FLOAT"), ("HTK", "PCM_16")],
        *[("IRCAM", "PCM_16"), ("AVR", "PCM_16"), ("SVX", "PCM_16"), ("XI", "DPCM_16")],
    ],
)
def test_what_libsndfile_writes_is_read(kind, subtype):
    audio = AUDIO[:9_600, 0]
    samples, _, warnings = read(sound_file(audio, 8_000, kind, subtype))
    assert snr_db(audio, samples[: len(audio)]) > 15
    assert warnings == ()


@pytest.mark.parametrize(
    ("container", "codec"),
    [("nut", "flac"), ("wtv", "mp2"), ("adx", "adpcm_adx"), ("spdif", "ac3")],
)
def test_a_rare_container_that_holds_its_own_audio_is_read(container, codec):
    samples, source, _ = read(media_file(AUDIO, RATE, container, codec))
    assert len(samples) / source.rate == pytest.approx(3, abs=0.1)
    assert level_db(samples) == pytest.approx(level_db(AUDIO), abs=1)


def test_a_free_format_mp3_reads_like_the_one_that_states_its_bitrate():
    stated = media_file(AUDIO, RATE, "mp3", "libmp3lame", options=BARE_MP3)
    size = stated.index(stated[:3], 1)
    free = np.frombuffer(stated, "u1").reshape(-1, size).copy()
    free[:, 2] &= 0x0F
    samples, _, warnings = read(free.tobytes())
    assert snr_db(read(stated)[0], samples) > 80
    assert warnings == ()


def test_a_pipe_can_carry_a_file_whose_index_is_at_its_end():
    data = made("m4a")
    outlet, inlet = os.pipe()

    def feed():
        with os.fdopen(inlet, "wb") as pipe:
            pipe.write(data)

    threading.Thread(target=feed).start()
    with os.fdopen(outlet, "rb") as pipe:
        assert np.array_equal(read(pipe)[0], read(data)[0])


def test_tags_and_layout_are_read():
    tags = {"title": "Füür 🎵", "artist": "a\nb", "mood": "calm"}
    data = media_file(music(0.2, RATE, 6), RATE, "flac", "flac", layout="5.1(side)", tags=tags)
    source = read(data)[1]
    assert (source.tags, source.layout) == (tags, "5.1(side)")


def test_a_tag_that_windows_wrote_keeps_its_letters():
    header = wav_header(RATE, 1, 50, "s16", tags={"title": "Fuur - 5 E"})
    data = header.replace(b"Fuur - 5 E", "Füür - 5 €".encode("cp1252")) + bytes(100)
    assert read(data)[1].tags == {"title": "Füür - 5 €"}


def test_a_huge_tag_is_left_out_with_a_warning():
    tags = {"title": "kept", "blob": "x" * 100_000}
    _, source, warnings = read(media_file(AUDIO[:999], RATE, "flac", "flac", tags=tags))
    assert source.tags == {"title": "kept"}
    assert "'blob'" in warnings[0]


def test_tracks_that_are_left_out_are_mentioned():
    warnings = read(media_file(AUDIO[:9_999], RATE, "matroska", "flac", tracks=2))[2]
    assert warnings == ("the file has 2 audio tracks; only track 1 was encoded",)


def with_nan():
    audio = AUDIO.copy()
    audio[96_000, 1] = np.nan
    return sound_file(audio, RATE, "WAV", "FLOAT")


def flac_claiming(frames):
    data = made("flac")
    return data[:18] + (int.from_bytes(data[18:26]) >> 36 << 36 | frames).to_bytes(8) + data[26:]


def two_rates():
    return b"".join(media_file(AUDIO[:30_000], rate, "adts", "aac") for rate in (48_000, 32_000))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: b"", AudioError, "empty"),
        (lambda: b"Dear reader,\n" * 99, AudioError, "not an audio or video file"),
        (lambda: b"RIFX" + bytes(99), AudioError, "big-endian WAV"),
        (lambda: wav_header(RATE, 1, 0, "s16"), AudioError, "empty"),
        (
            lambda: media_file(AUDIO, RATE, "mp4", "aac", video=True, tracks=0),
            AudioError,
            "no audio",
        ),
        (lambda: made("m4a")[:9_999], AudioError, "M4A has no readable index"),
        (with_nan, AudioError, r"frame 96000 \(2.000 s\), channel 1 is NaN"),
        (two_rates, AudioError, "changes at 0.6"),
        (lambda: sound_file(np.zeros((99, 9)), RATE), LimitError, "9 channels"),
        (lambda: sound_file(np.zeros(99), 800_000), LimitError, "800000 Hz"),
        (lambda: sound_file(np.zeros(13 * 360_000), 100), LimitError, "12 hours"),
        (lambda: flac_claiming(2**36 - 1), LimitError, "12 hours"),
    ],
)
def test_a_bad_file_is_refused_by_name(make, error, message):
    with pytest.raises(error, match=message):
        read(make())


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.wav\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:3\n#EXTINF:3,\nother.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_does_not_lead_to_another_file(playlist, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.wav").write_bytes(made("wav-s16"))
    (tmp_path / "list.m3u8").write_text(playlist)
    with pytest.raises(AudioError, match="not an audio or video file"):
        read("list.m3u8")


@pytest.mark.parametrize("kind", ["wav-s24", "rifx-f32", "aiff", "caf", "flac", *LOSSY])
def test_a_mangled_header_gives_audio_or_our_own_error(kind):
    random, data = np.random.default_rng(0), made(kind)[:60_000]
    for _ in range(12):
        mangled = np.frombuffer(data, "u1").copy()
        mangled[random.integers(-1_500 if kind in ("m4a", "video") else 0, 120, 4)] = (
            random.integers(256, size=4)
        )
        try:
            samples, source, _ = read(mangled.tobytes())
        except NeafError as error:
            assert "\n" not in str(error)
        else:
            assert samples.shape == (source.frames, source.channels)
            assert np.isfinite(samples).all()


def test_reading_can_be_cancelled():
    def cancel():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), open_audio(io.BytesIO(made("flac")), progress=cancel):
        pass
