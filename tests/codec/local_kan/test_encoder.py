"""The parts of `local-kan` that must agree with each other, and what its tools must achieve."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from neaf.codec import decode, encode, open_field
from neaf.codec.audio.arrays import array_recording
from neaf.codec.bitstream import range_coder as rc
from neaf.codec.encoder import encode_recording
from neaf.codec.local_kan.encoder import pipeline
from neaf.codec.local_kan.encoder.analysis import Analyser
from neaf.codec.local_kan.encoder.presets import PRESETS, TUNINGS
from neaf.codec.local_kan.encoder.quantise import encode_chunk, with_hints
from neaf.codec.local_kan.format.basis import Basis
from neaf.codec.local_kan.format.chunk import read_chunk
from neaf.codec.local_kan.format.grid import LENGTHS, OVERLAPS, Grid, Partition
from neaf.spec.options import EncodeOptions
from tests.forgery import parts
from tests.golden.make_local_kan import chunks_of, drums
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


def encoded_chunk(audio, rate, tune, lmbda):
    recording = array_recording(audio, rate, None)
    config = pipeline.configure(recording, EncodeOptions(tune=tune))
    analysis = Analyser(recording, config).analyse(0, lmbda, lmbda)
    return encode_chunk(with_hints(analysis, config, lmbda), config, lmbda)


@given(
    st.sampled_from([100, 8000, 44_100]),
    st.integers(1, 3),
    st.sampled_from([*TUNINGS]),
    st.integers(0, 40),
)
def test_a_reader_gets_what_the_writer_chose(rate, channels, tune, octaves):
    encoded = encoded_chunk(drums(3000 / rate, rate, channels), rate, tune, 2.0**octaves)
    written, span = encoded.chunk, encoded.chunk.quantised.shape[1]
    read = read_chunk(rc.finish(written.stream), written.parameters, written.grid, channels, span)
    assert np.array_equal(read.quantised, written.quantised)
    assert np.array_equal(read.signal(read.carrier(0)), encoded.signal())


def test_more_effort_gives_a_better_waveform():
    audio = music(3, 16_000)
    fast, normal, best = (
        encode(audio, 16_000, bitrate=12, tune="waveform", effort=each).report.snr
        for each in ("fast", "normal", "best")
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
    presets = PRESETS["listening"]
    monkeypatch.setitem(presets, "normal", replace(presets["normal"], gain_sweeps=0))
    assert perceptual < 0.8 * envelope_error_db(
        audio, decode(encode(audio, 16_000, bitrate=6)).samples
    )


@pytest.mark.parametrize("device", DEVICES)
def test_the_best_effort_keeps_the_ceiling_and_is_as_true_as_it_reports(device):
    audio = drums(3, 16_000, 2)
    data = encode(audio, 16_000, bitrate=24, effort="best", device=device)
    assert 0.99 * 9000 <= len(data) <= 9000
    assert snr_db(audio, decode(data).samples) == pytest.approx(data.report.snr, abs=0.01)
    assert snr_db(decode(data).samples, open_field(data)(np.arange(48_000) / 16_000)) > 90


@pytest.mark.parametrize("options", [{"bitrate": 1.5}, {"snr": 25}, {"quality": 3}])
def test_a_fit_resumes_from_any_checkpoint_to_the_same_bytes(options, monkeypatch):
    monkeypatch.setattr(pipeline, "SECTION_SAMPLES", 2 * 16_384)
    audio = music(90, 1000)
    audio[30_000:70_000] *= 0.01
    recording, chosen, saved = array_recording(audio, 1000, None), EncodeOptions(**options), {}
    whole = encode_recording(recording, chosen, checkpoints=saved)
    assert len(saved) == 4  # the weights, and three sections
    if "bitrate" in options:
        assert 0.99 * 1.5 <= whole.report.bitrate <= 1.5
    if "snr" in options:
        assert 25 <= whole.report.snr < 25.1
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
