import io
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy

from neaf.codec import (
    BitstreamError,
    Chapter,
    DecodeOptions,
    EncodeOptions,
    LimitError,
    Marker,
    OptionError,
    Picture,
    decode,
    encode_recording,
    export,
    inspect,
    open_audio,
    open_field,
    retag,
)
from tests.clips import short_bitstream
from tests.forgery import flipped, parts
from tests.media import image, read

GOLDEN = Path(__file__).parents[2] / "golden"
ATTACHED = {
    "pictures": [Picture(image(0, 40)), Picture(image(1, 40), 4, "bäck")],
    "chapters": [Chapter(0, 0.125, "One")],
    "markers": [Marker(5, 900, loop="forward")],
}


def attached():
    return retag(short_bitstream(), {"artist": ["A", "B"]}, **ATTACHED)


def wav(data, **options):
    return b"".join(export(data, DecodeOptions(**options)).blocks())


def test_inspect_gives_it_all_back_and_describes_it_in_json():
    info = inspect(attached())
    assert {name: getattr(info, name) for name in ATTACHED} == ATTACHED
    assert info.pictures[1].data == image(1, 40)
    assert (info.tags["artist"], info.tag_values["artist"]) == ("A;B", ["A", "B"])
    assert json.loads(json.dumps(asdict(info)))["pictures"][0]["media_type"] == "image/jpeg"


def test_a_picture_costs_its_own_size_and_no_quality():
    def encoded(data):
        with open_audio(io.BytesIO(wav(data))) as recording:
            return encode_recording(recording, EncodeOptions(bitrate=16, effort="fast"))

    bare, covered = encoded(short_bitstream()), encoded(retag(short_bitstream(), cover=image()))
    assert parts(bare)[1] == parts(covered)[1]
    assert 0 < len(covered) - len(bare) - len(image()) < 200
    assert retag(covered, pictures=[]) == bare


def test_the_safetensors_library_opens_it_and_its_copy_is_whole():
    data = attached()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    copy = safetensors.numpy.save(safetensors.numpy.load(data), header["__metadata__"])
    assert wav(copy) == wav(data)


@pytest.mark.parametrize("name", ["local-kan/stereo", "networks/fourier-kan"])
def test_version_1_audio_stays_whole_and_in_its_own_syntax(name):
    old = (GOLDEN / f"{name}.safetensors").read_bytes()
    new = retag(old, {"artist": ["A", "B"]}, **ATTACHED)
    assert (inspect(new).version, parts(new)[0].version) == (2, 1)
    assert np.array_equal(decode(new).samples, decode(old).samples)
    assert inspect(retag(old, {"title": "plain"})).version == 1
    assert retag(new, inspect(old).tags, clear=True) == old


def test_damage_to_attachments_is_always_detected_and_never_costs_audio():
    data, whole = attached(), decode(short_bitstream()).samples
    for position in range(len(data) - parts(data)[0].attachment_bytes, len(data)):
        for hurt in flipped(data, position, position % 8), data[:position]:
            with pytest.raises(BitstreamError, match=r"damaged|truncated"):
                export(hurt, DecodeOptions())
            assert "is left out" in export(hurt, DecodeOptions(salvage=True)).warnings[0]
    hurt = flipped(data, len(data) - 1)
    assert np.array_equal(decode(hurt).samples, whole)
    samples, source, _ = read(wav(hurt, salvage=True))
    assert np.array_equal(samples, whole)
    assert source.attachments.pictures == (ATTACHED["pictures"][0],)
    with pytest.raises(BitstreamError, match="picture 2 is damaged"):
        retag(hurt, {"title": "would drop the picture unseen"})
    assert inspect(retag(hurt, pictures=[])).chapters == ATTACHED["chapters"]


@pytest.mark.parametrize(
    ("changes", "error"),
    [
        ({"tags": {"track": 1}}, OptionError),
        ({"tags": {"lyrics": "la" * 40_000}}, LimitError),
        ({"cover": b"no image"}, OptionError),
        ({"cover": image(size=16_000_000)}, LimitError),
        ({"pictures": [b"bytes"]}, OptionError),
        ({"chapters": [Chapter(2, 1)]}, OptionError),
        ({"chapters": [Chapter(0, float("nan"))]}, OptionError),
        ({"markers": [Marker(0, loop="forward")]}, OptionError),
        ({"markers": [Marker(0)] * 10_001}, LimitError),
    ],
)
def test_an_impossible_change_is_refused(changes, error):
    with pytest.raises(error):
        retag(short_bitstream(), **changes)


def test_every_reader_takes_a_binary_file_from_where_it_stands(tmp_path):
    data, path = attached(), tmp_path / "two"
    path.write_bytes(b"junk" + data)
    readers = [lambda given: decode(given).samples, lambda given: open_field(given)([0.1])]
    for reader in *readers, inspect, wav, retag:
        with path.open("rb") as file:
            file.seek(4)
            assert np.array_equal(reader(file), reader(data))
    with path.open() as text, pytest.raises(OptionError, match="binary file"):
        decode(text)
