"""The kinds of model that a training job can name, and what each needs of the job.

The rest of training asks a job's `kind`, and does not look at the model's name. A site's side of
each kind is its trainer, in the client.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np

from efdpc_common.protocol.rounds import Cohort
from efdpc_common.storage.arrays import Floats

if TYPE_CHECKING:
    from efdpc_common.tasks.training.job import FedAvgJob

Shapes = tuple[tuple[int, ...], ...]

_TABLE_SETTINGS = frozenset(
    {"features", "categories", "ignore", "id", "missing", "scale", "constants", "target", "l2"}
    | {"missing_value", "header_rows"}
)
#: A step that suits standardised features. A larger one learns faster, and diverges sooner.
_USUAL_LEARNING_RATE = 0.1
#: A squared error grows without bound, so linear regression takes steps of at most this.
_LINEAR_LEARNING_RATE = 0.05


class ModelKind(ABC):
    """The base of all kinds."""

    #: The job's settings that apply to this kind, beyond those that apply to all.
    settings: frozenset[str]
    #: Whether the model learns from the sites' tables.
    on_tables = False
    #: Whether the sites' own data lie behind their updates at all.
    uses_rows = True
    #: Whether the first weights come from the sites, as part of their first update.
    starts_at_sites = False

    @abstractmethod
    def check(self, job: FedAvgJob) -> None:
        """Raise a `ValueError` if the job lacks something that this kind needs."""

    @abstractmethod
    def shapes(self, job: FedAvgJob) -> Shapes:
        """Return the shape of each of the model's arrays."""

    def check_clients(self, job: FedAvgJob, clients: Cohort) -> None:  # noqa: B027
        """Raise an `InputError` if the job does not fit these clients."""

    def first_weights(self, job: FedAvgJob) -> Floats:
        return np.zeros(job.size)

    def learning_rate(self, job: FedAvgJob) -> float:
        """Return the learning rate for a job that states none."""
        return _USUAL_LEARNING_RATE

    def traced_steps(self, job: FedAvgJob) -> int:
        """Return the local steps in a round if the model is small enough to draw, or else 0.

        The history of such a model holds its weights and, in plain mode, each client's steps.
        """
        return 0


class _TableModel(ModelKind):
    """A built-in model, which predicts one column of a table from the others."""

    on_tables = True

    def check(self, job: FedAvgJob) -> None:
        if not job.target:
            raise ValueError("target: name the column to predict")
        if job.target in (*job.columns.features, job.id):
            raise ValueError(f'the target "{job.target}" cannot also be a feature or the id')
        self._check_classes(job)
        job.check_columns(job.target)

    def _check_classes(self, job: FedAvgJob) -> None:
        """Only a classifier has any."""

    def shapes(self, job: FedAvgJob) -> Shapes:
        """The arrays are the coefficients and the intercepts."""
        outputs = len(job.classes) or 1
        return (len(job.columns.names), outputs), (outputs,)


class Softmax(_TableModel):
    settings = _TABLE_SETTINGS | {"classes"}

    def _check_classes(self, job: FedAvgJob) -> None:
        if len(job.classes) < 2 or len(set(job.classes)) < len(job.classes):
            raise ValueError("classes: list the target's values, two or more, each once")


class Linear(_TableModel):
    settings = _TABLE_SETTINGS

    def learning_rate(self, job: FedAvgJob) -> float:
        # On d standardised features the curvature is at most d + 1, even if all are alike.
        most_curvature = len(job.columns.names) + 1
        return min(_LINEAR_LEARNING_RATE, 0.5 / most_curvature)


class Custom(ModelKind):
    """A model that each site brings as a trainer of its own. The server knows only its shapes."""

    settings = frozenset({"shapes"})
    starts_at_sites = True

    def check(self, job: FedAvgJob) -> None:
        if not job.shapes:
            raise ValueError("shapes: list the shape of each of the model's arrays")

    def shapes(self, job: FedAvgJob) -> Shapes:
        return job.shapes
