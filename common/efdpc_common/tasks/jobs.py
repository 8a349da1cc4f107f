"""Jobs that read the sites' tables: what they share beyond `Job`, which this file also provides.

Each task's own job is in its folder.
"""

from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import Field

from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.columns import Columns, HeaderRows, Missing, MissingValue, markers_by_column
from efdpc_common.tasks.job_base import Job as Job
from efdpc_common.tasks.scaling import Scaling


class Constants(Document):
    """A feature's public scaling: (value − centre) / spread."""

    centre: float = Field(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)
    spread: float = Field(ge=1 / MAX_MAGNITUDE, le=MAX_MAGNITUDE)


class ColumnsJob(Job):
    """A job that names some columns of the sites' tables. docs/jobs.md explains each setting."""

    features: tuple[str, ...] = ()
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    ignore: tuple[str, ...] = ()
    id: str | None = None
    missing_value: MissingValue = ()
    header_rows: HeaderRows = 1

    def named_columns(self, missing: Missing) -> Columns:
        features = tuple(name for name in self.features if name not in self.ignore)
        if not features:
            raise InputError("missing_features", "features: list the columns to use, by name")
        return Columns.checked(
            features=features,
            categories=self.categories,
            missing=missing,
            missing_value=self.missing_value,
            header_rows=self.header_rows,
        )

    def check_names(self, *other_columns: str | None) -> None:
        """Raise a `ValueError` unless the settings name only features, or these other columns."""
        if self.id in set(self.features).difference(self.ignore):
            raise ValueError(f'"{self.id}" cannot be both the id and a feature')
        known = {None, *other_columns, *self.features}
        if unknown := markers_by_column(self.missing_value).keys() - known:
            name = min(map(str, unknown))
            raise ValueError(f'missing_value names "{name}", which is not among the features')


class TableJob(ColumnsJob):
    """A job that makes a model of the sites' tables, and so must scale them and fill their gaps."""

    missing: Missing = "stop"
    scale: Literal["standard", "none"] = "standard"
    constants: dict[str, Constants] = Field(default_factory=dict)

    @cached_property
    def columns(self) -> Columns:
        """The columns that a site reads as features."""
        return self.named_columns(self.missing)

    @property
    def model_columns(self) -> Columns:
        """The columns of the job's model. A noisy job cannot stop at a gap, and so fills it."""
        if self.is_noisy and self.missing == "stop":
            return self.columns.but(missing="mean")
        return self.columns

    @property
    def scaled_names(self) -> tuple[str, ...]:
        """The name of each column of the scaling."""
        return self.columns.names

    def public_scaling(self) -> Scaling | None:
        """Return the scaling if the job itself states it, or None if it needs a scaling round."""
        names = self.scaled_names
        if self.constants:
            centre = np.array([self.constants[name].centre for name in names])
            spread = np.array([self.constants[name].spread for name in names])
            return Scaling(centre=centre, spread=spread, fill=centre)
        if self.scale == "none" and self.missing != "mean":
            return Scaling.identity(len(names))
        return None

    def scaling_from(self, total: bytes) -> Scaling:
        """Work out the scaling from the total of a scaling round."""
        names = self.scaled_names
        standardise = self.scale == "standard"
        return Scaling.from_total(total, len(names), standardise=standardise, names=names)

    def check_columns(self, target: str | None = None) -> None:
        """Raise a `ValueError` if the settings about columns contradict each other."""
        self.named_columns(self.missing)
        self.check_names(target)
        if not self.constants:
            return
        if self.scale == "none":
            raise ValueError('constants are a scaling, so they do not go with scale = "none"')
        if lacking := set(self.scaled_names).difference(self.constants):
            raise ValueError(f'constants lacks "{min(lacking)}": give its centre and spread too')
        if extra := set(self.constants).difference(self.scaled_names):
            raise ValueError(f'constants lists "{min(extra)}", which is not among the features')
