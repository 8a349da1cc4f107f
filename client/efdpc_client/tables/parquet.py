"""Reads Parquet files.

A Parquet file states its columns' names and types, so nothing has to be guessed. Only the wanted
columns are read, a batch of rows at a time.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from efdpc_client.tables.arrow import Column, from_numbers, from_texts, to_matrix, to_texts
from efdpc_client.tables.table import ARRAY_BLOCK_CELLS, Block, Table, leaving_out
from efdpc_client.tables.typed_cells import column_texts
from efdpc_common.errors import InputError

#: A batch has at least this many rows, however wide they are, because each of its columns has a
#: fixed cost. A higher value takes more memory for a wide table.
_LEAST_BATCH_ROWS = 256
#: A batch has at most this many rows, which bounds the memory that long texts can take.
_MOST_BATCH_ROWS = 2**14
#: Each column is read through a buffer of this many bytes, and not a whole row group at a time.
_BUFFER_BYTES = 2**16


class Parquet(Table):
    """A Parquet file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with path.open("rb") as file:
            self._schema = pq.ParquetFile(file).schema_arrow
        #: The names by which the file knows its columns. Unlike the header's, they may be empty.
        self._stored_names = self._schema.names
        self.header = [
            name or f"Unnamed: {column}" for column, name in enumerate(self._stored_names)
        ]
        #: The unit of each column of durations or periods, which the file stores as bare counts.
        self._time_units = {
            column: unit for column, field in enumerate(self._schema) if (unit := _time_unit(field))
        }

    def blocks(self, numeric: list[int], text: list[int]) -> Iterator[Block]:
        self.check_not_times(numeric)
        for stored, places, fraction in self.stretches(numeric + text):
            numbers = [self._as_floats(stored[column], places, column) for column in numeric]
            texts = [self.as_texts(stored[column], column) for column in text]
            yield Block(places, to_matrix(numbers, len(places)), texts, fraction)

    def stretches(self, columns: list[int]) -> Iterator[tuple[dict[int, Column], range, float]]:
        """Yield these columns as they are stored, a batch of rows at a time.

        With each batch come its places, and the fraction of the file that has been read.
        """
        self._check_not_nested(columns)
        names = self._stored_names
        wanted = list(dict.fromkeys(names[column] for column in columns))  # each only once
        batch_rows = max(_LEAST_BATCH_ROWS, min(ARRAY_BLOCK_CELLS // len(wanted), _MOST_BATCH_ROWS))
        rows_read = 0
        with self._open() as file:
            for batch in file.iter_batches(batch_rows, columns=wanted, use_threads=False):
                places = range(rows_read + 1, rows_read + 1 + len(batch))
                rows_read += len(batch)
                stored = {column: batch.column(names[column]) for column in columns}
                yield stored, places, rows_read / file.metadata.num_rows

    def first_cells(self, columns: list[int], rows: int) -> list[list[str]]:
        names = [self._stored_names[column] for column in columns]
        with self._open() as file:
            batch = next(file.iter_batches(rows, columns=names, use_threads=False), None)
        if batch is None:
            return [[] for _ in columns]
        cells = []
        for column, name in zip(columns, names, strict=True):
            values = batch.column(name)
            if pa.types.is_boolean(values.type):
                values = values.cast(pa.int8())  # booleans are read as numbers, so show them so
            cells.append(to_texts(self.as_texts(values, column)))
        return cells

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        with (
            pa.OSFile(str(self.path), "r") as source,
            pq.ParquetFile(source, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file,
        ):
            yield file

    def _check_not_nested(self, columns: list[int]) -> None:
        """Refuse a column whose cells are lists, maps or records."""
        for column in columns:
            kind = self._schema.field(column).type
            if pa.types.is_nested(kind):
                name = self.header[column]
                raise InputError(
                    "nested_column",
                    t'{self.path}, column "{name}": holds {kind}, not single values.\nSplit it.',
                    remedies=[leaving_out(name)],
                )

    def check_not_times(self, numeric: list[int]) -> None:
        """Refuse to take times for numbers, since each site's file may count them otherwise."""
        for column in sorted(self._time_units.keys() & numeric):
            name = self.header[column]
            raise InputError(
                "duration_column",
                t'{self.path}, column "{name}": holds durations or periods, not numbers.\n'
                t"Convert it to a number in a unit that all sites use, such as days.",
                remedies=[leaving_out(name)],
            )

    def as_texts(self, values: Column, column: int) -> pa.StringArray:
        texts = column_texts(values)
        if unit := self._time_units.get(column):
            return from_texts([text and f"{text} {unit}" for text in to_texts(texts)])
        return texts

    def _as_floats(self, values: Column, places: Sequence[int], column: int) -> Column:
        """Convert one column of a batch to float64. Anything but numbers goes by way of text."""
        if (floats := stored_numbers(values)) is not None:
            return floats
        cells = zip(places, to_texts(column_texts(values)), strict=True)
        numbers = np.array([self.read_number(place, column, cell) for place, cell in cells])
        return from_numbers(numbers, np.isnan(numbers))


def stored_numbers(values: Column) -> Column | None:
    """Return a column as float64 if its type is one of numbers or booleans, and otherwise None."""
    kind = values.type
    if pa.types.is_float64(kind):
        return values
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        # This is unsafe only in that whole numbers past 2^53 are rounded, as in a CSV file.
        return values.cast(pa.float64(), safe=False)
    return None


def _time_unit(field: pa.Field[Any]) -> str:
    """Return what a column of durations or periods counts, or nothing for any other column."""
    if pa.types.is_duration(field.type):
        return str(field.type.unit)
    # Arrow knows pandas' own types only once pandas has used them. Until then they are metadata.
    in_metadata = (field.metadata or {}).get(b"ARROW:extension:name", b"").decode()
    is_period = getattr(field.type, "extension_name", in_metadata) == "pandas.period"
    return "periods from 1970" if is_period else ""
