"""Reads NumPy's .npy files.

A file may hold a matrix, whose columns are named x0, x1 and so on. It may also hold a vector, which
is one column, or a structured array, whose fields are the columns. The file is mapped into memory
and never unpickled, so it cannot run code.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import open_memmap
from numpy.typing import NDArray

from efdpc_client.tables.arrow import from_texts
from efdpc_client.tables.table import ARRAY_BLOCK_CELLS, Block, Table
from efdpc_client.tables.typed_cells import bytes_text, float_text
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_FEATURES

#: These are NumPy's letters for booleans, integers, unsigned integers and floats.
NUMERIC_KINDS = "biuf"
#: A file may have more columns than a job has features, since some can be ignored. Beyond this
#: many, it is more likely that its rows and columns were swapped.
_MOST_COLUMNS = 2 * MAX_FEATURES


class Npy(Table):
    """A .npy file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        array = self._map()
        self.row_count = len(array)
        #: The names of a structured array's fields, or None for a plain array.
        self._fields = array.dtype.names
        if array.ndim > 2 or (self._fields and array.shape[1] > 1):
            raise InputError(
                "invalid_array_shape",
                t"{path} has the shape {array.shape}, not rows by columns.\n"
                t"Save array.reshape(len(array), -1) instead.",
            )
        if array.shape[1] > _MOST_COLUMNS:
            raise InputError(
                "too_many_features",
                t"{path} has {array.shape[1]:,} columns, over the limit of {MAX_FEATURES:,} "
                t"features.\nIf those are its rows, save array.T instead.",
            )
        if self._fields:
            self.header = list(self._fields)
        else:
            self.header = [f"x{column}" for column in range(array.shape[1])]

    def blocks(self, numeric: list[int], text: list[int]) -> Iterator[Block]:
        for rows, places in self.stretches():
            numbers = self._numbers(rows, places, numeric)
            texts = [from_texts(as_texts(self.column_of(rows, column))) for column in text]
            yield Block(places, numbers, texts, fraction=places[-1] / self.row_count)

    def stretches(self) -> Iterator[tuple[NDArray[Any], range]]:
        """Yield the rows as they are stored, a block at a time, with their places."""
        block_rows = max(1, ARRAY_BLOCK_CELLS // len(self.header))
        for start in range(0, self.row_count, block_rows):
            # The file is mapped anew each time, because pages count as memory until a map closes.
            rows = self._map()[start : start + block_rows]
            yield rows, range(start + 1, start + 1 + len(rows))

    def first_cells(self, columns: list[int], rows: int) -> list[list[str]]:
        top = self._map()[:rows]
        return [as_texts(self.column_of(top, column)) for column in columns]

    def _numbers(self, rows: NDArray[Any], places: range, columns: list[int]) -> NDArray[Any]:
        """Return these columns of the rows as a matrix of float64."""
        if rows.dtype.kind in NUMERIC_KINDS:
            return rows.take(columns, axis=1).astype(np.float64, order="C", copy=False)
        # The array holds text or is structured, so each column is converted in its own way.
        numbers = np.empty((len(rows), len(columns)))
        for index, column in enumerate(columns):
            values = self.column_of(rows, column)
            if values.dtype.kind in NUMERIC_KINDS and values.ndim == 1:
                numbers[:, index] = values
            else:
                cells = zip(places, as_texts(values), strict=True)
                numbers[:, index] = [self.read_number(place, column, cell) for place, cell in cells]
        return numbers

    def column_of(self, rows: NDArray[Any], column: int) -> NDArray[Any]:
        """Return one column of some stored rows."""
        if self._fields:
            return rows[self._fields[column]][:, 0]  # `_map` made each record a row of one
        return rows[:, column]

    def _map(self) -> NDArray[Any]:
        """Map the file as an array of at least two dimensions. A vector becomes one column."""
        array = np.asarray(open_memmap(self.path, mode="r"))
        return array.reshape(-1, 1) if array.ndim < 2 else array


def as_texts(values: NDArray[Any]) -> list[str]:
    """Return a column's values as text."""
    if values.dtype.kind == "f" and values.ndim == 1:
        # An array of floats may hold ids or categories, which should read "7" and not "7.0".
        return [float_text(str(value)) for value in values]
    return [bytes_text(value) if isinstance(value, bytes) else str(value) for value in values]
