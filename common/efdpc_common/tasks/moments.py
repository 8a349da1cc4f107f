"""Column moments: what a site adds to a scaling round, and how their total is read.

A site keeps a running count, mean and scatter of each column, in floating point. It sends them as
raw moments (count, sum and sum of squares), because those can be added across sites. In floating
point a raw sum of squares would lose the variance of a column such as 1e9 ± 1, so they travel as
exact integers, wide enough for any cell that a table may hold.
"""

from collections.abc import Sequence
from math import isqrt
from typing import Any, NamedTuple

import numpy as np

from efdpc_common.errors import Failure, InputError
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.protocol.sums import SumLayout, WideIntegers
from efdpc_common.reasons import Reason
from efdpc_common.storage.arrays import Bools, Floats, Ints

#: A cell travels as a whole number of steps of 2**-384, which is far under 1 / MAX_MAGNITUDE.
_FRACTION_BITS = 384
#: A cell is under 2**336 in size, which is a little over MAX_MAGNITUDE.
_WHOLE_BITS = 336
_CELL_BITS = _WHOLE_BITS + _FRACTION_BITS
#: This is added to each cell, so that no integer in the vector is ever negative.
_OFFSET = 1 << _CELL_BITS
#: A count of up to 2**64 rows takes 8 bytes, and a sum over so many rows grows by as much.
_COUNT_BYTES = 8
_SUM_BYTES = _COUNT_BYTES + _CELL_BITS // 8 + 1
_SQUARES_BYTES = _COUNT_BYTES + 2 * _CELL_BITS // 8 + 1


def moments_field(d: int) -> WideIntegers:
    """Return the field for the `RawMoments` of `d` columns."""
    return WideIntegers("moments", d, (_COUNT_BYTES, _COUNT_BYTES, _SUM_BYTES, _SQUARES_BYTES))


def moments_layout(d: int) -> SumLayout:
    return SumLayout(moments_field(d))


class RawMoments(NamedTuple):
    """One column's moments as exact integers, which can be added without any loss."""

    cells: int = 0
    nonzero: int = 0
    total: int = 0
    squares: int = 0

    def plus(self, other: RawMoments) -> RawMoments:
        return RawMoments(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))

    def minus(self, other: RawMoments) -> RawMoments:
        return RawMoments(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))

    @property
    def mean(self) -> float:
        """There must be a cell."""
        return (self.total - self.cells * _OFFSET) / (self.cells << _FRACTION_BITS)

    @property
    def sd(self) -> float:
        """The standard deviation, with the number of cells as its divisor."""
        return isqrt(self._scatter) / (self.cells << _FRACTION_BITS)

    @property
    def is_possible(self) -> bool:
        """Whether some cells have these moments."""
        most_squares = self.cells * (2 * _OFFSET) ** 2
        return self.nonzero <= self.cells and self._scatter >= 0 and self.squares <= most_squares

    @property
    def _scatter(self) -> int:
        """This is cells² times the variance. The integers are exact, so nothing cancels."""
        return self.cells * self.squares - self.total**2


