"""The demo's data: scikit-learn's handwritten digits (Alpaydin and Kaynak), split unevenly.

Each site's table has an id column, 64 pixel columns, and the true digit. The clustering ignores
the digit, which serves afterwards to score the result.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

SITES = ("north", "south", "east")
#: The names of the first and the last column.
ID = "id"
TRUTH = "digit"
#: How many different digits there are, and so how many clusters to look for.
DIGITS = 10
#: The parameter of the Dirichlet distribution that divides each digit's rows among the sites.
#: Near 0, each digit would lie at a single site. A large value would give all sites equal parts.
_EVENNESS = 0.9


def write_sites(folder: Path, seed: int = 0) -> list[Path]:
    """Write one table for each site into `folder`, and return their paths."""
    digits = load_digits()
    random = np.random.default_rng(seed)
    # For each digit, the chance that one of its rows goes to each site.
    chances = random.dirichlet([_EVENNESS] * len(SITES), size=DIGITS)
    site_of_row = np.array([random.choice(len(SITES), p=chances[d]) for d in digits.target])

    ids = np.arange(len(site_of_row))
    table = np.column_stack([ids, digits.data, digits.target])
    header = ",".join([ID, *digits.feature_names, TRUTH])
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{name}.csv" for name in SITES]
    for site, path in enumerate(paths):
        rows = table[site_of_row == site]
        np.savetxt(path, rows, fmt="%d", delimiter=",", header=header, comments="")
    return paths


def agreement(tables: Mapping[str, Path], out: Path) -> float:
    """Score the labels in `out` against the true digits, by the adjusted Rand index."""
    digits = [_read_column(table, -1) for table in tables.values()]
    clusters = [_read_column(out / "labels" / f"{site}.csv", 1) for site in tables]
    return float(adjusted_rand_score(np.concatenate(digits), np.concatenate(clusters)))


def _read_column(path: Path, column: int) -> list[float]:
    return list(np.loadtxt(path, delimiter=",", skiprows=1, usecols=column))
