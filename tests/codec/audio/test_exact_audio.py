"""A file reads to the frames that it states, whatever surrounds or follows them."""

import io
import struct
from functools import cache

import av
import numpy as np
import pytest
from mutagen import id3
from mutagen.mp3 import MP3
from mutagen.mp4 import MP4

from neaf.codec import AudioError
from tests.media import BARE_MP3, edited, image, media_file, read, sound_file
from tests.signals import SHARED_AUDIO, music, needs_shared_audio, snr_db

RATE = 48_000
AUDIO = music(1.3, RATE, 2)[:60_001]


def id3v2(title=b"Song", picture=b"", has_footer=False):
    def syncsafe(size):
        return bytes(size >> shift & 127 for shift in (21, 14, 7, 0))

    frames = {b"TIT2": b"\3" + title, b"APIC": b"\3image/jpeg\0\3\0" + picture}
    body = b"".join(name + syncsafe(len(data)) + b"\0\0" + data for name, data in frames.items())
    body += bytes(0 if has_footer else 300)
    head = b"\4\0" + bytes([16 * has_footer]) + syncsafe(len(body))
    return b"ID3" + head + body + (b"3DI" + head) * has_footer


def ape(picture, has_header=True):
    item = struct.pack("<II", 4, 0) + b"Title\0Song"
    item += struct.pack("<II", len(picture) + 6, 2) + b"Cover Art (Front)\0a.jpg\0" + picture
    header, footer = (
        struct.pack("<8sIIII8x", b"APETAGEX", 2000, len(item) + 32, 2, has_header << 31 | flag)
        for flag in (1 << 29, 0)
    )
    return header * has_header + item + footer


COVER = image(size=100_000)
ID3V1 = b"TAGSong".ljust(127, b"\0") + b"\xff"
SURROUNDINGS = {
    "id3v2 before": (id3v2(picture=COVER), b""),
    "two id3v2 and padding before": (id3v2() + id3v2(picture=COVER) + bytes(3_000), b""),
    "ape before": (ape(COVER), b""),
    "id3v1": (b"", ID3V1),
    "id3v2 after": (b"", id3v2(picture=COVER)),
    "id3v2 with a footer": (b"", id3v2(picture=COVER, has_footer=True)),
    "ape": (b"", ape(COVER)),
    "headless ape, lyrics, id3v1": (b"", ape(COVER, False) + b"LYRICSBEGIN000011LYRICS200" + ID3V1),
    "padding after tags": (b"", ape(COVER) + bytes(50) + ID3V1 + bytes(999)),
    "padding": (bytes(512), bytes(70_001)),
    "short padding": (b"", bytes(5)),
}
MUXED = {
    **{"mp3": "libmp3lame", "adts": "aac", "ac3": "ac3", "ipod": "aac", "webm": "libopus"},
    **{"ogg": "libopus", "wv": "wavpack", "tta": "tta", "asf": "wmav2", "mp2": "mp2"},
    **{"mpegts": "aac", "mpeg": "mp2", "flv": "aac", "avi": "libmp3lame", "latm": "aac"},
}
KINDS = [*MUXED, "bare mp3", "amr", "WAV", "RF64", "W64", "AIFF", "AU", "CAF", "FLAC", "OGG"]


@cache
def plain(kind):
    if kind == "bare mp3":
        data = media_file(AUDIO, RATE, "mp3", "libmp3lame", options=BARE_MP3)
    elif kind == "amr":
        data = b"#!AMR\n" + b"".join(b"\x3c" + image(seed, 27) for seed in range(50))
    elif kind in MUXED:
        data = media_file(AUDIO, RATE, kind, MUXED[kind])
    else:
        data = sound_file(AUDIO, RATE, kind)
    return data, read(data)[0]


@pytest.mark.parametrize("surrounding", SURROUNDINGS)
@pytest.mark.parametrize("kind", KINDS)
def test_tags_and_padding_around_a_file_change_nothing_and_are_kept(kind, surrounding):
    (data, expected), (before, after) = plain(kind), SURROUNDINGS[surrounding]
    samples, source, warnings = read(before + data + after)
    assert warnings == ()
    assert np.array_equal(samples, expected)
    assert source.tags.get("title") == ("Song" if b"Song" in before + after else None)
    pictures = [picture.data for picture in source.attachments.pictures]
    assert pictures == [COVER] * (COVER in before + after)


def test_samples_that_spell_a_tag_stay_audio():
    data = plain("WAV")[0][:-128] + ID3V1
    samples, source, _ = read(data)
    assert (len(samples), source.tags) == (len(AUDIO), {})


def links():
    return [
        sound_file(AUDIO, RATE, "OGG", compression_level=0.1),
        sound_file(AUDIO[:3_000], RATE, "OGG", compression_level=0.9),
        media_file(AUDIO, RATE, "ogg", "libopus", tags={"title": "Third"}),
        sound_file(AUDIO[::-1], RATE, "OGG", compression_level=0.5),
    ]


