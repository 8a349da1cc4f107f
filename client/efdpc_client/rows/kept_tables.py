"""The two table readers, made to parse each file only once in a job (`kept_rows.py`).

`kept_table` stands in for `read_table`, and `kept_singly` for `read_singly`. Each yields the same
rows and raises the same errors as its reader. The readers are imported late, because they load
pyarrow, which a waiting client does without.
"""

from collections.abc import Iterator
from contextlib import suppress
from enum import IntEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from efdpc_client import tables
from efdpc_client.rows.executor import Progress
from efdpc_client.rows.kept_rows import Copy, KeptRows
from efdpc_client.rows.spool import Spool, Stored
from efdpc_client.tables.suffixes import suffix_of
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns

if TYPE_CHECKING:
    from efdpc_client.tables import Batch
    from efdpc_client.tables.singly import SingleRows


class _Checks(IntEnum):
    """What a reading refuses. A file that passed stricter checks gives the same rows under any."""

    LENIENT = 0
    UNLISTED_CATEGORIES = 1
    MISSING_CELLS_TOO = 2


class _Reading(NamedTuple):
    """What an ordinary reading asks for."""

    #: The columns, apart from what they say of missing cells.
    columns: bytes
    checks: _Checks
    with_notes: bool


class _BatchRecord(NamedTuple):
    values: Stored
    ids: Stored | None
    #: The notes on the whole file, which all its records share. They are known once it is read.
    notes: list[Diagnostic]


class _SingleRecord(NamedTuple):
    values: Stored
    unreadable: Stored
    broken_lines: int
    #: Whether every line became a row, and every cell could be read.
    is_clean: bool


def kept_singly(
    kept: KeptRows, path: Path, columns: Columns, progress: Progress
) -> Iterator[SingleRows]:
    """Yield what `read_singly` would, bit for bit and in the same batches.

    The copy is kept column by column, which is how a noisy pass wants its rows.
    """
    from efdpc_client.tables.singly import SingleRows, read_singly

    def store(spool: Spool, rows: SingleRows) -> _SingleRecord:
        values = spool.append_floats(rows.values.T)
        is_clean = not (rows.broken_lines or rows.unreadable.any())
        return _SingleRecord(values, spool.append(rows.unreadable), rows.broken_lines, is_clean)

    def load(spool: Spool, record: _SingleRecord) -> SingleRows:
        values = spool.read_floats(record.values).T
        return SingleRows(values, spool.read(record.unreadable), record.broken_lines)

    reading = _single_reading(columns)
    if not _is_worth_keeping(kept, path, columns):
        yield from read_singly(path, columns, progress)
    elif copy := kept.find(path, reading):
        yield from copy.replay(load, progress)
    else:
        yield from kept.record(path, reading, read_singly(path, columns, progress), store)


def kept_table(
    kept: KeptRows,
    path: Path,
    columns: Columns,
    progress: Progress,
    *,
    id_column: str | None = None,
    growing: bool = False,
    lenient: bool = False,
    notes: list[Diagnostic] | None = None,
    is_last_pass: bool = False,
) -> Iterator[Batch]:
    """Yield what `read_table` would. A job's last pass uses a copy, but makes none."""
    read = partial(
        tables.read_table, path, columns, progress=progress, growing=growing, lenient=lenient
    )
    # Whether a last line without a break counts depends on the clock, and not only on the file.
    if not _is_worth_keeping(kept, path, columns) or (growing and _may_end_mid_line(path)):
        yield from read(id_column=id_column, notes=notes)
        return

    reading = _Reading(_without_missing(columns), _checks(columns, lenient), notes is not None)
    copy = _find(kept, path, reading)
    if copy and (id_column is None or (id_column == kept.id_column and _has_ids(copy))):
        yield from copy.replay(partial(_load, id_column is not None), progress)
        if notes is not None:
            notes += copy.records[0].notes
        return
    wants_only_rows = is_last_pass and id_column is None and notes is None
    if wants_only_rows and (noisy_copy := _tidy_noisy_copy(kept, path, columns)):
        yield from noisy_copy.replay(_load_single_as_batch, progress)
        return
    if is_last_pass or id_column is not None:
        yield from read(id_column=id_column, notes=notes)
        return

    found_notes: list[Diagnostic] = []
    batches = _with_ids_if_possible(
        partial(read, notes=None if notes is None else found_notes),
        None if lenient else kept.id_column,
    )
    for batch in kept.record(path, reading, batches, partial(_store, found_notes)):
        yield tables.Batch(batch.values, None)
    if notes is not None:
        notes += found_notes


