"""Opens a file as the kind of `Table` that its ending calls for, and reads from it safely.

The libraries behind the formats raise all sorts of errors at a damaged file. The functions here
turn those into an `InputError` that names the file, so other modules go through them and do not
call a table's `blocks` or `first_cells` directly.
"""

import stat
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import pyarrow as pa

from efdpc_client.tables.column_names import ColumnFinder
from efdpc_client.tables.header import skip_label_rows
from efdpc_client.tables.markers import Markers
from efdpc_client.tables.suffixes import SUFFIXES, suffix_of
from efdpc_client.tables.table import TOP_ROWS, Block, Table, escaped
from efdpc_common.diagnostics import Sensitive
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import markers_by_column

#: The errors that the libraries raise at a damaged file.
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    TypeError,
    SyntaxError,  # from the parser of a workbook's XML
    zlib.error,
    BadZipFile,
    pa.ArrowException,
)
#: A sample of a table's first rows has at most this many cells, so a wide one gives fewer rows.
_MOST_SAMPLE_CELLS = 2**18
#: A message shows at most this many characters of a library's own error.
_MOST_DETAIL = 200


def open_table(
    path: Path, names: Sequence[str], missing_value: Sequence[str] = (), header_rows: int = 1
) -> Table:
    """Open a file and read its header.

    `names` are some that the header is expected to hold. They help to find it, in the formats that
    can have a title above it. The other two arguments are the job's settings of those names.
    """
    table = _open_by_suffix(path, names)
    if missing_value:
        set_markers(table, missing_value)
    if header_rows > 1:
        skip_label_rows(table, header_rows - 1)
    return table


def set_markers(table: Table, missing_value: Sequence[str]) -> None:
    """Give each of the table's columns the markers that a job's `missing_value` has for it."""
    by_name = markers_by_column(missing_value)
    common = by_name.pop(None, [])
    finder = ColumnFinder(table)
    by_position: dict[int, list[str]] = {}
    for name, texts in by_name.items():
        for column in finder.matches(name or ""):
            by_position.setdefault(column, []).extend(texts)
    own = {column: Markers([*common, *texts]) for column, texts in by_position.items()}
    table.set_markers(Markers(common), own)


def _open_by_suffix(path: Path, names: Sequence[str]) -> Table:
    with reporting_damage(path):
        check_readable(path)
        suffix = suffix_of(path)
        # A format's library is imported only when it is needed, which saves time and memory.
        if suffix == ".parquet":
            from efdpc_client.tables.parquet import Parquet

            return Parquet(path)
        if suffix == ".xlsx":
            from efdpc_client.tables.workbook import Workbook

            return Workbook(path, names)
        if suffix == ".npy":
            from efdpc_client.tables.npy import Npy

            return Npy(path)
        from efdpc_client.tables.delimited import Delimited

        return Delimited(path, names)


def read_blocks(table: Table, numeric: list[int], text: list[int]) -> Iterator[Block]:
    """Yield all the rows, with the `numeric` columns as numbers and the `text` ones as text."""
    with reporting_damage(table.path):
        yield from table.blocks(numeric, text)


def first_filled_cells(table: Table, columns: list[int]) -> dict[int, list[str]]:
    """Return, for each of these columns, the cells near its top that are not missing.

    A damaged file gives an empty result. It is left for `read_blocks` to report.
    """
    rows = min(TOP_ROWS, _MOST_SAMPLE_CELLS // max(len(columns), 1))
    try:
        first_cells = table.first_cells(columns, rows)
        return {
            column: [cell.strip() for cell in cells if not table.markers(column).is_missing(cell)]
            for column, cells in zip(columns, first_cells, strict=True)
        }
    except _DAMAGE:
        return {}


def check_readable(path: Path) -> None:
    """Refuse anything but an ordinary file that has a table's ending and is not empty."""
    status = path.stat()
    if stat.S_ISDIR(status.st_mode):
        raise InputError(
            "table_is_directory",
            t"{path} is a folder.\nName the files in it, as in {path / '*.csv'}.",
        )
    if not stat.S_ISREG(status.st_mode):
        raise InputError(
            "not_a_regular_file",
            t"{path} is not a file that can be read twice.\nSave it to disk first.",
        )
    if not suffix_of(path):
        raise InputError(
            "unsupported_format",
            t"{path} is not a kind of table that efdpc reads.\n"
            t"Save it with one of these endings: {', '.join(SUFFIXES)}.",
        )
    if not status.st_size:
        raise InputError("empty_file", t"{path} is empty.\nExport the table again.")


@contextmanager
def reporting_damage(path: Path) -> Iterator[None]:
    """Turn a library's error in the block into an `InputError` about this file."""
    try:
        yield
    except InputError:
        raise  # It is a ValueError too, but it is already in our own words.
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError("os_error", t"{path}: {error.strerror}.") from None
        problem = t"{path} cannot be read as a {suffix_of(path)} table"
        fix = "Check that it is complete and has the right ending, or export it again."
        # A library's own words may quote the file, so they stay out of the log.
        detail = Sensitive(": " + escaped(str(error)[:_MOST_DETAIL]).rstrip("."))
        raise InputError("corrupt_table", t"{problem}{detail}.\n{fix}") from None
