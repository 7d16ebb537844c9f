"""`fourier-kan` and `neff-sine` as codecs."""

import contextlib
import re
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neaf.codec import (
    BitstreamError,
    DeviceError,
    EncodeOptions,
    FitError,
    OptionError,
    TargetError,
    decode,
    encode,
    encode_recording,
    inspect,
    open_field,
)
from neaf.codec.audio.arrays import array_recording
from neaf.codec.bitstream.container import Container
from neaf.codec.paper.encoder import plan, rate_control, shaping
from neaf.codec.paper.encoder.recipes import Recipe
from neaf.codec.paper.format import syntax
from neaf.codec.registry import load_decoder
from neaf.models.field import CoordinateNetwork
from neaf.spec.architecture import ACTIVATIONS
from tests.golden.make_networks import gliding
from tests.signals import music, snr_db, tone

RATE = 8000
both_models = pytest.mark.parametrize("model", ["fourier-kan", "neff-sine"])


def fast(samples, model, rate=RATE, **options):
    return encode(samples, rate, model=model, **{"effort": "fast", "device": "cpu", **options})


@cache
def encoded(model):
    return fast(music(1, RATE), model, bitrate=16, tune="waveform")


@pytest.fixture
def short_chunks(monkeypatch):
    """Several chunks, each a batch of its own, in a short clip."""
    monkeypatch.setattr(plan, "CHUNK_FRAMES", 2048)
    monkeypatch.setattr(rate_control, "ACTIVATIONS_PER_VALUE", 1 << 20)


@both_models
def test_the_bitrate_is_a_ceiling_that_is_nearly_filled(model):
    data = encoded(model)
    assert 0.95 * 2000 < len(data) <= 2000
    assert snr_db(music(1, RATE), decode(data).samples) > 20


@both_models
def test_the_fit_improves_on_its_start(model, monkeypatch):
    fitted = fast(music(0.5, RATE), model, bitrate=16, tune="waveform", effort="normal")
    monkeypatch.setattr(Recipe, "rate_at", lambda recipe, step: 0.0)
    unfitted = fast(music(0.5, RATE), model, bitrate=16, tune="waveform")
    assert fitted.report.snr > unfitted.report.snr + 0.3


@both_models
def test_a_fit_repeats_exactly_and_leaves_torchs_generator_alone(model):
    state = torch.get_rng_state()
    assert fast(music(1, RATE), model, bitrate=16, tune="waveform") == encoded(model)
    assert torch.equal(torch.get_rng_state(), state)


@both_models
@pytest.mark.parametrize("snr", [12, 45])
def test_an_snr_is_just_reached_across_batches(model, snr, short_chunks):
    assert snr <= fast(music(0.6, RATE), model, snr=snr).report.snr < snr + 0.5


@both_models
def test_listening_keeps_a_quiet_passage_that_waveform_gives_up(model):
    audio = np.concatenate([music(0.5, RATE), 0.03 * music(0.5, RATE, seed=1)])
    heard, plain = (
        snr_db(audio[5000:], decode(fast(audio, model, bitrate=8, tune=tune)).samples[5000:])
        for tune in ("listening", "waveform")
    )
    assert heard > plain + 2


@both_models
def test_quality_sets_the_size_at_any_level_and_a_bitrate_is_only_its_ceiling(model):
    audio = music(0.5, RATE)
    low, high = (fast(audio, model, quality=quality) for quality in (0, 6))
    assert len(high) > 1.4 * len(low)
    assert high.report.snr > low.report.snr + 6 > 9
    assert len(fast(1e-4 * audio, model, quality=6)) == pytest.approx(len(high), rel=0.15)
    assert len(fast(audio, model, quality=6, bitrate=200)) == pytest.approx(len(high), rel=0.02)
    ceiling = 0.7 * high.report.bitrate
    assert 0.9 * ceiling < fast(audio, model, quality=6, bitrate=ceiling).report.bitrate <= ceiling


