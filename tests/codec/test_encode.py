import re
import subprocess
import sys
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from neaf import codec
from neaf.codec import (
    AudioError,
    DeviceError,
    EncodeOptions,
    LimitError,
    OptionError,
    TargetError,
    decode,
    encode,
    encode_recording,
)
from neaf.codec.audio.recording import Recording, Source
from tests.clips import round_trip
from tests.signals import music, snr_db, tone


def ceiling(kbps, seconds):
    return kbps * 125 * seconds


def test_the_public_names_are_those_in_all():
    public = {name for name, value in vars(codec).items() if callable(value) and name[0] != "_"}
    assert public | {"fit_module", "load_module"} == set(codec.__all__)


@settings(max_examples=12)
@given(
    st.sampled_from([8_000, 11_025, 16_000]),
    st.integers(1, 3),
    st.integers(3, 12),
    st.floats(2, 24),
    st.sampled_from(["listening", "waveform"]),
)
def test_a_file_fills_its_ceiling_and_never_exceeds_it(rate, channels, seconds, kbps, tune):
    data = encode(music(seconds, rate, channels), rate, bitrate=kbps, tune=tune, effort="fast")
    assert 0.99 * ceiling(kbps, seconds) <= len(data) <= ceiling(kbps, seconds)


@pytest.mark.parametrize(("rate", "channels", "kbps"), [(48_000, 2, 96), (8_000, 1, 16)])
def test_the_default_bitrate_follows_channels_and_rate(rate, channels, kbps):
    report = encode(music(3, rate, channels), rate, effort="fast", tune="waveform").report
    assert 0.99 * kbps <= report.bitrate <= kbps


def test_the_default_bitrate_can_be_met_at_the_lowest_rate():
    noise = np.random.default_rng(0).normal(0, 0.1, 300)
    assert encode(noise, 100, tune="waveform").report.snr > 10
    assert encode(noise, 100).report.bitrate <= 2


def test_tags_are_outside_the_ceiling_and_cost_no_quality():
    audio = music(3, 8_000)
    plain = encode(audio, 8_000, bitrate=4)
    tagged = encode(audio, 8_000, bitrate=4, tags={"lyrics": "la" * 2_000})
    assert len(plain) <= ceiling(4, 3) < len(tagged)
    assert np.array_equal(decode(plain).samples, decode(tagged).samples)


def test_a_short_clip_keeps_the_ceiling_where_it_can_and_is_never_silenced_to_meet_it():
    assert len(encode(music(0.3), 48_000)) <= ceiling(48, 0.3)
    beep = tone(0.02, hz=1_000)
    data = encode(beep, 48_000, bitrate=1)
    assert len(data) < 300
    assert snr_db(beep, decode(data).samples) > 6
    assert "overhead exceeds" in data.report.warnings[0]


@pytest.mark.parametrize(("seconds", "channels"), [(3, 1), (3.1, 6), (21, 2)])
@pytest.mark.parametrize("tune", ["listening", "waveform"])
def test_an_impossible_bitrate_is_refused_with_one_that_works(seconds, channels, tune):
    audio = music(seconds, 8_000, channels)
    with pytest.raises(TargetError) as refusal:
        encode(audio, 8_000, bitrate=0.01, tune=tune)
    least = float(re.search(r"can is ([\d.]+) kbit/s", str(refusal.value))[1])
    data = encode(audio, 8_000, bitrate=least, tune=tune)
    assert len(data) <= ceiling(least, seconds)
    assert decode(data).samples.any()


@pytest.mark.parametrize("snr", [6, 30, 90])
def test_an_snr_is_reached_closely_and_reported_truly(snr):
    audio = music(2, 16_000, 2)
    data = encode(audio, 16_000, snr=snr)
    assert data.report.snr == pytest.approx(snr_db(audio, decode(data).samples))
    assert snr <= data.report.snr < snr + 0.3
    assert data.report.bitrate == pytest.approx(len(data) / 125 / 2)


def test_the_same_input_gives_the_same_bytes():
    audio = music(1, 16_000, 2)
    assert encode(audio, 16_000, device="cpu") == encode(audio.copy("F"), 16_000, device="cpu")


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">i2", "u2", "i4", "i8", "f2", ">f4", "f8"])
def test_an_array_of_any_numeric_type_keeps_its_level(dtype):
    audio = tone(0.2, 8_000).astype("f8")
    kind, half_range = np.dtype(dtype).kind, 2.0 ** (8 * np.dtype(dtype).itemsize - 1)
    array = audio if kind == "f" else np.rint((audio + (kind == "u")) * half_range)
    assert snr_db(audio, round_trip(array.astype(dtype), 8_000, snr=50)) > 38


def with_sample(value):
    audio = np.zeros((300_000, 2))
    audio[288_000, 1] = value
    return audio


