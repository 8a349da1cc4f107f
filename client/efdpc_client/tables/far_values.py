"""Notices a number that repeats far from the rest of its column, as -99 does among glucose levels.

Such a number is often a codebook's marker for a missing answer, but only the user can know. So it
gets a note, and is read like any other number.

Sorting every column would cost more than reading it. Instead, this keeps an evenly spaced sample of
the rows, and each column's two lowest and two highest cells. A small table is kept whole.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np

from efdpc_client.tables.markers import NINES, marking
from efdpc_client.tables.spellings import in_full
from efdpc_common.diagnostics import Diagnostic, Sensitive
from efdpc_common.storage.arrays import Floats, Ints

#: The sample has at most this many rows and, in a wide table, about this many cells. A larger one
#: knows the ordinary range better, and takes longer to sort.
_MOST_SAMPLE_ROWS = 4096
_MOST_SAMPLE_CELLS = 2**18
#: However wide the table is, it may have this many rows.
_LEAST_SAMPLE_ROWS = 64
#: Each end of a column may have this many far values, as 97, 98 and 99 are.
_MOST_AT_ONE_END = 3
#: A value is far if its gap to the ordinary ones is over this many times their range. With less,
#: the ceilings of real measurements get notes.
_FAR_RANGES = 2
#: That takes this many ordinary values. Fewer are steps on a scale, whose range says little.
_FEWEST_ORDINARY = 5
#: Nor does the range say much if more than this share of the cells are zero, as in images.
_SPARSE_SHARE = 0.5
#: A row of nines is suspect in itself, so this smaller gap is enough: 9 on a scale from 1 to 5.
_FAR_RANGES_FOR_NINES = 0.5
#: A note names at most this many columns.
_MOST_COLUMNS_SHOWN = 10


class FarValues:
    """Watches a table's `width` numeric columns. Call `add` with each block, then `found`."""

    def __init__(self, width: int) -> None:
        fitting_rows = _MOST_SAMPLE_CELLS // max(width, 1)
        self._most_rows = min(max(fitting_rows, _LEAST_SAMPLE_ROWS), _MOST_SAMPLE_ROWS)
        self._rows = 0
        #: The sample has every row whose number is a multiple of this.
        self._stride = 1
        self._sample = np.empty((0, width))
        #: Each column's two lowest cells and two highest, the more extreme one first.
        self._lowest = np.full((2, width), np.inf)
        self._highest = np.full((2, width), -np.inf)

    def add(self, numbers: Floats) -> None:
        # At first every cell is a new extreme. A few rows settle that, and spare sorting the rest.
        head = 0 if self._rows else _LEAST_SAMPLE_ROWS
        self._add_extremes(numbers[:head])
        self._add_extremes(numbers[head:])

        first_sampled = -self._rows % self._stride
        self._sample = np.vstack([self._sample, numbers[first_sampled :: self._stride]])
        self._rows += len(numbers)
        while len(self._sample) > self._most_rows:
            self._sample = self._sample[::2]
            self._stride *= 2

    def _add_extremes(self, numbers: Floats) -> None:
        # Few cells are a new extreme, so only their rows and columns are sorted. NaN sorts last.
        # The bounds are repeated for every row, since NumPy is slow to broadcast over short rows.
        beyond = numbers < np.tile(self._lowest[1], (len(numbers), 1))
        beyond |= numbers > np.tile(self._highest[1], (len(numbers), 1))
        rows, columns = np.divmod(np.flatnonzero(beyond), numbers.shape[1] or 1)
        if len(rows):
            columns = _distinct(columns)
            cells = numbers[np.ix_(_distinct(rows), columns)]
            lowest = np.vstack([self._lowest[:, columns], cells])
            highest = np.vstack([self._highest[:, columns], cells])
            self._lowest[:, columns] = np.partition(lowest, 1, axis=0)[:2]
            self._highest[:, columns] = -np.partition(-highest, 1, axis=0)[:2]

    def found(self) -> dict[int, list[float]]:
        """Return the repeated far values, by the index of each column that has any."""
        far_by_column = {}
        for column, cells in enumerate(self._sample.T):
            if far := _repeated_far(cells, self._lowest[:, column], self._highest[:, column]):
                far_by_column[column] = far
        return far_by_column


def far_value_notes(far_values: FarValues, names: Sequence[str]) -> list[Diagnostic]:
    """Return one note on all the far values, if there are any. `names` are the columns'."""
    found = far_values.found()
    if not found:
        return []
    shown = {
        names[column]: [in_full(str(value)) for value in values]
        for column, values in list(found.items())[:_MOST_COLUMNS_SHOWN]
    }
    more = f" and in {len(found) - len(shown):,} more columns" if len(found) > len(shown) else ""
    with_values = "; ".join(f'{", ".join(texts)} in "{name}"' for name, texts in shown.items())
    without_values = ", ".join(f'"{name}"' for name in shown)
    start = "A number repeats far from the rest of its column, and was used as it is"
    entries = [f"{name}={text}" for name, texts in shown.items() for text in texts]
    values = Sensitive(with_values, f"in {without_values}")
    return [Diagnostic("far_values", t"{start}: {values}{more}.", [marking(entries)])]


def _distinct(indices: Ints) -> Ints:
    """Do as `np.unique` does, without its sorting."""
    return np.flatnonzero(np.bincount(indices))


def _repeated_far(sample: Floats, lowest: Floats, highest: Floats) -> list[float]:
    """Return one column's far values that occur more than once."""
    cells = np.concatenate([sample, lowest, highest])
    values = np.unique(cells[np.isfinite(cells)]).tolist()
    is_sparse = int(np.count_nonzero(sample == 0)) > _SPARSE_SHARE * len(sample)

    def is_repeated(value: float) -> bool:
        counts = (np.count_nonzero(some == value) for some in (sample, lowest, highest))
        return bool(max(counts) > 1)

    return [value for value in _far_among(values, is_sparse) if is_repeated(value)]


def _far_among(values: list[float], is_sparse: bool) -> list[float]:
    """Return the most values at the ends of a sorted list that all lie far from the others."""
    most: list[float] = []
    for low_count, high_count in product(range(_MOST_AT_ONE_END + 1), repeat=2):
        end = len(values) - high_count
        ordinary_count = end - low_count
        if ordinary_count < 2:
            continue
        low, high = values[low_count], values[end - 1]
        ends = values[:low_count] + values[end:]
        range_is_telling = ordinary_count >= _FEWEST_ORDINARY and not is_sparse
        if len(ends) > len(most) and all(_is_far(one, low, high, range_is_telling) for one in ends):
            most = ends
    return most


def _is_far(value: float, low: float, high: float, range_is_telling: bool) -> bool:
    """Judge a value that lies outside the ordinary ones, which run from `low` to `high`."""
    gap_in_ranges = max(low - value, value - high) / (high - low)
    if NINES.fullmatch(f"{value:.15g}"):
        return gap_in_ranges > _FAR_RANGES_FOR_NINES or value < 0 <= low
    return gap_in_ranges > _FAR_RANGES and range_is_telling
