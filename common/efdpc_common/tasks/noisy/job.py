"""The settings that make a job differentially private, and the one query that it then has."""

from abc import abstractmethod
from functools import cached_property
from typing import Annotated, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from efdpc_common.diagnostics import FieldName
from efdpc_common.errors import InputError
from efdpc_common.limits import (
    LEAST_DELTA,
    LEAST_EPSILON,
    MAX_DELTA,
    MAX_EPSILON,
    MAX_MAGNITUDE,
    MAX_NOISY_CLASSES,
)
from efdpc_common.protocol.rounds import Form, NoisyForm
from efdpc_common.storage.documents import is_unset
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.evaluation.holdout import Holdout
from efdpc_common.tasks.job_base import Job
from efdpc_common.tasks.noisy.question import SENSITIVITY
from efdpc_common.tasks.queries import Exposure, Query

DEFAULT_DELTA = 1e-6
#: The key of `bounds` that stands for every column which has no entry of its own.
ALL_OTHERS = "*"


def _check_epsilon(value: object) -> object:
    if isinstance(value, bool) or (
        isinstance(value, int | float) and not LEAST_EPSILON <= value <= MAX_EPSILON
    ):
        raise ValueError(f"must be a number from {LEAST_EPSILON:g} to {MAX_EPSILON:g}, such as 1")
    return value


def _check_delta(value: object) -> object:
    if isinstance(value, int | float) and not LEAST_DELTA <= value <= MAX_DELTA:
        raise ValueError(
            f"must be a number from {LEAST_DELTA:g} to {MAX_DELTA:g}, such as {DEFAULT_DELTA:g}"
        )
    return value


Epsilon = Annotated[float | None, BeforeValidator(_check_epsilon), Field(exclude_if=is_unset)]
Delta = Annotated[
    float, BeforeValidator(_check_delta), Field(exclude_if=lambda delta: delta == DEFAULT_DELTA)
]
Bounds = Annotated[dict[str, tuple[float, float]], Field(exclude_if=lambda bounds: not bounds)]


def check_noisy_classes(classes: tuple[str, ...]) -> None:
    if len(classes) > MAX_NOISY_CLASSES:
        raise ValueError(f"with epsilon, a model may have at most {MAX_NOISY_CLASSES} classes")


class NoisyQuery(Query):
    """Asks, in each round, the `Question` that ends the broadcast.

    Other queries are fixed by their job, since exact answers are safe only in certain combinations.
    Any question is safe here, because the site bounds each row's part and pays for the noise.
    """

    name: str = "noisy"
    #: All the columns that a site reads. Questions name them by their positions among these.
    columns: Columns
    holdout: Holdout | None = None

    @property
    def exposure(self) -> Exposure:
        return Exposure.NOISY

    @property
    def form(self) -> Form:
        raise TypeError("The form of a noisy round follows from its question.")

    def travels_as(self, form: Form) -> bool:
        return isinstance(form, NoisyForm) and form.sensitivity == SENSITIVITY


class MayBeNoisy(Job):
    """The base of the jobs that take `epsilon`."""

    #: The task's settings that have no meaning with noise, each with the reason.
    NOT_WITH_NOISE: ClassVar[dict[str, str]] = {}

    #: With these two, the job is differentially private, and costs each site at most so much.
    epsilon: Epsilon = None
    delta: Delta = DEFAULT_DELTA
    #: By column, the public range to which its cells are clipped, in the table's own units.
    bounds: Bounds = Field(default_factory=dict)

    @property
    @abstractmethod
    def exact_queries(self) -> tuple[Query, ...]:
        """The job's queries if it has no `epsilon`."""

    @property
    @abstractmethod
    def noisy_query(self) -> NoisyQuery:
        """Its one query if it has."""

    @cached_property
    def queries(self) -> tuple[Query, ...]:
        return (self.noisy_query,) if self.is_noisy else self.exact_queries

    @property
    def budget(self) -> tuple[float, float] | None:
        return None if self.epsilon is None else (self.epsilon, self.delta)

    def bounds_of(self, column: str) -> tuple[float, float] | None:
        return self.bounds.get(column, self.bounds.get(ALL_OTHERS))

    def check_bounds(self, columns: Columns) -> None:
        """Raise a `ValueError` unless `bounds` names only the numeric ones of these columns."""
        for name in self.bounds.keys() - {ALL_OTHERS}:
            if name not in columns.features:
                raise ValueError(f'bounds lists "{name}", which the job does not use')
            if name in columns.categories:
                raise ValueError(f'bounds lists "{name}", which holds categories, not numbers')

    @model_validator(mode="after")
    def _noise_settings_agree(self) -> Self:
        stated = self.model_dump(exclude_defaults=True).keys()
        if not self.is_noisy:
            if unused := stated & {"delta", "bounds"}:
                raise ValueError(f"{min(unused)} applies only to a noisy job: give epsilon too")
            return self
        for name, why in self.NOT_WITH_NOISE.items():
            if name in stated:
                raise InputError(
                    "invalid_setting", t"{FieldName(name)} does not go with epsilon: {why}"
                )
        for name, (low, high) in self.bounds.items():
            label = "bounds" if name == ALL_OTHERS else f'bounds of "{name}"'
            if not low < high:
                raise ValueError(f"{label}: {low:g} must be below {high:g}")
            if max(-low, high) > MAX_MAGNITUDE:
                raise ValueError(f"{label} must be within ±{MAX_MAGNITUDE:g}")
        return self
