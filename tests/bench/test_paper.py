"""The papers' measures, `neaf bench paper` and `neaf bench gpu`."""

import csv
import math

import numpy as np
import pytest
import soundfile
import torch

from neaf.bench import distortion, gpu
from neaf.bench.paper import command, experiment
from neaf.bench.paper.cells import TITLES, Cell, MonoClip, cells_of
from neaf.bench.paper.experiment import BUDGETS, conduct, design
from neaf.codec import AudioError, DeviceError, OptionError
from neaf.codec.paper.encoder import recipes
from neaf.codec.paper.encoder.initialisation import initialise
from tests.signals import music, tone

RATE = 8000


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio" / "=bach_2.wav", music(0.3, RATE, channels=2), RATE)
    (tmp_path / "audio" / "notes.txt").write_text("not audio")
    return tmp_path / "audio"


def test_snr_is_the_ratio_of_powers():
    x = tone(0.1)
    assert distortion.snr_db(x, 0.9 * x) == pytest.approx(20, abs=1e-4)
    assert distortion.snr_db(x, x) == math.inf
    with pytest.raises(ValueError, match="cannot compare"):
        distortion.snr_db(x, x[1:])


def test_both_forms_of_lsd_follow_their_formulas():
    x, y = (torch.tensor(music(1, RATE, seed=seed)[:, 0]).double() for seed in (0, 1))
    spectra = [
        torch.stft(s, 2048, 512, window=torch.ones(2048), return_complex=True) for s in (x, y)
    ]
    first, second = ((spectrum.abs() ** 2 + 1e-8).log10() for spectrum in spectra)
    squares = (first - second) ** 2  # (frequencies, frames)
    assert distortion.lsd(x, y) == pytest.approx(squares.mean(0).sqrt().mean().item())
    assert distortion.lsd_as_coded(x, y) == pytest.approx(squares.mean(1).sqrt().mean().item())


def test_pesq_falls_with_noise_and_is_absent_for_silence():
    x = music(1, 22_050)
    noisy = x + np.random.default_rng(0).normal(0, 0.05, x.shape)
    assert distortion.pesq_wb(x, x, 22_050) > 4.5 > 3 > distortion.pesq_wb(x, noisy, 22_050)
    assert math.isnan(distortion.pesq_wb(x, 0 * x, 22_050))


@pytest.mark.parametrize("table", TITLES)
def test_every_table_has_cells_for_any_clip_at_both_budgets(table):
    clip = MonoClip("anything", music(1, 32_000)[:, 0], 32_000)
    cells = list(cells_of(table, [clip]))
    assert len(cells) >= 2
    assert not any(cell.published for cell in cells)
    for cell in cells if table != "full-size" else ():
        reduced, full = (design(cell, BUDGETS[name], None) for name in ("reduced", "full"))
        assert reduced.architecture.width < full.architecture.width == cell.architecture.width
        assert len(reduced.reference) < len(full.reference) == 32_000
        assert full.recipe == recipes.published(math.ceil(1000 * full.fit_rate / 16_384))


def test_a_run_writes_its_files_and_resumes(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "_LEAST_FRAMES", 256)
    out, fitted = tmp_path / "out", []

    def fail_third(*arguments):
        fitted.append(arguments)
        if len(fitted) == 3:
            raise KeyboardInterrupt
        return conduct(*arguments)

    monkeypatch.setattr(command, "conduct", fail_third)
    with pytest.raises(KeyboardInterrupt):
        command.run([folder], out, tables="11", epochs=60, device="cpu")
    command.run([folder], out, tables="11", epochs=60, device="cpu")
    assert len(fitted) == 5

    rows = list(csv.DictReader((out / "results.csv").read_text().splitlines()))
    assert [row["published_snr"] for row in rows] == ["", "", "", ""]
    assert {row["clip"] for row in rows} == {"'=bach_2"}
    assert max(float(row["snr"]) for row in rows) > 1
    assert f"{float(rows[-1]['snr']):.2f} /" in (out / "tables.md").read_text()
    assert (out / "table-11.png").read_bytes().startswith(b"\x89PNG")


def test_a_clip_named_as_the_papers_gets_their_figures_and_displaces_the_others():
    clips = [MonoClip(name, tone(0.1), 48_000) for name in ("other", "gt_Bach")]
    cells = list(cells_of("11", clips))
    assert {cell.clip.name for cell in cells} == {"gt_Bach"}
    assert [cell.published["snr"] for cell in cells] == [0, 15.62, 22.29, 33.14]


def test_super_resolution_fits_at_the_low_rate_and_scores_at_the_clips():
    low, high = tone(0.1, hz=60), tone(0.1, hz=12_000, level=0.05)
    clip = MonoClip("mix", low + high, 48_000)
    cell = Cell("super-resolution", "neff-sine", "width=8,depth=2,frequencies=4", clip, {})
    scores, fitted = conduct(design(cell, BUDGETS["reduced"], 200), "cpu", lambda share: None)
    assert scores["snr"] < 20.1 < distortion.snr_db(low, fitted)


def test_the_codec_tables_measure_every_model(tmp_path):
    soundfile.write(tmp_path / "a.wav", music(0.15, 22_050), 22_050)
    command.run([tmp_path / "a.wav"], tmp_path, tables="codecs,render", device="cpu")
    rows = [line.split(" | ") for line in (tmp_path / "tables.md").read_text().splitlines()]
    snrs = [float(row[2].split()[0]) for row in rows if row[0].endswith(("-kan", "-sine"))]
    assert len(snrs) == 6
    assert min(snrs) > 15


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"tables": "7"}, "no table '7'"),
        ({"budget": "big"}, "reduced or full"),
        ({"epochs": 0}, "1 or"),
    ],
)
def test_a_bad_option_is_refused(folder, tmp_path, options, cause):
    with pytest.raises(OptionError, match=cause):
        command.run([folder], tmp_path, **options)


def test_a_folder_without_audio_is_refused(tmp_path):
    with pytest.raises(AudioError, match="no audio"):
        command.run([tmp_path], tmp_path / "out")


def test_the_gpu_check_passes_a_device_that_agrees_and_names_what_does_not(monkeypatch, capsys):
    monkeypatch.setattr(gpu, "_FRAMES", 256)
    monkeypatch.setattr(gpu, "_RATE_HZ", 4000)
    seeds = iter([0, 0, 0, 1])  # the last network starts elsewhere on the second device

    def faulty_at_last(network, shape, gains, generator):
        initialise(network, shape, gains, generator.manual_seed(next(seeds)))

    monkeypatch.setattr(gpu, "initialise", faulty_at_last)
    with pytest.raises(DeviceError, match=r"disagree on 1 steps of the full fourier-kan$"):
        gpu.run("cpu", seconds=0.1, steps=1)
    table = capsys.readouterr().out
    assert (table.count("| yes |"), table.count("| 0% |")) == (11, 12)
