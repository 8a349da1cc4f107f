"""Saying exactly which of a site's rows an answer was made from, and how it grouped them.

A `RowSet` holds no row. It is a recipe, from which `grouped_rows.py` can work out again, at any
later time, which group each value went into.
"""

from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field

from efdpc_client.rows.marks import Marks
from efdpc_common.storage.arrays import Bools, Floats, Indices, Vector
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.description.grid import Grid

#: The group of a row or a value that is in no sum.
OUT = -1


class _WithArrays(Document):
    def __eq__(self, other: object) -> bool:
        """Pydantic's own comparison cannot handle arrays."""
        return isinstance(other, type(self)) and self.pack() == other.pack()


class Limits(_WithArrays):
    """The lowest and highest value of each leading column, in the users' units."""

    low: Vector
    high: Vector

    def are_passed_by(self, rows: Floats) -> Bools:
        """Return which of the rows' leading numbers lie outside."""
        leading = rows[:, : len(self.low)]
        return (leading < self.low) | (leading > self.high)


class RowFilter(Document):
    """Which columns are read, and which rows are then left out. It goes by a row's values alone."""

    #: With `missing = "drop"`, a row with a missing cell is left out.
    columns: Columns
    #: Whether the last feature is a target. A row that lacks its target is always left out.
    has_target: bool = False
    #: A row with a cell outside these limits is an outlier, and is left out.
    outlier_limits: Limits | None = None

    def can_use(self, rows: Floats) -> Bools:
        """Return which of the rows have the cells that the job needs."""
        if self.columns.missing == "drop":
            return np.asarray(~np.isnan(rows).any(axis=1))
        if self.has_target:
            # A target of classes takes several columns, and a missing one is NaN in all of them.
            return ~np.isnan(rows[:, -1])
        return np.ones(len(rows), bool)


class Moves(_WithArrays):
    """Single values of one file that the gate has put into another group. Each has one entry."""

    #: The row's position in the file, from 0.
    rows: Indices
    #: The feature's position. The one after the last summed feature stands for the row itself,
    #: which counts towards its group's size.
    features: Indices
    groups: Indices


class Grouping(_WithArrays):
    """How an answer of totals divides each column's values. By default they are all in group 0."""

    #: How many leading features are summed. The rest are read only to choose and label rows.
    summed: int
    #: If there is one, a row's group is the position of its cluster among the model's.
    model: Model | None = None
    #: A value outside these limits is left out. The rest of its row stays.
    limits: Limits | None = None

    # The gate sets the rest.

    #: The features that are left out altogether.
    withheld: tuple[int, ...] = ()
    #: The features whose values are summed even in the rows that the filter leaves out.
    unfiltered: tuple[int, ...] = ()
    #: By file name.
    moves: dict[str, Moves] = Field(default_factory=dict)
    #: By feature, the bins in which its values are counted. The answer proposes them.
    grids: dict[str, Grid] = Field(default_factory=dict)


class RowSet(Document):
    """The rows that some marks cover, without those that a filter leaves out."""

    filter: RowFilter
    marks: Marks
    #: The marks of the leading rows that are not in the set, because an earlier round had them.
    skipped: Marks = Field(default_factory=dict)
    #: By file name, the positions of the rows that the gate has taken out of the set.
    left_out: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    grouping: Grouping | None = None

    def first_row(self, file: str) -> int:
        """Return the number of a file's first row that is in the set, counted from 0."""
        return self.skipped[file].rows if file in self.skipped else 0

    @property
    def summed_features(self) -> tuple[str, ...]:
        features = self.filter.columns.features
        return features[: self.grouping.summed] if self.grouping else features

    @property
    def is_undivided(self) -> bool:
        """Whether every value of every row that the filter keeps is in one and the same group."""
        plain = Grouping(summed=len(self.summed_features))
        grouping = self.grouping.but(grids={}) if self.grouping else plain
        return not self.left_out and grouping.model is None and grouping == plain

    def regrouped(self, **changes: object) -> Self:
        """Return the set with some fields of its grouping changed."""
        grouping = self.grouping or Grouping(summed=len(self.summed_features))
        return self.but(grouping=grouping.but(**changes))

    def renamed[T](self, former_names: Mapping[str, str]) -> Self:
        """Return the set under its files' present names, each of which has its former one."""

        def under_present_names(by_file: Mapping[str, T]) -> dict[str, T]:
            return {now: by_file[then] for now, then in former_names.items() if then in by_file}

        rows = self.but(
            marks=under_present_names(self.marks),
            skipped=under_present_names(self.skipped),
            left_out=under_present_names(self.left_out),
        )
        if self.grouping is None:
            return rows
        return rows.regrouped(moves=under_present_names(self.grouping.moves))
