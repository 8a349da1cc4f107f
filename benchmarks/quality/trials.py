"""One method on one split of one data set, and a file of results that lets a run resume."""

import json
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from time import process_time
from typing import Any, NamedTuple

import numpy as np
from sklearn.cluster import HDBSCAN, KMeans, SpectralClustering
from sklearn.metrics import pairwise_distances_argmin
from sklearn.preprocessing import scale

from benchmarks.quality import clouds, real_tables
from benchmarks.quality.baselines import BASELINES
from benchmarks.quality.datasets import Data, load, split
from benchmarks.quality.generated import FAMILIES, generate
from benchmarks.quality.scoring import score
from efdpc.estimator import FederatedDPC
from efdpc_common.storage.arrays import Ints

PUBLISHED = {"eFDPC-P": "peaks", "eFDPC-G": "graph"}
POOLED = ["KMeans", "HDBSCAN", "Spectral"]


class Trial(NamedTuple):
    data: str
    method: str = "defaults"  # "auto k", "z-scores", or one of PUBLISHED, BASELINES or POOLED
    sites: int = 3
    alpha: float = 0.9
    sort: bool = False  # each site's rows come class by class
    standard: bool = False  # raw units and standard scaling, in place of [0, 1]
    peaks: int = 128
    min_rows: int = 5
    seed: int = 0


@lru_cache(maxsize=4)
def _stored(name: str, folder: Path) -> Data:
    return load(name, folder)


def prepare(trial: Trial, folder: Path) -> tuple[Data, Ints]:
    """The rows, site after site, and the site of each."""
    name = trial.data
    data = generate(name, 1000 + trial.seed) if name in FAMILIES else _stored(name, folder)
    if not trial.standard and name != "mnist":
        data = data.unit()
    parts = split(data.classes, trial.sites, trial.alpha, trial.seed, trial.sort)
    order = np.concatenate(parts)
    sites = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    return Data(data.rows[order], data.classes[order]), sites


def estimator(trial: Trial, k: int) -> FederatedDPC:
    model = FederatedDPC(
        "auto" if trial.method == "auto k" else k,
        n_peaks=trial.peaks,
        min_rows=trial.min_rows,
        scale="standard" if trial.standard else "none",
        random_state=trial.seed,
    )
    if trial.method in PUBLISHED:
        model.set_params(n_peaks=k, min_rows=1, labels=PUBLISHED[trial.method])
    return model


def _labels(trial: Trial, data: Data, sites: Ints) -> Ints:
    rows, k, seed = data.rows, data.k, trial.seed
    if trial.method in BASELINES:
        parts = np.split(rows, np.flatnonzero(np.diff(sites)) + 1)
        centres = BASELINES[trial.method](parts, k, np.random.default_rng(seed))
        return pairwise_distances_argmin(rows, centres)
    if trial.method == "z-scores":  # standard scaling with no care for rare columns
        rows = scale(rows)
    if trial.method not in POOLED:
        return real_tables.fit_quietly(estimator(trial, k), rows, sites).labels_
    peer = {
        "KMeans": KMeans(k, n_init=10, random_state=seed),
        "HDBSCAN": HDBSCAN(max(5, len(rows) // (5 * k)), min_samples=5, copy=True),
        "Spectral": SpectralClustering(k, affinity="nearest_neighbors", random_state=seed),
    }[trial.method]
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a graph in pieces
        labels = peer.fit_predict(rows)
    if 0 < np.count_nonzero(noise := labels < 0) < len(rows):  # every row is scored
        labels[noise] = labels[~noise][pairwise_distances_argmin(rows[noise], rows[~noise])]
    return labels


def measure(trial: Trial, folder: Path) -> dict[str, Any]:
    if trial.data in real_tables.ALL:
        return real_tables.measure(trial.data, trial.method, trial.seed, folder)
    if trial.data in clouds.KINDS:
        return clouds.measure(trial.data, trial.seed)
    data, sites = prepare(trial, folder)
    start = process_time()
    labels = _labels(trial, data, sites)
    seconds = process_time() - start
    right_k = 100.0 * (len(np.unique(labels)) == data.k)
    return score(data.classes, labels) | {"seconds": seconds, "right_k": right_k}


class Results:
    """Scores by trial, appended to a file of JSON lines as they come."""

    def __init__(self, path: Path, folder: Path) -> None:
        self._path, self._folder = path, folder
        lines = path.read_text().splitlines() if path.exists() else []
        self._scores = {Trial(**r["trial"]): r["scores"] for r in map(json.loads, lines)}

    def scores(self, trial: Trial, seeds: int) -> Iterator[dict[str, Any]]:
        for seeded in (trial._replace(seed=seed) for seed in range(seeds)):
            if seeded not in self._scores:
                self._scores[seeded] = measure(seeded, self._folder)
                record = {"trial": seeded._asdict(), "scores": self._scores[seeded]}
                with self._path.open("a") as file:
                    file.write(json.dumps(record) + "\n")
            yield self._scores[seeded]
