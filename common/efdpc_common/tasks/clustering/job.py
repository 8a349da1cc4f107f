"""A clustering job."""

from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from efdpc_common.diagnostics import FieldName
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_ROUNDS
from efdpc_common.protocol.rounds import Cohort, PeakForm, Route
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.jobs import TableJob
from efdpc_common.tasks.noisy.job import MayBeNoisy, NoisyQuery
from efdpc_common.tasks.preparation import Distance, Function, Preparation, Transform, takes
from efdpc_common.tasks.queries import MomentsQuery, Query
from efdpc_common.tasks.scaling import Scaling

_SECONDS_IN_A_YEAR = 366 * 86_400
#: A peak's mass travels as a float64, which holds whole numbers exactly up to this.
_LARGEST_EXACT_MASS = 2**53


class ClusteringJob(TableJob, Settings, MayBeNoisy):
    """docs/jobs.md explains each setting."""

    NOT_WITH_NOISE: ClassVar[dict[str, str]] = {
        "rounds": "whether a site has new rows would tell of them",
        **dict.fromkeys(("interval", "forget"), "a noisy job cannot grow"),
        **dict.fromkeys(
            ("min_rows", "max_rows"), "a rule on the number of rows would tell of them"
        ),
        **dict.fromkeys(("peaks", "route", "preset"), "sites send totals, and no peaks"),
    }

    task: Literal["clustering"] = "clustering"
    route: Route = "ring"
    preset: Literal["published"] | None = None
    #: The most rows of one site in one round.
    max_rows: int = Field(default=10**9, ge=1, le=_LARGEST_EXACT_MASS)
    #: The number of peak rounds. With more than one, the job follows data that grows.
    rounds: int = Field(default=1, ge=1, le=MAX_ROUNDS)
    #: The seconds between two peak rounds.
    interval: float = Field(default=60.0, ge=0, le=_SECONDS_IN_A_YEAR)
    #: The share of the pool's mass that fades in each round.
    forget: float = Field(default=0.0, ge=0, lt=1)
    #: By feature, the function that is applied to its cells before they are scaled.
    transform: dict[str, Function] = Field(default_factory=dict)
    distance: Distance = "euclidean"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        self.check_columns()
        self._check_preparation()
        self.check_bounds(self.columns)
        if self.preset:
            self._apply_published_preset()
        if self.min_rows > self.max_rows:
            raise ValueError(f"min_rows ({self.min_rows:,}) is over max_rows ({self.max_rows:,})")
        return self

    def _check_preparation(self) -> None:
        for name in self.transform:
            if name not in self.columns.features:
                raise InputError(
                    "invalid_setting",
                    t'{FieldName("transform")} lists "{name}", which is not among the features',
                )
            if name in self.categories:
                raise InputError(
                    "invalid_setting",
                    t'{FieldName("transform")} lists "{name}", which holds categories, not numbers',
                )
            if (bounds := self.bounds_of(name)) and not takes(self.transform[name], bounds[0]):
                function = self.transform[name]
                raise ValueError(f'bounds of "{name}": {bounds[0]:g} has no {function}. Raise it')
        if self.distance == "cosine" and self.bounds:
            raise ValueError('distance = "cosine" gives every row length 1, so it takes no bounds')
        if self.distance == "cosine" and self.constants:
            raise ValueError('distance = "cosine" scales no column, so it takes no constants')
        if self.distance == "cosine" and self.missing == "mean":
            raise ValueError(
                'distance = "cosine" does not go with missing = "mean": rows of all lengths would '
                'get the same cell, which would turn them. Use missing = "drop"'
            )

    def _apply_published_preset(self) -> None:
        if self.clusters == "auto":
            raise ValueError("the published preset needs a number of clusters")
        labels = "peaks" if self.labels == "peaks" else "graph"
        preset = {"peaks": self.clusters, "min_rows": 1, "route": "direct", "labels": labels}
        for name, value in preset.items():
            if name in self.model_fields_set and getattr(self, name) != value:
                raise ValueError(
                    f"the published preset has {name} = {value}; leave one of them out"
                )
        self.__dict__.update(preset)  # The job is frozen, so its fields cannot simply be set.

    @cached_property
    def noisy_query(self) -> NoisyQuery:
        return NoisyQuery(columns=self.columns, preparation=self.preparation)

    @cached_property
    def exact_queries(self) -> tuple[Query, ...]:
        if self.public_scaling() is None:
            return (self.moments_query, self.peaks_query)
        return (self.peaks_query,)

    @cached_property
    def moments_query(self) -> MomentsQuery:
        return MomentsQuery(
            preparation=self.preparation,
            columns=self.columns,
            min_rows=self.min_rows,
            max_rows=self.max_rows,
            growing=self.is_growing,
        )

    @cached_property
    def peaks_query(self) -> PeaksQuery:
        return PeaksQuery(
            preparation=self.preparation,
            columns=self.columns,
            settings=self.settings,
            route=self.route,
            max_rows=self.max_rows,
            growing=self.is_growing,
        )

    @cached_property
    def preparation(self) -> Preparation | None:
        """What is done to each row before it is scaled, if anything."""
        if not self.transform and self.distance == "euclidean":
            return None
        transforms = tuple(
            Transform(column=column, name=name, function=self.transform[name])
            for column, name in enumerate(self.columns.names)
            if name in self.transform
        )
        return Preparation(transforms=transforms, distance=self.distance)

    @property
    def is_growing(self) -> bool:
        """Whether the job follows data that grows."""
        return self.rounds > 1

    @property
    def settings(self) -> Settings:
        """The settings that decide which clusters are found, without the rest."""
        return Settings(**{name: getattr(self, name) for name in Settings.model_fields})

    @property
    def peak_form(self) -> PeakForm:
        return self.peaks_query.form

    def public_scaling(self) -> Scaling | None:
        """Scaling the columns would change the rows' directions, so the cosine has none."""
        if self.distance == "cosine":
            scaling: Scaling | None = Scaling.identity(len(self.columns.names))
        else:
            scaling = super().public_scaling()
        return scaling.but(preparation=self.preparation) if scaling else None

    def scaling_from(self, total: bytes) -> Scaling:
        """Put rows of different categories as far apart as rows one standard deviation apart.

        Standardised alone, the indicators would put a gap of 2.8 or more between any two
        categories, which is wider than the gaps between most clusters.
        """
        scaling = super().scaling_from(total).but(preparation=self.preparation)
        if self.scale != "standard" or not self.categories:
            return scaling
        spread = scaling.spread.copy()
        for indicators in self.columns.indicators.values():
            spread[indicators] = np.sqrt(2)  # Two of the indicators differ, each by 1.
        return scaling.but(spread=spread)

    def get_round_limit(self, query: Query) -> int:
        return self.rounds if isinstance(query, PeaksQuery) else super().get_round_limit(query)

    def is_repeated_on_resume(self, query: Query) -> bool:
        return self.is_growing and isinstance(query, PeaksQuery)

    def check_clients(self, clients: Cohort) -> None:
        super().check_clients(clients)
        most_peaks = self.peaks * len(clients)
        if self.clusters != "auto" and self.clusters > most_peaks and not self.is_noisy:
            raise InputError(
                "too_many_clusters",
                t"{self.clusters} clusters were asked for, but the sites send at most "
                t"{most_peaks} peaks ({self.peaks} each).\n"
                t"Lower {FieldName('clusters')}, or raise {FieldName('peaks')}.",
            )
