"""The torch modules stand for the format's networks, and fitting them pays."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from neaf.codec import NeafError, encode
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.local_kan.encoder import examples
from neaf.codec.local_kan.encoder.modules import MagnitudeNetwork, module_for
from neaf.codec.local_kan.encoder.presets import PRESETS
from neaf.codec.local_kan.format import envelope_network
from neaf.codec.local_kan.format.chunk import read_chunk
from neaf.codec.local_kan.format.networks import BUILT_IN, built_in
from tests.codec.local_kan.test_encoder import DEVICES, encoded_chunk
from tests.golden.make_local_kan import buzz, drums
from tests.signals import music


def loaded(name):
    module = module_for(name)
    module.load(built_in()[name])
    return module


def predicted_bytes(name, rows):
    return loaded(name).bits(torch.from_numpy(rows)).item() * len(rows) / 8


def test_the_modules_predict_the_bytes_that_the_integer_networks_take():
    encoded, ends = encoded_chunk(drums(3, 16_000, 2), 16_000, "listening", 2.0**6), {}
    chunk, span = encoded.chunk, encoded.chunk.quantised.shape[1]

    def note(part, read):
        ends[part] = rc.bytes_coded(read.stream)

    read_chunk(encoded.payload, chunk.parameters, chunk.grid, 2, span, note)
    signs = examples.sign_examples(chunk)
    assert predicted_bytes("signs", signs) < 0.99 * len(signs) / 8
    values = predicted_bytes("perceptual magnitudes 2", examples.magnitude_examples(chunk))
    # Large values also have low bits, which no network predicts.
    share = (values + predicted_bytes("signs", signs)) / (ends["coefficients"] - ends["steps"])
    assert 0.9 < share < 1.005
    # These parts also hold the bandwidths.
    taken = ends["steps"] - ends["angles"] + ends["noise"] - ends["coefficients"]
    assert 0.7 < predicted_bytes("scale factors", examples.scale_factor_examples(chunk)) / taken < 1


def test_the_envelope_module_gives_the_decoders_gains():
    rows = encoded_chunk(drums(1, 16_000, 2), 16_000, "listening", 2.0**4).gain_fit.examples()
    inputs, scale = np.moveaxis(rows[..., :16], -1, 0).copy(), rows[..., 16]
    gains = envelope_network.predict(inputs, scale**2, built_in()["envelope"])
    outputs = loaded("envelope")(torch.from_numpy(rows)).detach().numpy()
    assert np.abs(gains).max() > 0.1
    assert np.allclose(envelope_network.OCTAVES * scale * outputs, gains, atol=1e-5)


@pytest.mark.parametrize("device", DEVICES)
def test_fitting_pays_for_itself_on_unusual_audio(device, monkeypatch):
    audio = np.tile(buzz(8000), 8) + np.random.default_rng(0).normal(0, 1e-4, 57_600)
    fitted, presets = encode(audio, 8000, snr=50, device=device), PRESETS["waveform"]
    monkeypatch.setitem(presets, "normal", replace(presets["normal"], network_steps=0))
    plain = encode(audio, 8000, snr=50, device=device)
    assert (fitted.report.weights, plain.report.weights) == ("fitted", "built-in")
    assert len(fitted) < 0.99 * len(plain)


def test_a_device_that_runs_out_of_memory_gets_smaller_batches(monkeypatch):
    bits = MagnitudeNetwork.bits

    def on_a_small_device(self, rows):
        if len(rows) > limit:
            raise torch.OutOfMemoryError
        return bits(self, rows)

    monkeypatch.setattr(MagnitudeNetwork, "bits", on_a_small_device)
    limit = 900
    assert encode(music(3, 8000), 8000, snr=30).report.snr >= 30
    limit = 0
    with pytest.raises(NeafError, match="too little free memory"):
        encode(music(3, 8000), 8000, snr=30)


@pytest.mark.parametrize("name", [name for names in BUILT_IN.values() for name in names])
def test_a_module_leaves_no_tensor_on_the_cpu(name):
    """The meta device refuses to mix with the CPU, as a GPU does."""
    module = module_for(name).to("meta")
    module.load(built_in()[name])
    shape, dtype = (
        ((5, 16, 30, 22), torch.float32) if name == "envelope" else ((5, 34), torch.uint8)
    )
    module.bits(torch.empty(shape, dtype=dtype, device="meta")).backward()
    assert module.first.weight.grad.is_meta
