"""Version 1 of `local-kan` is frozen: these files must decode in every release."""

import hashlib

import numpy as np
import pytest

from neaf.codec import decode
from neaf.codec.local_kan.format import network
from tests import plain_local_kan, plain_synthesis
from tests.forgery import parts
from tests.golden.make_local_kan import EXPECTED, FOLDER, VECTORS, chunks_of, symbols_of
from tests.signals import snr_db


def vector(name):
    return (FOLDER / f"{name}.safetensors").read_bytes()


def by_codec(data):
    return symbols_of(data), decode(data).samples


def by_plain_decoder(data):
    header, fitted = parts(data)
    rate, channels, frames = header.source.rate, header.source.channels, header.source.frames
    return plain_synthesis.decode(rate, channels, frames, fitted.weights, fitted.chunks)


@pytest.mark.parametrize("decoder", [by_codec, by_plain_decoder])
@pytest.mark.parametrize("name", VECTORS)
def test_a_golden_bitstream_gives_its_symbols_and_its_audio(name, decoder):
    symbols, audio = decoder(vector(name))
    with np.load(EXPECTED) as expected:
        assert np.array_equal(symbols, expected[f"{name}.symbols"])
        assert snr_db(expected[f"{name}.audio"], audio) > 90


def test_the_golden_bitstreams_use_every_coding_tool():
    chunks = [chunk for name in VECTORS for chunk in chunks_of(vector(name))]
    assert {chunk.parameters.trellis for chunk in chunks} == set(range(7))
    assert {chunk.parameters.perceptual for chunk in chunks if chunk.parameters.weight_step} == {
        0,
        1,
    }
    assert np.any([chunk.side.hints.any(axis=(0, 1)) for chunk in chunks], axis=0).all()
    assert any(np.diff(chunk.angles, axis=0).any() for chunk in chunks)
    assert any(chunk.noise.any() and chunk.quantum and chunk.channels > 2 for chunk in chunks)
    assert any(chunk.partition.overlap[0] for chunk in chunks)
    assert max(np.abs(chunk.quantised).max() for chunk in chunks) > 2**16
    assert b"" in parts(vector("joins"))[1].chunks


def test_the_built_in_weights_are_those_of_version_1():
    digest = hashlib.sha256(plain_local_kan.BUILT_IN.read_bytes()).hexdigest()
    assert digest == "d8adf65bd3293e6d7f9259ac662755362d215b4ddbe113a5c0d4cfedb217ba36"


def test_no_entry_of_the_integer_tables_is_near_a_tie():
    cosines = 4096 * np.cos(2 * np.pi * np.arange(256) / 256)
    shares = 65536 / (1 + 2 ** ((np.arange(512) - 255.5) / 16))
    assert np.abs(np.concatenate([cosines, shares]) % 1 - 0.5).min() > 1e-5
    assert np.array_equal(network.ZERO_SHARES, np.rint(shares).clip(1, 65535))
