"""Refuses a table that ends in a row of totals or averages.

People add such rows at the foot of a spreadsheet, and they would be clustered like any other row.
To notice them, the sum of each column is kept while the table is read. At the end, each of the last
few rows is compared with the sums and the means of the rows above it.

A false alarm would block a good table. So a label such as "Total" is never enough, because the
numbers must agree too. And agreeing numbers are enough without a label only if one of them is far
larger than ordinary rows are.
"""

import re
from collections import deque
from collections.abc import Iterable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from efdpc_client.tables.table import FOOT_ROWS, Block, Table
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Bools, Floats

# These match the labels of such rows in several languages.
_TOTAL_LABEL = re.compile(
    r"\b((sub)?total\w*|sums?|summe|suma|somm[ae]|gesamt\w*)\b", re.IGNORECASE
)
_AVERAGE_LABEL = re.compile(
    r"\b(averages?|avg|means?|moyennes?|mittel(wert)?|durchschnitt|m[eé]dia|promedio|gemiddelde)\b",
    re.IGNORECASE,
)
#: A cell counts as its column's sum if it is within this share of it, since totals are often
#: rounded. A wider tolerance lets more ordinary cells match by chance.
_SUM_TOLERANCE = 1e-3
#: A total needs no label if it is over this many times the largest cell of its column's first rows.
#: With a lower factor, an ordinary row of a short table could be taken for one.
_UNLABELLED_FACTOR = 3
#: This many rows at the top of the table show how large an ordinary cell is.
_FIRST_ROWS = 100
#: This share of a mean is allowed for the rounding error of our own arithmetic.
_MEAN_ERROR = 1e-9


class _FootRow(NamedTuple):
    """One of the last rows of the table."""

    place: int
    numbers: Floats
    #: The whole row as text, in which a label may stand. It is empty if the format has no text.
    text: str


class _Above(NamedTuple):
    """What is known of the rows above a foot row. The arrays have one entry for each column."""

    rows: int
    sums: Floats
    #: How many cells are not missing.
    counts: Floats

    def without(self, last_row: _FootRow) -> _Above:
        return _Above(
            rows=self.rows - 1,
            sums=self.sums - np.nan_to_num(last_row.numbers),
            counts=self.counts - ~np.isnan(last_row.numbers),
        )


class TotalsCheck:
    """Checks one table with `width` numeric columns. Call `add` with each block, then `finish`."""

    def __init__(self, table: Table, width: int) -> None:
        self._table = table
        self._rows = 0
        self._sums = np.zeros(width)
        self._counts = np.zeros(width)
        self._first_rows = np.empty((0, width))
        self._foot: deque[_FootRow] = deque(maxlen=FOOT_ROWS)

    def add(self, block: Block, *, complete: bool) -> None:
        """Take in the table's next block. `complete` says that none of its numbers is missing."""
        numbers = block.numbers
        # For the columns of a narrow matrix, einsum is faster than `sum`.
        if complete:
            self._sums += np.einsum("ij->j", numbers)
            self._counts += len(numbers)
        else:
            self._sums += np.einsum("ij->j", np.nan_to_num(numbers))
            self._counts += (~np.isnan(numbers)).sum(axis=0)
        if self._rows < _FIRST_ROWS:
            self._first_rows = np.vstack([self._first_rows, numbers[: _FIRST_ROWS - self._rows]])
        self._rows += len(numbers)

        # Any block may turn out to be the last. Its rows and its foot line up at their ends.
        for from_end in range(min(FOOT_ROWS, len(numbers)), 0, -1):
            place = int(block.places[-from_end])
            text = block.foot[-from_end] if from_end <= len(block.foot) else ""
            self._foot.append(_FootRow(place, numbers[-from_end].copy(), text))

    def finish(self) -> None:
        """Raise `InputError` if one of the last rows is a total or an average.

        The error names the highest such row, since those below it are rarely data.
        """
        found = None
        above = _Above(self._rows, self._sums, self._counts)
        for row in reversed(self._foot):
            above = above.without(row)
            if self._is_total(row, above):
                found = row.place, "total"
            elif self._is_average(row, above):
                found = row.place, "average"
        if found:
            place, kind = found
            path, unit = self._table.path, self._table.unit
            raise InputError(
                "totals_row",
                t"{path}, {unit} {place}: this is the {kind} of the rows above."
                t"\nDelete the {unit}, and any other summary below it.",
            )

    def _is_total(self, row: _FootRow, above: _Above) -> bool:
        is_sum = _are_sums(row, above)
        # In the very last row, a label and a single matching sum are evidence enough.
        if row is self._foot[-1] and _TOTAL_LABEL.search(row.text) and is_sum.any():
            return True
        if not _most_columns_agree(is_sum, row, above):
            return False
        # `fmax` passes over missing cells.
        largest = np.fmax.reduce(np.abs(self._first_rows[: above.rows]), axis=0, initial=0)
        is_huge = (largest > 0) & (abs(row.numbers) > _UNLABELLED_FACTOR * largest)
        return bool((is_sum & is_huge).any()) or self._has_label(row, _TOTAL_LABEL)

    def _is_average(self, row: _FootRow, above: _Above) -> bool:
        # An average looks like any other row, so it always needs a label.
        return self._has_label(row, _AVERAGE_LABEL) and _are_mostly_means(row, above)

    def _has_label(self, row: _FootRow, label: re.Pattern[str]) -> bool:
        """Say whether the row has this label, and the table's top rows do not.

        A word that those have too is an ordinary value, such as the rating "average".
        """
        if not label.search(row.text):
            return False
        earlier_rows = (top for top in self._table.top if top.place < row.place)
        return not any(label.search(",".join(earlier.cells)) for earlier in earlier_rows)


