import json
import os
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given
from hypothesis import strategies as st

from neaf.codec import BitstreamError, LimitError, decode, encode, inspect, open_field
from neaf.codec.audio.recording import Source
from neaf.codec.bitstream.container import Container, Fitted, file_bytes, pack, pack_emptying
from tests.clips import LONG_RATE, LONG_S, long_bitstream, short_bitstream
from tests.forgery import flipped, parts, with_fields
from tests.signals import music

VERSION, MODEL, RATE, CHANNELS, FRAMES, CHUNK_FRAMES, SAMPLE_FORMAT, LAYOUT, TAGS = range(9)


def test_the_safetensors_library_opens_a_bitstream_and_its_copy_still_decodes(tmp_path):
    path = tmp_path / "clip.safetensors"
    path.write_bytes(short_bitstream())
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert json.loads(metadata["neaf"])[:5] == [2, 0, 16_000, 1, 4_000]
    copy = safetensors.numpy.save(safetensors.numpy.load_file(path), metadata)
    assert np.array_equal(decode(copy).samples, decode(path).samples)


def test_a_short_clip_pays_under_150_bytes_for_its_container():
    data = encode(music(3, channels=2), 48_000, effort="fast")
    _, fitted = parts(data)
    assert len(data) - len(fitted.weights) - sum(map(len, fitted.chunks)) < 150


@given(st.binary(max_size=300), st.lists(st.sampled_from([0, 1, 200, 65_300]), min_size=1))
def test_what_is_packed_comes_back_and_its_size_is_foreseen(weights, sizes):
    fitted = Fitted(weights, 1000, [bytes([size % 251]) * size for size in sizes])
    source = Source(8_000, 2, 1000 * len(sizes) - 1)
    data = pack("neff-sine", source, fitted)
    assert parts(data)[1] == fitted
    assert (
        0 <= file_bytes("neff-sine", source, len(sizes), len(weights) + sum(sizes)) - len(data) < 5
    )


def test_every_flipped_bit_is_detected():
    data = short_bitstream()
    for position in range(len(data)):
        for bit in range(8):
            with pytest.raises(BitstreamError, match=r"damaged|truncated"):
                decode(flipped(data, position, bit))


def test_every_flipped_bit_of_an_index_is_detected():
    data = long_bitstream()
    for position in range(100, 250):
        for bit in range(8):
            with pytest.raises(BitstreamError, match="damaged"):
                inspect(flipped(data, position, bit))


def test_every_truncation_is_named():
    data = short_bitstream()
    for size in range(len(data)):
        with pytest.raises(BitstreamError, match="truncated"):
            decode(data[:size])


@pytest.mark.parametrize("reader", [decode, inspect, open_field])
def test_the_damaged_part_is_named(reader):
    data = long_bitstream()
    _, fitted = parts(data)
    weights_end = len(data) - sum(map(len, fitted.chunks))
    for position, part in [
        (40, "header"),
        (weights_end - 1, "weights"),
        (weights_end + len(fitted.chunks[0]), r"chunk 1 \(\d+\.\d+ to \d+\.\d+ s\)"),
    ]:
        with pytest.raises(BitstreamError, match=part):
            reader(flipped(data, position))
    with pytest.raises(BitstreamError, match="3 stray bytes"):
        reader(data + b"end")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (safetensors.numpy.save({"weight": np.ones(3)}), "safetensors file, but not a neaf"),
        (safetensors.numpy.save({"d": np.ones(3, "u1")}, {"a": "b"}), "but not a neaf"),
        (b"RIFF$\0\0\0WAVEfmt " + bytes(50), "not a neaf bitstream, nor any"),
        (b"\xff" * 8 + b"{" * 100, "not a neaf bitstream, nor any"),
    ],
)
def test_a_foreign_file_is_called_foreign(data, message):
    with pytest.raises(BitstreamError, match=message):
        decode(data)


def test_a_newer_version_is_called_newer():
    with pytest.raises(BitstreamError, match=r"version 3, from a newer neaf.*upgrade it$"):
        decode(with_fields(short_bitstream(), {VERSION: 3}))


def test_an_unknown_model_is_called_newer():
    with pytest.raises(BitstreamError, match="model number 3, from a newer neaf"):
        decode(with_fields(short_bitstream(), {MODEL: 3}))


@pytest.mark.parametrize(
    "changes",
    [
        {RATE: 768_001},
        {RATE: 0},
        {CHANNELS: 9},
        {FRAMES: 10**15},
        {RATE: 768_000, CHANNELS: 8, FRAMES: 2**31},
        {CHUNK_FRAMES: 2**40},
    ],
)
def test_a_claim_past_a_limit_is_refused(changes):
    with pytest.raises(LimitError, match="limit"):
        decode(with_fields(short_bitstream(), changes))


