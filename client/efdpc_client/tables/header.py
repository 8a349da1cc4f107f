"""Finds the row that holds a table's column names.

In files that people export, the header need not be the first row. A title, a date or remarks may
stand above it. So each of the top rows is ranked by how much it looks like a header (`_Rank`), and
the best is taken. The strongest sign is holding the names that the caller expects. Failing that,
the header is the row that has words where the rows below it have numbers.

Below the names there may be *label rows*, which hold units or a survey's questions. They are
skipped only if the job allows for them, since a row of words could also be a row of mistakes.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from efdpc_client.tables.cells import is_missing
from efdpc_client.tables.column_names import name_key
from efdpc_client.tables.table import Row, Table
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError

#: This many rows vote on whether a column is numeric. With fewer, one odd cell could decide.
_VOTING_ROWS = 10

#: What pandas and R call a column that had no name, which is nearly always their row index.
UNNAMED = re.compile(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|\.\.\.\d+")
#: This matches digits with any punctuation, so "<5", "12 %" and dates too. It need not be strict,
#: since it only has to tell data from names.
_LOOKS_NUMERIC = re.compile(r"\W*\d[\W\d]*([eE][-+]?\d+)?\s*")


class _Rank(NamedTuple):
    """How much a row looks like the header. Ranks compare field by field, and higher is better."""

    #: How many of the expected names it holds.
    expected_names: int
    #: Whether no row of plain numbers stands above it.
    above_data: bool
    #: How many words it has in the numeric columns.
    words: int
    #: How many of its cells are filled. A title usually has just one.
    filled_cells: int
    #: Whether it does not start like a remark, as "# exported" or "Date:" do.
    not_remark: bool
    #: Whether it has words and follows a blank line, which often sets a title apart from a table.
    after_gap: bool
    #: Minus its position, so that a tie goes to the earlier row. Taking a title for the header ends
    #: in an error, whereas taking a row of data for it would lose that row silently.
    earliness: int

    @property
    def position(self) -> int:
        """The row's place among the top rows."""
        return -self.earliness


def split_header(
    path: Path, unit: str, top: list[Row], names: Sequence[str]
) -> tuple[Row, list[Row]]:
    """Return the header among the `top` rows, and the rows below it.

    `top` must have no blank rows. `names` are some that the header is expected to hold. A column
    without a name gets one as pandas would give it. `path` serves the error messages, and so does
    `unit`, which is "line" or "row".
    """
    if not top:
        raise InputError(
            "empty_file", t"{path} is empty.\nIt needs a header of column names, and rows below it."
        )
    numeric = numeric_columns(top)
    best = _best_rank(top, {name_key(name) for name in names}, numeric)
    index = best.position
    place, cells = top[index]

    looks_like_data = numeric and not best.expected_names and not best.words
    if looks_like_data and not _counts_from_zero(cells):
        raise InputError(
            "missing_header",
            t"{path} has no header: {unit} {place} holds numbers where column names should be.\n"
            t"Add a {unit} of names above the rows.",
        )
    header = [cell.strip() or f"Unnamed: {column}" for column, cell in enumerate(cells)]
    return Row(place, header), top[index + 1 :]


def likeliest_header(top: list[Row], names: Sequence[str]) -> Row:
    """Return the row that `split_header` would take, even if it holds only numbers."""
    best = _best_rank(top, {name_key(name) for name in names}, numeric_columns(top))
    return top[best.position]


def count_label_rows(table: Table, most: int) -> int:
    """Count the rows, up to `most`, that follow the header with words in the place of numbers.

    All the table's numeric columns decide, so that every job finds the same rows.
    """
    numeric = numeric_columns(table.top)
    for count, row in enumerate(table.top[:most]):
        cells = [
            cell
            for column, cell in enumerate(row.cells)
            if column in numeric and not table.markers(column).is_missing(cell)
        ]
        words = sum(not _LOOKS_NUMERIC.fullmatch(cell) for cell in cells)
        if 2 * words <= len(cells):
            return count
    return min(most, len(table.top))


def skip_label_rows(table: Table, most: int) -> None:
    """Make up to `most` label rows a part of the header. A table that has none loses no row."""
    if table.top and not numeric_columns(table.top):
        raise InputError(
            "no_numeric_column",
            t"{table.path} has no column of numbers, so its rows cannot be told from its header.\n"
            t"Delete any {table.unit}s between the names and the rows, and allow one header row.",
        )
    if count := count_label_rows(table, most):
        table.header_end = table.top[count - 1].place
        table.top = table.top[count:]
        what = f"The {table.unit}" if count == 1 else f"The {count} {table.unit}s"
        text = t"{what} of words below the column names counted as part of the header."
        table.notes.append(Diagnostic("header_rows_skipped", text))


def numeric_columns(top: Sequence[Row]) -> set[int]:
    """Return the columns that hold mostly numbers, judged from rows well below any title."""
    middle = len(top) // 2
    votes: dict[int, int] = defaultdict(int)
    for row in top[middle : middle + _VOTING_ROWS]:
        for column, cell in enumerate(row.cells):
            if not is_missing(cell):
                votes[column] += 1 if _LOOKS_NUMERIC.fullmatch(cell) else -1
    return {column for column, vote in votes.items() if vote >= 0}


def count_expected_names(row: Row, expected_keys: set[str]) -> int:
    """Count how many of the expected names, given as `name_key`s, the row holds."""
    return len(expected_keys.intersection(map(name_key, row.cells)))


def _best_rank(top: list[Row], expected_keys: set[str], numeric: set[int]) -> _Rank:
    """Rank the rows from the top down, for as long as a better one could still come."""
    ranks: list[_Rank] = []
    above_data = True
    for index, row in enumerate(top):
        expected_names = count_expected_names(row, expected_keys)
        # Below the first row of data, only a row with an expected name can be the header.
        if above_data or expected_names:
            filled = {column for column, cell in enumerate(row.cells) if not is_missing(cell)}
            words = sum(not _LOOKS_NUMERIC.fullmatch(row.cells[i]) for i in filled & numeric)
            is_remark = row.cells[0].startswith("#") or row.cells[0].rstrip().endswith(":")
            follows_gap = index > 0 and row.place > top[index - 1].place + 1
            ranks.append(
                _Rank(
                    expected_names=expected_names,
                    above_data=above_data,
                    words=words,
                    filled_cells=len(filled),
                    not_remark=not is_remark,
                    after_gap=words > 0 and follows_gap,
                    earliness=-index,
                )
            )
            has_every_number = bool(numeric) and numeric <= filled and not words
            if has_every_number and not is_remark:
                above_data = False
        if not above_data and max(ranks).expected_names == len(expected_keys):
            break  # The data has begun, and a row above it has every name.
    return max(ranks)


def _counts_from_zero(cells: list[str]) -> bool:
    """Say whether the cells are 0, 1, 2, …, as pandas names the columns when it is given none."""
    filled = [cell for cell in cells if cell]
    counting = [str(position) for position in range(len(filled))]
    return len(cells) > 2 and filled == counting  # a row of just 0 and 1 could well be data
