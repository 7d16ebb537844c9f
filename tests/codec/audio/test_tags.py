"""Tags, pictures, chapters and markers, from a file and back to one."""

import base64
import io
import struct
from dataclasses import replace
from fractions import Fraction

import av
import mutagen
import pytest
from mutagen import aiff, asf, flac, id3, mp3, mp4, oggopus, oggvorbis, wave

from neaf.codec import Chapter, DecodeOptions, Marker, Picture, export, retag
from neaf.spec.source import Attachments, values_of
from neaf.spec.wav import riff_chunk, wav_header
from tests.clips import short_bitstream
from tests.forgery import repacked
from tests.media import edited, image, media_file, read, sound_file
from tests.signals import music

RATE = 16_000
AUDIO = music(0.25, RATE)
COVER, ARTISTS = image(size=150_000), ["First; Jr.", "Zweite Ä"]
CHAPTERS = Chapter(0, 0.1, "Öne"), Chapter(0.1, 0.25, "Two")
MARKERS = (
    Marker(1_000, label="hit", note="löud"),
    Marker(2_000, 3_499, "verse"),
    Marker(1_000, 2_999, loop="forward"),
    Marker(3_000, 3_999, loop="alternating", plays=3),
)


def fill_id3(file):
    file.tags.add(id3.TPE1(3, ARTISTS))
    file.tags.add(id3.APIC(3, "image/jpeg", 3, "", COVER))
    for each in CHAPTERS:
        times = {"start_time": int(each.start * 1000), "end_time": int(each.end * 1000)}
        file.tags.add(id3.CHAP(each.title[1:], **times, sub_frames=[id3.TIT2(3, each.title)]))


def fill_vorbis(file):
    picture = flac.Picture()
    picture.type, picture.mime, picture.data = 3, "image/jpeg", COVER
    file["artist"] = ARTISTS
    for number, each in enumerate(CHAPTERS):
        file[f"CHAPTER00{number}"] = f"00:00:{each.start:06.3f}"
        file[f"CHAPTER00{number}NAME"] = each.title
    if isinstance(file, flac.FLAC):
        file.add_picture(picture)
    else:
        file["metadata_block_picture"] = base64.b64encode(picture.write()).decode()


def fill_mp4(file):
    file.update({"©ART": ARTISTS, "covr": [mp4.MP4Cover(COVER)]})


def fill_asf(file):
    names = "image/jpeg\0\0".encode("utf-16-le")
    picture = asf.ASFByteArrayAttribute(struct.pack("<BI", 3, len(COVER)) + names + COVER)
    file.update({"Author": ARTISTS, "WM/Picture": [picture]})


def muxed(container, codec, has_chapters=False):
    chapters = [
        {"id": number, "start": int(each.start * 1000), "end": int(each.end * 1000)}
        | {"time_base": Fraction(1, 1000), "metadata": {"title": each.title}}
        for number, each in enumerate(CHAPTERS * has_chapters, 1)
    ]
    return media_file(AUDIO, RATE, container, codec, chapters=chapters)


TAGGED = {
    "mp3": lambda: edited(muxed("mp3", "libmp3lame"), mp3.MP3, fill_id3),
    "wav": lambda: edited(sound_file(AUDIO, RATE), wave.WAVE, fill_id3),
    "aiff": lambda: edited(sound_file(AUDIO, RATE, "AIFF"), aiff.AIFF, fill_id3),
    "flac": lambda: edited(sound_file(AUDIO, RATE, "FLAC"), flac.FLAC, fill_vorbis),
    "vorbis": lambda: edited(sound_file(AUDIO, RATE, "OGG"), oggvorbis.OggVorbis, fill_vorbis),
    "opus": lambda: edited(muxed("ogg", "libopus"), oggopus.OggOpus, fill_vorbis),
    "m4a": lambda: edited(muxed("ipod", "aac", True), mp4.MP4, fill_mp4),
    "wma": lambda: edited(muxed("asf", "wmav2"), asf.ASF, fill_asf),
}


