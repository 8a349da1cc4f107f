"""Marks: how a site remembers which rows it has used, without keeping them.

A mark stands for the leading rows of one file. It holds their count and a digest of their values,
as some job's columns read them. So the rows can be recognised after the file has been appended to,
renamed, compressed or saved in another format.
"""

from collections.abc import Iterator
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from efdpc_client import tables
from efdpc_client.rows.executor import Progress
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.kept_tables import kept_table
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Floats
from efdpc_common.storage.documents import Document
from efdpc_common.tasks.columns import Columns


class Mark(Document):
    rows: int
    digest: str
    #: The file's size and time of change, if the mark covered all of it. While these stay the
    #: same, the file need not be read to be recognised.
    stamp: tuple[int, int] | None = None


#: The marks of some files, by file name.
Marks = dict[str, Mark]


def stamp_of(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def is_unchanged(path: Path, marks: Marks) -> bool:
    """Return whether the file is, by its name and stamp, just as it was when it was marked."""
    return path.name in marks and marks[path.name].stamp == stamp_of(path)


def marks_it_begins_with(
    kept: KeptRows, columns: Columns, marks: Marks, path: Path, progress: Progress
) -> list[str]:
    """Return the names of the marks whose rows the file begins with, the shortest first."""
    untested = sorted(marks, key=lambda name: -marks[name].rows)
    matched = []
    rows_read = 0
    running_digest = sha256()
    for chunk in read_whole_rows(kept, path, columns, progress):
        digested = 0
        while untested and marks[untested[-1]].rows <= rows_read + len(chunk):
            name = untested.pop()
            end = marks[name].rows - rows_read
            if end > digested:
                running_digest.update(chunk[digested:end].data)
                digested = end
            if running_digest.hexdigest() == marks[name].digest:
                matched.append(name)
        if not untested:
            break
        running_digest.update(chunk[digested:].data)
        rows_read += len(chunk)
    return matched


def read_chunks(
    kept: KeptRows,
    path: Path,
    columns: Columns,
    progress: Progress,
    *,
    growing: bool = False,
    lenient: bool = False,
    notes: list[Diagnostic] | None = None,
) -> Iterator[Floats]:
    """Yield a file's rows. If it is `growing`, a last line that may be half-written is left out."""
    for batch in kept_table(
        kept, path, columns, progress, growing=growing, lenient=lenient, notes=notes
    ):
        if len(batch.values):
            yield batch.values


def read_whole_rows(
    kept: KeptRows, path: Path, columns: Columns, progress: Progress
) -> Iterator[Floats]:
    """Yield a file's rows, in order to recognise those that were marked.

    A gap or a new category in a later row must not get in the way, so they are read as NaN. A last
    line with no line break counts only if it is a valid row.
    """
    ends_mid_line = tables.ends_mid_line(path)
    rows_given = 0
    for chunk in read_chunks(kept, path, columns, progress, growing=True, lenient=True):
        rows_given += len(chunk)
        yield chunk
    if not ends_mid_line:
        return
    # The only way to the last line is to read the file again, and skip what was given.
    with suppress(InputError):
        for chunk in read_chunks(kept, path, columns, progress, lenient=True):
            if len(chunk) > rows_given:
                yield chunk[rows_given:]
            rows_given = max(rows_given - len(chunk), 0)