@both_models
def test_chunks_last_about_as_long_as_asked(model):
    assert inspect(encoded(model)).chunks == 1
    assert inspect(fast(music(1, RATE), model, quality=2, chunk_s=0.2)).chunks in (5, 6)


@pytest.mark.parametrize(
    "edge", [("_SEARCH", ()), ("_ENVELOPE_STEPS", 0)], ids=["warp", "envelope"]
)
def test_each_shaping_edge_earns_its_bits_on_a_voice(edge, monkeypatch):
    shaped = fast(gliding(), "fourier-kan", 4000, snr=30)
    monkeypatch.setattr(shaping, *edge)
    assert len(shaped) < 0.97 * len(fast(gliding(), "fourier-kan", 4000, snr=30))


@both_models
def test_steady_tones_get_longer_segments_than_clicks(model):
    clicks = np.zeros(RATE // 2, "f4")
    clicks[150::500] = 1
    short, long = (
        int.from_bytes(Container(fast(audio, model, snr=25)).weights[:4], "little")
        for audio in (clicks, tone(0.5, RATE) + tone(0.5, RATE, hz=470))
    )
    assert long > 2 * short


@both_models
def test_a_switch_is_refused_in_version_1_and_on_the_other_network(model):
    container = Container(encoded(model))
    weights = container.weights
    with pytest.raises(BitstreamError, match="impossible"):
        load_decoder(replace(container.header, version=1), weights)
    with pytest.raises(BitstreamError, match="impossible"):
        load_decoder(container.header, bytes([*weights[:6], weights[6] | 6, *weights[7:]]))


@both_models
def test_a_decode_ignores_the_callers_torch_settings(model, request):
    data = encoded(model)
    expected = open_field(data)([0.1, 0.5])
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(torch.float64)
    with torch.autocast("cpu"), torch.device("meta"):
        np.testing.assert_array_equal(open_field(data)([0.1, 0.5]), expected)


@both_models
def test_a_decode_stays_on_its_device_until_the_audio_is_fetched(model):
    container = Container(encoded(model))
    with pytest.raises(NotImplementedError, match="Cannot copy out of meta"):
        load_decoder(container.header, container.weights, "meta").render(0, container.payload(0))


@both_models
def test_bits_go_where_they_are_needed(model, short_chunks):
    audio = np.concatenate([np.zeros((6000, 1), "f4"), music(0.25, RATE)])
    data = fast(audio, model, bitrate=8, tune="waveform")
    assert len(data) > 900
    assert not decode(data).samples[:4500].any()


@both_models
def test_joins_do_not_click(model, short_chunks):
    """The tone masks errors near its own frequency, so those are filtered out."""
    audio = tone(1, RATE, hz=441)
    error = decode(fast(audio, model, bitrate=24)).samples[:, 0] - audio
    notch = [1, -2 * np.cos(2 * np.pi * 441 / RATE), 1]
    assert np.abs(error).max() < 0.05
    assert np.abs(np.convolve(error[400:-400], notch, "valid")).max() < 0.003


@both_models
@settings(max_examples=8)
@given(
    frames=st.integers(1, 4) | st.integers(230, 1300), rate=st.sampled_from([100, 8001, 768_000])
)
def test_any_length_comes_back(model, frames, rate):
    audio = 0.3 + tone(frames / RATE, RATE, hz=40)
    decoded = decode(fast(audio, model, rate)).samples
    assert decoded.shape == (frames, 1)
    assert snr_db(audio, decoded) > 6


@both_models
def test_silence_is_silent_and_small(model):
    data = fast(np.zeros((RATE, 2), "f4"), model)
    assert not decode(data).samples.any()
    assert len(data) < 300


@both_models
@pytest.mark.parametrize("scale", [1e-35, 1e14])
def test_the_level_does_not_matter(model, scale):
    data = fast(scale * music(1, RATE), model, bitrate=16, tune="waveform")
    assert data.report.snr == pytest.approx(encoded(model).report.snr, abs=0.7)


@both_models
def test_eight_channels_stay_apart(model):
    audio = np.hstack([music(0.2, RATE, seed=seed) for seed in range(8)])
    audio[:, 1], audio[:, 2] = -audio[:, 0], 0
    decoded = decode(fast(audio, model)).samples
    assert not decoded[:, 2].any()
    assert min(snr_db(audio[:, c], decoded[:, c]) for c in (0, 1, 3, 4, 5, 6, 7)) > 12


@both_models
def test_the_least_bitrate_that_a_refusal_names_is_met(model):
    audio = music(3, 2000)
    with pytest.raises(TargetError) as refusal:
        fast(audio, model, 2000, bitrate=0.1)
    least = float(re.search(r"can is ([\d.]+)", str(refusal.value))[1])
    assert fast(audio, model, 2000, bitrate=least).report.snr > 0


@both_models
def test_the_field_agrees_with_the_decode_and_interpolates(model):
    samples = decode(encoded(model)).samples
    np.testing.assert_allclose(
        open_field(encoded(model))(np.arange(RATE) / RATE), samples, atol=1e-4
    )
    field, resampled = (
        decode(encoded(model), rate=3 * RATE, render=render).samples
        for render in ("field", "resample")
    )
    assert snr_db(resampled, field) > 25


@both_models
def test_a_resumed_fit_skips_its_finished_chunks(model, short_chunks):
    recording, saved = array_recording(music(0.75, RATE), RATE, None), {}
    options = EncodeOptions(model=model, bitrate=16, effort="fast")

    def stop_midway(share):
        if len(saved) == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        encode_recording(recording, options, progress=stop_midway, checkpoints=saved)
    shares = []
    resumed = encode_recording(recording, options, progress=shares.append, checkpoints=saved)
    assert resumed == encode_recording(recording, options)
    assert shares == sorted(shares)
    assert not any(0.1 < share < 0.45 for share in shares)


@both_models
@pytest.mark.parametrize(("before", "after"), [(1 << 20, 1), (256, 1 << 20)])
def test_a_fit_resumes_with_batches_of_another_size(model, before, after, monkeypatch):
    monkeypatch.setattr(plan, "CHUNK_FRAMES", 2048)
    audio = np.concatenate([np.zeros((3000, 1), "f4"), music(1, RATE)])
    recording, saved = array_recording(audio, RATE, None), {}
    options = EncodeOptions(model=model, bitrate=16, effort="fast", tune="waveform")
    monkeypatch.setattr(rate_control, "ACTIVATIONS_PER_VALUE", before)
    whole = encode_recording(recording, options, checkpoints=saved)
    assert len(saved) > 1
    monkeypatch.setattr(rate_control, "ACTIVATIONS_PER_VALUE", after)
    assert encode_recording(recording, options, checkpoints=saved) == whole
    resumed = encode_recording(recording, options, checkpoints=dict([next(iter(saved.items()))]))
    assert resumed.report.bitrate <= 16
    assert resumed.report.snr == pytest.approx(whole.report.snr, abs=1.5)


@both_models
def test_a_device_too_small_for_the_whole_clip_fits_it_in_parts(model, monkeypatch):
    loss, most_segments = CoordinateNetwork.loss, None

    def short_of_memory(network, times, targets):
        nonlocal most_segments
        if most_segments is None:
            most_segments = len(targets) - 1
        if len(targets) > most_segments:
            raise torch.OutOfMemoryError
        return loss(network, times, targets)

    monkeypatch.setattr(plan, "CHUNK_FRAMES", 2048)
    monkeypatch.setattr(CoordinateNetwork, "loss", short_of_memory)
    assert fast(music(1.5, RATE), model, bitrate=16).report.snr > 10
    most_segments = 0
    with pytest.raises(DeviceError, match="memory"):
        fast(music(0.3, RATE), model)


@pytest.mark.parametrize(
    ("model", "text"),
    [("neff-sine", f"activation={name}") for name in ACTIVATIONS]
    + [
        ("neff-sine", "encoding=rff,sigma=3,head=mu-law"),
        ("neff-sine", "encoding=identity,head=a-law,segment=0.01"),
        ("fourier-kan", "harmonics=32:3:2"),
        ("fourier-kan", "encoding=neff,frequencies=3,harmonics=2:2:2,head=mu-law"),
        ("fourier-kan", "basis=b-spline,encoding=rff,sigma=2"),
    ],
)
def test_any_network_becomes_a_bitstream(model, text):
    audio = tone(0.02, RATE, hz=50)
    data = fast(audio, model, architecture=f"width=8,depth=2,{text}")
    assert snr_db(audio, decode(data).samples) > 6
    assert sum(layer.shape[:2] in ((8, 8), (16, 8)) for layer in inspect(data).layers) >= 1


@pytest.mark.parametrize("goal", [{"bitrate": 48}, {"snr": 12}])
def test_a_chosen_network_meets_a_bitrate_or_an_snr(goal):
    data = fast(music(0.25, RATE), "neff-sine", architecture="width=12,depth=2", **goal)
    assert data.report.snr >= goal.get("snr", 12)
    assert data.report.bitrate <= goal.get("bitrate", 128)


def test_a_network_that_learns_nothing_is_an_error():
    noise = np.random.default_rng(0).normal(0, 0.1, 4000)
    with pytest.raises(FitError, match="no nearer"):
        fast(noise, "neff-sine", architecture="width=1,depth=1,encoding=identity,segment=1")


def test_the_size_limit_counts_every_channel():
    with pytest.raises(OptionError, match="the limit is"):
        fast(np.ones((9, 8)), "neff-sine", architecture="width=1024,depth=1,head=mu-law")


@both_models
@settings(max_examples=60)
@given(
    edits=st.lists(st.tuples(st.integers(0, 60), st.integers(0, 255)), min_size=1, max_size=3),
    in_weights=st.booleans(),
)
def test_forged_data_is_refused_or_renders(model, edits, in_weights):
    container = Container(encoded(model))
    header = container.header
    weights, payload = bytearray(container.weights), bytearray(container.payload(0))
    target = weights if in_weights else payload
    for place, byte in edits:
        target[place % len(target)] = byte
    with contextlib.suppress(BitstreamError):
        field = load_decoder(header, bytes(weights))
        samples = field.render(0, bytes(payload))
        assert samples.shape == (RATE + 2 * field.overlap_frames, 1)
        assert np.isfinite(samples).all()


def test_a_payload_too_short_for_its_work_is_padded_by_the_writer_and_refused_by_the_reader():
    source = array_recording(np.ones(100_000), RATE, None).source
    segmentation = plan.draft_segmentation(source, EncodeOptions("neff-sine", architecture="paper"))
    symbols = syntax.read(segmentation, 0, b"")
    symbols.live[:] = 1
    payload = syntax.write(segmentation, symbols)
    # The rule of docs/format-networks.md, for one segment of the published network.
    assert len(payload) == (268_800 + 64 * 1281) * 100_000 // 2**25 - 32
    assert syntax.read(segmentation, 0, payload).live.all()
    with pytest.raises(BitstreamError, match="too short for the work"):
        syntax.read(segmentation, 0, payload[:-1])


@pytest.mark.gpu
@both_models
def test_a_cuda_fit_is_as_good_as_the_cpus(model):
    data = fast(music(1, RATE), model, bitrate=16, tune="waveform", device="cuda")
    assert data.report.snr == pytest.approx(encoded(model).report.snr, abs=1)
    np.testing.assert_allclose(decode(data, device="cuda").samples, decode(data).samples, atol=1e-4)
