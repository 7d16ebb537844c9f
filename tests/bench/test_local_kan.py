"""The benchmarks of `local-kan` run, and their figures come from real decodes."""

import json

import numpy as np
import pytest
import soundfile

from neaf.bench import codec, tools, waveform
from neaf.bench.clips import Clip
from neaf.bench.peers import PEERS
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
    codec.run([speech], bitrate="16", share="0.5", peers="opus", output=tmp_path)
    opus, ours = map(json.loads, (tmp_path / "codec.jsonl").read_text().splitlines())
    assert 0.495 <= ours["kbps"] / opus["kbps"] <= 0.5
    assert all(3 < each[score] <= 5 for each in (opus, ours) for score in ("zimtohrli", "visqol"))
    assert f"{ours['zimtohrli']:.3f}" in capsys.readouterr().out
    assert (tmp_path / "codec.png").read_bytes().startswith(b"\x89PNG")


def test_the_waveform_benchmark_rises_with_the_bitrate(speech, capsys):
    waveform.run([speech], bitrate="4,16", effort="fast")
    low, high = map(float, capsys.readouterr().out.splitlines()[-1].split("|")[2:4])
    assert 10 < low < high - 5


def test_the_parts_of_a_file_add_up_to_it(speech):
    data = Clip.read(speech).by_neaf(1, 16)
    sizes = tools.spending(data)
    assert 130 < sizes["container"] < 150
    assert min(sizes[part] for part in ("blocks", "steps", "magnitudes", "signs", "gains")) > 0
    assert sum(size for part, size in sizes.items() if part[0] != "(") == pytest.approx(len(data))
