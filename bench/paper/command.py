"""`neaf bench paper`."""

from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import Progress

from neaf.bench.paper import codecs, report
from neaf.bench.paper.cells import TITLES, MonoClip, cells_of
from neaf.bench.paper.experiment import BUDGETS, Experiment, conduct, design
from neaf.bench.paper.store import Store
from neaf.codec import AudioError, OptionError, resolve_device

_CODEC_TABLES = {"codecs": codecs.codec_table, "render": codecs.render_table}
_PAPER_TABLES = ",".join(table for table in TITLES if table != "full-size")


def run(
    audio: list[Path],
    out: Path = Path("paper-results"),
    tables: str = _PAPER_TABLES,
    budget: str = "reduced",
    epochs: int | None = None,
    device: str = "auto",
) -> None:
    """Rerun the two papers' tables on audio files or folders. Run it again to resume.

    The budget is `reduced` (minutes) or `full` (the paper's own; it needs a GPU). Three more
    tables run only when named: full-size, and for the first clip, codecs and render.
    """
    names = list(dict.fromkeys("12" if name == "2" else name for name in tables.split(",")))
    for name in names:
        if name not in TITLES | _CODEC_TABLES:
            raise OptionError(f"no table {name!r}; there are {', '.join(TITLES | _CODEC_TABLES)}")
    if budget not in BUDGETS:
        raise OptionError(f"budget must be {' or '.join(BUDGETS)}, not {budget!r}")
    if epochs is not None and epochs < 1:
        raise OptionError(f"epochs must be 1 or more, not {epochs}")
    device, clips, store = resolve_device(device), _read_clips(audio), Store(out / "cells")
    by_table = {
        name: [design(cell, BUDGETS[budget], epochs) for cell in cells_of(name, clips)]
        for name in names
        if name in TITLES
    }
    experiments = [experiment for table in by_table.values() for experiment in table]
    _conduct_missing(experiments, store, device)

    report.write_csv(out / "results.csv", experiments, store)
    sections = []
    for name in names:
        if name in _CODEC_TABLES:
            sections.append("\n".join(_CODEC_TABLES[name](clips[0], device)))
        elif by_table[name]:
            sections.append(report.markdown(by_table[name], store))
            report.plot(out / f"table-{name}.png", by_table[name], store)
    (out / "tables.md").write_text("\n".join(sections), encoding="utf-8")
    print(*sections, sep="\n")


def _read_clips(audio: list[Path]) -> list[MonoClip]:
    """In a folder, what is not audio is passed over."""
    clips = []
    for path in audio:
        if not path.is_dir():
            clips.append(MonoClip.read(path))
            continue
        for entry in sorted(filter(Path.is_file, path.iterdir())):
            try:
                clips.append(MonoClip.read(entry))
            except AudioError as error:
                Console(stderr=True).print(f"skipped {entry.name!r}: {error}", markup=False)
    if not clips:
        raise AudioError("there is no audio in the given folders")
    return clips


def _conduct_missing(experiments: list[Experiment], store: Store, device: str) -> None:
    missing = list({e.key: e for e in experiments if e not in store}.values())
    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("", total=len(missing))

        def show(done: int, share: float) -> None:
            bar.update(task, completed=done + share, description=f"cell {done + 1}/{len(missing)}")

        for done, experiment in enumerate(missing):
            store.save(experiment, *conduct(experiment, device, partial(show, done)))
