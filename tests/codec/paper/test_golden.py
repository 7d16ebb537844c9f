"""Stored bitstreams of `fourier-kan` and `neff-sine` decode as they always have."""

import numpy as np
import pytest

from neaf.codec import decode
from neaf.codec.bitstream.container import Container
from tests import plain_networks
from tests.golden.make_networks import FOLDERS, VECTORS, symbols_of

TOLERANCE = 1e-4

pytestmark = pytest.mark.parametrize(
    "name", [f"{version}/{name}" for version, names in VECTORS.items() for name in names]
)


def vector(name):
    version, name = name.split("/")
    with np.load(FOLDERS[int(version)] / "expected.npz") as expected:
        data = (FOLDERS[int(version)] / f"{name}.safetensors").read_bytes()
        assert Container(data).header.version == int(version)
        return data, expected[f"{name}.symbols"], expected[f"{name}.audio"]


def test_the_symbols_are_exact(name):
    data, symbols, _ = vector(name)
    np.testing.assert_array_equal(symbols_of(data), symbols)


def test_the_audio_is_within_the_tolerance(name):
    data, _, audio = vector(name)
    assert np.abs(audio).max() > 1000 * TOLERANCE
    np.testing.assert_allclose(decode(data).samples, audio, rtol=0, atol=TOLERANCE)


def test_a_decoder_written_from_the_manual_agrees(name):
    data, _, audio = vector(name)
    container = Container(data)
    header, source = container.header, container.header.source
    payloads = [container.payload(index) for index in range(header.chunk_count)]
    decoded = plain_networks.decode(
        header.model,
        source.frames,
        source.channels,
        header.chunk_frames,
        container.weights,
        payloads,
    )
    np.testing.assert_allclose(decoded, audio, rtol=0, atol=TOLERANCE)
