"""Reads a table's rows as checked numbers, in the order of a job's features.

The file's format delivers blocks of cells (`formats.py`). What happens here is the same for every
format. In each block the job's markers become missing cells, the numbers are checked for range, and
the categories become columns of 0 and 1. Two checks can end only with the file: whether the last
rows are totals (`totals.py`), and how many cells are missing in all.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from efdpc_client.tables.advice import with_advice
from efdpc_client.tables.categories import MISSING_CODE, CategoryReader
from efdpc_client.tables.column_names import ColumnFinder
from efdpc_client.tables.far_values import FarValues, far_value_notes
from efdpc_client.tables.formats import open_table, read_blocks
from efdpc_client.tables.markers import is_well_known, marking
from efdpc_client.tables.missing_cells import MissingCells
from efdpc_client.tables.table import ARRAY_BLOCK_CELLS, Block, NotANumber, Table
from efdpc_client.tables.totals import TotalsCheck
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_MAGNITUDE
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.preparation import Preparation, UnfitRow


@dataclass(frozen=True)
class Batch:
    """Some consecutive rows of a table."""

    #: The rows' numbers, with one column for each of `Columns.names`.
    values: Floats
    #: The rows' ids, if an id column was asked for.
    ids: pa.StringArray | None


def read_table(
    path: Path,
    columns: Columns,
    *,
    id_column: str | None = None,
    notes: list[Diagnostic] | None = None,
    progress: Callable[[float], None] | None = None,
    growing: bool = False,
    lenient: bool = False,
    fit_for: Preparation | None = None,
) -> Iterator[Batch]:
    """Yield the table's rows in batches. A missing cell is NaN, unless `columns.missing` is "stop".

    An `InputError` can follow any batch, the last included, so use no result before the end.
    If a list of `notes` is given, what a person should know of the table is added to it at the end.
    `progress` is called with the fraction of the file that has been read. If the file may be
    `growing`, a last line that could be half-written is left out. If `lenient`, neither a missing
    cell nor an unlisted category is an error: both become NaN. A row that the preparation `fit_for`
    would refuse is refused here, where its place is known. That changes no row.
    """
    id_names = [] if id_column is None else [id_column]
    table = open_table(
        path, [*columns.features, *id_names], columns.missing_value, columns.header_rows
    )
    table.growing = growing

    finder = ColumnFinder(table)
    numeric, categorical = locate_features(finder, columns)
    readers = {
        feature: CategoryReader(table, column, columns.categories[feature], lenient)
        for feature, column in categorical.items()
    }
    # The text columns are the categorical features, and after them the id.
    text = [*categorical.values(), *(finder.position(name) for name in id_names)]
    table.id_column = text[-1] if id_names else None
    gaps_stop = columns.missing == "stop" and not lenient
    missing_cells = MissingCells(table, numeric, list(readers.values()))
    totals = TotalsCheck(table, len(numeric))
    far_values = FarValues(len(numeric))

    for block in _blocks(table, numeric, text, columns.header_rows):
        complete = _check_range(table, block, numeric)
        codes = {
            feature: reader.codes(block, cells)
            for (feature, reader), cells in zip(readers.items(), block.texts, strict=False)
        }
        missing_cells.rows += len(block.places)
        totals.add(block, complete=complete)
        if notes is not None:
            far_values.add(block.numbers)
        if (gaps_stop or notes is not None) and (codes or not complete):
            missing_cells.add(block, list(codes.values()))
        # After a missing cell that stops the job, the rest is read only to count the others.
        if not (gaps_stop and missing_cells.count):
            ids = block.texts[-1] if id_names else None
            first_row = 0
            for batch in _batches(block.numbers, codes, ids, columns):
                if fit_for:
                    _check_fit(finder, block.places[first_row:], batch.values, columns, fit_for)
                first_row += len(batch.values)
                yield batch
        if progress:
            progress(block.fraction)

    # A row of totals often has empty cells. It is reported first, since it is the real cause.
    totals.finish()
    if gaps_stop and missing_cells.count:
        raise missing_cells.error()
    if notes is not None:
        notes += table.notes
        notes += [missing_cells.note()] if missing_cells.count else []
        notes += [note for reader in readers.values() for note in reader.notes()]
        notes += far_value_notes(far_values, [table.header[column] for column in numeric])
    if progress:
        progress(1.0)


def locate_features(finder: ColumnFinder, columns: Columns) -> tuple[list[int], dict[str, int]]:
    """Return the positions of the numeric features, and those of the categorical ones by name."""
    numeric: list[int] = []
    categorical: dict[str, int] = {}
    feature_at: dict[int, str] = {}
    for feature in columns.features:
        column = finder.position(feature)
        if column in feature_at:  # as when both "t" and "T" loosely match a lone column "t"
            raise InputError(
                "column_matches_two_features",
                t'{finder.table.path} has one column for both "{feature_at[column]}" and '
                t'"{feature}".\nGive it a column for each, spelled exactly so.',
            )
        feature_at[column] = feature
        if feature in columns.categories:
            categorical[feature] = column
        else:
            numeric.append(column)
    return numeric, categorical


def _blocks(table: Table, numeric: list[int], text: list[int], header_rows: int) -> Iterator[Block]:
    """Yield the table's blocks, with NaN in the place of each number that is a marker."""
    marked = [
        (index, table.markers(column))
        for index, column in enumerate(numeric)
        if table.markers(column).has_numbers
    ]
    try:
        for block in read_blocks(table, numeric, text):
            if not marked:
                yield block
                continue
            numbers = block.numbers.copy()
            for index, markers in marked:
                numbers[markers.among(numbers[:, index]), index] = np.nan
            yield replace(block, numbers=numbers)
    except NotANumber as error:
        raise with_advice(error, table, numeric, header_rows) from None


