"""Small tables with known clusters."""

import csv
import os
from pathlib import Path

import numpy as np
import pytest

CENTRES = np.array([[0.0, 0.0], [12.0, 0.0], [0.0, 12.0]])


def blobs(rows, seed, centres=CENTRES):
    """Without tails, so that no row is withheld."""
    random = np.random.default_rng(seed)
    truth = random.integers(len(centres), size=rows)
    return centres[truth] + random.uniform(-2, 2, (rows, centres.shape[1])), truth


def write_csv(path, rows, header=("x", "y"), append=False):
    with path.open("a" if append else "w", newline="") as file:
        writer = csv.writer(file)
        writer.writerows([] if append else [header])
        writer.writerows(np.asarray(rows).tolist() if isinstance(rows, np.ndarray) else rows)
    return path


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def clusters_in(*paths):
    return np.array([int(line["cluster"]) for path in paths for line in read_csv(path)])


def benchmark_file(name):
    folder = os.environ.get("EFDPC_DATA")
    if not folder or not (path := Path(folder, name)).exists():
        pytest.skip(f"{name} is not here; set EFDPC_DATA to the benchmark data's folder")
    return path
