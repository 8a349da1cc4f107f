"""Softmax regression on MNIST: ten uneven sites, as real processes, beside the pooled rows.

python -m benchmarks.training DATA_FOLDER
"""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.linear_model import LogisticRegression

from benchmarks.quality.datasets import split
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.training.trained import Trained

SITES, ALPHA, HELD_OUT = 10, 0.3, 10_000


def train(x: Floats, y: Ints, sites: Ints, *flags: str) -> Trained:
    with TemporaryDirectory() as name:
        files = [Path(name, f"site-{site}.npy") for site in np.unique(sites)]
        for site, file in zip(np.unique(sites), files, strict=True):
            np.save(file, np.column_stack([x, y]).astype(np.uint8)[sites == site])
        command = ["fedavg", *map(str, files), "--target", f"x{x.shape[1]}", "--out", name, *flags]
        subprocess.run(
            [sys.executable, "-m", "efdpc", *command], check=True, capture_output=True, timeout=3600
        )
        return Trained.load(Path(name, "model.json"))


def accuracies(x: Floats, y: Ints, seed: int) -> dict[str, float]:
    random = np.random.default_rng(seed)
    test, rows = np.split(random.permutation(len(y)), [HELD_OUT])
    sites = np.zeros(len(rows), np.int64)
    for site, members in enumerate(split(y[rows], SITES, ALPHA, seed)):
        sites[members] = site
    seeded = ("--seed", str(seed))
    models = {
        "FedAvg, defaults": train(x[rows], y[rows], sites, *seeded),
        "SCAFFOLD": train(x[rows], y[rows], sites, *seeded, "--algorithm", "scaffold"),
        # As many steps as all ten sites take between them.
        "Pooled, the same trainer": train(
            x[rows], y[rows], sites * 0, *seeded, "--local-steps", "200"
        ),
    }
    found = {name: model.outputs(x[test]).argmax(axis=1) for name, model in models.items()}
    peer = LogisticRegression(C=0.1, max_iter=500).fit(np.float32(x[rows] / 255), y[rows])
    found["Pooled, scikit-learn"] = peer.predict(np.float32(x[test] / 255))
    return {name: 100 * float(np.mean(digits == y[test])) for name, digits in found.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds mnist.npz")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    with np.load(arguments.data / "mnist.npz") as mnist:
        x, y = mnist["x"].astype(float), mnist["y"].astype(np.int64)
    runs = [accuracies(x, y, seed) for seed in range(arguments.seeds)]
    print("Accuracy on held-out rows, %")
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:<26}{np.mean(values):6.1f}  (from {min(values):.1f} to {max(values):.1f})")


if __name__ == "__main__":
    main()
