"""Reading the result of a job that has ended, whatever its task, and writing it to a folder.

The analyst's commands and `efdpc.Consortium` both get their results here.
"""

from dataclasses import dataclass
from pathlib import Path

from efdpc.analyst import Analyst, JobStatus
from efdpc.description.result import Described, fetch_described
from efdpc.evaluation_result import Evaluated
from efdpc.job_lookup import short_id
from efdpc.results import Clustering, Training, staged
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.rounds import JobState
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.description.job import DescribingJob
from efdpc_common.tasks.evaluation.job import EvaluateJob
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.training.job import FedAvgJob


@dataclass(frozen=True)
class UncutPool:
    """The pool of a job that found no clusters. Its sites may not release those rows again."""

    pool: Pool
    figures: RunFigures

    def write(self, folder: Path) -> None:
        self.pool.save(folder / "pool.json")
        self.figures.save(folder / "run.json", indent=1)


Outcome = Clustering | UncutPool | Training | Described | Evaluated


async def fetch_outcome(analyst: Analyst, job: Job, status: JobStatus) -> Outcome | None:
    """Return all that is worth keeping of a job. A failed clustering or training may have some."""
    has_early_results = isinstance(job, ClusteringJob | FedAvgJob)
    if not (status.state is JobState.FINISHED or (has_early_results and status.released)):
        return None
    result = await analyst.result(status.id)
    if job.is_noisy and not result.findings:  # It stopped between two questions.
        return None
    match job:
        case ClusteringJob():
            clustering = Clustering.parse(result.broadcast, result.findings, result.figures)
            if clustering or not result.findings:
                return clustering
            return UncutPool(Pool.parse(result.findings, "the pool"), result.figures)
        case PublishJob() if result.findings:  # A study's `recluster` step.
            model = job.read_model(result.broadcast)
            assert isinstance(model, Model)
            return Clustering(model, Pool.parse(result.findings, "the pool"), result.figures)
        case FedAvgJob():
            return Training.parse(job, result.findings, result.figures, status.reason)
        case DescribingJob():
            return await fetch_described(analyst, job, result)
        case EvaluateJob():
            return Evaluated.parse(result.findings, result.figures)
    return None


def write_outcome(outcome: Outcome, out: Path) -> Path:
    """Write a result, and return its folder. An unfinished one never replaces an earlier model."""
    ended_early = isinstance(outcome, Training) and outcome.history.problem
    if isinstance(outcome, UncutPool) or (ended_early and (out / "model.json").exists()):
        out = out / f"unfinished-{short_id(outcome.figures.job)}"
    with staged(out) as stage:
        outcome.write(stage)
    return out


def notes_on_ending(status: JobStatus) -> list[str]:
    """Say what went wrong in a job that finished all the same."""
    if status.state is not JobState.FINISHED:
        return []
    notes = [f"the last round was aborted: {status.reason}"] if status.reason else []
    notes += status.notes
    return notes + [f"{client} has no result: {why}." for client, why in status.problems.items()]
