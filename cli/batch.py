"""The files of one command: which are still to do, and what is said about them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import typer

from neaf.cli.inputs import Plan
from neaf.cli.streams import STANDARD
from neaf.cli.terminal import Progress, describe, say
from neaf.spec.errors import OptionError


@dataclass(frozen=True)
class FileJob:
    origin: Path
    target: Path
    is_bulk: bool

    @property
    def input_bytes(self) -> int:
        """0 for a stream, whose size is not known."""
        return self.origin.stat().st_size if self.origin != STANDARD else 0


@dataclass(frozen=True)
class Done:
    said: list[str] = field(default_factory=list)  # lines for standard error
    shown: str = ""  # for standard output
    input_bytes: int = 0
    output_bytes: int = 0


Outcome = Done | BaseException | None  # None: the file turned out to be of another kind


class FileBatch:
    """Speaks of the files in their order, whichever ends first. A failure stops no other."""

    def __init__(
        self,
        plan: Plan,
        is_finished: Callable[[Path], bool] | None = None,
        *,
        is_shown: bool = False,
    ) -> None:
        """`is_finished` tells whether an output is there from an earlier run. A batch that
        `is_shown` only prints, and so needs neither kernels nor a progress bar."""
        self.is_shown = is_shown
        self._plan, self._started_s = plan, time.perf_counter()
        self.jobs = [
            FileJob(origin, target, plan.is_bulk)
            for origin, target in plan.targets.items()
            if not (plan.is_bulk and is_finished and is_finished(target))
        ]
        if plan.makes_folders:
            for folder in {job.target.parent for job in self.jobs}:
                folder.mkdir(parents=True, exist_ok=True)
        self._outcomes: dict[int, Outcome] = {}
        self._shares: dict[int, float] = {}  # of the files under way
        self._told = self._failed = self._done = self._input_bytes = self._output_bytes = 0
        self._foreign = plan.foreign
        self.progress: Progress = lambda share: None

    @property
    def label(self) -> str:
        return self.jobs[0].origin.name if len(self.jobs) == 1 else f"{len(self.jobs):,} files"

    def advance(self, number: int, share: float) -> None:
        self._shares[number] = share
        self._show_progress()

    def end(self, number: int, outcome: Outcome) -> None:
        self._shares.pop(number, None)
        self._outcomes[number] = outcome
        while self._told in self._outcomes:
            self._tell(self.jobs[self._told].origin, self._outcomes.pop(self._told))
            self._told += 1
        self._show_progress()

    def close(self, verb: str, kind: str) -> typer.Exit:
        """Says the closing line of many files, and returns the command's exit."""
        if self._plan.is_bulk:
            finished = len(self._plan.targets) - len(self.jobs)
            if not self._done + self._failed + finished:
                raise OptionError(f"there are no {kind} among these files")
            line = f"{self._done:,} {verb}, {self._failed:,} failed"
            if finished:
                line += f", {finished:,} skipped as already there"
            if self._foreign:
                line += f", {self._foreign:,} skipped as not {kind}"
            if self._output_bytes:
                line += f"; {self._output_bytes:,} bytes from {self._input_bytes:,}"
                line += against_input(self._output_bytes, self._input_bytes)
            elif self._input_bytes:
                line += f"; {self._input_bytes:,} bytes"
            say(f"{line}, in {time.perf_counter() - self._started_s:.1f} s")
        return typer.Exit(1 if self._failed else 0)

    def _show_progress(self) -> None:
        done = self._told + len(self._outcomes) + sum(self._shares.values())
        self.progress(done / len(self.jobs))

    def _tell(self, origin: Path, outcome: Outcome) -> None:
        if outcome is None:
            self._foreign += 1
        elif isinstance(outcome, BaseException):
            self._failed += 1
            say(f"neaf: {origin}: {describe(outcome).removeprefix(f'{origin}: ')}")
        else:
            self._done += 1
            self._input_bytes += outcome.input_bytes
            self._output_bytes += outcome.output_bytes
            for line in outcome.said:
                say(line)
            if outcome.shown:
                print(outcome.shown)


def against_input(size: int, input_bytes: int) -> str:
    """The end of a closing line."""
    if not input_bytes:
        return ""
    if size > input_bytes:
        return f", {size / input_bytes:,.1f} times the input"
    return f", {size / input_bytes:.1%} of the input"
