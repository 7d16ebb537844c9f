"""The files of one `neaf encode`: where each output goes, and what is said about it."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from neaf.cli.streams import STANDARD, SUFFIX, open_output
from neaf.cli.terminal import FAILURES, Progress, describe, say
from neaf.spec.errors import OptionError
from neaf.spec.report import Encoded


class FileBatch:
    def __init__(self, targets: dict[Path, Path], progress: Progress, *, force: bool) -> None:
        self._targets, self._progress, self._force = targets, progress, force
        self._files_done = 0.0
        self.waiting = iter(targets)
        self.failures = 0

    @contextmanager
    def track(self, origin: Path) -> Iterator[Progress]:
        """One file's part of the progress. Its failure is named, and the rest carry on."""
        shown = 0.0

        def progress(share: float) -> None:
            nonlocal shown
            self._files_done, shown = self._files_done + share - shown, share
            self._progress(self._files_done / len(self._targets))

        try:
            yield progress
        except FAILURES as error:
            self.failures += 1
            say(f"neaf: {origin}: {describe(error).removeprefix(f'{origin}: ')}")
        progress(1)

    @contextmanager
    def output(self, origin: Path) -> Iterator[Callable[[Encoded], None]]:
        """Yields a function to hand the bitstream to, then saves it and says the closing line."""
        target, started = self._targets[origin], time.perf_counter()
        results: list[Encoded] = []
        with open_output(target, origin, force=self._force) as file:
            yield results.append
            (encoded,) = results
            file.write(encoded)
        report = encoded.report
        for warning in report.warnings:
            say(f"neaf: {origin}: warning: {warning}")
        quality = "silence" if report.snr is None else f"SNR {report.snr:.1f} dB"
        say(
            f"{target}: {len(encoded):,} bytes, {report.bitrate:.1f} kbit/s, {quality},"
            f" {time.perf_counter() - started:.1f} s on {report.device}, {report.weights} weights"
        )


def plan(inputs: list[Path], output: str | None) -> dict[Path, Path]:
    """Each input file's output. A folder's tree is mirrored, and the mirror's folders are made."""
    first, *others = inputs
    into_folder = output and (output[-1] in "/\\" or Path(output).is_dir())
    if others or first.is_dir() or into_folder:
        return _mirror(inputs, Path(output) if output else None)
    return {first: Path(output) if output else _beside(first)}


def _beside(origin: Path) -> Path:
    return origin if origin == STANDARD else origin.with_suffix(SUFFIX)


def _mirror(inputs: list[Path], folder: Path | None) -> dict[Path, Path]:
    if STANDARD in (*inputs, folder):
        raise OptionError("- stands for one file, so it cannot go with a folder or other inputs")
    if folder and (folder.is_file() or folder.suffix == SUFFIX):
        raise OptionError(f"with several inputs, -o must name a folder, not {folder}")
    places: dict[Path, Path] = {}
    for given in inputs:
        if given.suffix == SUFFIX and given.is_file():
            continue  # from an earlier run, picked up by a shell pattern
        root = given if given.is_dir() else given.parent
        for origin in _files_in(given) if given.is_dir() else [given]:
            places[origin] = folder / origin.relative_to(root) if folder else origin
    if not places:
        raise OptionError("there are no files to encode, other than bitstreams")
    # talk.wav and talk.mp3 would share a name, so those keep their suffixes.
    uses = Counter(map(_beside, places.values()))
    targets = {
        origin: _beside(place) if uses[_beside(place)] == 1 else Path(f"{place}{SUFFIX}")
        for origin, place in places.items()
    }
    for target, count in Counter(targets.values()).items():
        if count > 1:
            raise OptionError(f"{count} inputs would be saved as {target}; encode them separately")
    for parent in {target.parent for target in targets.values()}:
        parent.mkdir(parents=True, exist_ok=True)
    return targets


def _files_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.rglob("*"))
        if path.is_file()
        and path.suffix != SUFFIX
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]