@pytest.mark.parametrize(
    ("samples", "error", "message"),
    [
        (np.zeros((2, 1_000)), AudioError, r"\(channels, frames\)"),
        (np.zeros((0, 2)), AudioError, "empty"),
        (np.zeros((4, 4, 4)), AudioError, r"\(frames, channels\)"),
        (np.zeros(9, complex), AudioError, "integers or floats"),
        ("talk.wav", AudioError, "integers or floats"),
        ([[1.0], [1.0, 2.0]], AudioError, "array of numbers"),
        ([100, -20_000, 3], AudioError, "no clear full scale"),
        (np.zeros((100, 9)), LimitError, "9 channels"),
        (np.broadcast_to(0.0, 13 * 3600 * 48_000), LimitError, "12 hours"),
        (with_sample(np.nan), AudioError, r"frame 288000 \(6.000 s\), channel 1 is NaN"),
        (with_sample(-np.inf), AudioError, "frame 288000 .* infinite"),
        (with_sample(1e20), LimitError, "frame 288000 .* 1e.20"),
    ],
)
def test_a_bad_array_is_refused_by_name(samples, error, message):
    with pytest.raises(error, match=message):
        encode(samples, 48_000)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"bitrat": 8}, OptionError, "unknown option 'bitrat'"),
        ({"bitrate": 0}, OptionError, "above 0"),
        ({"bitrate": 8, "snr": 20}, OptionError, "not both"),
        ({"quality": 11}, OptionError, "from 0 to 10"),
        ({"quality": 5, "snr": 20}, OptionError, "quality is for listening"),
        ({"quality": 5, "tune": "waveform"}, OptionError, "quality is for listening"),
        ({"chunk_s": 0}, OptionError, "above 0"),
        ({"model": "mp3"}, OptionError, "local-kan"),
        ({"device": "gpu"}, OptionError, "auto, cpu, cuda"),
        ({"device": "cuda:999"}, DeviceError, "not available"),
        ({"rate": 44.1}, OptionError, "whole number"),
        ({"rate": np.nan}, OptionError, "whole number"),
        ({"rate": 99}, LimitError, "99 Hz"),
        ({"tags": {"track": 1}}, OptionError, "text"),
        ({"tags": {"title": "\ud800"}}, OptionError, "Unicode"),
        ({"tags": {"cover": "x" * 70_000}}, LimitError, "tags"),
    ],
)
def test_a_bad_option_is_refused_by_name(options, error, message):
    with pytest.raises(error, match=message):
        encode(tone(0.1), **{"rate": 48_000} | options)


def test_the_report_names_the_device_that_auto_chose():
    expected = "cuda:0" if torch.cuda.is_available() else "cpu"
    assert encode(tone(2, 8000), 8000).report.device == expected


class Cancelled(BaseException):
    pass


def test_progress_rises_to_one_and_what_it_raises_passes_through():
    audio, shares = music(12, 8_000), []
    encode(audio, 8_000, progress=shares.append)
    assert shares == sorted(shares)
    assert (shares[0], shares[-1]) == (0, 1)

    def cancel(share):
        shares.append(share)
        if share > 0.2:
            raise Cancelled

    shares.clear()
    with pytest.raises(Cancelled):
        encode(audio, 8_000, progress=cancel)
    assert sum(share > 0.2 for share in shares) == 1


def unread_recording(seconds):
    def fetch(start, stop):
        raise Cancelled

    return Recording(Source(48_000, 2, seconds * 48_000), fetch, 1.0)


def test_a_slow_fit_is_announced_or_refused_before_it_starts(caplog):
    options = EncodeOptions(model="neff-sine", effort="best")
    with pytest.raises(Cancelled):
        encode_recording(unread_recording(120), options, device="cpu")
    assert re.search(r"neff-sine .* takes about \d+ (min|hours)", caplog.text)
    with pytest.raises(LimitError, match=r"takes about \d+ hours"):
        encode_recording(unread_recording(12 * 3600), options, device="cpu")


BARE_MACHINE = """
import sys
sys.modules.update(dict.fromkeys(sys.argv[1:]))
import numpy as np
from neaf.codec import decode, encode
print(decode(encode(np.sin(np.arange(999.0)), 8000)).samples.shape)
"""


def test_the_core_needs_no_audio_or_web_library():
    absent = ["av", "soundfile", "soxr", "httpx", "pydantic", "typer", "rich"]
    output = subprocess.check_output([sys.executable, "-c", BARE_MACHINE, *absent], text=True)
    assert output == "(999, 1)\n"


@contextmanager
def doubles():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


def torch_settings():
    modes = torch.is_grad_enabled(), torch.is_autocast_enabled("cpu"), torch.get_num_threads()
    return (
        modes,
        torch.get_default_dtype(),
        torch.get_default_device(),
        torch.get_rng_state().tolist(),
    )


@pytest.mark.parametrize("model", ["local-kan", "fourier-kan"])
@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        doubles,
        partial(torch.device, "meta"),
        partial(torch.autocast, "cpu"),
    ],
)
def test_a_callers_torch_settings_change_nothing_and_are_left_as_they_were(model, setting):
    job = partial(encode, music(2, 2000), 2000, model=model, bitrate=4, device="cpu")
    with setting():
        before, data = torch_settings(), job()
        assert torch_settings() == before
    assert data == job()