@pytest.mark.parametrize("between", [b"", ID3V1])
def test_each_link_of_a_chained_ogg_reads_as_it_does_alone(between):
    chain = links()
    samples, source, warnings = read(between.join(chain))
    assert len(samples) == 3 * len(AUDIO) + 3_000
    assert np.array_equal(samples, np.concatenate([read(link)[0] for link in chain]))
    assert warnings == ()
    third = source.attachments.chapters[2]
    assert (third.title, third.start) == ("Third", (len(AUDIO) + 3_000) / RATE)


def test_a_link_that_is_cut_does_not_cost_the_next():
    first, *_, last = links()
    samples, _, warnings = read(first[:-999] + last)
    assert np.array_equal(samples[-len(AUDIO) :], read(last)[0])
    assert "damaged in 1 place" in warnings[0]


@pytest.mark.parametrize(("audio", "rate"), [(AUDIO, 44_100), (AUDIO[:, 0], RATE)])
def test_a_link_that_changes_rate_or_channels_is_refused(audio, rate):
    with pytest.raises(AudioError, match=r"changes at 1\.25 s"):
        read(plain("OGG")[0] + sound_file(audio, rate, "OGG"))


def assert_exact(data, audio=AUDIO):
    samples, _, warnings = read(data)
    assert (len(samples), warnings) == (len(audio), ())
    assert snr_db(audio, samples) > 10


@pytest.mark.parametrize("frames", [2_000, 48_000, 50_017, 60_001])
@pytest.mark.parametrize(
    ("container", "codec", "rate"),
    [
        *[("ipod", "aac", 44_100), ("mov", "aac", RATE), ("mp4", "libopus", RATE)],
        *[("mp4", "libmp3lame", RATE), ("mp4", "flac", RATE)],
        *[("webm", "libopus", RATE)],
    ],
)
def test_the_stated_start_and_length_are_exact(container, codec, rate, frames):
    assert_exact(media_file(AUDIO[:frames], rate, container, codec), AUDIO[:frames])


def test_aac_in_caf_is_exact():
    with av.open(io.BytesIO(plain("ipod")[0])) as container:
        packets = [bytes(packet) for packet in container.demux() if packet.size]
    m4a = plain("ipod")[0]
    at = m4a.index(b"esds")
    table = struct.pack(">QQII", len(packets), len(AUDIO), 1024, -len(AUDIO) % 1024)
    chunks = {
        b"desc": struct.pack(">d4s5I", RATE, b"aac ", 0, 0, 1024, 2, 0),
        b"kuki": m4a[at + 8 : at - 4 + int.from_bytes(m4a[at - 4 : at])],
        b"pakt": table + b"".join(bytes([128 | len(p) >> 7, len(p) & 127]) for p in packets),
        b"data": bytes(4) + b"".join(packets),
    }
    body = b"".join(name + len(data).to_bytes(8) + data for name, data in chunks.items())
    assert_exact(b"caff\0\1\0\0" + body)


def test_a_fragmented_mp4_is_exact():
    options = {"movflags": "delay_moov+empty_moov", "frag_duration": "300000"}
    assert_exact(media_file(AUDIO, RATE, "mp4", "aac", options=options))


def test_an_edit_list_that_ends_early_is_obeyed():
    data = bytearray(plain("ipod")[0])
    struct.pack_into(">I", data, data.index(b"elst") + 12, 750)
    assert_exact(bytes(data), AUDIO[:36_000])


def itunsmpb(delay, length):
    return f" 00000000 {delay:08X} 00000000 {length:016X}" + " 00000000" * 8


@pytest.mark.parametrize(("stated", "frames"), [(59_500, 59_500), (999, 60_001), (10**6, 60_001)])
def test_itunsmpb_counts_in_an_m4a_unless_it_is_another_file_s(stated, frames):
    data = media_file(AUDIO, RATE, "ipod", "aac", options={"use_editlist": "0"})
    tag = {"----:com.apple.iTunes:iTunSMPB": itunsmpb(1024, stated).encode()}
    assert_exact(edited(data, MP4, lambda file: file.update(tag)), AUDIO[:frames])


@pytest.mark.parametrize("delay", [576, 1105])
def test_itunsmpb_counts_in_an_mp3(delay):
    frame = id3.COMM(0, "eng", "iTunSMPB", itunsmpb(delay, len(AUDIO)))
    assert_exact(edited(plain("bare mp3")[0], MP3, lambda file: file.tags.add(frame)))


@pytest.mark.parametrize("codec", ["wmav1", "wmav2"])
@pytest.mark.parametrize("rate", [16_000, 22_050, 44_100])
def test_wma_starts_at_its_first_frame(codec, rate):
    samples = read(media_file(AUDIO, rate, "asf", codec))[0]
    assert snr_db(AUDIO[:2_048], samples[:2_048]) > 10
    assert len(samples) >= len(AUDIO)


@needs_shared_audio
@pytest.mark.parametrize(
    ("name", "frames"),
    [
        *[("chained-vorbis.ogg", 192_000), ("edit-list.m4a", 79_920), ("itunsmpb.m4a", 80_000)],
        *[("free-format.mp3", 49_536), ("early-beep.wma", 49_152)],
    ],
)
def test_the_files_that_once_went_wrong(name, frames):
    samples, _, warnings = read(SHARED_AUDIO / "faults" / name)
    assert (len(samples), warnings) == (frames, ())
    assert np.abs(samples).max() < 0.6