def _check_range(table: Table, block: Block, numeric: list[int]) -> bool:
    """Refuse a number that is infinite or too large. Return True if no number is missing."""
    numbers = block.numbers
    # A NaN makes both comparisons false, so this one test clears the usual block of both faults.
    if numbers.min(initial=0) >= -MAX_MAGNITUDE and numbers.max(initial=0) <= MAX_MAGNITUDE:
        return True
    too_large = np.argwhere(np.abs(numbers) > MAX_MAGNITUDE)
    if len(too_large):
        row, index = too_large[0]
        value = float(numbers[row, index])
        problem = "is not finite" if np.isinf(value) else f"is past the limit of ±{MAX_MAGNITUDE:g}"
        raise table.bad_cell(
            "cell_out_of_range", block.places[int(row)], numeric[index], str(value), problem
        )
    return False


def _check_fit(
    finder: ColumnFinder,
    places: Sequence[int] | Ints,
    rows: Floats,
    columns: Columns,
    preparation: Preparation,
) -> None:
    """Refuse a cell that its transform does not take, or a row that has no direction."""
    try:
        preparation.apply(columns.without_dropped_cells(rows))
    except UnfitRow as unfit:
        table, place = finder.table, places[unfit.row]
        if transform := unfit.transform:
            cell = f"{rows[unfit.row, transform.column]:.15g}"
            remedies = [marking([f"{transform.name}={cell}"])] if is_well_known(cell) else []
            column = finder.position(transform.name)
            error = table.cell_error(
                unfit.diagnostic.code, place, column, cell, unfit.words, remedies
            )
        else:
            error = InputError(
                "zero_row", t"{table.path}, {table.unit} {place}: the row {unfit.words}"
            )
        error.shareable = unfit.shareable
        raise error from None


def _batches(
    numbers: Floats, codes: dict[str, Ints], ids: pa.StringArray | None, columns: Columns
) -> Iterator[Batch]:
    """Put a block's numeric and categorical features together, in the job's order."""
    if not codes:
        yield Batch(numbers, ids)
        return
    # Categories can make a row far wider than it was in the file, so the block is cut up.
    batch_rows = max(1, ARRAY_BLOCK_CELLS // len(columns.names))
    for start in range(0, len(numbers), batch_rows):
        rows = slice(start, start + batch_rows)
        numeric_columns = iter(numbers[rows].T)
        parts = []
        for feature in columns.features:
            if feature in codes:
                parts.append(_one_hot(codes[feature][rows], len(columns.categories[feature])))
            else:
                parts.append(next(numeric_columns)[:, None])
        values = np.ascontiguousarray(np.hstack(parts))
        yield Batch(values, None if ids is None else ids[rows])


def _one_hot(codes: Ints, categories: int) -> Floats:
    """Return a row for each code, with 1 in that category's column. A missing cell is all NaN."""
    is_category = codes[:, None] == np.arange(categories)
    return np.where(codes[:, None] == MISSING_CODE, np.nan, is_category)
