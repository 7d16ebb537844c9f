"""The SDK and a real server give the library's bytes and errors, so its guarantees carry over."""

import io

import numpy as np
import pytest

from neaf.codec import (
    DecodeOptions,
    EncodeOptions,
    NeafError,
    decode,
    encode,
    encode_recording,
    export,
    open_audio,
)
from tests.clips import long_bitstream, short_bitstream
from tests.forgery import flipped, with_fields
from tests.media import media_file, sound_file
from tests.signals import music

RATE = 16_000
AUDIO = music(0.5, RATE, 2)


def outcome(work):
    try:
        return work()
    except NeafError as error:
        return type(error), str(error)


def encode_file(file):
    with open_audio(io.BytesIO(file)) as recording:
        return encode_recording(recording, EncodeOptions(), device="cpu")


def assert_same_encode(remote, local):
    if isinstance(local, tuple):
        assert remote == local
        return
    assert remote.report.warnings == local.report.warnings
    assert remote.report.snr == pytest.approx(local.report.snr, abs=0.1)
    assert remote[:60] == local[:60]
    assert decode(remote).samples.shape == decode(local).samples.shape


@pytest.mark.parametrize(
    "file",
    [
        sound_file(AUDIO, RATE, "WAV", "PCM_24", endian="BIG"),
        sound_file(AUDIO * 1e6, RATE, "WAV", "FLOAT"),
        sound_file(AUDIO, RATE, "FLAC")[:-900],
        media_file(AUDIO, RATE, "mp4", "aac", video=True, tags={"title": "Füür"}),
        media_file(AUDIO, RATE, "webm", "libopus"),
        sound_file(np.array([0, np.inf]), RATE, "WAV", "FLOAT"),
        sound_file(np.zeros((9, 9)), RATE),
        b"#EXTM3U\nother.wav\n",
    ],
    ids=["rifx", "loud", "cut", "video", "webm", "infinite", "nine channels", "playlist"],
)
def test_a_file_fares_as_in_the_library(client, file):
    assert_same_encode(outcome(lambda: client.encode(file)), outcome(lambda: encode_file(file)))


@pytest.mark.parametrize(
    "array",
    [AUDIO[:1], AUDIO * 1e-20, 0 * AUDIO, AUDIO.T, np.array([0, 0, np.nan]), np.array([1, 2])],
    ids=["one frame", "quiet", "silent", "transposed", "nan", "int64"],
)
def test_an_array_fares_as_in_the_library(client, array):
    remote = outcome(lambda: client.encode(array, rate=RATE))
    assert_same_encode(remote, outcome(lambda: encode(array, RATE, device="cpu")))


@pytest.mark.parametrize(
    ("change", "options"),
    [
        (lambda data: data, {"format": "ogg", "rate": 11_025}),
        (lambda data: data, {"format": "flac", "start": 0.1}),
        (lambda data: data, {"format": "ogg", "rate": 768_000}),
        (lambda data: data[:-1], {}),
        (lambda data: data[:-1], {"salvage": True}),
        (lambda data: flipped(data, 50), {}),
        (lambda data: with_fields(data, {0: 2}), {}),
        (lambda data: with_fields(data, {4: 10**12}), {}),
    ],
)
@pytest.mark.parametrize("bitstream", [short_bitstream, long_bitstream])
def test_a_decode_fares_as_in_the_library(client, bitstream, change, options):
    data = change(bitstream())
    local = outcome(lambda: b"".join(export(data, DecodeOptions(**options)).blocks()))
    assert outcome(lambda: client.decode(data, **options)) == local
