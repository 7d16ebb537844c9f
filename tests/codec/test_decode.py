import math
from fractions import Fraction
from functools import cache

import numpy as np
import pytest
import soxr
from hypothesis import example, given
from hypothesis import strategies as st

from neaf.codec import OptionError, decode, encode, inspect, open_field
from neaf.codec.audio.mixing import Mixer
from neaf.spec.source import Source
from tests.clips import LONG_AUDIO, LONG_RATE, LONG_S, long_bitstream, short_bitstream
from tests.forgery import flipped, parts
from tests.signals import music, snr_db, tone


@cache
def whole(rate):
    return decode(long_bitstream(), rate=rate).samples


def test_a_decode_is_float32_frames_by_channels():
    audio = decode(long_bitstream())
    assert (audio.samples.dtype, audio.samples.shape) == (np.float32, LONG_AUDIO.shape)
    assert (audio.rate, audio.gaps) == (LONG_RATE, ())


@given(st.integers(100, 768_000), st.sampled_from(["resample", "field"]))
def test_any_rate_gives_the_exact_length(rate, render):
    rate = rate if render == "resample" else min(rate, 50_001)
    frames = math.floor(Fraction(4_000 * rate, 16_000) + Fraction(1, 2))
    assert decode(short_bitstream(), rate=rate, render=render).samples.shape == (frames, 1)


@pytest.mark.parametrize("rate", [100, 7_999, 11_025, 44_101])
def test_another_rate_is_the_band_limited_source_without_delay_or_seams(rate):
    reference = soxr.resample(whole(LONG_RATE), LONG_RATE, rate)
    assert np.abs(whole(rate) - reference).max() < 1e-4


@pytest.mark.parametrize(("source_rate", "rate"), [(100, 768_000), (768_000, 100)])
def test_the_extreme_rates_convert_into_each_other(source_rate, rate):
    swell = np.hanning(source_rate) * tone(1, source_rate, hz=10)
    decoded = decode(encode(swell, source_rate, snr=60, effort="fast"), rate=rate).samples
    assert snr_db(np.hanning(rate) * tone(1, rate, hz=10), decoded) > 30


@given(
    st.sampled_from([100, LONG_RATE, 11_025, 44_101]),
    st.floats(0, LONG_S - 0.01),
    st.floats(1e-6, 7),
)
def test_a_range_equals_that_part_of_the_whole(rate, start, length):
    part = decode(long_bitstream(), rate=rate, start=start, end=start + length).samples
    first, stop = (math.floor(seconds * rate + 0.5) for seconds in (start, start + length))
    assert np.array_equal(part, whole(rate)[first:stop])


@given(
    st.sampled_from([LONG_RATE, 11_025, 16_000]), st.floats(0, LONG_S - 1e-9), st.integers(1, 9_000)
)
@example(16_000, LONG_S - 0.1, 80_000)
def test_frames_is_exact_and_pads_with_silence(rate, start, frames):
    crop = decode(long_bitstream(), rate=rate, start=start, frames=frames).samples
    expected = whole(rate)[math.floor(start * rate + 0.5) :][:frames]
    assert np.array_equal(crop, np.pad(expected, ((0, frames - len(expected)), (0, 0))))


@pytest.mark.parametrize("render", ["resample", "field"])
@pytest.mark.parametrize("rate", [4_000, LONG_RATE, 11_025])
def test_mono_is_the_mean_and_stereo_copies_it(rate, render):
    crop = {"rate": rate, "render": render, "start": LONG_S - 0.2, "frames": 3_000}
    mono = decode(long_bitstream(), channels=1, **crop).samples
    assert np.allclose(mono[:, 0], decode(long_bitstream(), **crop).samples.mean(1), atol=1e-6)
    alone = decode(short_bitstream()).samples
    assert np.array_equal(decode(short_bitstream(), channels=2).samples, alone.repeat(2, 1))


def test_stereo_keeps_each_speaker_on_its_side():
    surround = Source(48_000, 6, 6, layout="5.1")
    left, right, centre, bass, back_left, _ = Mixer(surround, 2)(np.eye(6, dtype=np.float32))
    assert left[0] > centre[0] == centre[1] == back_left[0] > 0
    assert left[1] == right[0] == back_left[1] == bass.max() == 0


