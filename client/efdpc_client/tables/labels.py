"""Writes a labels file: a CSV file with one line for each row of a site's table.

People open this file in a spreadsheet, and its ids are copied from a table that anyone may have
filled in. So no cell may be left as a formula (`plain_text.py`).
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from efdpc_client.tables.arrow import Column, from_numbers, from_texts, to_texts
from efdpc_client.tables.plain_text import NEEDS_QUOTES, as_plain_text, quoted_if_needed
from efdpc_common.storage.arrays import Bools

#: This loose test for a formula can run inside Arrow, which spares most columns a test of each cell
#: in Python. It matches a cell that starts with = + - or @, or with anything but visible ASCII.
_MAY_BE_FORMULA = r"^[^!-~]|^[-=+@]"
#: pyarrow formats this many rows at a time. It affects only speed and memory.
_ROWS_PER_WRITE = 8192
#: Memberships have four decimals, so each is a multiple of one over this.
_FRACTION_STEPS = 10**4


class LabelsWriter:
    """Writes a labels file, batch by batch. The header is written at once.

    The first column holds each row's id or, if `id_column` is None, its position from 0. The
    columns in `names` follow, in that order.
    """

    def __init__(
        self,
        file: BinaryIO,
        id_column: str | None,
        names: Sequence[str] = ("cluster", "membership", "far"),
    ) -> None:
        self._file = file
        self._names = tuple(names)
        self._rows_written = 0

        first_name = "row" if id_column is None else id_column
        # The first column is renamed if one of the others has its name.
        taken = {name.casefold() for name in names}
        while first_name.strip().casefold() in taken:
            first_name += "_id"
        header = [quoted_if_needed(as_plain_text(name)) for name in (first_name, *names)]
        file.write((",".join(header) + "\n").encode())

    def write(self, ids: pa.StringArray | None, **columns: NDArray[Any]) -> None:
        """Write the next rows, given as one array for each of the writer's `names`.

        NaN and masked entries become empty cells, and booleans become 0 and 1.
        """
        if columns.keys() != set(self._names):
            raise ValueError(f"expected the columns {self._names}, not {tuple(columns)}")
        count = len(columns[self._names[0]])
        if ids is None:
            first = _to_arrow(np.arange(self._rows_written, self._rows_written + count))
        else:
            first = ids
        arrays = [first, *(_to_arrow(columns[name]) for name in self._names)]

        # pyarrow's style "needed" quotes every text cell, so it is used only if one does need it.
        needs_quotes = any(_any_text_matches(array, NEEDS_QUOTES) for array in arrays)
        options = pyarrow.csv.WriteOptions(
            include_header=False,
            batch_size=_ROWS_PER_WRITE,
            quoting_style="needed" if needs_quotes else "none",
        )
        if needs_quotes:  # Numbers that were looked up are text to pyarrow, and would be quoted.
            arrays = [_as_numbers_again(array) for array in arrays]
        safe_arrays = [_without_formulas(array) for array in arrays]
        batch = pa.RecordBatch.from_arrays(safe_arrays, names=["", *self._names])
        lines = pa.BufferOutputStream()
        pyarrow.csv.write_csv(batch, lines, options)
        self._file.write(lines.getvalue().to_pybytes())
        self._rows_written += count


def _to_arrow(values: NDArray[Any]) -> Column:
    """Convert a NumPy array, which may be masked, to a column that is written as it should be."""
    data = np.ma.getdata(values)
    is_masked = np.ma.getmaskarray(values)
    if data.dtype.kind == "f":
        return _float_column(data, is_masked | np.isnan(data))
    if data.dtype.kind == "b":
        return from_numbers(data.astype(np.uint8), is_masked)
    if data.dtype.kind in "iu":
        return from_numbers(data, is_masked)
    cells = zip(data.tolist(), is_masked, strict=True)
    return from_texts(["" if masked or value is None else str(value) for value, masked in cells])


def _float_column(values: NDArray[Any], empty: Bools) -> Column:
    """Turning a float into text is slow, so rounded memberships are looked up in a list."""
    filled = np.where(empty, 0, values)
    # Unlike a comparison, `signbit` also catches -0.
    if values.dtype != np.float64 or np.signbit(filled).any() or (filled > 1).any():
        return from_numbers(values, empty)
    steps = np.rint(filled * _FRACTION_STEPS)
    if not np.array_equal(steps / _FRACTION_STEPS, filled):
        return from_numbers(values, empty)
    positions: Any = from_numbers(steps.astype(np.int16), empty)
    return pa.DictionaryArray.from_arrays(positions, _fraction_texts())


def _as_numbers_again(column: Column) -> Column:
    return column.cast(pa.float64()) if pa.types.is_dictionary(column.type) else column


@cache
def _fraction_texts() -> pa.StringArray:
    """Return each step from 0 to 1, as pyarrow would write it."""
    return from_texts([f"{step / _FRACTION_STEPS:g}" for step in range(_FRACTION_STEPS + 1)])


def _any_text_matches(column: Column, pattern: str) -> bool:
    """Say whether this is a column of text in which some cell matches the pattern."""
    if not pa.types.is_string(column.type):
        return False
    # This is imported late, so that a labels file without any text never has to load it.
    import pyarrow.compute as pc

    return bool(pc.any(pc.match_substring_regex(column, pattern)).as_py())


def _without_formulas(column: Column) -> Column:
    if not _any_text_matches(column, _MAY_BE_FORMULA):
        return column
    return from_texts([as_plain_text(text) for text in to_texts(column)])
