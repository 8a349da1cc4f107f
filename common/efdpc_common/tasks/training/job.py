"""A training job."""

import random
from functools import cached_property
from math import ceil, prod
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from efdpc_common.limits import MAX_CLASSES, MAX_NOISY_WORDS, MAX_TRAINING_ROUNDS, MAX_WEIGHTS
from efdpc_common.protocol.identity import Name
from efdpc_common.protocol.rounds import DEFAULT_MIN_CLIENTS, Cohort
from efdpc_common.tasks.evaluation.holdout import LEAST_SHARE, Holdout
from efdpc_common.tasks.evaluation.queries import EvaluationQuery, evaluation_queries
from efdpc_common.tasks.jobs import TableJob
from efdpc_common.tasks.noisy.job import MayBeNoisy, NoisyQuery, check_noisy_classes
from efdpc_common.tasks.queries import MomentsQuery, Query, Target
from efdpc_common.tasks.training.bowls import Bowl, Bowls
from efdpc_common.tasks.training.model_kinds import Custom, Linear, ModelKind, Shapes, Softmax
from efdpc_common.tasks.training.updates import UpdateQuery

ModelName = Literal["softmax", "linear", "bowls", "custom"]
Algorithm = Literal["fedavg", "fedprox", "scaffold"]
Shape = tuple[Annotated[int, Field(ge=1)], ...]

#: A noisy round of training also carries a few scores.
_WORDS_BESIDE_WEIGHTS = 8

_KINDS: dict[ModelName, ModelKind] = {
    "softmax": Softmax(),
    "linear": Linear(),
    "bowls": Bowls(),
    "custom": Custom(),
}


