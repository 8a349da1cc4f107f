"""Guesses what a column holds: text, categories, ids, or values that are not what they seem.

The guesses go into advice and warnings, and into what `describe` looks at unasked. They never
change how a cell is read.
"""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path

from efdpc_client.tables.cells import any_number, boolean
from efdpc_client.tables.column_names import ColumnFinder
from efdpc_client.tables.formats import first_filled_cells, open_table
from efdpc_client.tables.markers import is_well_known, marking
from efdpc_client.tables.spellings import alike, loose_form
from efdpc_client.tables.table import quoted
from efdpc_common.diagnostics import Diagnostic, Sensitive
from efdpc_common.tasks.columns import Columns

#: A note gives at most this many examples.
_MOST_EXAMPLES = 3
#: A column of up to this many distinct words passes for categories, even if few of them repeat.
_FEW_CATEGORIES = 5
#: Text with more values than this is not described unasked. Nobody would read so many counts.
_MOST_CATEGORIES = 60

_ID_NAME = re.compile(
    # One of these words in any case, with no letter or digit beside it, as in "patient_id",
    r"(?i:(?<![^\W_])(id|identifier|mrn)(?![^\W_]))"
    # or the end of a name in camel case, as in "patientId".
    r"|[a-z](ID|Id)$"
)
#: Without such a name, it takes this many values to show that they are ids. Fewer could all differ,
#: or count up, by chance.
_FEWEST_IDS = 10
#: An id has fewer digits than this. The limit keeps huge numbers away from `int`.
_TOO_MANY_DIGITS = 40


def id_like_features(path: Path, columns: Columns) -> list[str]:
    """Return the names of the numeric features that look like ids in this file."""
    table = open_table(path, columns.features, columns.missing_value, columns.header_rows)
    finder = ColumnFinder(table)
    names = {
        finder.position(name): name for name in columns.features if name not in columns.categories
    }
    first_cells = first_filled_cells(table, list(names))
    return [
        names[column] for column, cells in first_cells.items() if _are_ids(names[column], cells)
    ]


def text_columns(paths: Sequence[Path], columns: Columns) -> dict[str, bool]:
    """Return the features that hold text in these files, each with whether it is a category."""
    samples: dict[str, list[str]] = {name: [] for name in columns.features}
    for path in paths:
        table = open_table(path, columns.features, columns.missing_value, columns.header_rows)
        finder = ColumnFinder(table)
        names = {finder.position(name): name for name in columns.features}
        for column, cells in first_filled_cells(table, list(names)).items():
            # A column that is mostly "." is no text column. It is only mostly missing.
            samples[names[column]] += [cell for cell in cells if not is_well_known(cell)]
    return {name: _repeat(cells) for name, cells in samples.items() if are_text(cells)}


def _repeat(cells: list[str]) -> bool:
    return len(set(cells)) <= min(max(len(cells) / 2, _FEW_CATEGORIES), _MOST_CATEGORIES)


def doubts_about_values(name: str, values: Sequence[str]) -> list[Diagnostic]:
    """Return notes on a column's categories or classes that may be the same, or be missing."""
    notes = []
    if groups := alike(values, loose_form):
        examples = (" and ".join(map(quoted, group[:2])) for group in groups[:_MOST_EXAMPLES])
        message = (
            t'"{name}" has values that may mean the same, and were kept apart as typed: '
            t"{Sensitive('; '.join(examples))}. If they do, spell them alike."
        )
        notes.append(Diagnostic("similar_categories", message))
    if markers := marker_like(values):
        remedy = marking([f"{name}={marker}" for marker in markers])
        message = t'{Sensitive(quoted(markers[0]))} was used as a value of "{name}".'
        notes.append(Diagnostic("marker_used_as_category", message, [remedy]))
    return notes


def marker_like(values: Sequence[str]) -> list[str]:
    """Return those of a category's values that are often written for a missing cell."""
    # Among many numbered codes, 999 is likely to be just one more.
    return [value for value in values if is_well_known(value) and not _is_next(value, values)]


def is_named_like_an_id(name: str) -> bool:
    return _ID_NAME.search(name) is not None


def _is_next(value: str, values: Sequence[str]) -> bool:
    """Say whether a value is a whole number that follows another of the `values`."""
    return value.isdecimal() and len(value) < _TOO_MANY_DIGITS and str(int(value) - 1) in values


def is_number(cell: str) -> bool:
    """Say whether a cell is a number under either decimal mark, or true or false."""
    return any_number(cell) is not None or boolean(cell) is not None


def are_text(cells: list[str]) -> bool:
    """Say whether most of the cells are not numbers."""
    texts = sum(not is_number(cell) for cell in cells)
    return texts > len(cells) / 2


def are_categories(cells: list[str]) -> bool:
    """Say whether the cells are words that repeat, unlike people's names and dates."""
    are_words = all(cell[0].isalpha() for cell in cells)
    return are_words and len(set(cells)) <= max(len(cells) / 2, _FEW_CATEGORIES)


def _are_ids(name: str, cells: list[str]) -> bool:
    """Say whether the cells of the column called `name` are probably ids.

    Ids are whole numbers. Either the name says that they are ids, or they all differ and are
    padded with zeros or count up by one.
    """
    if not cells or not all(cell.isdecimal() and len(cell) < _TOO_MANY_DIGITS for cell in cells):
        return False
    distinct = len(set(cells))
    if is_named_like_an_id(name):
        return distinct > 2  # two values make a yes-or-no column, such as "has_id"
    if distinct < len(cells) or distinct < _FEWEST_IDS:
        return False
    zero_padded = any(len(cell) > 1 and cell[0] == "0" for cell in cells)
    counts_up = all(int(second) - int(first) == 1 for first, second in pairwise(cells))
    return zero_padded or counts_up
