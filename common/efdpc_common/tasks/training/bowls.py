"""The teaching model: each site's loss is a quadratic bowl, which the job itself states."""

from typing import TYPE_CHECKING, Annotated

import numpy as np
from pydantic import Field

from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import Cohort
from efdpc_common.storage.arrays import Floats
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.training.model_kinds import ModelKind, Shapes

if TYPE_CHECKING:
    from efdpc_common.tasks.training.job import FedAvgJob

#: With these two, a client gets most of the way to its own centre in a round, so drift shows well.
_USUAL_STEPS = 5
_USUAL_LEARNING_RATE = 0.15
#: These limits keep the history small, since it holds every step of every client.
_MOST_STEPS = 1000
_MOST_DIMENSIONS = 100


class Bowl(Document):
    """One site's loss at the weights w is Σ curvature·(w − centre)²."""

    rows: int = Field(ge=1)
    centre: tuple[float, ...] = Field(min_length=1, max_length=_MOST_DIMENSIONS)
    #: If none is given, the curvature is 1 in every direction.
    curvature: tuple[Annotated[float, Field(gt=0)], ...] = ()


class Bowls(ModelKind):
    settings = frozenset({"bowls", "start"})
    uses_rows = False

    def check(self, job: FedAvgJob) -> None:
        if not job.bowls:
            raise ValueError("bowls: give each client's rows and centre")
        vectors = [job.start]
        for bowl in job.bowls.values():
            vectors += [bowl.centre, bowl.curvature]
        if len({len(vector) for vector in vectors if vector}) > 1:
            raise ValueError("bowls: every centre, curvature and the start must have one length")
        if self.traced_steps(job) > _MOST_STEPS:
            raise ValueError(f"bowls take at most {_MOST_STEPS:,} local steps")

    def check_clients(self, job: FedAvgJob, clients: Cohort) -> None:
        if unmatched := set(clients) ^ set(job.bowls):
            raise InputError(
                "bowls_client_mismatch",
                t'bowls must list each of the job\'s clients and no more: "{min(unmatched)}".',
            )

    def shapes(self, job: FedAvgJob) -> Shapes:
        any_bowl = next(iter(job.bowls.values()))
        return ((len(any_bowl.centre),),)

    def first_weights(self, job: FedAvgJob) -> Floats:
        return np.array(job.start) if job.start else np.zeros(job.size)

    def learning_rate(self, job: FedAvgJob) -> float:
        return _USUAL_LEARNING_RATE

    def traced_steps(self, job: FedAvgJob) -> int:
        """A bowl's gradient is exact, so an epoch is one step."""
        return job.local_steps or job.local_epochs or _USUAL_STEPS
