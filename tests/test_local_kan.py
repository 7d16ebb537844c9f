"""The parts of `local-kan` that must agree with each other, and what its tools must achieve."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import convolve1d

from neaf.codec import NeafError, decode, encode, open_field
from neaf.codec.audio.arrays import array_recording
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.encoder import encode_recording
from neaf.codec.local_kan.encoder import network_fit as network
from neaf.codec.local_kan.encoder import rate_control as course
from neaf.codec.local_kan.encoder import refinement as refine
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.block_switching import BIN_BLUR, _blurred_bits
from neaf.codec.local_kan.encoder.differentiable import Twin
from neaf.codec.local_kan.encoder.gain_fit import Shaping
from neaf.codec.local_kan.encoder.presets import PRESETS
from neaf.codec.local_kan.encoder.quantise import hints_for, quantise
from neaf.codec.local_kan.format import gains
from neaf.codec.local_kan.format import network as prior
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.chunk import Chunk, read_chunk
from neaf.codec.local_kan.format.coefficients import Examples
from neaf.codec.local_kan.format.grid import LENGTHS, REACHES, Grid, Knots
from neaf.codec.local_kan.format.parameters import Settings
from neaf.spec.options import EncodeOptions
from tests.forgery import parts
from tests.golden.make_local_kan import buzz, chunks_of, drums
from tests.signals import music, snr_db

DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]


@st.composite
def any_knots(draw, unit=4):
    lengths = draw(st.lists(st.sampled_from(LENGTHS.tolist()), min_size=1, max_size=8))
    reach = [0]
    for before, after in zip([256, *lengths], [*lengths, 256], strict=True):
        room = min(2 * before - reach[-1], 2 * after)
        reach.append(draw(st.sampled_from(REACHES[room >= REACHES].tolist())))
    return Knots(np.cumsum([0, *lengths]) * unit, np.array(reach[1:]) * unit // 2)


@given(any_knots(), st.integers(0, 8))
def test_the_layer_is_orthonormal_and_its_field_passes_through_its_samples(knots, steepness):
    basis = Basis(Grid(1000), steepness)
    coefficients = np.random.default_rng(0).standard_normal((2, knots.at[-1]), "f4")
    spilled = basis.unfold_joins(basis.synthesise(coefficients.copy(), knots), knots)
    assert np.sum(spilled**2) == pytest.approx(np.sum(coefficients**2), 1e-4)
    assert snr_db(coefficients, basis.analyse(basis.fold_joins(spilled, knots), knots)) > 110
    times = np.arange(spilled.shape[1], dtype="f8") - basis.grid.overlap_frames
    assert snr_db(spilled.T, basis.evaluate(coefficients, knots, times)) > 90


def analysed(audio, rate, shaped, price):
    settings = Settings(0, shaped, 4, 2)
    analysis = Analyser(array_recording(audio, rate, None), settings).analyse(0, price, 1, price)
    return replace(analysis, hints=hints_for(analysis, settings, price)), settings


@given(
    st.sampled_from([100, 8000, 44_100]), st.integers(1, 3), st.integers(0, 1), st.integers(0, 40)
)
def test_a_reader_gets_what_the_writer_chose(rate, channels, shaped, octaves):
    analysis, settings = analysed(drums(3000 / rate, rate, channels), rate, shaped, 2.0**octaves)
    written = quantise(analysis, settings, 2.0**octaves, 2)
    read = read_chunk(
        rc.finish(written.stream), settings, written.grid, channels, written.points.shape[1]
    )
    assert np.array_equal(read.points, written.points)
    assert np.array_equal(read.signal(read.carrier(0)), written.signal(written.carrier(0)))


def test_the_float_networks_predict_the_bytes_that_the_integer_ones_take():
    analysis, settings = analysed(music(3, 16_000, 2), 16_000, 0, 2.0**13)
    examples = Examples.room(96_256), Examples.room(96_256)
    chunk = quantise(analysis, settings, 2.0**13, 0, examples)
    alone = Chunk(rc.writer(10**6), settings, chunk.grid, 2)
    alone.knots, alone.frame = chunk.knots, chunk.frame
    alone.code_points(chunk.points)
    magnitudes, signs = (torch.from_numpy(each.kept()) for each in examples)
    twin = network.Network(torch.Generator())
    twin.load(settings.weights)
    bits = twin.magnitude_bits(magnitudes).item() * len(magnitudes)
    twin.load(prior.built_in_weights(prior.SIGNS))
    sign_bits = twin.sign_bits(signs).item()
    assert sign_bits < 0.95
    # Large indices also have low bits, which no network predicts.
    assert 0.85 < (bits + sign_bits * len(signs)) / 8 / len(rc.finish(alone.stream)) < 1.005


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("channels", [1, 3])
def test_the_twin_sounds_like_the_decoder(device, channels):
    data = encode(drums(8.5, 8000, channels), 8000, bitrate=10 * channels, effort="fast")
    chunks = chunks_of(data)
    carriers = [chunk.carrier(index) for index, chunk in enumerate(chunks)]
    coefficients = np.hstack(
        [chunk.coefficients(c) for chunk, c in zip(chunks, carriers, strict=True)]
    )
    octaves = [gains.octaves_of(c.wavelets, c.quantum)[:, : c.knots.at[-1] // 64] for c in chunks]
    twin = Twin(chunks, device)
    signal = twin.synthesise(torch.from_numpy(coefficients).to(device))
    heard = twin.apply_gains(signal, torch.from_numpy(np.hstack(octaves)).to(device)).cpu()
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


@given(st.integers(1, 3), st.integers(2, 40), st.floats(0, 1))
def test_knots_are_priced_on_the_blurred_spectrum_of_a_pairs_cheaper_axes(channels, length, alike):
    random = np.random.default_rng(0)
    spectra = random.normal(0, 9, (2, 1, length)) * alike + random.normal(
        size=(2, channels, length)
    )
    bins = np.array([0, length // 2, length])

    def bits(rows):
        blurred = convolve1d(3 * rows**2, [BIN_BLUR, 1 - 2 * BIN_BLUR, BIN_BLUR], mode="nearest")
        return np.add.reduceat(np.log2(1 + blurred).sum(1) / 2, bins[:-1], axis=1)

    pair, odd = np.split(spectra, [channels & ~1], axis=1)
    turned = (pair[:, ::-1] + pair * np.array([[1], [-1]])[: pair.shape[1]]) / np.sqrt(2)
    expected = (np.minimum(bits(pair), bits(turned)) + bits(odd)).sum(1)
    found = _blurred_bits(spectra.astype("f4"), np.full((2, channels, 2), 3, "f4"), bins)
    assert found == pytest.approx(expected, abs=0.01 * spectra[0].size)


def test_polishing_does_not_swing_the_gains_at_clicks_by_two_octaves(monkeypatch):
    random, moves, step = np.random.default_rng(0), [], Shaping.step
    decay = np.exp(-(np.arange(96_000) % 6007) / 40) + 0.003
    audio = (0.3 * random.normal(size=96_000) * decay).astype("f4")

    def watched(self, slope=None):
        before = self.octaves
        step(self, slope)
        moves.append(np.abs(self.octaves - before).max())

    monkeypatch.setattr(Shaping, "step", watched)
    analysis, settings = analysed(audio, 48_000, 1, 2.0**8)
    refine.Descent(settings, PRESETS["best"], "cpu", refine._in_turn).write([analysis], 2.0**8)
    assert 0 < max(moves[-PRESETS["best"].polishes :]) < 2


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
    shaped = envelope_error_db(audio, decode(encode(audio, 16_000, bitrate=6)).samples)
    monkeypatch.setitem(PRESETS, "normal", replace(PRESETS["normal"], gain_sweeps=0))
    assert shaped < 0.8 * envelope_error_db(audio, decode(encode(audio, 16_000, bitrate=6)).samples)


@pytest.mark.parametrize("device", DEVICES)
def test_the_fitted_network_pays_for_itself_on_unusual_audio(device, monkeypatch):
    audio = np.tile(buzz(8000), 8) + np.random.default_rng(0).normal(0, 1e-4, 57_600)
    fitted = encode(audio, 8000, snr=50, device=device)
    monkeypatch.setitem(PRESETS, "normal", replace(PRESETS["normal"], network_steps=0))
    assert Settings.from_bytes(parts(fitted)[1].weights).changes.any()
    assert len(fitted) < 0.99 * len(encode(audio, 8000, snr=50, device=device))


@pytest.mark.parametrize("device", DEVICES)
def test_the_best_effort_keeps_the_ceiling_and_is_as_true_as_it_reports(device):
    audio = drums(3, 16_000, 2)
    data = encode(audio, 16_000, bitrate=24, effort="best", device=device)
    assert 0.99 * 9000 <= len(data) <= 9000
    assert snr_db(audio, decode(data).samples) == pytest.approx(data.report.snr, abs=0.01)
    assert snr_db(decode(data).samples, open_field(data)(np.arange(48_000) / 16_000)) > 90


def test_a_device_that_runs_out_of_memory_gets_smaller_batches(monkeypatch):
    settings, sizes = Settings(0, 1, 4, 1), []
    analyser = Analyser(array_recording(drums(33, 1000, 1), 1000, None), settings)
    analyses = [analyser.analyse(index, 256, 0, 256) for index in range(3)]

    def small_twin(chunks, device):
        sizes.append(len(chunks))
        if len(chunks) > limit:
            raise torch.OutOfMemoryError
        return Twin(chunks, device)

    monkeypatch.setattr(refine, "Twin", small_twin)
    # Any name but "cpu" takes a GPU's course.
    descent = refine.Descent(
        settings, PRESETS["best"], "cpu:0", lambda work, items: [*map(work, items)]
    )
    limit = 1
    assert [len(chunk.bins) for chunk in descent.write(analyses, 256)] == [
        len(each.angles) for each in analyses
    ]
    assert sizes == [3, 1, 1, 1]
    limit = 0
    with pytest.raises(NeafError, match="too little free memory"):
        descent.refine(analyses, 256)


@pytest.mark.parametrize("options", [{"bitrate": 1.5}, {"snr": 25}])
def test_a_fit_resumes_from_any_checkpoint_to_the_same_bytes(options, monkeypatch):
    monkeypatch.setattr(course, "_SECTION_SAMPLES", 2 * 16_384)
    audio = music(90, 1000)
    audio[30_000:70_000] *= 0.01
    recording, chosen, saved = array_recording(audio, 1000, None), EncodeOptions(**options), {}
    whole = encode_recording(recording, chosen, checkpoints=saved)
    assert list(saved) == ["network", "section-0", "section-1", "section-2"]
    assert 0.99 * 1.5 <= whole.report.bitrate <= 1.5 or 25 <= whole.report.snr < 25.1
    for count in 1, 2:
        kept = dict(list(saved.items())[:count])
        assert encode_recording(recording, chosen, checkpoints=kept) == whole
    monkeypatch.setattr(course, "quantise", None)
    assert encode_recording(recording, chosen, checkpoints=saved) == whole


@pytest.mark.parametrize("silent", [slice(0, 66_000), slice(30_000, None)])
def test_long_silences_leave_their_bytes_to_the_sound(silent, monkeypatch):
    monkeypatch.setattr(course, "_SECTION_SAMPLES", 2 * 16_384)
    audio = music(98, 1000)
    audio[silent] = 0
    data = encode(audio, 1000, bitrate=0.5)
    assert 0.495 <= data.report.bitrate <= 0.5
    assert parts(data)[1].chunks.count(b"") >= 3


def test_the_twin_and_the_network_leave_no_tensor_on_the_cpu():
    """The meta device refuses to mix with the CPU, as a GPU does."""
    [chunk] = chunks_of(encode(drums(0.2, 8000, 2), 8000, effort="fast"))
    twin, span = Twin([chunk], "meta"), chunk.points.shape[1]
    coefficients = torch.empty(2, span, device="meta", requires_grad=True)
    octaves = torch.empty(2, span // 64, len(chunk.grid.fine_bins) - 1, device="meta")
    twin.apply_gains(twin.synthesise(coefficients), octaves).sum().backward()
    twin_network = network.Network(torch.Generator()).to("meta")
    twin_network.load(prior.built_in_weights(prior.FLAT))
    bits = twin_network.magnitude_bits(torch.empty(5, 34, dtype=torch.uint8, device="meta"))
    assert bits.is_meta
    assert coefficients.grad.is_meta
