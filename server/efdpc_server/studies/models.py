"""Builds a step's job from an earlier step's results, and finds the origin of a submitted model.

These functions may take long and never touch the journal, so the driver runs them in a thread.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any, get_args

import numpy as np

from efdpc_common.errors import InputError
from efdpc_common.study.definition import ReclusterChoice, StudyStep
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.clustering.settings import Labels
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_files import AnyModel
from efdpc_common.tasks.model_jobs import JobWithModel, ModelCard
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings
from efdpc_server.clustering import recluster
from efdpc_server.plans.plan import Results, Step

#: The analyst's processor may round a reclustering differently from the server's.
_RELATIVE_TOLERANCE = 1e-9


@dataclass(frozen=True)
class PreparedStep:
    """A step that is ready to be submitted as a job."""

    job: Job
    #: For a `recluster` step, its model and its pool. They replace the first step of its plan.
    start: Step | None = None


def prepare_dependent_step(
    step: StudyStep, source_job: Job, source_results: Results, choice: ReclusterChoice | None
) -> PreparedStep:
    """Return `step` with the model of its source, or with a new model from the source's pool."""
    assert isinstance(step.job, JobWithModel)
    if choice is None:
        model = read_result_model(source_job, source_results)
        assert model, "a finished clustering or training job has a model"
        return PreparedStep(step.job.with_model(model))
    source_pool = Pool.parse(source_results.findings, "the journal")
    clusters = choice.clusters or source_pool.settings.clusters
    new_model, pool = recluster(source_pool, clusters, choice.labels, choice.ignore)
    job = step.job.with_model(new_model)
    return PreparedStep(job, Step(Results(job.packed_model, pool.pack())))


def read_result_model(job: Job, results: Results) -> AnyModel | None:
    """Return the latest model of a clustering, training or publishing job, if it has one."""
    if isinstance(job, PublishJob):
        return job.read_model(results.broadcast)
    if not results.findings:
        return None
    if isinstance(job, FedAvgJob):
        return Findings.parse(results.findings, "the journal").good
    return Broadcast.parse(results.broadcast, "the journal").model


def can_produce_model(job: Job, card: ModelCard) -> bool:
    """Return whether a model with this `card` could come from `job`, judging by settings alone."""
    if job.task != ("fedavg" if card.target else "clustering"):
        return False
    return set(card.columns.features) <= set(getattr(job, "features", ()))


def is_model_of_job(model: AnyModel, job: Job, results: Results) -> bool:
    """Return whether `model` is the result of `job`, or a reclustering of its pool."""
    fields = model.model_dump(exclude={"version"})
    return any(
        _is_close(fields, candidate.model_dump(exclude={"version"}))
        for candidate in _generate_candidates(model, job, results)
    )


def _generate_candidates(model: AnyModel, job: Job, results: Results) -> Iterator[AnyModel]:
    if result_model := read_result_model(job, results):
        yield result_model
    if not (isinstance(model, Model) and results.findings):
        return
    pool = Pool.parse(results.findings, "the journal")
    if not pool.has_scaling_of(model):
        return
    ignore = [name for name in pool.columns.features if name not in model.columns.features]
    all_labels = dict.fromkeys([pool.settings.labels, *get_args(Labels)])
    cluster_counts: tuple[Any, ...] = (len(model.clusters), "auto")
    for labels, clusters in product(all_labels, cluster_counts):
        with suppress(InputError):
            yield recluster(pool, clusters, labels, ignore)[0]


def _is_close(actual: Any, expected: Any) -> bool:
    """Compare two dumped documents. Floats may differ by rounding."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return actual.keys() == expected.keys() and all(
            _is_close(actual[key], expected[key]) for key in actual
        )
    if isinstance(actual, np.ndarray | float) or isinstance(expected, np.ndarray | float):
        if actual is None or expected is None or np.shape(actual) != np.shape(expected):
            return False
        # Each column of a matrix has its own unit.
        magnitude = np.abs(expected).max(axis=0, initial=0) if np.ndim(expected) == 2 else expected
        return bool(np.all(np.abs(actual - expected) <= _RELATIVE_TOLERANCE * np.abs(magnitude)))
    return bool(actual == expected)
