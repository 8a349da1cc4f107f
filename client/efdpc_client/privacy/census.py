"""Counting a site's values by the groups that hold them: in earlier releases, and in a proposal.

A *part* is all the values of one column that are in exactly the same groups, both earlier and
proposed. For example, a total covered rows 1 to 300, and a profile would put rows 1 to 298 into one
cluster and rows 299 to 302 into another. That makes three parts, of 298, 2 and 2 values.

The gate can move only the values whose places it knows. Small parts are the ones that it has to
move, so the census notes the places of each part's first few values, and no more. Its memory
therefore does not grow with the rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from efdpc_client.privacy.readings import position_among
from efdpc_client.rows.executor import Progress, Task
from efdpc_client.rows.grouped_rows import Chunk, GroupedRows, Groups
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.marks import read_whole_rows
from efdpc_client.rows.row_sets import OUT, RowSet
from efdpc_client.rows.site_files import SiteFiles
from efdpc_common.errors import InputError
from efdpc_common.geometry.batches import BATCH_ROWS, rebatch
from efdpc_common.storage.arrays import Bools, Floats, Ints
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.description.grid import USUAL_CODES

#: Where a value lies: its file's name, and its row's position there.
Place = tuple[str, int]
#: This stands in the place of a group where a row set reads the cell as missing.
_MISSING = OUT - 1
#: A code for a row's groups stays under this, so that it fits a 64-bit integer.
_LARGEST_CODE = 2**62


class Key(NamedTuple):
    """What tells one part from another."""

    #: The group in each of the earlier row sets, or OUT.
    earlier: tuple[int, ...]
    #: The proposed group, or OUT.
    proposed: int


@dataclass
class Part:
    count: int = 0
    #: The places of its first values.
    places: list[Place] = field(default_factory=list)

    @property
    def is_listed(self) -> bool:
        """Whether the place of every value is known."""
        return len(self.places) == self.count


Parts = dict[Key, Part]


@dataclass
class Census:
    #: The parts of each summed feature, and last those of the rows themselves.
    columns: list[Parts]
    #: The positions of the earlier row sets whose rows are not exactly the proposed ones.
    different: set[int] = field(default_factory=set)


def take_census(
    proposed: RowSet, earlier: Sequence[RowSet], files: SiteFiles, most_places: int
) -> Census:
    """Count the proposed files. The `earlier` row sets must have those files' present names."""
    paths = [files.paths[name] for name in proposed.marks]
    tasks = [
        Task([path], partial(_count_file, files.kept, proposed, earlier, most_places, path))
        for path in paths
    ]
    total = _empty_census(proposed)
    for census in files.check(tasks):
        total.different |= census.different
        for all_parts, parts in zip(total.columns, census.columns, strict=True):
            for key, part in parts.items():
                whole = all_parts.setdefault(key, Part())
                whole.count += part.count
                whole.places += part.places[: most_places - len(whole.places)]
    return total


def _empty_census(proposed: RowSet) -> Census:
    return Census([{} for _ in range(len(proposed.summed_features) + 1)])


def _count_file(
    kept: KeptRows,
    proposed: RowSet,
    earlier: Sequence[RowSet],
    most_places: int,
    path: Path,
    progress: Progress,
) -> Census:
    census = _empty_census(proposed)
    features = proposed.summed_features
    # For each earlier row set, where each of the proposed features lies among its own.
    positions = [position_among(features, rows.summed_features) for rows in earlier]
    starts = proposed.filter.columns.starts
    for first, (now, *then) in _batches(kept, [proposed, *earlier], path, progress):
        for number, rows in enumerate(then):
            if not np.array_equal(rows.kept == OUT, now.kept == OUT):
                census.different.add(number)
        for feature, parts in enumerate(census.columns[:-1]):
            groups = [
                rows.of_feature(at[feature]) for rows, at in zip(then, positions, strict=True)
            ]
            table = np.column_stack([*groups, now.of_feature(feature)])
            values = now.values[:, starts[feature]]
            rows_counted = np.flatnonzero(_holds_a_secret(table, values))
            table = np.maximum(table[rows_counted], OUT)
            _count_parts(parts, table, path.name, first + rows_counted, most_places)
        table = np.column_stack([rows.of_row for rows in (*then, now)])
        all_rows = first + np.arange(len(table))
        _count_parts(census.columns[-1], table, path.name, all_rows, most_places)
    return census


