"""Passes over a site's rows. Every answer gets its rows from here, and from nowhere else.

In a pass, each partition of the site's files is read, filtered, and handed to some work. The
results come back in order, for the answer to merge. A site has one partition, or one for each file
if it has a Dask cluster, and the answers are written the same for both.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from efdpc_client.rows.executor import Progress, Task
from efdpc_client.rows.grouped_rows import Chunk, GroupedRows
from efdpc_client.rows.marks import Marks
from efdpc_client.rows.row_sets import OUT, Grouping, RowFilter, RowSet
from efdpc_client.tables.notes import FileNotes
from efdpc_common.storage.arrays import Floats, Ints
from efdpc_common.tasks.columns import Columns

#: Takes one partition's rows, in chunks. It must be fit for pickling, to run on a Dask worker.
type Work[T] = Callable[[Iterable[Floats]], T]
type GroupedWork[T] = Callable[[Iterable[GroupedRows]], T]
NO_ROWS: Ints = np.zeros(0, np.int64)


class Partition(Protocol):
    @property
    def paths(self) -> Sequence[Path]: ...

    def read(self, reached: Marks, progress: Progress, notes: FileNotes) -> Iterator[Chunk]:
        """Yield the rows. Put each file's new mark into `reached`, and its remarks into `notes`."""


class RowSource(Protocol):
    """Where rows come from: a site's files, or an array. `marks.py` explains marks."""

    def follow(self, columns: Columns, marks: Marks) -> Marks:
        """Return the marks under the names that their files have now."""

    def partitions(
        self, columns: Columns, marks: Marks, *, again: bool, growing: bool
    ) -> Sequence[Partition]:
        """Divide up the rows past the marks or, if `again`, the rows that the marks cover.

        If the files are `growing`, a last line that may be half-written is left for later.
        """

    def run[T](self, tasks: Sequence[Task[T]]) -> Iterator[T]:
        """Run the tasks of a pass, and yield their results in order."""

    def tell(self, notes: FileNotes) -> None:
        """Pass what was noticed in the files on to the site's operator."""


class Passes:
    """Passes over the rows that lie past the marks `after`, which is all rows if there are none.

    With `after`, make only one pass. Without it, every later pass sees the same rows as the first
    did, whatever is appended to the files meanwhile.
    """

    def __init__(
        self,
        source: RowSource,
        filter: RowFilter,
        *,
        grouping: Grouping | None = None,
        after: Marks | None = None,
        growing: bool = False,
    ) -> None:
        self._source = source
        self._growing = growing
        self._after = source.follow(filter.columns, after or {})
        #: Whether the rows are fixed: they are then exactly those that `reached` covers.
        self._fixed = False
        #: How many rows each partition had in the last pass.
        self._partition_rows: list[int] = []
        #: Which rows are used and how they are grouped. Its marks are not kept up to date. It may
        #: be changed between passes, but not just before one that skips rows by number.
        self.recipe = RowSet(filter=filter, marks={}, grouping=grouping)
        #: The marks of all the rows read so far, those before `after` included.
        self.reached: Marks = dict(self._after)
        #: How many rows of the last pass had a missing cell, whether they were dropped or kept.
        self.incomplete = 0
        #: How many of its rows the job could use,
        self.usable = 0
        #: and how many of those were left out, whole or in part, to hide something.
        self.withheld = 0

    @classmethod
    def over(cls, source: RowSource, rows: RowSet) -> Self:
        """Return passes over the very rows that an earlier round used, in the same groups."""
        passes = cls(source, rows.filter)
        passes.reached = source.follow(rows.filter.columns, rows.marks)
        passes.recipe = rows.renamed(_former_names(passes.reached, rows.marks))
        passes._fixed = True
        return passes

    @property
    def rows(self) -> RowSet:
        """The rows that the passes have covered."""
        marks = {name: mark for name, mark in self.reached.items() if mark != self._after.get(name)}
        skipped = {name: self._after[name] for name in marks if name in self._after}
        return self.recipe.but(marks=marks, skipped=skipped)

    def run[T](self, work: Work[T], *, skip: Ints = NO_ROWS) -> Iterator[T]:
        """Make one pass, and yield the result of the `work` for each partition.

        The work gets the rows that are kept, with NaN for any value that is hidden. Exact sums
        must use `run_grouped` instead, because the gate may also add single values to a group.

        The rows whose numbers are in `skip` are left out too. They are counted through all the
        partitions, as the last pass saw them. The pass counts only once every result is taken.
        """
        first_rows = list(accumulate(self._partition_rows, initial=0))

        def work_for(partition: int) -> GroupedWork[T]:
            own_skip = skip - first_rows[partition] if len(skip) else NO_ROWS
            return partial(_on_whole_rows, work, own_skip)

        return self._run(work_for)

    def run_grouped[T](self, work: GroupedWork[T]) -> Iterator[T]:
        """Like `run`, but the work gets every row that is read, with the group of each value."""
        return self._run(lambda partition: work)

    def _run[T](self, work_for: Callable[[int], GroupedWork[T]]) -> Iterator[T]:
        marks = self.reached if self._fixed else self._after
        partitions = self._source.partitions(
            self.recipe.filter.columns, marks, again=self._fixed, growing=self._growing
        )
        tasks = [
            Task(partition.paths, partial(_pass_over, partition, self.recipe, work_for(number)))
            for number, partition in enumerate(partitions)
        ]
        self.incomplete = self.usable = self.withheld = 0
        partition_rows = []
        for result, tally in self._source.run(tasks):
            self.reached.update(tally.reached)
            self._source.tell(tally.notes)
            self.incomplete += tally.incomplete
            self.usable += tally.usable
            self.withheld += tally.withheld
            partition_rows.append(tally.kept)
            yield result
        self._partition_rows = partition_rows
        self._fixed = not self._after


