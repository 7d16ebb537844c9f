"""player/neaf.js in Node, against the golden vectors and the Python decoder."""

import base64
import random

import numpy as np
import safetensors.numpy

from neaf.bench.player import gzipped_size
from neaf.codec import NeafError, Picture, decode, encode, retag
from tests.forgery import flipped, forged, with_fields
from tests.golden.make_local_kan import FOLDERS, drums, vector
from tests.player.javascript import assert_golden, audio_of, golden_requests, in_node, request
from tests.signals import snr_db


def test_every_golden_bitstream_gives_its_symbols_and_its_audio():
    assert_golden(in_node(golden_requests()))


def test_it_agrees_with_python_on_what_the_encoder_writes_today():
    audio = drums(0.9, 48_000, 3)
    audio[9000:25_000] = 0
    files = [encode(audio, 48_000, quality=q, chunk_s=0.4, effort="fast") for q in (0, 6, 10)]
    for data, answer in zip(files, in_node([request(data) for data in files]), strict=True):
        assert snr_db(decode(data).samples, audio_of(answer)) > 90


def test_a_range_is_that_part_of_the_whole_with_silence_outside():
    ranges = [[], [8000, 900], [-5, 300], [4000, 100], [4095, 2], [20, 0]]
    [answer] = in_node([request(vector(2, "short-chunks"), ranges=ranges)])
    padded = np.pad(audio_of(answer), [(100, 100), (0, 0)])
    for read, (start, count) in enumerate(ranges[1:], 1):
        assert np.array_equal(audio_of(answer, read), padded[100 + start :][:count])


def test_version_1_with_new_tags_and_a_cover_keeps_its_audio():
    old, cover = vector(1, "stereo"), b"\x89PNG\r\n\x1a\n front"
    tags = {
        "artist": ["A", "B"],
        "10": '"\n\x01',
        "9": "é",
        "__proto__": "x",
        "😀": "1",
        "\uffee": "2",
    }
    pictures = [Picture(cover[:9], 4), Picture(cover, 3)]
    data = retag(old, tags=tags, pictures=pictures)
    sound, spoilt = in_node([request(data), request(flipped(data, -1))])
    assert (sound["info"]["tags"], base64.b64decode(sound["cover"])) == (tags, cover)
    assert spoilt["cover"] is None
    assert snr_db(decode(old).samples, audio_of(spoilt)) > 90


def test_every_cut_and_every_flipped_byte_is_refused():
    data = vector(2, "lowest-rate")
    spoilt = [data[:at] for at in range(0, len(data), 3)]
    spoilt += [flipped(data, at, at % 8) for at in range(len(data))]
    for answer in in_node([request(each) for each in spoilt]):
        assert answer["error"].startswith("BitstreamError: ")


def test_errors_name_their_cause():
    data = vector(2, "short-chunks")
    causes = {
        b"": "is empty",
        b"RIFF" + bytes(range(99)): "no neaf bitstream",
        safetensors.numpy.save({"x": np.zeros(9)}): "a safetensors file, but no",
        flipped(data, 40): "header is damaged",
        data[:-1]: "cut short in chunk 2, at 1.0 s",
        with_fields(data, {0: 3}): "needs a newer player",
        with_fields(data, {3: 9}): "not valid",
        with_fields(data, {7: ""}): "not valid",
        with_fields(data, {4: 8000 * 3600 * 12}): "more chunks than",
        with_fields(data, {5: 2**24}): "chunk length",
        (FOLDERS[1].parent / "networks/neff-sine.safetensors").read_bytes(): "model is neff-sine",
    }
    for cause, answer in zip(causes.values(), in_node([*map(request, causes)]), strict=True):
        assert cause in answer["error"]


def test_a_forgery_is_refused_or_decoded_just_as_python_does():
    originals = (
        vector(1, "stereo"),
        vector(2, "five-channels"),
        vector(2, "joins"),
        vector(2, "fast"),
    )
    files = [forged(data, random.Random(seed))[0] for data in originals for seed in range(15)]
    decoded = 0
    for data, answer in zip(files, in_node([*map(request, files)]), strict=True):
        try:
            expected = decode(data).samples
        except NeafError:
            assert answer["error"].startswith("BitstreamError: ")
            continue
        decoded += 1
        assert np.isfinite(audio_of(answer)).all()
        if 1e-30 < np.abs(expected).max() < 1e15:
            assert snr_db(expected, audio_of(answer)) > 60
    assert 10 < decoded < len(files)


def test_salvage_silences_what_python_silences():
    data = flipped(vector(2, "short-chunks"), -400)
    [answer], expected = in_node([request(data, salvage=True)]), decode(data, salvage=True)
    gaps = [(gap["start"], gap["end"]) for gap in answer["gaps"]]
    np.testing.assert_allclose(gaps, expected.gaps, atol=1e-6)
    assert snr_db(expected.samples, audio_of(answer)) > 40  # the fades differ in shape


def test_the_player_is_under_60_kb():
    assert gzipped_size() < 60_000