def test_an_encoders_chunks_are_never_held_twice():
    source = Source(8_000, 1, 200_000)
    tracemalloc.start()
    try:
        fitted = Fitted(b"w", 1000, [bytes([n]) * 20_000 for n in range(200)])
        data = pack_emptying("neff-sine", source, fitted)
        container, peak = Container(data), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert container.payload(199) == bytes([199]) * 20_000
    assert peak < 1.3 * len(data)


def test_the_forger_changes_only_what_it_is_asked_to():
    assert with_fields(short_bitstream(), {}) == short_bitstream()


@pytest.mark.parametrize("place", range(9))
@pytest.mark.parametrize("value", [None, -1, 1.5, True, [], {"a": 1}])
def test_a_field_of_the_wrong_kind_is_refused(place, value):
    with pytest.raises((BitstreamError, LimitError)):
        decode(with_fields(short_bitstream(), {place: value}))


CAPPED_DECODE = """
import resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2**29, 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
from neaf.codec import NeafError, decode
for path in sys.argv[1:]:
    try:
        decode(path, rate=768_000)
    except NeafError as error:
        print(error)
"""


def test_small_files_that_claim_much_are_refused_under_caps_on_memory_and_time(tmp_path):
    header, fitted = parts(short_bitstream())

    def hollow(seconds):
        source = replace(header.source, frames=seconds * header.source.rate)
        count = -(-source.frames // fitted.chunk_frames)
        return pack(header.model, source, replace(fitted, chunks=[b""] * count))

    claims = {
        "more chunks": with_fields(short_bitstream(), {FRAMES: 10**8, CHUNK_FRAMES: 1}),
        "12 hours": hollow(13 * 3600),
        "a lower rate": hollow(11 * 3600),
        "past the limit": hollow(3600),
        "not fit in memory": hollow(600),
    }
    for name, data in claims.items():
        (tmp_path / name).write_bytes(data)
    command = [sys.executable, "-c", CAPPED_DECODE, *claims]
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    lines = subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()
    for name, line in zip(claims, lines, strict=True):
        assert name in line


def assert_salvaged(data, rate, lost_chunks):
    whole, salvaged = decode(long_bitstream(), rate=rate), decode(data, rate=rate, salvage=True)
    chunk_s = parts(long_bitstream())[1].chunk_frames / LONG_RATE
    expected = [(first * chunk_s, min((last + 1) * chunk_s, LONG_S)) for first, last in lost_chunks]
    assert np.allclose(salvaged.gaps, expected, atol=0.3)
    times = np.arange(len(whole.samples)) / rate
    intact = np.ones(len(times), bool)
    for start, end in salvaged.gaps:
        assert not salvaged.samples[(start + 0.01 < times) & (times < end - 0.01)].any()
        intact &= (times < start) | (end <= times)
    tolerance = 0 if rate == LONG_RATE else 1e-3
    assert np.abs(salvaged.samples - whole.samples)[intact].max() <= tolerance


@pytest.mark.parametrize("rate", [LONG_RATE, 11_025])
def test_salvage_keeps_the_intact_chunks_and_lists_the_gaps(rate):
    data = long_bitstream()
    chunks = parts(data)[1].chunks
    last = len(chunks) - 1
    hurt = flipped(data, data.index(chunks[1]))
    assert_salvaged(hurt, rate, [(1, 1)])
    assert_salvaged(hurt[:-1], rate, [(1, 1), (last, last)])
    assert_salvaged(data[: data.index(chunks[2]) + 9], rate, [(2, last)])


def test_salvage_survives_a_zeroed_index_entry():
    data = long_bitstream()
    _, fitted = parts(data)
    index_end = len(data) - len(fitted.weights) - sum(map(len, fitted.chunks))
    hurt = data[: index_end - 6] + bytes(6) + data[index_end:]
    assert_salvaged(hurt, LONG_RATE, [(len(fitted.chunks) - 2, len(fitted.chunks) - 1)])


def test_salvage_of_a_sound_file_has_no_gaps_and_of_a_stump_is_refused():
    data = short_bitstream()
    assert decode(data + b"junk", salvage=True).gaps == ()
    with pytest.raises(BitstreamError, match="nothing can be salvaged"):
        decode(data[: 8 + data[0] + 9], salvage=True)


def test_a_range_reads_only_the_chunks_it_needs():
    data = long_bitstream()
    hurt = flipped(data, len(data) - 1)
    assert np.array_equal(decode(hurt, end=1).samples, decode(data, end=1).samples)
    with pytest.raises(BitstreamError, match="chunk"):
        decode(hurt, start=LONG_S - 0.1)
