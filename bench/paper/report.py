"""The results as CSV, as tables beside the published figures, and as plots."""

import csv
import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.stats import spearmanr

from neaf.bench.distortion import log_spectrogram
from neaf.bench.paper.cells import TITLES
from neaf.bench.paper.experiment import Experiment
from neaf.bench.paper.store import Store

_SCORES = (
    "snr",
    "lsd",
    "lsd_as_coded",
    "pesq",
    "weights",
    "steps",
    "seconds",
    "cpu_seconds",
    "threads",
)
# Each published measure, and ours that is computed the same way.
_COUNTERPARTS = {"snr": "snr", "lsd": "lsd_as_coded", "pesq": "pesq"}
_PLOTTED = 6  # networks in a table's plot, evenly spaced from the best to the worst
_LEAST_RANKED = 8  # cells, for a rank correlation to mean something


def write_csv(path: Path, experiments: list[Experiment], store: Store) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.writer(file)
        published = [f"published_{name}" for name in _COUNTERPARTS]
        table.writerow(["table", "model", "architecture", "clip", *_SCORES, *published])
        for experiment in experiments:
            cell, scores = experiment.cell, store.scores(experiment)
            # A spreadsheet would run a name that starts like a formula.
            name = re.sub(r"^(?=[=+\-@\t\r])", "'", cell.clip.name)
            ours = [f"{scores[name]:.6g}" if name in scores else "" for name in _SCORES]
            theirs = [cell.published.get(name, "") for name in _COUNTERPARTS]
            table.writerow([cell.table, cell.model, cell.network, name, *ours, *theirs])


def markdown(experiments: list[Experiment], store: Store) -> str:
    """One table, with a row for each network and a column for each clip."""
    clips = list(dict.fromkeys(experiment.cell.clip for experiment in experiments))
    rows: dict[str, list[str]] = {}
    for experiment in experiments:
        cell, scores = experiment.cell, store.scores(experiment)
        entry = " / ".join(
            f"{scores[ours]:.2f}"
            + (f" ({cell.published[name]:.2f})" if name in cell.published else "")
            for name, ours in _COUNTERPARTS.items()
            if ours in scores
        )
        if cell.table == "full-size":
            entry += f" in {scores['seconds']:.0f} s ({scores['cpu_seconds']:.0f} s of CPU)"
        rows.setdefault(cell.network, [f"{scores['weights']:,.0f}"]).append(entry)
    measures = "SNR in dB / LSD as the authors code it" + " / PESQ" * ("pesq" in scores)
    lines = [
        ["Network", "Weights", *(re.sub(r"[^\w .-]", "_", clip.name) for clip in clips)],
        ["---"] * (2 + len(clips)),
        *([network, *entries] for network, entries in rows.items()),
    ]
    head = f"## {TITLES[cell.table]}\n\n{measures}; published figures in brackets."
    body = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{head}{_agreement(experiments, store)}\n\n{body}"


def _agreement(experiments: list[Experiment], store: Store) -> str:
    pairs = [
        (store.scores(experiment)["snr"], experiment.cell.published["snr"])
        for experiment in experiments
        if "snr" in experiment.cell.published
    ]
    if len(pairs) < _LEAST_RANKED:
        return ""
    correlation = spearmanr(pairs).statistic
    return f" Our SNRs and theirs have a rank correlation of {correlation:.2f}."


def plot(path: Path, experiments: list[Experiment], store: Store) -> None:
    """Waveform, error and spectrogram of some of a table's networks, on its first clip."""
    clip, reference = experiments[0].cell.clip, experiments[0].reference
    ranked = sorted(
        (experiment for experiment in experiments if experiment.cell.clip is clip),
        key=lambda experiment: -store.scores(experiment)["snr"],
    )
    picks = np.unique(np.linspace(0, len(ranked) - 1, _PLOTTED).round().astype(int))
    shown = [("original", reference)] + [
        (
            f"{ranked[i].cell.network}: {store.scores(ranked[i])['snr']:.1f} dB",
            store.fitted(ranked[i]),
        )
        for i in picks
    ]
    figure = Figure(figsize=(13, 1.8 * len(shown)), layout="constrained")
    seconds = (experiments[0].frames.start + np.arange(len(reference))) / clip.rate
    extent = seconds[0], seconds[-1] + 1 / clip.rate, 0, clip.rate / 2000
    for (title, signal), (wave, error, spectrum) in zip(
        shown, figure.subplots(len(shown), 3, sharex=True), strict=True
    ):
        wave.plot(seconds, signal, linewidth=0.4)
        error.plot(seconds, signal - reference, linewidth=0.4, color="tab:red")
        power = log_spectrogram(signal.astype(np.float64)[:, None])[:, 0].T
        spectrum.imshow(power, origin="lower", aspect="auto", extent=extent, vmin=-5, vmax=5)
        wave.set_title(title, loc="left", fontsize=8)
        wave.set(ylim=(-1.1, 1.1))
        error.set(ylabel="error")
        spectrum.set(ylabel="kHz")
    figure.supxlabel("seconds")
    figure.savefig(path, dpi=80)
