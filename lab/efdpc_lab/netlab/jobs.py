"""Makes the job that a trial submits, and checks every trial's job before any is run."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from efdpc.local.federation import client_names
from efdpc_common.errors import InputError
from efdpc_common.protocol.noise import require_opendp
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_lab.netlab.sites import CLASS_COLUMN, Sites
from efdpc_lab.netlab.trials import Trial


def job_for(trial: Trial, sites: Sites) -> ClusteringJob | FedAvgJob:
    """Make a job that clusters the sites' rows, or trains softmax regression on their classes."""
    point, experiment = trial.point, trial.experiment
    common: dict[str, Any] = {
        "name": point.task,
        "features": sites.features,
        "missing": sites.missing,
        "scale": point.scale,
        "min_clients": trial.min_clients,
        "deadline": experiment.deadline,
        "seed": trial.seed,
    }
    clusters = experiment.clusters or sites.class_count or "auto"
    if point.task == "noisy":
        require_opendp()
        return ClusteringJob.checked(
            clusters=clusters, epsilon=experiment.epsilon, bounds=_bounds(sites), **common
        )
    if point.task == "clustering":
        return ClusteringJob.checked(
            clusters=clusters,
            peaks=point.peaks,
            min_rows=experiment.min_rows,
            route=point.route,
            **common,
        )
    if not sites.class_count:
        raise InputError(
            "missing_truth_column", "FedAvg needs classes to learn. Name their column with --truth."
        )
    return FedAvgJob.checked(
        task="fedavg",
        model="softmax",
        target=CLASS_COLUMN,
        classes=tuple(str(number) for number in range(sites.class_count)),
        rounds=point.rounds,
        **common,
    )


def _bounds(sites: Sites) -> dict[str, tuple[float, float]]:
    """The columns' own ranges stand in for public bounds, since an experiment keeps no secret."""
    lows, highs = np.nanmin(sites.values, axis=0), np.nanmax(sites.values, axis=0)
    return {
        name: (low, high if high > low else low + max(abs(low), 1))
        for name, low, high in zip(sites.features, lows.tolist(), highs.tolist(), strict=True)
    }


def check_jobs(trials: Iterable[Trial], sites: Sites) -> None:
    """Refuse any job that could not run, so that a mistake in the last one costs no waiting."""

    @cache
    def fewest_rows(clients: int, rows: int | None, seed: int) -> int:
        return min(len(indices) for indices in sites.deal(clients, rows, seed))

    for trial in trials:
        point, experiment = trial.point, trial.experiment
        try:
            job_for(trial, sites).check_clients(tuple(client_names(point.clients)))
            rows = fewest_rows(point.clients, point.rows, trial.seed)
            needed = experiment.min_rows if point.task == "clustering" else 1
            if rows < needed:
                raise InputError(
                    "too_few_rows",
                    t"one of the {point.clients} clients would have {rows} rows, and needs "
                    t"{needed}.\nLower clients or min_rows, or give each more with rows.",
                )
        except InputError as error:
            raise error.add_prefix(t'experiment "{experiment.name}": ') from None