@pytest.mark.parametrize("kind", TAGGED)
def test_cover_chapters_and_a_second_artist_are_read(kind):
    samples, source, warnings = read(TAGGED[kind]())
    assert {name: values_of(text) for name, text in source.tags.items()} == {"artist": (*ARTISTS,)}
    assert source.attachments.pictures == (Picture(COVER),)
    assert source.attachments.chapters == CHAPTERS * (kind != "wma")
    assert warnings == ()
    assert len(samples) / source.rate == 0.25 or kind == "wma"


def test_matroska_s_chapters_are_read():
    assert read(muxed("matroska", "flac", True))[1].attachments.chapters == CHAPTERS


def written(file_format, tags=None, attachments=None, **options):
    data = repacked(short_bitstream(), tags={}, attachments=attachments or Attachments())
    audio = export(retag(data, tags), DecodeOptions(format=file_format, **options))
    return b"".join(audio.blocks())


@pytest.mark.parametrize("file_format", ["wav", "flac", "ogg"])
def test_everything_is_written_back_where_other_programs_find_it(file_format):
    tags = {"artist": ARTISTS, "comment": "c", "DESCRIPTION": "d", "date": "spring", "mood": "m"}
    pictures = Picture(COVER), Picture(image(1), 4, "bäck"), Picture(image(2), 5)
    file = written(file_format, tags, Attachments(pictures, CHAPTERS))
    samples, source, warnings = read(file)
    assert (len(samples), warnings) == (len(AUDIO), ())
    assert source.tags == tags | {"artist": ";".join(ARTISTS)}
    assert {*source.attachments.pictures} == {*pictures}
    assert source.attachments.chapters == CHAPTERS
    theirs = mutagen.File(io.BytesIO(file))
    assert [*theirs["TPE1" if file_format == "wav" else "artist"]] == ARTISTS
    with av.open(io.BytesIO(file)) as container:
        assert [each["metadata"]["title"] for each in container.chapters()] == ["Öne", "Two"]
        assert len(container.streams.video) == len(pictures)


@pytest.mark.parametrize("file_format", ["flac", "ogg"])
def test_names_that_vorbis_comments_forbid_are_made_legal(file_format):
    tags = {"a=b": "1", "Künstler": "2", "曲~": "3", "": "4", "metadata_block_picture": "5"}
    assert read(written(file_format, tags))[1].tags == {
        **{"a_b": "1", "Kunstler": "2", "__": "3", "_": "4", "_metadata_block_picture": "5"}
    }


def test_the_richer_tag_set_wins_and_the_other_fills_in():
    def fill(file):
        file.tags.add(id3.TIT2(3, "Poor"))
        file.tags.add(id3.TCOM(3, "Only here"))

    file = io.BytesIO(edited(muxed("mp3", "libmp3lame"), mp3.MP3, fill))
    rich = mutagen.apev2.APEv2()
    rich.update({"Title": "Rich", "Artist": ARTISTS, "Year": "1999"})
    rich.save(file)
    assert read(file.getvalue())[1].tags == {
        **{"title": "Rich", "artist": ";".join(ARTISTS), "date": "1999", "composer": "Only here"}
    }


def test_a_wav_s_info_wins_over_a_poorer_id3_chunk():
    tags = {"title": "Rich", "album": "Here"}
    data = wav_header(RATE, 1, 50, "s16", tags=tags) + bytes(100)
    data = edited(data, wave.WAVE, lambda file: file.tags.add(id3.TIT2(3, "Poor")))
    assert read(data)[1].tags == tags


def test_a_damaged_tag_costs_a_warning_and_no_audio():
    footer = struct.pack("<8sIIII8x", b"APETAGEX", 2000, 72, 9, 0)
    samples, _, warnings = read(sound_file(AUDIO, RATE, "FLAC") + b"\xff" * 40 + footer)
    assert (len(samples), warnings) == (len(AUDIO), ("the file's APE tag could not be read",))


