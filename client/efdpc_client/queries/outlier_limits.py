"""Finding the cells that are so extreme that they would show through the scaling totals.

One such cell would be most of its column's variance, which every member sees. So a site measures
how far its most extreme cells lie beyond the range of the others, and sets limits that leave their
rows out. Those rows are then in neither the totals nor the peaks. They still get labels.
"""

import numpy as np

from efdpc_client.rows.row_sets import Limits
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats, Ints

#: A cell is extreme if it lies beyond the range of the others by this many times that range.
#: A lower number hides milder outliers, and costs more ordinary rows of skewed columns.
_FAR = 2
#: At most this many cells are tracked at each end of a column, however high `min_rows` is.
_MOST_TRACKED = 20
#: At each end of a column, under this share of its non-zero cells can be extreme. Otherwise every
#: non-zero cell of a sparse column would be. A column with under 20 of them so has no limits.
_EXTREME_SHARE = 0.1
#: In a wide table with heavy tails every row has some extreme cell, so only the worst rows go.
#: They are at most this share of the rows, or `min_rows` of them if that is more.
_USUAL_OUTLIER_SHARE = 0.01
#: However high `min_rows` is, they are never more than this share.
_MAX_OUTLIER_SHARE = 0.1


class Extremes:
    """The few highest and lowest cells of each of `d` columns, and the rows that hold them."""

    def __init__(self, d: int, min_rows: int) -> None:
        self._min_rows = min_rows
        tracked = min(min_rows, _MOST_TRACKED)
        self._highest = _OneEnd(tracked, d, sign=1)
        self._lowest = _OneEnd(tracked, d, sign=-1)
        self._rows = 0

    def add(self, batch: Floats) -> None:
        if self._min_rows > 1:  # Otherwise no row needs hiding, and the work can be spared.
            columns = np.ascontiguousarray(batch.T)
            self._highest.add(columns, self._rows)
            self._lowest.add(columns, self._rows)
        self._rows += len(batch)

    def merge(self, later: Extremes) -> None:
        """Take in the extremes of the rows that follow these."""
        self._highest.merge(later._highest, self._rows)
        self._lowest.merge(later._lowest, self._rows)
        self._rows += later._rows

    def limits(self, nonzero: Ints) -> Limits | None:
        """Return the limits beyond which a row is an outlier, or None if no row is one.

        `nonzero` counts the non-zero cells of each column.
        """
        highest, lowest = self._highest, self._lowest
        d = len(nonzero)

        # The range of "the others" leaves out a few cells at each end, fewer than `min_rows`.
        allowed_by_share = (nonzero * _EXTREME_SHARE).astype(np.int64)
        set_aside = np.clip(allowed_by_share, 1, len(highest.values)) - 1
        high = highest.values[set_aside, np.arange(d)]
        low = -lowest.values[set_aside, np.arange(d)]  # The lowest cells are stored negated.
        judged = np.flatnonzero((set_aside > 0) & (high > low))
        high, low = high[judged], low[judged]
        width = high - low

        # How many ranges each tracked cell lies beyond its column's range.
        above = highest.values[:, judged] - high
        lowest_cells = -lowest.values[:, judged]
        below = low - lowest_cells
        excess = np.vstack([above, below]) / width
        rows = np.vstack([highest.rows[:, judged], lowest.rows[:, judged]])
        is_extreme = excess > _FAR
        most_outliers = self._most_outliers()
        if not is_extreme.any() or most_outliers < 1:
            return None

        allowed = _allowed_excess(excess[is_extreme], rows[is_extreme], most_outliers)
        limits = Limits(low=np.full(d, -MAX_MAGNITUDE), high=np.full(d, MAX_MAGNITUDE))
        limits.low[judged] = np.maximum(low - allowed * width, -MAX_MAGNITUDE)
        limits.high[judged] = np.minimum(high + allowed * width, MAX_MAGNITUDE)
        return limits

    def _most_outliers(self) -> int:
        usual = max(self._min_rows, int(self._rows * _USUAL_OUTLIER_SHARE))
        return min(usual, int(self._rows * _MAX_OUTLIER_SHARE), self._rows - self._min_rows)


def _allowed_excess(excess: Floats, rows: Ints, most_outliers: int) -> float:
    """Return the least excess, from `_FAR` up, that leaves out at most so many rows.

    Each extreme cell has an `excess`, and the number of its row in `rows`.
    """
    distinct_rows, row_of_cell = np.unique(rows, return_inverse=True)
    if len(distinct_rows) <= most_outliers:
        return _FAR
    worst_of_row = np.zeros(len(distinct_rows))
    np.maximum.at(worst_of_row, row_of_cell, excess)
    first_that_stays = np.sort(worst_of_row)[::-1][most_outliers]
    return float(first_that_stays * (1 + 1e-9))  # The margin keeps rounding from excluding it.


class _OneEnd:
    """The highest few values of `sign` times each column, highest first, and their row numbers."""

    def __init__(self, count: int, d: int, sign: int) -> None:
        self.values = np.full((count, d), -np.inf)
        self.rows = np.zeros((count, d), np.int64)
        self._sign = sign

    def add(self, columns: Floats, first_row: int) -> None:
        """Take in a batch, given with one line for each column."""
        most_extreme = np.fmax if self._sign > 0 else np.fmin  # These two pass over NaN.
        best_in_batch = self._sign * most_extreme.reduce(columns, axis=1)
        for j in np.flatnonzero(best_in_batch > self.values[-1]):
            cells = self._sign * columns[j]
            contenders = np.flatnonzero(cells > self.values[-1, j])
            values = np.append(self.values[:, j], cells[contenders])
            rows = np.append(self.rows[:, j], first_row + contenders)
            best = np.argsort(-values)[: len(self.values)]
            self.values[:, j] = values[best]
            self.rows[:, j] = rows[best]

    def merge(self, later: _OneEnd, first_row: int) -> None:
        values = np.vstack([self.values, later.values])
        rows = np.vstack([self.rows, first_row + later.rows])
        best = np.argsort(-values, axis=0, kind="stable")[: len(self.values)]
        self.values = np.take_along_axis(values, best, axis=0)
        self.rows = np.take_along_axis(rows, best, axis=0)