def _former_names(followed: Marks, marks: Marks) -> dict[str, str]:
    """Return each file's former name, by its present one. `follow` keeps the marks themselves."""
    name_of_mark = {id(mark): name for name, mark in marks.items()}
    return {name: name_of_mark[id(mark)] for name, mark in followed.items()}


@dataclass
class _Tally:
    """What a pass learns of one partition, beside the result of its work."""

    reached: Marks = field(default_factory=dict)
    notes: FileNotes = field(default_factory=dict)
    incomplete: int = 0
    usable: int = 0
    withheld: int = 0
    #: The rows that reached the work of `run`, those that were then skipped included.
    kept: int = 0


def _pass_over[T](
    partition: Partition, recipe: RowSet, work: GroupedWork[T], progress: Progress
) -> tuple[T, _Tally]:
    tally = _Tally()

    def chunks() -> Iterator[GroupedRows]:
        for chunk in partition.read(tally.reached, progress, tally.notes):
            rows = GroupedRows(chunk, recipe)
            if recipe.filter.columns.missing != "stop":  # Otherwise the reader lets no gap through.
                tally.incomplete += _count_incomplete(chunk.values)
            tally.usable += int(np.count_nonzero(rows.asked != OUT))
            tally.kept += int(np.count_nonzero(rows.kept != OUT))
            tally.withheld += rows.count_withheld()
            yield rows

    return work(chunks()), tally


def _count_incomplete(rows: Floats) -> int:
    missing = np.isnan(rows)
    # Looking along each short row is slow, and most chunks have no gap at all.
    return int(missing.any(axis=1).sum()) if missing.any() else 0


def _on_whole_rows[T](work: Work[T], skip: Ints, chunks: Iterable[GroupedRows]) -> T:
    def kept_rows() -> Iterator[Floats]:
        first = 0
        for chunk in chunks:
            rows = chunk.as_whole_rows()
            positions = skip[(skip >= first) & (skip < first + len(rows))] - first
            first += len(rows)
            yield np.delete(rows, positions, axis=0) if len(positions) else rows

    return work(kept_rows())
