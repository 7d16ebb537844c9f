"""Leads over Opus and break-even shares, by each judge."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from matplotlib.figure import Figure

from neaf.bench.metrics import JUDGES
from neaf.bench.peers import PEERS


@dataclass(frozen=True)
class Scored:
    codec: str
    setting: str  # a share of Opus's bytes, or a quality; empty for a peer
    nominal: float  # the kbit/s for each channel that the peer was asked for; 0 for a quality
    clip: str
    kbps: float  # for each channel, from the whole file
    scores: dict[str, float]


class Run(NamedTuple):
    nominal: float
    codec: str
    setting: str


def break_even(leads: dict[float, float]) -> float:
    """The least share from which the lead stays at 0 or more, interpolated on the logarithm of
    the share. It is 0 if all shares lead, and infinite if the largest does not."""
    points = sorted(leads.items())
    if points[-1][1] < 0:
        return math.inf
    for (high, ahead), (low, behind) in pairwise(reversed(points)):
        if behind < 0:
            return float(low * (high / low) ** (behind / (behind - ahead)))
    return 0


class Comparison:
    def __init__(self, results: Iterable[Scored], clips: list[str], judges: list[str]) -> None:
        self._judges = judges
        self._kbps: dict[Run, dict[str, float]] = defaultdict(dict)
        self._scores: dict[tuple[Run, str], dict[str, float]] = defaultdict(dict)
        for result in (each for each in results if each.clip in clips):
            run = Run(result.nominal, result.codec, result.setting)
            self._kbps[run][result.clip] = result.kbps
            for judge, score in result.scores.items():
                self._scores[run, judge][result.clip] = score
        self._runs = sorted(run for run, kbps in self._kbps.items() if len(kbps) == len(clips))
        self._rates = [run.nominal for run in self._runs if run.codec == "opus"]

    def tables(self) -> Iterator[str]:
        titles = [JUDGES[judge].title for judge in self._judges]
        rows = []
        for run in (run for run in self._runs if run.codec != "opus" and self._rates):
            # A constant quality is set beside Opus's highest bitrate.
            nominal = run.nominal or self._rates[-1]
            own, opus = self._kbps[run], self._kbps[Run(nominal, "opus", "")]
            leads = (self._leads(run, nominal, judge).values() for judge in self._judges)
            sizes = fmean(own.values()), median(own[clip] / opus[clip] for clip in opus)
            setting = "" if run.nominal else f", quality {run.setting}"
            cells = [f"{nominal:g}", run.codec + setting, f"{sizes[0]:.1f}", f"{sizes[1]:.2f}"]
            rows.append(cells + [f"{median(each):+.3f}" if each else "" for each in leads])
        yield _table("Median lead", ["Opus at", "Codec", "kbit/s", "Share", *titles], rows)
        ours = sorted({run[:2] for run in self._runs if run.nominal in self._rates and run.setting})
        for title, worst in ("Break-even of the median clip", False), ("Of the worst clip", True):
            rows = [
                [f"{nominal:g}", codec]
                + [self._break_even(nominal, codec, judge, worst) for judge in self._judges]
                for nominal, codec in ours
            ]
            yield _table(title, ["Opus at", "Codec", *titles], rows)

    def plot(self, path: Path) -> None:
        figure = Figure(figsize=(2.9 * len(self._judges), 3.2), layout="constrained")
        panels = figure.subplots(1, len(self._judges), squeeze=False)[0]
        for axes, judge in zip(panels, self._judges, strict=True):
            for codec in dict.fromkeys(run.codec for run in self._runs):
                points = sorted(
                    (fmean(self._kbps[run].values()), median(scores.values()))
                    for run in self._runs
                    if run.codec == codec and run.nominal and (scores := self._scores[run, judge])
                )
                style = "o--" if codec in PEERS else "o-"
                axes.plot(*zip(*points, strict=True), style, markersize=3, label=codec)
            axes.set(xlabel="kbit/s a channel", title=JUDGES[judge].title)
            axes.yaxis.set_inverted(JUDGES[judge].sign < 0)
            axes.grid(alpha=0.3)
        panels[0].set_ylabel("Median clip; up is better")
        panels[0].legend()
        figure.savefig(path, dpi=90)

    def _leads(self, run: Run, nominal: float, judge: str) -> dict[str, float]:
        own, opus = self._scores[run, judge], self._scores[Run(nominal, "opus", ""), judge]
        return {clip: JUDGES[judge].sign * (own[clip] - opus[clip]) for clip in own.keys() & opus}

    def _break_even(self, nominal: float, codec: str, judge: str, worst: bool) -> str:
        leads = {
            float(run.setting): (min if worst else median)(found.values())
            for run in self._runs
            if run[:2] == (nominal, codec) and (found := self._leads(run, nominal, judge))
        }
        if not leads:
            return ""
        share = break_even(leads)
        if share in (0, math.inf):
            return f"over {max(leads):g}" if share else f"under {min(leads):g}"
        return f"{share:.2f}"


def _table(title: str, head: list[str], rows: list[list[str]]) -> str:
    lines = ("| " + " | ".join(row) + " |" for row in [head, ["---"] * len(head), *rows])
    return f"{title}\n\n" + "\n".join(lines)
