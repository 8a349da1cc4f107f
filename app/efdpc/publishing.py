"""`efdpc publish`: handing the sites a model that was cut anew from their pool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from efdpc.analyst import Analyst, JobStatus
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.reasons import Reason
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.publishing import PublishJob
from efdpc_common.tasks.model_files import load_model


@dataclass(frozen=True)
class Published:
    """What became of the model at each of the clustering's clients."""

    #: The clustering's name, which is that of the folder in which each site keeps the model.
    name: str
    labelled: tuple[str, ...]
    #: Those that have yet to label their rows. They do so as soon as they can.
    waiting: tuple[str, ...]
    #: Why each of the others could not use it. Those keep their earlier model and labels.
    problems: dict[str, str]
    codes: dict[str, Reason]

    def failure(self) -> Failure | None:
        """Return the error that names the sites which could not use the model, if there are any."""
        if not self.problems:
            return None
        lines = [f"{client}: {why}." for client, why in self.problems.items()]
        message = "\n".join(["Some sites keep their earlier model and labels.", *lines])
        return Failure(next(iter(self.codes.values())), message, self.codes)


def read_publishable(folder: Path) -> tuple[Model, str]:
    """Return the model in a result's folder, and the id of the job whose pool it comes from."""
    if not (folder / "run.json").exists():
        raise InputError(
            "missing_run_file",
            t"{folder} has no run.json. Give the {Setting('out')} folder of a clustering job.",
        )
    model = load_model(folder)
    if not isinstance(model, Model):
        raise InputError(
            "not_a_clustering", t"{folder} holds a trained model, which its sites have already."
        )
    figures = RunFigures.load(folder / "run.json")
    if figures.sites:
        raise InputError(
            "local_result",
            t"{folder} comes from a local run, so there are no sites to send it to.\n"
            t"`efdpc recluster` has labelled its files again already.",
        )
    return model, figures.job


async def publish(
    analyst: Analyst, model: Model, clustering_id: str, seen: Callable[[JobStatus], Awaitable[None]]
) -> Published:
    """Send the model to a clustering job's clients, and wait for those that are connected."""
    clustering = await analyst.job(clustering_id)
    if not isinstance(clustering, ClusteringJob):
        raise InputError("not_a_clustering", t"Job {clustering_id[:8]} is not a clustering.")
    job = PublishJob.checked(
        task="publish",
        name=clustering.name,
        clients=clustering.clients,
        id=clustering.id,
        deadline=clustering.deadline,
    )
    # An earlier job with the same model may have been followed by one with another.
    job_id, _ = await analyst.submit(job.with_model(model), again=True)
    status = await analyst.follow(job_id, seen)
    status.raise_unless_finished()
    done = set(status.finished_by).difference(status.problems)
    problems = {
        client: problem
        for client, problem in status.problems.items()
        if status.client_codes[client] is not Reason.AWAITING_APPROVAL
    }
    waiting = set(job.invited(analyst.clients)).difference(done, problems)
    labelled = tuple(sorted(done))
    return Published(
        job.name,
        labelled,
        tuple(sorted(waiting)),
        problems,
        {one: status.client_codes[one] for one in problems},
    )