def _is_worth_keeping(kept: KeptRows, path: Path, columns: Columns) -> bool:
    """The numbers of a NumPy file need no parsing, and are read as fast as a copy would be."""
    return kept.is_on and (suffix_of(path) != ".npy" or bool(columns.categories))


def _may_end_mid_line(path: Path) -> bool:
    try:
        return tables.ends_mid_line(path)
    except OSError:
        return True  # The reader will say what is wrong with the file.


def _without_missing(columns: Columns) -> bytes:
    return columns.but(missing="drop").pack()


def _single_reading(columns: Columns) -> tuple[str, bytes]:
    return "singly", _without_missing(columns)


def _tidy_noisy_copy(kept: KeptRows, path: Path, columns: Columns) -> Copy[_SingleRecord] | None:
    """Return a noisy job's copy of a text file, if it has the rows that `read_table` would give.

    That spares the labelling a second parse. Only this direction is safe: what the ordinary reader
    has read must never serve a noisy round.
    """
    from efdpc_client.tables.totals import may_end_in_totals

    copy: Copy[_SingleRecord] | None = kept.find(path, _single_reading(columns))
    is_text = suffix_of(path) not in (".parquet", ".xlsx", ".npy")
    if not (copy and copy.records and is_text) or columns.missing == "stop":
        return None
    if not all(record.is_clean for record in copy.records):
        return None
    starts = columns.starts
    numeric = [starts[feature] for feature in columns.numeric]
    numbers = (copy.spool.read_floats(record.values)[numeric].T for record in copy.records)
    return None if may_end_in_totals(numbers, len(numeric)) else copy


def _load_single_as_batch(spool: Spool, record: _SingleRecord) -> Batch:
    return tables.Batch(np.ascontiguousarray(spool.read_floats(record.values).T), None)


def _checks(columns: Columns, lenient: bool) -> _Checks:
    if lenient:
        return _Checks.LENIENT
    return _Checks.MISSING_CELLS_TOO if columns.missing == "stop" else _Checks.UNLISTED_CATEGORIES


def _find(kept: KeptRows, path: Path, wanted: _Reading) -> Copy[_BatchRecord] | None:
    """Return a copy with some rows, from a reading that did at least all that is wanted."""
    for checks in reversed(_Checks):
        for with_notes in (True, False):
            if checks >= wanted.checks and with_notes >= wanted.with_notes:
                copy = kept.find(path, _Reading(wanted.columns, checks, with_notes))
                if copy and copy.records:
                    return copy
    return None


def _has_ids(copy: Copy[_BatchRecord]) -> bool:
    return all(record.ids for record in copy.records)


def _with_ids_if_possible(read: partial[Iterator[Batch]], id_column: str | None) -> Iterator[Batch]:
    """Read the ids with the rows. A bad id may stop the labelling, but not this pass."""
    rows_given = 0
    if id_column is not None:
        with suppress(InputError):
            for batch in read(id_column=id_column):
                rows_given += len(batch.values)
                yield batch
            return
    # If it was a feature that was at fault, this raises its error again.
    for batch in read():
        if len(batch.values) > rows_given:
            yield tables.Batch(batch.values[rows_given:], None)
        rows_given = max(rows_given - len(batch.values), 0)


def _store(notes: list[Diagnostic], spool: Spool, batch: Batch) -> _BatchRecord:
    from efdpc_client.tables.arrow import pack_texts

    ids = None if batch.ids is None else spool.append(pack_texts(batch.ids))
    return _BatchRecord(spool.append_floats(batch.values), ids, notes)


def _load(with_ids: bool, spool: Spool, record: _BatchRecord) -> Batch:
    from efdpc_client.tables.arrow import unpack_texts

    ids = unpack_texts(spool.read(record.ids)) if with_ids and record.ids else None
    return tables.Batch(spool.read_floats(record.values), ids)