class FedAvgJob(TableJob, MayBeNoisy):
    """docs/fedavg.md explains each setting."""

    NOT_WITH_NOISE: ClassVar[dict[str, str]] = {
        **dict.fromkeys(
            ("local_steps", "local_epochs", "batch_size", "algorithm", "weighting"),
            "a round is one step on all rows, since local steps would mix the rows' parts",
        ),
        "mode": "the noise is added by the shufflers, which a plain round does not pass",
        "fraction": "every site takes part in every round",
        "max_rows": "a rule on the number of rows would tell of them",
        "max_update": "each row's gradient is clipped instead",
    }

    task: Literal["fedavg"]
    model: ModelName
    target: str | None = None
    classes: tuple[str, ...] = Field(default=(), max_length=MAX_CLASSES)
    l2: float = Field(default=0.0, ge=0)
    #: The teaching model's loss for each client, and its first weights.
    bowls: dict[Name, Bowl] = Field(default_factory=dict)
    start: tuple[float, ...] = ()
    #: The shape of each of a custom model's arrays.
    shapes: tuple[Shape, ...] = ()

    algorithm: Algorithm = "fedavg"
    #: FedProx's pull towards the global model.
    mu: float = Field(default=0.1, ge=0)
    weighting: Literal["samples", "equal"] = "samples"
    rounds: int = Field(default=50, ge=1, le=MAX_TRAINING_ROUNDS)
    local_steps: int | None = Field(default=None, ge=1, le=10**7)
    local_epochs: int | None = Field(default=None, ge=1, le=10**4)
    batch_size: int = Field(default=64, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    fraction: float = Field(default=1.0, gt=0, le=1)
    seed: int = Field(default=0, ge=0, lt=2**32)
    #: The share of each site's rows that is kept out of training, and scored at the end.
    holdout: float = Field(default=0.0, exclude_if=lambda share: not share)

    mode: Literal["private", "plain"] = "private"
    #: Bounds on a site's rows and on each number of its update. The fixed point follows from them.
    max_rows: int = Field(default=10**7, ge=1, le=2**53)
    max_update: float = Field(default=1e3, ge=1e-30, le=1e30)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        changed = self.model_dump(exclude_defaults=True).keys()
        for_some_kind = set[str]().union(*(kind.settings for kind in _KINDS.values()))
        if misplaced := (for_some_kind - self.kind.settings) & changed:
            raise ValueError(f'{min(misplaced)} does not apply to model = "{self.model}"')
        if self.local_steps and self.local_epochs:
            raise ValueError("give local_steps or local_epochs, not both")
        if "mu" in changed and self.algorithm != "fedprox":
            raise ValueError('mu applies only to algorithm = "fedprox"')
        if self.holdout and not LEAST_SHARE <= self.holdout <= 1 - LEAST_SHARE:
            raise ValueError("holdout must be a share between 0 and 1, such as 0.2")
        if self.holdout and not self.on_tables:
            raise ValueError(
                f'holdout does not apply to model = "{self.model}", whose rows efdpc does not read'
            )
        self.kind.check(self)
        if self.is_noisy:
            self._check_noisy_training()
        if self.size > MAX_WEIGHTS:
            raise ValueError(f"{self.size:,} weights are over the limit of {MAX_WEIGHTS:,}")
        return self

    def _check_noisy_training(self) -> None:
        if not self.on_tables:
            raise ValueError(
                f'model = "{self.model}" does not go with epsilon: efdpc must see each row to '
                "bound its part, and does so only for softmax and linear"
            )
        if self.size >= MAX_NOISY_WORDS - _WORDS_BESIDE_WEIGHTS:
            raise ValueError(f"with epsilon, {self.size:,} weights are too many to add noise to")
        check_noisy_classes(self.classes)
        self.check_bounds(self.noisy_query.columns)

    def check_clients(self, clients: Cohort) -> None:
        super().check_clients(clients)
        self.kind.check_clients(self, clients)

    @property
    def kind(self) -> ModelKind:
        return _KINDS[self.model]

    @property
    def on_tables(self) -> bool:
        """Whether the model learns from the sites' tables."""
        return self.kind.on_tables

    @property
    def array_shapes(self) -> Shapes:
        return self.kind.shapes(self)

    @property
    def size(self) -> int:
        """The number of weights in the model."""
        return sum(prod(shape) for shape in self.array_shapes)

    @property
    def step_size(self) -> float:
        """The job's learning rate, or the one that suits its model."""
        return self.learning_rate or self.kind.learning_rate(self)

    @property
    def scaled_names(self) -> tuple[str, ...]:
        """A linear model's target is scaled too, so that one learning rate suits any unit."""
        return self.moments_query.summed_names

    @cached_property
    def split(self) -> Holdout | None:
        return Holdout(share=self.holdout, seed=self.seed) if self.holdout else None

    @cached_property
    def noisy_query(self) -> NoisyQuery:
        assert self._target
        return NoisyQuery(columns=self._target.after(self.columns), holdout=self.split)

    @cached_property
    def exact_queries(self) -> tuple[Query, ...]:
        after_scaling = (self.update_query, self.score_query, *self.holdout_queries)
        if self.on_tables and self.public_scaling() is None:
            return (self.moments_query, *after_scaling)
        return after_scaling

    @cached_property
    def holdout_queries(self) -> tuple[EvaluationQuery, ...]:
        """The queries that score the finished model on the held-out rows, if there are any."""
        if not (self.split and self._target):
            return ()
        return evaluation_queries(self.columns, self._target, self.split)

    @cached_property
    def moments_query(self) -> MomentsQuery:
        return MomentsQuery(columns=self.columns, target=self._target)

    @cached_property
    def score_query(self) -> UpdateQuery:
        """The query that scores the finished model on the rows that it was trained on."""
        group_size = self.min_clients or DEFAULT_MIN_CLIENTS
        return UpdateQuery(
            name="score",
            columns=self.columns if self.on_tables else None,
            target=self._target,
            uses_rows=self.kind.uses_rows,
            plain=self.mode == "plain",
            max_rows=self.max_rows,
            max_update=self.max_update,
            max_weight=self.max_rows if self.weighting == "samples" else 1,
            learning_rate=self.step_size,
            group_size=group_size if self.fraction < 1 else None,
        )

    @cached_property
    def update_query(self) -> UpdateQuery:
        """The query of each round that trains."""
        traced_steps = self.kind.traced_steps(self) if self.mode == "plain" else 0
        return self.score_query.but(
            name="update",
            weights=self.size,
            controls=self.size if self.algorithm == "scaffold" else 0,
            path_length=self.size * traced_steps,
        )

    @property
    def _target(self) -> Target | None:
        return Target(name=self.target, classes=self.classes) if self.target else None

    def get_round_limit(self, query: Query) -> int:
        is_update = query.name == self.update_query.name
        return self.rounds if is_update else super().get_round_limit(query)

    def get_min_cohort_size(self, client_count: int) -> int:
        """Return the fewest clients whose total the server can work out by subtracting rounds."""
        if self.min_clients:
            return self.min_clients
        return min(DEFAULT_MIN_CLIENTS, client_count) if self.fraction < 1 else client_count

    def draw(self, clients: Cohort, number: int) -> Cohort:
        """Return who trains in a round: whole groups, and the same groups throughout the job.

        Totals over freely shifting cohorts would solve for each site's number of rows.
        """
        shuffled = random.Random(self.seed).sample(clients, len(clients))
        count = len(clients) // self.get_min_cohort_size(len(clients))
        groups = [shuffled[start::count] for start in range(count)]
        random.Random(f"{self.seed}/{number}").shuffle(groups)
        # Rounding first keeps a product such as 0.7 × 10 from counting as more than 7.
        wanted = ceil(round(self.fraction * len(clients), 9))
        drawn: list[str] = []
        while len(drawn) < wanted:
            drawn += groups.pop()
        return tuple(sorted(drawn or groups[0]))
