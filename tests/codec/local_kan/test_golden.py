"""These files of `local-kan` must decode in every release."""

import hashlib
from importlib.resources import files

import numpy as np
import pytest

from neaf.codec import decode
from neaf.codec.local_kan.format.entropy_model import ZERO_SHARES
from tests.forgery import parts
from tests.golden.make_local_kan import FOLDERS, VECTORS, chunks_of, symbols_of, vector
from tests.signals import snr_db


def assert_as_expected(version, name, symbols, audio):
    with np.load(FOLDERS[version] / "expected.npz") as expected:
        assert np.array_equal(symbols, expected[f"{name}.symbols"])
        assert snr_db(expected[f"{name}.audio"], audio) > 90


@pytest.mark.parametrize(("version", "name"), [(v, name) for v in VECTORS for name in VECTORS[v]])
def test_a_golden_bitstream_gives_its_symbols_and_its_audio(version, name):
    data = vector(version, name)
    assert_as_expected(version, name, symbols_of(data), decode(data).samples)


def test_the_golden_bitstreams_use_every_tool_of_version_1():
    chunks = [chunk for name in VECTORS[1] for chunk in chunks_of(vector(1, name))]
    assert {chunk.parameters.trellis for chunk in chunks} == set(range(7))
    assert {chunk.parameters.perceptual for chunk in chunks if chunk.parameters.updates} == {0, 1}
    assert np.any([chunk.side.hints.any(axis=(0, 1)) for chunk in chunks], axis=0).all()
    assert any(np.diff(chunk.angles, axis=0).any() for chunk in chunks)
    assert any(chunk.noise.any() and chunk.quantum and chunk.channels > 2 for chunk in chunks)
    assert any(chunk.partition.overlap[0] for chunk in chunks)
    assert max(np.abs(chunk.quantised).max() for chunk in chunks) > 2**16
    assert b"" in parts(vector(1, "joins"))[1].chunks


def test_the_golden_bitstreams_use_every_tool_of_version_2():
    chunks = [chunk for name in VECTORS[2] for chunk in chunks_of(vector(2, name))]
    new = [chunk for chunk in chunks if chunk.parameters.has_new_tools]
    assert {(chunk.predicted, chunk.quantum > 0) for chunk in new} >= {(1, 1), (0, 1), (0, 0)}
    assert {chunk.channels for chunk in new if chunk.predicted} >= {1, 2, 5}
    assert any(chunk.predicted and "envelope" in chunk.parameters.updates for chunk in new)
    assert any(chunk.predicted and chunk.partition.overlap[0] for chunk in new)
    assert any(chunk.parameters.fraction for chunk in new)
    assert any(np.abs(values).max() > 8 for chunk in new for _, values in chunk.corrections)
    assert any(chunk.partition.overlap[0] for chunk in chunks if chunk not in new)
    assert b"" in parts(vector(2, "joins"))[1].chunks


def test_the_built_in_weights_are_those_of_version_1():
    stored = files("neaf.codec.local_kan.format").joinpath("weights-1.bin").read_bytes()
    digest = "d8adf65bd3293e6d7f9259ac662755362d215b4ddbe113a5c0d4cfedb217ba36"
    assert hashlib.sha256(stored).hexdigest() == digest


def test_no_entry_of_the_integer_tables_is_near_a_tie():
    cosines = 4096 * np.cos(2 * np.pi * np.arange(256) / 256)
    shares = 65536 / (1 + 2 ** ((np.arange(512) - 255.5) / 16))
    assert np.abs(np.concatenate([cosines, shares]) % 1 - 0.5).min() > 1e-5
    assert np.array_equal(ZERO_SHARES, np.rint(shares).clip(1, 65535))
