"""The parts of `local-kan` that must agree with each other, and what its tools must achieve."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neaf.codec import NeafError, decode, encode, open_field
from neaf.codec.audio.arrays import array_recording
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.encoder import encode_recording
from neaf.codec.local_kan.encoder import network_fit, pipeline, refinement
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.differentiable import DifferentiableSynthesis
from neaf.codec.local_kan.encoder.examples import magnitude_examples, sign_examples
from neaf.codec.local_kan.encoder.presets import PRESETS, TUNINGS, Config
from neaf.codec.local_kan.encoder.quantise import encode_chunk, hints_for
from neaf.codec.local_kan.format import gains, network
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.chunk import Chunk, read_chunk
from neaf.codec.local_kan.format.grid import LENGTHS, OVERLAPS, Grid, Partition
from neaf.codec.local_kan.format.parameters import Parameters
from neaf.spec.options import EncodeOptions
from tests.forgery import parts
from tests.golden.make_local_kan import buzz, chunks_of, drums
from tests.signals import music, snr_db, tone

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@st.composite
def any_partition(draw, unit=4):
    lengths = draw(st.lists(st.sampled_from(LENGTHS.tolist()), min_size=1, max_size=8))
    overlap = [0]
    for before, after in zip([256, *lengths], [*lengths, 256], strict=True):
        room = min(2 * before - overlap[-1], 2 * after)
        overlap.append(draw(st.sampled_from(OVERLAPS[room >= OVERLAPS].tolist())))
    return Partition(np.cumsum([0, *lengths]) * unit, np.array(overlap[1:]) * unit // 2)


@given(any_partition(), st.integers(0, 8))
def test_the_layer_is_orthonormal_and_its_field_passes_through_its_samples(partition, steepness):
    basis = Basis(Grid(1000), steepness)
    coefficients = np.random.default_rng(0).standard_normal((2, partition.bounds[-1]), "f4")
    extended = basis.unfold_joins(basis.synthesise(coefficients.copy(), partition), partition)
    assert np.sum(extended**2) == pytest.approx(np.sum(coefficients**2), 1e-4)
    assert (
        snr_db(coefficients, basis.analyse(basis.fold_joins(extended, partition), partition)) > 110
    )
    times = np.arange(extended.shape[1], dtype="f8") - basis.grid.overlap_frames
    assert snr_db(extended.T, basis.evaluate(coefficients, partition, times)) > 90


def analysed(audio, rate, tune, lmbda):
    parameters = Parameters(0, tune == "listening", 4, 2)
    config = Config(parameters, PRESETS["normal"], TUNINGS[tune])
    analysis = Analyser(array_recording(audio, rate, None), config).analyse(0, lmbda, lmbda)
    return replace(analysis, hints=hints_for(analysis, config, lmbda)), config


@given(
    st.sampled_from([100, 8000, 44_100]),
    st.integers(1, 3),
    st.sampled_from([*TUNINGS]),
    st.integers(0, 40),
)
def test_a_reader_gets_what_the_writer_chose(rate, channels, tune, octaves):
    analysis, config = analysed(drums(3000 / rate, rate, channels), rate, tune, 2.0**octaves)
    written = encode_chunk(analysis, config, 2.0**octaves)
    payload, span = rc.finish(written.stream), written.quantised.shape[1]
    read = read_chunk(payload, config.parameters, written.grid, channels, span)
    assert np.array_equal(read.quantised, written.quantised)
    assert np.array_equal(read.signal(read.carrier(0)), written.signal(written.carrier(0)))


def test_the_float_networks_predict_the_bytes_that_the_integer_ones_take():
    analysis, config = analysed(music(3, 16_000, 2), 16_000, "waveform", 2.0**13)
    chunk, parameters = encode_chunk(analysis, config, 2.0**13), config.parameters
    alone = Chunk(rc.writer(10**6), parameters, chunk.grid, 2)
    alone.partition, alone.side = chunk.partition, chunk.side
    alone.code_coefficients(chunk.quantised)
    magnitudes, signs = (torch.from_numpy(of(chunk)) for of in (magnitude_examples, sign_examples))
    model = network_fit.Network(torch.Generator())
    model.load(parameters.weights)
    bits = model.magnitude_bits(magnitudes).item() * len(magnitudes)
    model.load(network.built_in_weights(network.SIGN_NETWORK))
    sign_bits = model.sign_bits(signs).item()
    assert sign_bits < 0.95
    # Large indices also have low bits, which no network_fit predicts.
    assert 0.85 < (bits + sign_bits * len(signs)) / 8 / len(rc.finish(alone.stream)) < 1.005


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_differentiable_synthesis_sounds_like_the_decoder(device, channels):
    data = encode(drums(8.5, 8000, channels), 8000, bitrate=10 * channels, effort="fast")
    chunks = chunks_of(data)
    carriers = [chunk.carrier(index) for index, chunk in enumerate(chunks)]
    coefficients = np.hstack(
        [chunk.coefficients(c) for chunk, c in zip(chunks, carriers, strict=True)]
    )
    octaves = [
        gains.octaves_of(c.wavelets, c.quantum)[:, : c.partition.bounds[-1] // 64] for c in chunks
    ]
    synthesis = DifferentiableSynthesis(chunks, device)
    signal = synthesis.synthesise(torch.from_numpy(coefficients).to(device))
    heard = synthesis.apply_gains(signal, torch.from_numpy(np.hstack(octaves)).to(device)).cpu()
    expected = np.hstack([chunk.signal(c) for chunk, c in zip(chunks, carriers, strict=True)])
    assert len(chunks) == 2
    assert snr_db(expected, heard.numpy()) > 90


def test_more_effort_gives_a_better_waveform():
    audio = music(3, 16_000)
    fast, normal, best = (
        encode(audio, 16_000, bitrate=12, tune="waveform", effort=each).report.snr
        for each in PRESETS
    )
    assert fast + 0.1 < normal < best - 0.05


@pytest.mark.parametrize("tune", TUNINGS)
def test_blocks_are_short_at_a_click_and_long_in_a_steady_tone(tune):
    audio = tone(2, 48_000, level=0.1)
    audio[48_000:48_050] += 0.8 * np.random.default_rng(0).uniform(-1, 1, 50).astype("f4")
    [chunk] = chunks_of(encode(audio, 48_000, bitrate=16, tune=tune))
    at_click, in_tone = np.searchsorted(chunk.partition.bounds, [48_025, 24_000]) - 1
    assert chunk.partition.lengths[at_click] <= 1024
    assert chunk.partition.lengths[in_tone] >= 4096


def test_the_best_effort_follows_the_envelope_of_clicks_no_worse():
    decay = np.exp(-(np.arange(32_000) % 2003) / 13) + 0.003
    audio = (0.3 * np.random.default_rng(0).normal(size=32_000) * decay).astype("f4")[:, None]
    normal, best = (
        envelope_error_db(audio, decode(encode(audio, 16_000, bitrate=12, effort=each)).samples)
        for each in ("normal", "best")
    )
    assert best < 1.05 * normal


def envelope_error_db(audio, decoded):
    """Of the power above 2 kHz, in frames of 8 ms."""
    spectra = (
        np.fft.rfft(each[:, 0].reshape(-1, 128) * np.hanning(128))[:, 16:]
        for each in (audio, decoded)
    )
    before, after = (10 * np.log10(np.sum(np.abs(each) ** 2, axis=1)) for each in spectra)
    return np.sqrt(np.mean((before - after) ** 2))


def test_the_gain_field_follows_the_envelope_of_noise(monkeypatch):
    random = np.random.default_rng(0)
    audio = random.normal(0, 0.05, (48_000, 1)) * np.exp(random.normal(0, 0.5, (375, 1))).repeat(
        128, 0
    )
    perceptual = envelope_error_db(audio, decode(encode(audio, 16_000, bitrate=6)).samples)
    monkeypatch.setitem(PRESETS, "normal", replace(PRESETS["normal"], gain_sweeps=0))
    assert perceptual < 0.8 * envelope_error_db(
        audio, decode(encode(audio, 16_000, bitrate=6)).samples
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_fitted_network_pays_for_itself_on_unusual_audio(device, monkeypatch):
    audio = np.tile(buzz(8000), 8) + np.random.default_rng(0).normal(0, 1e-4, 57_600)
    fitted = encode(audio, 8000, snr=50, device=device)
    monkeypatch.setitem(PRESETS, "normal", replace(PRESETS["normal"], network_steps=0))
    assert Parameters.from_bytes(parts(fitted)[1].weights).changes.any()
    assert len(fitted) < 0.99 * len(encode(audio, 8000, snr=50, device=device))


@pytest.mark.parametrize("device", DEVICES)
def test_the_best_effort_keeps_the_ceiling_and_is_as_true_as_it_reports(device):
    audio = drums(3, 16_000, 2)
    data = encode(audio, 16_000, bitrate=24, effort="best", device=device)
    assert 0.99 * 9000 <= len(data) <= 9000
    assert snr_db(audio, decode(data).samples) == pytest.approx(data.report.snr, abs=0.01)
    assert snr_db(decode(data).samples, open_field(data)(np.arange(48_000) / 16_000)) > 90


def test_a_device_that_runs_out_of_memory_gets_smaller_batches(monkeypatch):
    config = Config(Parameters(0, 1, 4, 1), PRESETS["best"], TUNINGS["listening"])
    analyser = Analyser(array_recording(drums(33, 1000, 1), 1000, None), config)
    analyses = [analyser.analyse(index, 256, 256) for index in range(3)]

    def on_a_small_device(chunks, device):
        if len(chunks) > limit:
            raise torch.OutOfMemoryError
        return DifferentiableSynthesis(chunks, device)

    monkeypatch.setattr(refinement, "DifferentiableSynthesis", on_a_small_device)
    # Any name but "cpu" takes a GPU's path.
    refiner = refinement.Refinement(config, "cpu:0", lambda work, items: [*map(work, items)])
    limit = 1
    assert [len(chunk.bins) for chunk in refiner.write(analyses, 256)] == [
        len(each.angles) for each in analyses
    ]
    limit = 0
    with pytest.raises(NeafError, match="too little free memory"):
        refiner.refine(analyses, 256)


@pytest.mark.parametrize("options", [{"bitrate": 1.5}, {"snr": 25}])
def test_a_fit_resumes_from_any_checkpoint_to_the_same_bytes(options, monkeypatch):
    monkeypatch.setattr(pipeline, "SECTION_SAMPLES", 2 * 16_384)
    audio = music(90, 1000)
    audio[30_000:70_000] *= 0.01
    recording, chosen, saved = array_recording(audio, 1000, None), EncodeOptions(**options), {}
    whole = encode_recording(recording, chosen, checkpoints=saved)
    assert len(saved) == 4  # the weights, and three sections
    assert 0.99 * 1.5 <= whole.report.bitrate <= 1.5 or 25 <= whole.report.snr < 25.1
    for count in 1, 2:
        kept = dict(list(saved.items())[:count])
        assert encode_recording(recording, chosen, checkpoints=kept) == whole
    # Other audio of this length gets the same chunks, so none was fitted again.
    other = array_recording(audio * 1.001, 1000, None)
    assert parts(encode_recording(other, chosen, checkpoints=saved)) == parts(whole)


@pytest.mark.parametrize("silent", [slice(0, 66_000), slice(30_000, None)])
def test_long_silences_leave_their_bytes_to_the_sound(silent, monkeypatch):
    monkeypatch.setattr(pipeline, "SECTION_SAMPLES", 2 * 16_384)
    audio = music(98, 1000)
    audio[silent] = 0
    data = encode(audio, 1000, bitrate=0.5)
    assert 0.495 <= data.report.bitrate <= 0.5
    assert parts(data)[1].chunks.count(b"") >= 3


def test_the_synthesis_and_the_network_leave_no_tensor_on_the_cpu():
    """The meta device refuses to mix with the CPU, as a GPU does."""
    [chunk] = chunks_of(encode(drums(0.2, 8000, 2), 8000, effort="fast"))
    synthesis, span = DifferentiableSynthesis([chunk], "meta"), chunk.quantised.shape[1]
    coefficients = torch.empty(2, span, device="meta", requires_grad=True)
    octaves = torch.empty(2, span // 64, len(chunk.grid.fine_bins) - 1, device="meta")
    synthesis.apply_gains(synthesis.synthesise(coefficients), octaves).sum().backward()
    float_network = network_fit.Network(torch.Generator()).to("meta")
    float_network.load(network.built_in_weights(network.FLAT_NETWORK))
    bits = float_network.magnitude_bits(torch.empty(5, 34, dtype=torch.uint8, device="meta"))
    assert bits.is_meta
    assert coefficients.grad.is_meta
