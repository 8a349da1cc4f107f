"""The query of a training round, and the vector that a client answers it with.

Every part of the vector is a sum over clients, so the total of the vectors reads just as one of
them does. That is why a client multiplies its loss by its rows, and its update by its weight: the
server divides by the total rows or weight, and has the mean.
"""

from dataclasses import dataclass, field, fields
from functools import cached_property
from math import isfinite
from typing import Any

import numpy as np

from efdpc_common.errors import Refusal
from efdpc_common.protocol.rounds import Form, Round
from efdpc_common.protocol.sums import (
    REAL_LIMIT,
    Count,
    Field,
    FixedPoint,
    PlainFloats,
    Real,
    SumLayout,
    finest_scale,
    largest_size,
)
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.queries import Exposure, Query, Target

_IF_DIVERGING = "If training is diverging, lower learning_rate"


def _empty() -> Floats:
    return np.zeros(0)


@dataclass(frozen=True)
class Sums:
    """One client's part of a training round, or a cohort's total."""

    #: How much the update counts: the client's rows, or 1 under equal weighting.
    weight: int
    rows: int
    #: The change in the weight that stands behind the server's control variate.
    joined: int
    #: The rows for which the trainer gave an accuracy.
    graded: int
    #: The mean loss, times `rows`.
    loss: float
    #: The accuracy, times `graded`.
    accuracy: float
    #: The change in the model's weights, times `weight`.
    update: Floats = field(default_factory=_empty)
    #: For SCAFFOLD, the change in the product of `weight` and the client's control variate.
    control: Floats = field(default_factory=_empty)
    #: For a traced model in plain mode, the weights after each local step, end to end.
    path: Floats = field(default_factory=_empty)


class UpdateQuery(Query):
    """Asks for the score of the broadcast's model and, if it has `weights`, for an update to it."""

    #: What a built-in model reads from the site's tables. Other models read none.
    columns: Columns | None
    target: Target | None
    #: False for a model whose loss is given in the job, so that no rows lie behind the answer.
    uses_rows: bool
    #: Whether the answer goes to the server as it is, and not as shares.
    plain: bool
    #: The lengths of the three arrays in `Sums`. They are 0 in the round that only scores.
    weights: int = 0
    controls: int = 0
    path_length: int = 0
    #: The job's bounds on a site's rows and on each number of its update.
    max_rows: int
    max_update: float
    #: The largest `Sums.weight` that one client can have.
    max_weight: int
    learning_rate: float
    #: If only some clients train in each round, they are drawn in fixed groups of at least this
    #: many, or of all of them if they are fewer.
    group_size: int | None = None

    @property
    def trains(self) -> bool:
        """False for a job's last round, which only scores the finished model."""
        return self.weights > 0

    @property
    def exposure(self) -> Exposure:
        return Exposure.TRAINING if self.uses_rows else Exposure.NOTHING

    @cached_property
    def form(self) -> Form:
        return self._layout(clients=1).form  # The number of clients changes no size.

    def fewest_clients(self, round: Round) -> int:
        """Subtracting one round from another gives the total of a single group."""
        return min(round.min_clients, self.group_size or round.min_clients)

    def encode(self, sums: Sums, clients: int) -> bytes:
        """Return one client's vector, in a round to which so many clients are invited."""
        self._check_bounds(sums, clients)
        return self._layout(clients).encode(**vars(sums))

    def decode(self, vector: bytes, clients: int) -> Sums:
        """Read one client's vector or a total, in a round to which so many were invited."""
        return Sums(**self._layout(clients).decode(vector))

    def rounding_error(self, clients: int, cohort: int, weight: int) -> float:
        """Return the most by which rounding can have moved a number of the mean update."""
        if self.plain:
            return 0.0
        return cohort * 0.5 / self._update_scale(clients) / weight

    def _layout(self, clients: int) -> SumLayout:
        counts = [Count(name) for name in ("weight", "rows", "joined", "graded")]
        scores = [Real("loss"), Real("accuracy")]
        arrays: list[Field]
        if self.plain:
            arrays = [
                PlainFloats("update", self.weights),
                PlainFloats("control", self.controls),
                PlainFloats("path", self.path_length),
            ]
        else:
            arrays = [
                FixedPoint("update", self.weights, self._update_scale(clients), clients),
                FixedPoint("control", self.controls, self._control_scale(clients), clients),
            ]
        return SumLayout(*counts, *scores, *arrays)

    @property
    def _update_bound(self) -> float:
        """The largest size of a number in one client's `Sums.update`."""
        return self.max_update * self.max_weight

    def _update_scale(self, clients: int) -> float:
        return finest_scale(self._update_bound, clients)

    def _control_scale(self, clients: int) -> float:
        # A control variate is a gradient: times the learning rate it is a step, and the change
        # from one to the next can be twice as long.
        return self._update_scale(clients) * self.learning_rate / 2

    def _check_bounds(self, sums: Sums, clients: int) -> None:
        """Refuse what could overflow the total, and name the setting that would allow it."""
        if sums.rows > self.max_rows or sums.rows * clients >= 2**63:
            problem = f"it has more rows than max_rows = {self.max_rows:,}: raise max_rows"
            raise Refusal(Reason.TOO_MANY_ROWS, problem)
        update = largest_size(sums.update)
        control_as_step = largest_size(sums.control) * self.learning_rate / 2
        if not (isfinite(update) and isfinite(control_as_step)):
            problem = "its update is not finite (NaN or infinity)"
            raise Refusal(Reason.DIVERGED, f"{problem}. {_IF_DIVERGING}")
        if update > self.max_update * sums.weight or control_as_step > self._update_bound:
            problem = f"its update is larger than max_update = {self.max_update:g}"
            raise Refusal(Reason.DIVERGED, f"{problem}. {_IF_DIVERGING}; if not, raise max_update")
        for name, score in ("loss", sums.loss), ("accuracy", sums.accuracy):
            if not abs(score) < REAL_LIMIT:
                problem = f"its {name} is not finite (NaN or infinity) or is vast"
                raise Refusal(Reason.DIVERGED, f"{problem}. {_IF_DIVERGING}")


def add_sums(parts: list[Sums]) -> Sums:
    """Add up the clients' parts of a plain round. Their paths are not added."""
    if len(parts) == 1:
        return parts[0]
    names = [one.name for one in fields(Sums) if one.name != "path"]
    totals: dict[str, Any] = {name: sum(getattr(part, name) for part in parts) for name in names}
    return Sums(**totals)