def _holds_a_secret(groups: Groups, values: Floats) -> Bools:
    """Return which cells have a value, other than a code that some job has declared to be missing.

    The analyst knows such a code, so it cannot help to hide the values that are summed with it.
    """
    was_missing = (groups[:, :-1] == _MISSING).any(axis=1)
    is_code = was_missing & np.isin(values, USUAL_CODES) if was_missing.any() else was_missing
    return np.asarray((groups[:, -1] != _MISSING) & ~is_code)


def _count_parts(parts: Parts, groups: Groups, file: str, rows: Ints, most_places: int) -> None:
    """Add some `rows` to the parts. `groups` has a line for each, with the proposed group last."""
    if not len(rows):
        return
    codes = _one_code_for_each_line(groups)
    distinct, examples, counts = np.unique(codes, return_index=True, return_counts=True)
    for code, example, count in zip(distinct, examples, counts, strict=True):
        *earlier, proposed = groups[example].tolist()
        part = parts.setdefault(Key(tuple(earlier), proposed), Part())
        part.count += int(count)
        if room := most_places - len(part.places):
            part.places += [(file, row) for row in rows[codes == code][:room].tolist()]


def _one_code_for_each_line(groups: Groups) -> Ints:
    """Return numbers that are equal just where the lines are. They sort far faster than lines."""
    codes = np.zeros(len(groups), np.int64)
    for column in groups.T:
        base = int(column.max()) - OUT + 1
        if (int(codes.max()) + 1) * base > _LARGEST_CODE:
            _, codes = np.unique(codes, return_inverse=True)
        codes = codes * base + (column - OUT)
    return codes


class _Batch:
    """One row set's groups in one batch of a file. The set may cover only some of that batch."""

    def __init__(self, rows: RowSet, chunk: Chunk, size: int) -> None:
        stop = rows.marks[chunk.file].rows if chunk.file in rows.marks else 0
        start = max(rows.first_row(chunk.file) - chunk.first, 0)
        values = chunk.values[start : max(stop - chunk.first, 0)]
        self._grouped = GroupedRows(Chunk(chunk.file, chunk.first + start, values), rows)
        self._covered = slice(start, start + len(values))
        self._size = size
        self.values = chunk.values
        self.kept = self._filled_out(self._grouped.kept)
        self.of_row = self._filled_out(self._grouped.of_row)

    def of_feature(self, feature: int | None) -> Groups:
        if feature is None:
            return np.full(self._size, OUT, np.int16)
        has_value = self._grouped.has_value[:, feature]
        return self._filled_out(np.where(has_value, self._grouped.of_value[:, feature], _MISSING))

    def _filled_out(self, groups: Groups) -> Groups:
        filled = np.full(self._size, OUT, np.int16)
        filled[self._covered] = groups
        return filled


def _batches(
    kept: KeptRows, row_sets: Sequence[RowSet], path: Path, progress: Progress
) -> Iterator[tuple[int, list[_Batch]]]:
    """Yield the position of each batch's first row, and how each row set sees the batch.

    The first row set covers the most rows. Row sets with the same columns share one reading.
    """
    columns_by_key = {rows.filter.columns.pack(): rows.filter.columns for rows in row_sets}
    keys = [rows.filter.columns.pack() for rows in row_sets]
    stops = dict.fromkeys(keys, 0)
    for key, rows in zip(keys, row_sets, strict=True):
        if path.name in rows.marks:
            stops[key] = max(stops[key], rows.marks[path.name].rows)
    readings = {key: _read(kept, path, columns_by_key[key], stops[key], progress) for key in stops}

    length = row_sets[0].marks[path.name].rows
    for first in range(0, length, BATCH_ROWS):
        size = min(BATCH_ROWS, length - first)
        chunks = {key: Chunk(path.name, first, next(reading)) for key, reading in readings.items()}
        pairs = zip(row_sets, keys, strict=True)
        yield first, [_Batch(rows, chunks[key], size) for rows, key in pairs]


def _read(
    kept: KeptRows, path: Path, columns: Columns, rows: int, progress: Progress
) -> Iterator[Floats]:
    """Yield a file's leading rows a batch at a time, and after those, empty batches for ever."""
    batches = rebatch(read_whole_rows(kept, path, columns, progress))
    no_rows = np.zeros((0, len(columns.names)))
    for first in range(0, rows, BATCH_ROWS):
        wanted = min(BATCH_ROWS, rows - first)
        batch = next(batches, no_rows)
        if len(batch) < wanted:
            raise InputError(
                "table_shrank", t"{path} lost rows while it was in use. Only append to it."
            )
        yield batch[:wanted]
    while True:
        yield no_rows
