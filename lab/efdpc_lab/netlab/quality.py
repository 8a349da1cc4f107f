"""Scores a trial's model.

The runner passes the rows of every client, including those that dropped out. So a model that was
made without some sites is still judged on how well it serves them.
"""

import numpy as np
from sklearn.metrics import adjusted_rand_score

from efdpc.analyst import Result
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.training.state import Findings
from efdpc_lab.netlab.scenario import Task


def predict(task: Task, result: Result, rows: Floats) -> Ints:
    """Return the cluster or the class that the model of a finished job gives each row."""
    if task == "fedavg":
        trained = Findings.parse(result.findings, "the server's findings").good
        assert trained
        return np.asarray(trained.outputs(rows).argmax(axis=1))
    model = Broadcast.parse(result.broadcast, "the broadcast").model
    assert model
    return model.assign(rows).cluster


def score(task: Task, labels: Ints, truth: Ints | None, ideal_labels: Ints) -> dict[str, float]:
    """Score the labels from `predict`, by column of `results.csv`.

    `truth` has the known classes, and `ideal_labels` are from the same job on an ideal network.
    """
    if task == "fedavg":
        scores = {"accuracy": np.mean(labels == truth)}
    else:
        scores = {"agreement": adjusted_rand_score(ideal_labels, labels)}
        if truth is not None:
            scores["ari"] = adjusted_rand_score(truth, labels)
    return {column: round(float(value), 4) for column, value in scores.items()}
