"""Rows that are already in memory, which the estimator and the audit use in place of files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from efdpc_client.rows.executor import Progress, Task
from efdpc_client.rows.grouped_rows import Chunk
from efdpc_client.rows.marks import Mark, Marks
from efdpc_client.tables.notes import FileNotes
from efdpc_common.geometry.batches import BATCH_ROWS
from efdpc_common.storage.arrays import Ints
from efdpc_common.tasks.columns import Columns

#: The rows are marked as if they were one file of this name.
_NAME = "rows in memory"


class RowsInMemory:
    """Some rows of an array that never changes. It is a `RowSource` with itself as its partition.

    The array's columns must be those of the job, in order.
    """

    paths: Sequence[Path] = ()

    def __init__(self, table: NDArray[Any], row_numbers: Ints | None = None) -> None:
        self._table = table
        self._row_numbers = np.arange(len(table)) if row_numbers is None else row_numbers

    def follow(self, columns: Columns, marks: Marks) -> Marks:
        return dict(marks)

    def partitions(
        self, columns: Columns, marks: Marks, *, again: bool, growing: bool
    ) -> list[RowsInMemory]:
        nothing_new = bool(marks) and not again
        return [] if nothing_new else [self]

    def run[T](self, tasks: Sequence[Task[T]]) -> Iterator[T]:
        for task in tasks:
            yield task.call(lambda _: None)

    def tell(self, notes: FileNotes) -> None:
        """There are no files, and so no notes."""

    def read(self, reached: Marks, progress: Progress, notes: FileNotes) -> Iterator[Chunk]:
        """Yield the rows, a batch at a time. They may be the caller's own, and are read-only."""
        for start in range(0, len(self._row_numbers), BATCH_ROWS):
            numbers = self._row_numbers[start : start + BATCH_ROWS]
            are_consecutive = (np.diff(numbers) == 1).all()
            rows = self._table[slice(numbers[0], numbers[-1] + 1) if are_consecutive else numbers]
            values = np.ascontiguousarray(rows, np.float64)
            values.flags.writeable = False
            yield Chunk(_NAME, start, values)
        reached[_NAME] = Mark(rows=len(self._row_numbers), digest="")
