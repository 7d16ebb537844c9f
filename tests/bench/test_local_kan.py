"""The benchmarks of `local-kan` run, and their figures come from real decodes."""

import json

import numpy as np
import pytest
import soundfile

from neaf.bench import codec, tools, waveform
from neaf.bench.clips import Clip
from neaf.bench.comparison import break_even
from neaf.bench.metrics import JUDGES
from neaf.bench.peers import PEERS
from neaf.spec.source import Source
from tests.golden.make_local_kan import drums
from tests.signals import music, snr_db


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    path = tmp_path_factory.mktemp("clips") / "speech.wav"
    soundfile.write(path, music(3, 16_000), 16_000)
    return path


@pytest.mark.parametrize("peer", PEERS)
def test_a_peer_comes_back_in_step_with_its_source(peer):
    audio = music(1, 44_100, 2)
    decoded = PEERS[peer].decode(PEERS[peer].encode(audio, 44_100, 128), 44_100, len(audio))
    assert snr_db(audio, decoded) > max(snr_db(audio, np.roll(decoded, by, 0)) for by in (-3, 3))


def test_the_codec_benchmark_gives_neaf_its_share_of_the_peers_bytes(speech, tmp_path, capsys):
    judges = ",".join(JUDGES)
    codec.run([speech], bitrate="16", share="0.5", quality="2", judges=judges, output=tmp_path)
    opus, ours, _ = map(json.loads, (tmp_path / "codec.jsonl").read_text().splitlines())
    assert 0.495 <= ours["kbps"] / opus["kbps"] <= 0.5
    assert ours["scores"].keys() == JUDGES.keys() - {"image"}  # the clip is mono
    assert f"{opus['scores']['nmr'] - ours['scores']['nmr']:+.3f}" in capsys.readouterr().out
    assert (tmp_path / "codec.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("leads", "share"),
    [
        ({0.25: -1, 1: 1}, 0.5),
        ({0.1: 1, 0.25: -1, 1: 1}, 0.5),
        ({0.5: 0, 1: 1}, 0),
        ({0.5: 1, 1: -1}, np.inf),
    ],
)
def test_the_break_even_is_the_least_share_from_which_the_lead_holds(leads, share):
    assert break_even(leads) == pytest.approx(share)


@pytest.mark.parametrize(
    ("effort", "share", "judges"),
    [
        ("normal", 0.7, ["zimtohrli", "nmr", "tonality"]),
        ("fast", 0.85, ["zimtohrli", "nmr", "tonality"]),
        ("normal", 1, ["image"]),
    ],
)
def test_the_encoder_stays_ahead_of_opus(effort, share, judges):
    """Bursts of white noise are the hardest case, so these shares are above those of real clips."""
    audio = drums(3, 48_000, 2).astype("f4")
    clip = Clip("", audio, Source(48_000, 2, len(audio)))
    opus = clip.scores(clip.by_peer("opus", 16), judges, "opus")
    ours = clip.scores(clip.by_neaf(share, 16, effort=effort), judges)
    assert {name for name in judges if JUDGES[name].sign * (ours[name] - opus[name]) < 0} == set()


def test_the_waveform_benchmark_rises_with_the_bitrate(speech, capsys):
    waveform.run([speech], bitrate="4,16", effort="fast")
    low, high = map(float, capsys.readouterr().out.splitlines()[-1].split("|")[2:4])
    assert 10 < low < high - 5


def test_the_parts_of_a_file_add_up_to_it(speech):
    data = Clip.read(speech).by_neaf(1, 16)
    sizes = tools.spending(data)
    assert 130 < sizes["container"] < 150
    assert min(sizes[part] for part in ("blocks", "steps", "coefficients", "noise", "gains")) > 0
    assert sum(size for part, size in sizes.items() if part[0] != "(") == pytest.approx(len(data))
