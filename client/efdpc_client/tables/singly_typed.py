"""Reads Parquet and NumPy files for a noisy job.

These formats state their columns' names and types, and keep their rows apart. What is left is that
one value may have no text, such as a string that is not UTF-8. That must spoil only its own cell.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from efdpc_client.tables.arrow import Column, to_matrix, to_texts
from efdpc_client.tables.npy import NUMERIC_KINDS, Npy, as_texts
from efdpc_client.tables.singly_cells import CellReader, Cells
from efdpc_common.tasks.columns import Columns

if TYPE_CHECKING:
    from efdpc_client.tables.parquet import Parquet

#: What the libraries raise at a value that has no text. NumPy raises `SystemError` at a string
#: with a character beyond Unicode's last.
_NO_TEXT = (ValueError, ArithmeticError, SystemError, pa.ArrowException)


def parquet_cells(path: Path, columns: Columns) -> Iterator[Cells]:
    """Yield the features of every row of a Parquet file."""
    # A site with NumPy files is spared the memory of Parquet's library.
    from efdpc_client.tables.parquet import Parquet, stored_numbers

    table = Parquet(path)
    reader = CellReader(table, columns)
    table.check_not_times([at for j, at in enumerate(reader.positions) if reader.is_numeric(j)])
    for stored, places, fraction in table.stretches(reader.positions):
        numbers = np.empty((len(places), len(reader.positions)))
        for feature, position in enumerate(reader.positions):
            values = stored[position]
            if reader.is_numeric(feature) and (floats := stored_numbers(values)) is not None:
                numbers[:, feature] = to_matrix([floats], len(places))[:, 0]
            else:
                numbers[:, feature] = reader.read_texts(
                    feature, _texts(values, partial(_arrow_texts, table, position))
                )
        yield reader.finish(numbers, 0, fraction)


def npy_cells(path: Path, columns: Columns) -> Iterator[Cells]:
    """Yield the features of every row of a .npy file."""
    table = Npy(path)
    reader = CellReader(table, columns)
    for rows, places in table.stretches():
        # A long double that is too large becomes infinite, which is no reason for a warning.
        with np.errstate(all="ignore"):
            if rows.dtype.kind in NUMERIC_KINDS and not columns.categories:
                chosen = rows.take(reader.positions, axis=1)
                numbers = chosen.astype(np.float64, order="C", copy=False)
            else:
                numbers = np.empty((len(rows), len(reader.positions)))
                for feature, position in enumerate(reader.positions):
                    values = table.column_of(rows, position)
                    holds_numbers = values.dtype.kind in NUMERIC_KINDS and values.ndim == 1
                    if not (holds_numbers and reader.is_numeric(feature)):
                        values = reader.read_texts(feature, _texts(values, as_texts))
                    numbers[:, feature] = values
        yield reader.finish(numbers, 0, places[-1] / table.row_count)


def _arrow_texts(table: Parquet, position: int, values: Column) -> list[str]:
    return to_texts(table.as_texts(values, position))


def _texts(values: Any, convert: Callable[[Any], list[str]]) -> list[str | None]:
    """Convert a column to text, with None for each value that has none.

    `convert` treats each value by itself, but fails as a whole. So a column that fails is halved,
    until the values at fault stand alone.
    """
    try:
        return [*convert(values)]
    except _NO_TEXT:
        if len(values) <= 1:
            return [None] * len(values)
    middle = len(values) // 2
    return _texts(values[:middle], convert) + _texts(values[middle:], convert)
