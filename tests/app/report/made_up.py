"""Pools, models and histories built by hand, so that what a page should say is known exactly."""

import numpy as np

from efdpc.report import write_report, write_training_report
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Candidate, Pool
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling
from efdpc_common.tasks.training.bowls import Bowl
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import History, Score
from efdpc_common.tasks.training.trained import Trained
from support.reports import make_figures

SOFTMAX = {"model": "softmax", "target": "ward", "classes": ("a", "b", "c")}
LINEAR = {"model": "linear", "target": "dose"}
BOWLS = {"model": "bowls", "bowls": {"north": Bowl(rows=1, centre=(1, 2))}, "mode": "plain"}
CUSTOM = {"model": "custom", "shapes": ((30, 20), ())}


def make_pool(k=3, names=("age", "dose", "weight"), each=6, centre=0.0, spread=1.0):
    rng, d = np.random.default_rng(0), len(names)
    labels = np.tile(np.arange(k), each)
    means = rng.normal(0, 1, (k, d))[labels] + rng.normal(0, 0.1, (k * each, d))
    return Pool(
        columns=Columns(features=tuple(names)),
        scaling=Scaling(centre=np.zeros(d) + centre, spread=np.ones(d) * spread),
        settings=Settings(),
        peaks=Peaks(masses=10.0 + labels, means=means, radii=np.full(k * each, 0.1)),
        labels=labels,
        rho=rng.uniform(1, 50, k * each),
        delta=np.where(np.arange(k * each) < k, 2.0, 0.1),
        centres=np.arange(k),
        geometry="the scaled columns",
        candidates=(Candidate(clusters=k, score=0.5), Candidate(clusters=k + 2, score=0.25)),
    )


def clustering_report(folder, pool, figures=None):
    model = Model(
        columns=pool.columns,
        scaling=pool.scaling,
        clusters=pool.clusters,
        global_peaks=pool.scaling.undo(pool.peaks.means[pool.centres]),
        reach=np.ones(len(pool.centres)),
        width=0.1,
        sharpness=2,
    )
    write_report(folder / "report.html", model, pool, figures or make_figures())
    return folder / "report.html"


def trained(settings, features=("age", "weight"), rounds=10, seed=0):
    on_tables = {"features": tuple(features)} if "target" in settings else {}
    job = FedAvgJob(task="fedavg", rounds=10, **settings, **on_tables)
    rng, scaling = np.random.default_rng(seed), None
    if on_tables:
        d = len(job.scaled_names)
        scaling = Scaling(centre=rng.normal(0, 50, d), spread=[*rng.uniform(0.1, 9, d - 1), 20])
    scores = tuple(
        Score(
            trained=n,
            clients=3,
            rows=1200,
            loss=0.25 + 0.75 * (1 - n / 10) ** 3,
            accuracy=0.9 - 0.5 * (1 - n / 10) ** 3 if job.classes else None,
            step=0.5**n if n < 10 else None,
            drift=0.2 + 0.5**n if n < 10 and job.mode == "plain" else None,
        )
        for n in range(rounds + 1)
    )
    model = Trained.of(job, scaling, rng.normal(size=job.size), rounds)
    return model, History(job=job, scores=scores)


def training_report(folder, model, history):
    write_training_report(folder / "report.html", model, history, make_figures(local=False))
    return folder / "report.html"
