"""The public data sets, and how their rows are dealt out to sites."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn import datasets

from efdpc_common.storage.arrays import Floats, Ints

FILES = [
    "aggregation", "asymmetric", "atom", "chainlink", "chameleon_t4", "compound", "d31",
    "dermatology", "flame", "heart", "jain", "lsun", "r15", "s1", "s3", "segment", "skewed",
    "smile", "unbalance",
]  # fmt: skip
BUNDLED = ["breast_cancer", "digits", "iris", "wine"]
SUITE = sorted(FILES + BUNDLED)
NOISE = 0  # the class of rows that are clustered but not scored


class Data(NamedTuple):
    rows: Floats
    classes: Ints

    @property
    def k(self) -> int:
        return len(set(self.classes.tolist()) - {NOISE})

    def unit(self) -> Data:
        """Each feature scaled to [0, 1] over the pooled rows."""
        span = np.ptp(self.rows, axis=0)
        return Data((self.rows - self.rows.min(axis=0)) / np.where(span, span, 1), self.classes)


def load(name: str, folder: Path) -> Data:
    """In raw units, but for MNIST, which is divided by 255."""
    if name in BUNDLED:
        rows, classes = getattr(datasets, f"load_{name}")(return_X_y=True)
        return Data(rows, classes + 1)
    if name == "mnist":
        with np.load(folder / "mnist.npz") as file:
            return Data(file["x"] / 255, file["y"].astype(np.int64) + 1)
    table = np.loadtxt(folder / f"{name}.csv", delimiter=",", skiprows=1)
    return Data(table[:, :-1], table[:, -1].astype(np.int64))


def split(classes: Ints, sites: int, alpha: float, seed: int, sort: bool = False) -> list[Ints]:
    """Each site's row numbers: every class in Dirichlet(α) shares, and no site under 10 rows.

    A site's rows are in random order or, with `sort`, class by class.
    """
    random = np.random.default_rng(seed)
    for _ in range(10_000):
        site = np.empty(len(classes), np.int64)
        for label in np.unique(classes):
            members = random.permutation(np.flatnonzero(classes == label))
            edges = np.cumsum(random.dirichlet(np.full(sites, alpha)))[:-1] * len(members)
            site[members] = np.searchsorted(edges.round(), np.arange(len(members)), "right")
        if np.bincount(site, minlength=sites).min() >= 10:
            parts = [random.permutation(np.flatnonzero(site == s)) for s in range(sites)]
            return [p[np.argsort(classes[p], kind="stable")] for p in parts] if sort else parts
    raise ValueError(f"{len(classes)} rows do not give each of {sites} sites 10 at α = {alpha}.")