def test_a_picture_past_the_limit_is_left_out_with_a_warning():
    frame = id3.APIC(3, "image/jpeg", 4, "back", image(size=16_000_000))
    _, source, warnings = read(edited(TAGGED["mp3"](), mp3.MP3, lambda file: file.tags.add(frame)))
    assert source.attachments.pictures == (Picture(COVER),)
    assert warnings[0].startswith("1 of 2 pictures are left out")


def test_a_wav_s_marker_and_loop_are_read_and_written_byte_for_byte():
    cue = riff_chunk("cue ", struct.pack("<III4sIII", 1, 1, 1_000, b"data", 0, 0, 1_000))
    head = 0, 0, 62_500, 57, 2**30, 0, 0, 1, 0
    sampler = riff_chunk("smpl", struct.pack("<15I", *head, 2, 0, 1_000, 3_000, 0, 0))
    source = read(wav_header(RATE, 1, 4_000, "s16", chunks=cue + sampler) + bytes(8_000))[1]
    markers = Marker(1_000), Marker(1_000, 3_000, loop="forward")
    assert source.attachments == Attachments(markers=markers, root_note=57.25)
    assert cue + sampler in written("wav", attachments=source.attachments)


def test_an_aiff_s_markers_and_loop_are_read():
    marks = b"\0\2" + struct.pack(">HIB3s", 1, 100, 3, b"beg") + struct.pack(">HIBx", 2, 900, 0)
    instrument = struct.pack(">Bb4Bh6H", 48, 0, 0, 127, 1, 127, 0, 2, 1, 2, 0, 0, 0)
    body = sound_file(AUDIO, RATE, "AIFF")[8:]
    for name, chunk in (b"MARK", marks), (b"INST", instrument):
        body += name + len(chunk).to_bytes(4) + chunk
    markers = Marker(100, label="beg"), Marker(900), Marker(100, 899, loop="alternating")
    found = read(b"FORM" + len(body).to_bytes(4) + body)[1].attachments
    assert found == Attachments(markers=markers, root_note=48)


@pytest.mark.parametrize(
    ("options", "markers", "chapters"),
    [
        ({}, MARKERS, CHAPTERS),
        (
            {"rate": 48_000},
            [replace(m, start=3 * m.start, end=m.end and 3 * m.end + 2) for m in MARKERS],
            CHAPTERS,
        ),
        (
            {"rate": 8_000, "start": 0.05, "end": 0.2},
            [
                Marker(100, label="hit", note="löud"),
                Marker(600, 1_199, "verse"),
                Marker(100, 1_099, loop="forward"),
            ],
            [Chapter(0, 0.05, "Öne"), Chapter(0.05, 0.15, "Two")],
        ),
        ({"start": 0.225}, [], [Chapter(0, 0.025, "Two")]),
    ],
)
def test_markers_and_chapters_follow_the_rate_and_the_range(options, markers, chapters):
    file = written("wav", attachments=Attachments((), CHAPTERS, MARKERS), **options)
    found = read(file)[1].attachments
    assert (found.markers, found.chapters) == ((*markers,), (*chapters,))


def test_loop_tags_follow_too_and_a_loop_becomes_them():
    tags = {"LOOPSTART": "1000", "LOOPLENGTH": "2000"}
    moved = {"LOOPSTART": "400", "LOOPLENGTH": "4000"}
    assert read(written("ogg", tags, rate=32_000, start=0.05))[1].tags == moved
    assert read(written("ogg", tags, end=0.1))[1].tags == {}
    assert read(written("flac", attachments=Attachments(markers=MARKERS)))[1].tags == tags
    audio = export(retag(short_bitstream(), markers=MARKERS), DecodeOptions(format="flac"))
    assert audio.warnings == ["flac has no place for 3 of the markers"]