@pytest.mark.parametrize("rate", [5_000, 8_000, 11_025])
def test_a_crop_reads_only_the_chunks_that_are_heard_in_it(rate):
    data = encode(music(3, 8_000), 8_000, chunk_s=1, effort="fast")
    field, (_, fitted) = open_field(data), parts(data)
    hurt = flipped(flipped(data, len(data) - 1), len(data) - sum(map(len, fitted.chunks)))
    assert len(fitted.chunks) == 3
    reach_s = 0.03  # of the resampler
    span = {
        "start": field.extent(0).stop / 8_000 + reach_s,
        "end": field.extent(2).start / 8_000 - reach_s,
    }
    crop, first = decode(hurt, rate=rate, **span).samples, round(span["start"] * rate)
    assert np.array_equal(crop, decode(data, rate=rate).samples[first:][: len(crop)])


def level_db(samples, rate, low_hz, high_hz):
    window = np.kaiser(len(samples), 14)
    spectrum = np.abs(np.fft.rfft(samples[:, 0] * window)) * 2 / window.sum()
    hz = np.fft.rfftfreq(len(samples), 1 / rate)
    return 20 * np.log10(spectrum[(low_hz <= hz) & (hz <= high_hz)].max())


@pytest.mark.parametrize("render", ["resample", "field"])
def test_a_lower_rate_has_no_aliases_and_a_higher_one_no_images(render):
    data = encode(tone(0.5, 16_000, hz=1_000) + tone(0.5, 16_000, hz=6_000), 16_000, snr=80)
    lower = decode(data, rate=8_000, render=render).samples
    assert level_db(lower, 8_000, 900, 1_100) == pytest.approx(-6.02, abs=0.1)
    assert level_db(lower, 8_000, 1_500, 4_000) < -80
    higher = decode(data, rate=48_000, render=render).samples
    assert level_db(higher, 48_000, 5_900, 6_100) == pytest.approx(-6.02, abs=0.1)
    assert level_db(higher, 48_000, 8_500, 24_000) < -80


def test_render_field_samples_the_field_and_agrees_with_resampling():
    data = long_bitstream()
    join_s = parts(data)[1].chunk_frames / LONG_RATE
    span = {"rate": 20_000, "start": round(join_s) - 1, "end": round(join_s) + 1}
    rendered = decode(data, render="field", **span).samples
    times = span["start"] + np.arange(40_000) / 20_000
    assert np.allclose(rendered, open_field(data)(times), atol=1e-5)
    assert snr_db(decode(data, **span).samples, rendered) > 40


def test_the_field_takes_times_of_any_shape_and_order():
    field = open_field(long_bitstream())
    frames = np.random.default_rng(0).integers(len(LONG_AUDIO), size=(50, 40))
    assert np.allclose(field(frames / LONG_RATE), whole(LONG_RATE)[frames], atol=1e-4)
    assert field(1.5).shape == (2,)
    assert field([]).shape == (0, 2)
    assert not field([-1, LONG_S + 1, 1e300]).any()
    with pytest.raises(OptionError, match="finite"):
        field([0, np.nan])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rate": 99}, "100 to 768000"),
        ({"rate": 44_100.5}, "whole number"),
        ({"start": -1}, "start"),
        ({"start": 0.25}, "past the recording's end"),
        ({"start": 0.2, "end": 0.1}, "after start"),
        ({"end": math.nan}, "end"),
        ({"frames": 0}, "frames"),
        ({"frames": 1.5}, "frames"),
        ({"channels": True}, "channels"),
        ({"render": "magic"}, "resample, field"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(OptionError, match=message):
        decode(short_bitstream(), **options)


def test_bytes_buffers_and_paths_decode_alike(tmp_path):
    data, path = short_bitstream(), tmp_path / "clip"
    path.write_bytes(data)
    for form in bytearray(data), memoryview(data), path, str(path):
        assert np.array_equal(decode(form, end=1e300).samples, decode(data).samples)


def test_inspect_describes_the_audio_and_the_network():
    data = encode(music(0.5, 22_050, 2), 22_050, tags={"artist": "Ünï"})
    info = inspect(data)
    assert (info.rate, info.channels, info.layout, info.frames) == (22_050, 2, "stereo", 11_025)
    assert (info.size, info.bitrate) == (len(data), data.report.bitrate)
    assert (info.model, info.sample_format, info.tags) == ("local-kan", "f32", {"artist": "Ünï"})
    assert "fourier-kan" in [layer.kind for layer in info.layers]
