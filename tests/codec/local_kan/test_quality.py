"""Constant quality, and what must hold of the sound at any bitrate."""

import subprocess
import sys

import numpy as np
import pytest
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import butter, sosfilt

from neaf.codec import decode, encode, inspect
from tests.clips import round_trip
from tests.golden.make_local_kan import drums
from tests.signals import music, snr_db, tone


def noise(frames, level):
    return np.random.default_rng(0).normal(0, level, frames).astype("f4")


def band(samples, rate, kind, hz):
    return sosfilt(butter(10, hz, kind, fs=rate, output="sos"), np.ravel(samples))


def test_size_and_fidelity_rise_with_quality():
    audio = drums(1, 44_100, 2)
    ladder = [encode(audio, 44_100, quality=quality) for quality in range(0, 11, 2)]
    assert np.all(np.diff([len(data) for data in ladder]) > 0)
    assert np.all(np.diff([data.report.snr for data in ladder]) > 0)


def test_easy_audio_takes_fewer_bytes_by_default_and_hard_audio_keeps_the_ceiling():
    assert encode(tone(3, 16_000), 16_000).report.bitrate < 8
    assert 0.99 * 16 <= encode(drums(3, 8000, 1), 8000, quality=10, bitrate=16).report.bitrate <= 16


def test_a_ceiling_that_is_not_reached_changes_nothing():
    audio = drums(1.5, 16_000, 2)
    assert encode(audio, 16_000, quality=3, bitrate=500) == encode(audio, 16_000, quality=3)


def test_two_equal_channels_cost_little_more_than_one():
    audio = drums(1.9, 44_100, 1)
    assert len(encode(audio.repeat(2, axis=1), 44_100)) < 1.15 * len(encode(audio, 44_100))


@pytest.mark.parametrize("gain", [1e-4, 0.6, 700])
def test_the_level_does_not_change_the_size(gain):
    audio = drums(1, 16_000, 1)
    assert len(encode(audio * gain, 16_000)) == pytest.approx(len(encode(audio, 16_000)), rel=0.04)


@settings(max_examples=6)
@given(st.sampled_from(["listening", "waveform"]), st.booleans(), st.integers(100, 3000))
def test_more_bits_never_sound_worse(tune, pure, hz):
    audio = np.stack([tone(0.25, 44_100, 440), tone(0.25, 44_100, hz)], axis=1)
    audio = audio if pure else drums(0.25, 44_100, 2)
    ladder = [encode(audio, 44_100, bitrate=kbps, tune=tune) for kbps in (50, 200, 1400, 9000)]
    snrs = np.array([snr_db(audio, decode(data).samples) for data in ladder])
    # Past 16 bits' worth, a pure tone has reached the finest step.
    assert np.all(snrs >= np.minimum(np.maximum.accumulate(snrs), 96))


@pytest.mark.parametrize(
    "audio",
    [
        drums(0.5, 44_100, 2),
        tone(0.5, 44_100),
        np.pad(tone(0.2, 44_100, 50), 40_000) + noise(88_820, 1e-4),
    ],
)
def test_the_highest_snr_can_be_reached(audio):
    assert snr_db(audio, round_trip(audio, 44_100, snr=120)) >= 120


@pytest.mark.parametrize(("rate", "effort"), [(44_100, "normal"), (48_000, "fast")])
def test_a_loop_does_not_click_at_its_seam(rate, effort):
    time = np.arange(4 * rate) / rate
    audio = 0.3 * np.sin(2 * np.pi * 55 * time + 1) + 0.2 * np.sin(2 * np.pi * 440 * time)
    audio += noise(len(audio), 1e-4)
    before, after = (
        np.abs(band(np.tile(each.ravel(), 2), rate, "high", 4000)[4 * rate - 500 :][:1000]).max()
        for each in (audio, round_trip(audio, rate, effort=effort))
    )
    assert after < 2 * before


@pytest.mark.parametrize("quality", [2, 5])
def test_a_click_has_no_echo_before_it(quality):
    audio = noise(48_000, 1e-4) + tone(1, level=0.003)
    audio[24_077:] += noise(23_923, 0.3) * np.exp(-np.arange(23_923) / 300)
    before = slice(24_077 - 1200, 24_077 - 240)  # 25 to 5 ms, which nothing masks
    decoded = band(round_trip(audio, 48_000, quality=quality), 48_000, "high", 1000)
    assert decoded[before].std() < 3 * band(audio, 48_000, "high", 1000)[before].std()


def test_ultrasonic_hiss_costs_the_audible_band_little():
    audio = soxr.resample(drums(1, 44_100, 1)[:, 0], 44_100, 176_400)
    hiss = band(noise(len(audio), 0.1), 176_400, "high", 60_000)
    clean, hissing = (
        snr_db(*(band(each, 176_400, "low", 20_000) for each in (audio, decoded)))
        for decoded in (round_trip(audio + more, 176_400, bitrate=64) for more in (0, hiss))
    )
    assert hissing > clean - 3


def test_a_bats_calls_are_kept():
    time = np.arange(1250) / 250_000
    call = 0.3 * np.sin(2 * np.pi * (70_000 - 3e6 * time) * time) * np.hanning(len(time))
    audio = np.tile(np.pad(call, (9000, 14_750)), 10) + noise(250_000, 1e-3)
    decoded = round_trip(audio, 250_000)
    assert snr_db(*(band(each, 250_000, "high", 25_000) for each in (audio, decoded))) > 12


@pytest.mark.parametrize("tune", ["listening", "waveform"])
@pytest.mark.parametrize(("chunk_s", "chunks"), [(0.01, 10), (1, 5), (3600, 1)])
def test_chunks_are_about_as_long_as_asked(tune, chunk_s, chunks):
    audio = music(5, 8000, 2)
    data = encode(audio, 8000, bitrate=32, tune=tune, chunk_s=chunk_s, effort="fast")
    assert inspect(data).chunks == chunks
    assert snr_db(audio, decode(data).samples) > 12


@given(
    st.sampled_from(["listening", "waveform"]),
    st.sampled_from(["fast", "normal"]),
    st.integers(1, 3),
    st.integers(0, 2),
    st.sampled_from([1, 5, 100, 3000]),
)
def test_the_reported_snr_is_that_of_a_real_decode(tune, effort, channels, chunks, frames):
    audio = drums(2, 8000, channels)[300 : 300 + 4096 * chunks + frames].astype("f4")
    data = encode(audio, 8000, bitrate=12 * channels, tune=tune, effort=effort, chunk_s=0.5)
    assert data.report.snr == pytest.approx(snr_db(audio, decode(data).samples), abs=0.01)


WITHOUT_TORCH = """
import sys, numpy
from neaf.codec import encode
noise = numpy.random.default_rng(0).normal(0, 0.1, 24_000)
reports = [encode(noise, 8000, effort="fast").report, encode(noise[:8000], 8000).report]
print({(report.weights, report.device) for report in reports}, "torch" in sys.modules)
"""


def test_fast_and_very_short_clips_never_load_torch():
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH], text=True)
    assert output == "{('built-in', 'cpu')} False\n"
