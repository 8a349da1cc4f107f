"""Training jobs with no sockets."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from efdpc import Evaluation
from efdpc.in_process import InProcessFederation
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.errors import Failure
from efdpc_common.protocol.rounds import JobState
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings, TrainingState
from support.sites import names

ROWS = np.array([10, 20, 40, 80, 160])
CENTRES = np.array([[3.0, 1], [-2, 2], [0, -3], [-1, -1], [2, 2]])
CURVATURES = np.array([[2.0, 0.3], [0.4, 1], [1, 2], [2.5, 0.5], [0.3, 1.5]])


def bowls_job(curved=False, count=5, **settings):
    bowls = {
        name: {"rows": rows, "centre": centre, "curvature": curvature if curved else ()}
        for name, rows, centre, curvature in zip(
            names(count), ROWS.tolist(), CENTRES.tolist(), CURVATURES.tolist(), strict=False
        )
    }
    return FedAvgJob(task="fedavg", model="bowls", bowls=bowls, start=(5, -4), **settings)


def best_of_curved(count=5):
    pull = (ROWS[:, None] * CURVATURES)[:count]
    return (pull * CENTRES[:count]).sum(axis=0) / pull.sum(axis=0)


@dataclass
class Fixed:
    """A trainer whose result is given."""

    rows: int
    result: object

    def initial(self, seed):
        return [np.zeros(np.shape(self.result))]

    def evaluate(self, weights):
        return Evaluation(self.rows, 1.0)

    def fit(self, weights, lesson):
        return [np.array(self.result)]


@dataclass
class Course:
    stage: TrainingState = None
    findings: Findings = None
    error: Exception = None
    cohorts: list = field(default_factory=list)


def train(job, *, tables=(), trainers=(), absent=lambda index, client: False, min_rows=1):
    """`absent` clients do their work and are then left out of the cohort, as dropouts are."""
    clients = names(len(tables) or len(trainers) or len(job.bowls))
    policy, sites = Policy(min_clients=1, min_rows=min_rows, plain=True), {}
    for n, name in enumerate(clients):
        own = (lambda data, n=n: trainers[n]) if trainers else None
        sites[name] = Site(tables[n] if tables else Path(), None, policy, trainer=own)
    federation, course = InProcessFederation(sites), Course()
    job_id = federation.submit(job)
    while (record := federation.record(job_id)).state is JobState.RUNNING:
        round = record.current.round
        for name in round.clients:
            if federation.ask(job_id, name) is None:
                raise federation.errors[job_id][name]
        cohort = tuple(name for name in round.clients if not absent(round.index, name))
        assert len(cohort) >= round.min_clients
        federation.release(job_id, cohort)
        course.cohorts.append(cohort)
    results = federation.results(job_id)
    course.stage = TrainingState.parse(results.broadcast, "the plan")
    course.findings = Findings.parse(results.findings, "the plan")
    course.error = Failure(record.code, record.reason) if record.code else None
    return course