class Moments:
    """One site's count, mean and scatter of each of `d` columns. NaN marks a missing cell."""

    def __init__(self, d: int) -> None:
        self.rows = 0
        self._cells = np.zeros(d, np.int64)
        #: How many cells of each column are neither missing nor zero.
        self.nonzero = np.zeros(d, np.int64)
        # Measuring from a column's first value keeps an offset from costing any precision.
        self._origin = np.zeros(d)
        self._mean = np.zeros(d)
        self._scatter = np.zeros(d)

    def add(self, batch: Floats) -> None:
        """Take in a two-dimensional array of rows."""
        batch = np.ascontiguousarray(batch, np.float64)
        if batch.ndim != 2 or batch.shape[1] != len(self._cells):
            raise InputError(
                "feature_count_mismatch",
                t"Expected rows of {len(self._cells)} numbers, not {batch.shape}.",
            )
        if not len(batch):
            return
        # A NaN makes both comparisons false, so only a complete batch in range passes this test.
        if batch.min() >= -MAX_MAGNITUDE and batch.max() <= MAX_MAGNITUDE:
            self._add_complete(batch)
        else:
            self._add_with_gaps(batch)
        self.rows += len(batch)

    def _add_complete(self, batch: Floats) -> None:
        """Do as `_add_with_gaps` does, to the last bit, without its passes over the gaps."""
        np.copyto(self._origin, batch[0], where=self._cells == 0)
        deviations = batch - self._origin
        mean = np.einsum("ij->j", deviations) / len(batch)
        deviations -= mean
        scatter = np.einsum("ij,ij->j", deviations, deviations)
        self._join(np.full_like(self._cells, len(batch)), mean, scatter)

        self.nonzero += len(batch) - _count_by_column(batch == 0)

    def _add_with_gaps(self, batch: Floats) -> None:
        if np.fmax.reduce(abs(batch), axis=None) > MAX_MAGNITUDE:
            raise InputError(
                "cell_out_of_range",
                t"A cell is infinite or over {MAX_MAGNITUDE:g} in size. Rescale it.",
            )
        missing = np.isnan(batch)
        gaps = missing.sum(axis=0)
        cells = len(batch) - gaps

        # A column that has its first value in this batch takes that value as its origin.
        starting = np.flatnonzero((self._cells == 0) & (cells > 0))
        first_rows = missing[:, starting].argmin(axis=0)
        self._origin[starting] = batch[first_rows, starting]

        deviations = batch - self._origin
        deviations[missing] = 0
        mean = np.einsum("ij->j", deviations) / np.maximum(cells, 1)
        deviations -= mean
        deviations[missing] = 0
        scatter = np.einsum("ij,ij->j", deviations, deviations)
        self._join(cells, mean, scatter)
        self.nonzero += np.count_nonzero(batch, axis=0) - gaps  # NumPy counts NaN as non-zero.

    def merge(self, other: Moments) -> None:
        """Take in all the rows that `other` has seen."""
        np.copyto(self._origin, other._origin, where=self._cells == 0)
        mean_from_our_origin = other._origin - self._origin + other._mean
        self._join(other._cells, mean_from_our_origin, other._scatter)
        self.nonzero += other.nonzero
        self.rows += other.rows

    def _join(self, cells: Ints, mean: Floats, scatter: Floats) -> None:
        """Apply Chan, Golub and LeVeque's rule for joining two sets of moments."""
        share = cells / np.maximum(self._cells + cells, 1)
        step = mean - self._mean
        self._scatter += scatter
        self._scatter += step**2 * self._cells * share
        self._mean += step * share
        self._cells += cells

    @property
    def fewest_values(self) -> int:
        """The fewest values that any column has, apart from empty ones. It is 0 if all are."""
        return min(filter(None, self._cells.tolist()), default=0)

    def encode(self) -> bytes:
        """Return the vector that the site adds to the scaling totals."""
        return moments_layout(len(self._cells)).encode(moments=self.raw())

    def raw(self) -> list[RawMoments]:
        """Return each column's moments as they travel."""
        lines = []
        for j, cells in enumerate(self._cells.tolist()):
            origin = _in_fixed_point(self._origin[j], _FRACTION_BITS)
            mean = origin + _in_fixed_point(self._mean[j], _FRACTION_BITS) + _OFFSET
            scatter = _in_fixed_point(self._scatter[j], 2 * _FRACTION_BITS)
            squares = cells * mean * mean + scatter
            lines.append(RawMoments(cells, int(self.nonzero[j]), cells * mean, squares))
        return lines

    def describe(self) -> dict[str, Any]:
        """Return all that `encode` holds, column by column, for the preview and the ledger."""
        return {
            "count": self._cells.tolist(),
            "nonzero": self.nonzero.tolist(),
            "mean": (self._origin + self._mean).tolist(),
            "variance": (self._scatter / np.maximum(self._cells, 1)).tolist(),
        }


class ColumnTotals(NamedTuple):
    """What a scaling round tells the server. Each array has one number for each column."""

    cells: Floats
    nonzero: Floats
    mean: Floats
    #: The standard deviation, with the number of cells as its divisor.
    sd: Floats


def read_totals(total: bytes, d: int, names: Sequence[str] | None = None) -> ColumnTotals:
    """Read the sum of the sites' `Moments.encode()`. The `names` serve the error messages."""
    totals = ColumnTotals(*np.zeros((4, d)))
    for j, line in enumerate(moments_layout(d).decode(total)["moments"]):
        raw = RawMoments(*line)
        name = f'"{names[j]}"' if names else j + 1
        if raw.cells == 0:
            raise InputError(
                "empty_column",
                t"Column {name} has no values at any site, or too few to leave it. Leave it out.",
            )
        if not raw.is_possible:
            problem = f"The scaling total of column {name} is not a sum of moments."
            raise Failure(Reason.INVALID_ANSWERS, problem)
        totals.cells[j] = raw.cells
        totals.nonzero[j] = raw.nonzero
        totals.mean[j] = raw.mean
        totals.sd[j] = raw.sd
    return totals


def _in_fixed_point(value: float, fraction_bits: int) -> int:
    numerator, denominator = float(value).as_integer_ratio()
    return (numerator << fraction_bits) // denominator


def _count_by_column(cells: Bools) -> Ints:
    """Count each column's true cells. Counting down short rows is slow, so a few are listed."""
    if np.count_nonzero(cells) > len(cells):
        return np.asarray(cells.sum(axis=0))
    columns = cells.shape[1]
    return np.bincount(np.flatnonzero(cells) % max(columns, 1), minlength=columns)
