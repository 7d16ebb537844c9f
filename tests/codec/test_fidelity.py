"""Faults that users report of other codecs."""

import numpy as np
import pytest

from neaf.codec import decode, encode
from tests.clips import round_trip
from tests.forgery import parts
from tests.signals import music, snr_db, tone

both_tunes = pytest.mark.parametrize("tune", ["listening", "waveform"])


def noise(*shape, level=0.1):
    return np.random.default_rng(0).normal(0, level, shape).astype("f4")


def power_db(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype="f8")) + 1e-300)


def chunk_frames(rate):
    return parts(encode([0.5], rate, effort="fast"))[1].chunk_frames


@pytest.mark.parametrize("rate", [101, 44_101])
def test_lengths_around_every_block_size_come_back_exactly(rate):
    lengths = {1, 2, 3, 5, 97, 10_007, *(2**k + step for k in range(3, 15) for step in (-1, 0, 1))}
    for frames in sorted(lengths):
        audio = noise(frames, 1)
        decoded = round_trip(audio, rate, snr=20, effort="fast")
        assert decoded.shape == audio.shape
        assert snr_db(audio, decoded) >= 20


@pytest.mark.parametrize("rate", [101, 7_919])
@pytest.mark.parametrize(("chunks", "more"), [(1, -1), (1, 0), (1, 1), (2, -1), (2, 0), (2, 1)])
def test_lengths_around_the_chunk_size_keep_their_last_samples(rate, chunks, more):
    audio = noise(chunks * chunk_frames(rate) + more, 2)
    audio[-1] = 0.9
    decoded = round_trip(audio, rate, snr=30, effort="fast")
    assert decoded.shape == audio.shape
    assert np.abs(decoded - audio).max() < 0.03


@both_tunes
@pytest.mark.parametrize("channels", [1, 2, 8])
def test_a_single_frame_keeps_its_value(tune, channels):
    audio = np.linspace(0.5, -0.25, channels)[None]
    assert snr_db(audio, round_trip(audio, 48_000, tune=tune)) > 15


@pytest.mark.parametrize("options", [{}, {"tune": "waveform"}, {"snr": 40}])
def test_silence_stays_silent_and_is_small(options):
    data = encode(np.zeros((6 * 16_000, 2)), 16_000, **options)
    assert not decode(data).samples.any()
    assert data.report.snr is None
    assert len(data) < 300


@both_tunes
def test_a_pause_gains_no_hiss(tune):
    audio = music(4, 16_000)
    audio[16_000:48_000] = 0
    assert np.abs(round_trip(audio, 16_000, tune=tune)[24_000:40_000]).max() < 2**-16


@both_tunes
@pytest.mark.parametrize("gain", [1e-30, 1e-6, 32_768, 1e14])
def test_the_level_does_not_change_the_quality(tune, gain):
    audio = music(1, 16_000)
    usual = snr_db(audio, round_trip(audio, 16_000, tune=tune))
    assert snr_db(audio * gain, round_trip(audio * gain, 16_000, tune=tune)) > usual - 1


def test_a_quiet_passage_beside_a_loud_one_is_kept():
    audio = music(6, 16_000)
    audio[48_000:] *= 10 ** (-50 / 20)
    quiet = slice(56_000, None)
    assert snr_db(audio[quiet], round_trip(audio, 16_000)[quiet]) > 6


@both_tunes
def test_a_dc_offset_is_kept(tune):
    audio = 0.3 * music(7, 16_000, 2) + [0.25, -0.01]
    decoded = round_trip(audio, 16_000, tune=tune, bitrate=24)
    assert np.allclose(decoded.mean(axis=0), audio.mean(axis=0), rtol=0.05)
    assert np.abs(round_trip(np.full(48_000, 0.5), 16_000, tune=tune) - 0.5).max() < 0.01


@both_tunes
@pytest.mark.parametrize("kbps", [4, 32])
def test_a_long_tone_has_no_click_or_level_step_at_a_join(tune, kbps):
    rate, step = 16_000, 400  # 11 whole cycles
    join = chunk_frames(rate)
    audio = tone(round(3.5 * join / rate), rate)
    decoded = round_trip(audio, rate, tune=tune, bitrate=kbps)[:, 0]
    levels = np.array([power_db(block) for block in decoded.reshape(-1, step)[4:-4]])
    assert np.abs(levels - power_db(audio)).max() < 0.2
    error = np.abs(decoded - audio)
    near_joins = np.concatenate([error[at - step : at + step] for at in (join, 2 * join, 3 * join)])
    assert near_joins.max() < max(2 * np.quantile(error, 0.999), 2**-15)


@both_tunes
def test_stereo_stays_wide_at_a_low_bitrate(tune):
    audio = np.hstack([music(3, seed=1), music(3, seed=2)])
    decoded = round_trip(audio, 48_000, tune=tune, bitrate=10)
    assert abs(np.corrcoef(decoded.T)[0, 1] - np.corrcoef(audio.T)[0, 1]) < 0.1
    assert min(snr_db(audio[:, side], decoded[:, side]) for side in (0, 1)) > 6


@both_tunes
def test_independent_noise_stays_independent(tune):
    decoded = round_trip(noise(48_000, 2), 16_000, tune=tune, bitrate=8)
    assert abs(np.corrcoef(decoded.T)[0, 1]) < 0.1


@both_tunes
def test_opposite_channels_do_not_cancel(tune):
    audio = music(3, 16_000) * [1, -1]
    decoded = round_trip(audio, 16_000, tune=tune, bitrate=12)
    assert snr_db(audio, decoded) > 10
    assert power_db(decoded.sum(axis=1)) < power_db(audio) - 40


@both_tunes
@pytest.mark.parametrize(("channels", "silent"), [(2, 0), (2, 1), (6, 3)])
def test_a_silent_channel_picks_up_nothing(tune, channels, silent):
    audio = music(3, 16_000, channels)
    audio[:, silent] = 0
    decoded = round_trip(audio, 16_000, tune=tune, bitrate=8 * channels)
    assert np.abs(decoded[:, silent]).max() < 2**-16


@both_tunes
@pytest.mark.parametrize("rate", [8_000, 16_000])
def test_the_top_of_the_band_is_there_at_low_sample_rates(tune, rate):
    audio = noise(3 * rate, 1)
    spectra = [np.fft.rfft(each[:, 0]) for each in (audio, round_trip(audio, rate, tune=tune))]
    before, after = (power_db(np.abs(spectrum[-len(spectrum) // 30 :])) for spectrum in spectra)
    assert abs(after - before) < 2
    whistle = tone(1, rate, hz=0.495 * rate)
    assert snr_db(whistle, round_trip(whistle, rate, tune=tune)) > 20


@pytest.mark.parametrize("channels", range(1, 9))
def test_each_channel_comes_back_in_its_place(channels):
    audio = np.stack([tone(0.5, 16_000, hz=300 * (side + 1)) for side in range(channels)], axis=1)
    decoded = round_trip(audio, 16_000)
    assert min(snr_db(audio[:, side], decoded[:, side]) for side in range(channels)) > 20
