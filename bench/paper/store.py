"""Finished experiments on disk, one file each, so that a stopped run carries on."""

import hashlib
from pathlib import Path

import numpy as np

from neaf.bench.paper.experiment import Experiment, Waveform
from neaf.spec.files import writing


class Store:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, experiment: Experiment) -> Path:
        return self.folder / f"{hashlib.sha256(experiment.key.encode()).hexdigest()[:20]}.npz"

    def __contains__(self, experiment: Experiment) -> bool:
        return self._path(experiment).exists()

    def save(self, experiment: Experiment, scores: dict[str, float], fitted: Waveform) -> None:
        with writing(self._path(experiment)) as file:
            np.savez(file, names=list(scores), scores=list(scores.values()), fitted=fitted)

    def scores(self, experiment: Experiment) -> dict[str, float]:
        with np.load(self._path(experiment)) as saved:
            return dict(zip(saved["names"].tolist(), saved["scores"].tolist(), strict=True))

    def fitted(self, experiment: Experiment) -> Waveform:
        with np.load(self._path(experiment)) as saved:
            return np.asarray(saved["fitted"])
