"""The scaling that gives a job's columns comparable spreads, and how the totals decide it."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from efdpc_common.storage.arrays import Floats, Vector
from efdpc_common.storage.documents import Document, is_unset
from efdpc_common.tasks.moments import ColumnTotals, read_totals
from efdpc_common.tasks.preparation import Preparation

#: A column is rare when a smaller share of its cells than this departs from its usual value.
#: Raising it gives less weight to more columns.
RARE = 0.05
#: A sparse table, such as one of images or word counts, uses this share instead.
RARE_IF_SPARSE = 0.5
#: A table is sparse when both more columns than this and more than this share of them are rare.
_SPARSE_COLUMNS = 8
_SPARSE_SHARE = 0.25
#: A column has just two values if zero against non-zero explains this share of its variance.
_TWO_VALUED = 0.9
#: A note names this many columns, and counts the rest.
_MOST_LISTED = 5


class Scaling(Document):
    """A scaled cell is (raw - centre) / spread. Each array has one number for each column.

    If there is a `preparation`, it comes first, and the arrays are in the prepared units.
    """

    centre: Vector
    spread: Vector
    #: What stands in for a missing cell: the federation's means, in raw units.
    fill: Vector | None = None
    #: The columns that have one value everywhere.
    constant: tuple[int, ...] = ()
    #: The columns whose spread was made wider than their standard deviation.
    rare: tuple[int, ...] = ()
    preparation: Preparation | None = Field(default=None, exclude_if=is_unset)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        d = len(self.centre)
        if len(self.spread) != d or (self.fill is not None and len(self.fill) != d):
            raise ValueError("centre, spread and fill differ in length")
        if (self.spread <= 0).any():
            raise ValueError("every spread must be above 0")
        if not all(0 <= column < d for column in self.constant + self.rare):
            raise ValueError("constant and rare must be column numbers")
        if self.preparation and any(one.column >= d for one in self.preparation.transforms):
            raise ValueError("a transform is of a column that the scaling does not have")
        return self

    @classmethod
    def identity(cls, d: int) -> Self:
        return cls(centre=np.zeros(d), spread=np.ones(d))

    @classmethod
    def from_total(
        cls, total: bytes, d: int, *, standardise: bool, names: Sequence[str] | None = None
    ) -> Self:
        """Work out the scaling from a scaling round's total. The `names` serve error messages."""
        totals = read_totals(total, d, names)
        mean, sd = totals.mean, totals.sd
        if not standardise:
            return cls(centre=np.zeros(d), spread=np.ones(d), fill=mean)

        constant = sd <= 2 * np.finfo(float).eps * abs(mean)  # Rounding is not variation.
        unusual = _unusual_share(totals)
        limit = RARE_IF_SPARSE if is_sparse(unusual[~constant]) else RARE
        rare = (unusual < limit) & ~constant
        # A departure in a share p of the cells is 1/√p standard deviations long, and would
        # outweigh every other column. Widen the spread so that it is 1/√limit long at most.
        spread = np.where(rare, sd * np.sqrt(limit / unusual), sd)
        # A constant column's rounding errors must stay tiny once they are scaled.
        spread[constant] = np.where(sd > 0, np.maximum(abs(mean), 1), 1)[constant]
        return cls(
            centre=mean,
            spread=spread,
            fill=mean,
            constant=tuple(np.flatnonzero(constant).tolist()),
            rare=tuple(np.flatnonzero(rare).tolist()),
        )

    @property
    def changes_nothing(self) -> bool:
        """Whether `apply` would only copy its rows."""
        moves_nothing = not self.centre.any() and bool((self.spread == 1).all())
        return moves_nothing and self.fill is None and self.preparation is None

    @property
    def is_cosine(self) -> bool:
        return bool(self.preparation and self.preparation.is_cosine)

    def apply(self, rows: Floats) -> Floats:
        """Return a scaled copy of the rows, with missing cells filled if there is a `fill`."""
        return self._scaled(self.preparation.apply(rows) if self.preparation else rows)

    def undo(self, points: Floats) -> Floats:
        """Return scaled points in the users' own units."""
        prepared = points * self.spread + self.centre
        return self.preparation.undo(prepared) if self.preparation else prepared

    def redo(self, points: Floats) -> Floats:
        """Reverse `undo`. It differs from `apply` only under the cosine distance."""
        return self._scaled(self.preparation.redo(points) if self.preparation else points)

    def undo_column(self, column: int, value: float) -> float:
        """Return one column's scaled value in the users' own units."""
        restored = np.array(value * self.spread[column] + self.centre[column])
        for transform in self.preparation.reversible if self.preparation else ():
            if transform.column == column:
                restored = transform.undo(restored)
        return float(restored)

    def take(self, columns: Sequence[int]) -> Scaling:
        """Return the scaling of only these columns."""
        kept = list(columns)
        places = {column: place for place, column in enumerate(kept)}
        preparation = None
        if self.preparation:
            transforms = tuple(
                transform.but(column=places[transform.column])
                for transform in self.preparation.transforms
                if transform.column in places
            )
            if transforms or self.is_cosine:
                preparation = self.preparation.but(transforms=transforms)
        return Scaling(
            centre=self.centre[kept],
            spread=self.spread[kept],
            fill=None if self.fill is None else self.fill[kept],
            constant=tuple(places[column] for column in self.constant if column in places),
            rare=tuple(places[column] for column in self.rare if column in places),
            preparation=preparation,
        )

    def _scaled(self, prepared: Floats) -> Floats:
        scaled: Floats = np.subtract(prepared, self.centre, dtype=np.float64, order="C")
        if self.fill is not None and (is_missing := np.isnan(scaled)).any():
            np.copyto(scaled, self.fill - self.centre, where=is_missing)
        scaled /= self.spread
        return scaled

    def notes(self, names: Sequence[str]) -> list[str]:
        """Return what the user should know of this scaling, one sentence for each matter."""
        notes = [self.preparation.describe()] if self.preparation else []
        if self.constant:
            listed = list_columns(self.constant, names)
            notes.append(f"Constant at every site, so of no use in telling rows apart: {listed}.")
        if self.rare:
            notes.append(
                "Nearly constant (one value in most rows), so given less weight "
                f"than standard scaling would: {list_columns(self.rare, names)}. "
                "If all columns share one unit, --scale none may do better."
            )
        return notes


def _unusual_share(totals: ColumnTotals) -> Floats:
    """Return the share of each column's cells that depart from its usual value.

    The usual value is zero, unless the column has just one other value and that is commoner.
    """
    nonzero = np.maximum(totals.nonzero, 1) / totals.cells
    # This is the variance that the column would have if all its non-zero cells were equal.
    explained = totals.mean**2 * (1 - nonzero) / nonzero
    two_valued = (nonzero < 1) & (explained > _TWO_VALUED * totals.sd**2)
    return np.where(two_valued, np.minimum(nonzero, 1 - nonzero), nonzero)


def is_sparse(unusual_shares: Floats) -> bool:
    rare_columns = np.count_nonzero(unusual_shares < RARE)
    return bool(rare_columns > max(len(unusual_shares) * _SPARSE_SHARE, _SPARSE_COLUMNS))


def list_columns(columns: Sequence[int], names: Sequence[str]) -> str:
    """Name some columns, given by their numbers, for a message."""
    listed = ", ".join(f'"{names[j]}"' for j in columns[:_MOST_LISTED])
    unlisted = len(columns) - _MOST_LISTED
    return f"{listed} and {unlisted:,} more" if unlisted > 0 else listed