def may_end_in_totals(chunks: Iterable[Floats], width: int) -> bool:
    """Say whether `TotalsCheck` could refuse a table with these numbers, whatever its labels."""
    rows, sums, counts, foot = 0, np.zeros(width), np.zeros(width), np.empty((0, width))
    for numbers in chunks:
        is_present = ~np.isnan(numbers)
        rows += len(numbers)
        sums += (numbers if is_present.all() else np.nan_to_num(numbers)).sum(axis=0)
        counts += is_present.sum(axis=0)
        foot = np.vstack([foot, numbers[-FOOT_ROWS:]])[-FOOT_ROWS:]

    above = _Above(rows, sums, counts)
    for numbers in foot[::-1]:
        row = _FootRow(place=0, numbers=numbers, text="")
        above = above.without(row)
        if _are_sums(row, above).any() or _are_mostly_means(row, above):
            return True
    return False


def _are_sums(row: _FootRow, above: _Above) -> Bools:
    is_close = np.isclose(above.sums, row.numbers, rtol=_SUM_TOLERANCE, atol=0)
    return np.asarray(is_close & (row.numbers != 0))


def _are_mostly_means(row: _FootRow, above: _Above) -> bool:
    means = above.sums / np.maximum(above.counts, 1)
    return _most_columns_agree(_rounds_to(means, row.numbers), row, above)


def _most_columns_agree(agrees: Bools, row: _FootRow, above: _Above) -> bool:
    """Say whether `agrees` holds for over half of the columns that can show anything."""
    # A missing cell shows nothing, and neither does a zero below cells that add up to zero.
    informative = ~np.isnan(row.numbers) & ((row.numbers != 0) | (above.sums != 0))
    # A cell that equals the only cell above it is just a repeated value.
    agreeing = agrees & (above.counts > 1) & informative
    return bool(2 * agreeing.sum() > informative.sum())


def _rounds_to(exact: Floats, shown: Floats) -> Bools:
    """Say which `exact` values round to the `shown` ones, at the decimals that those have."""
    last_digits = np.array([_last_digit(value) for value in np.nan_to_num(shown).tolist()])
    return np.asarray(abs(exact - shown) <= last_digits / 2 + _MEAN_ERROR * abs(exact))


def _last_digit(value: float) -> float:
    """Return what a step in a number's last digit is worth: 0.01 for 3.14, and 1 for 300."""
    written = Decimal(str(value).removesuffix(".0"))
    exponent = int(written.as_tuple().exponent)
    return 10.0 ** min(exponent, 0)
