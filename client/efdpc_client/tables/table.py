"""What every file format offers to the reader: a header, and the wanted columns in blocks.

A format is a subclass of `Table`. It sets `header` when it is opened, and implements `blocks`. The
errors about single cells are worded here, so that they read alike in every format.

Throughout this package, a column is known by its position in the header, counted from 0. A row is
known by its "place", which is the number by which a person would find it: its line in a text file,
or its row in any other file, counted from 1.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from efdpc_client.tables.arrow import from_texts
from efdpc_client.tables.cells import boolean, number
from efdpc_client.tables.markers import Markers
from efdpc_common.diagnostics import Diagnostic, Remedy, Sensitive, Setting
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Floats, Ints

# Larger blocks spread the fixed costs over more rows, and take more memory.
#: A block has about this many cells if they are read straight into arrays. They take 8 MiB.
ARRAY_BLOCK_CELLS = 2**20
#: A block has about this many cells if each is first a Python object, which takes far more memory.
OBJECT_BLOCK_CELLS = 2**15
#: The header must be among this many rows. They also serve as the sample of what a table holds.
TOP_ROWS = 100
#: This many rows at the foot of a table are checked for being totals (see `totals.py`).
FOOT_ROWS = 8
#: A message shows at most this many characters of a cell.
_MOST_QUOTED = 60


class Row(NamedTuple):
    """One row of a text file or a sheet, with every cell as text."""

    place: int
    cells: list[str]

    @property
    def is_blank(self) -> bool:
        return not any(map(str.strip, self.cells))

    def padded(self, width: int) -> Row:
        """Return the row with empty cells added at its end, so that it has at least `width`."""
        return Row(self.place, self.cells + [""] * (width - len(self.cells)))


@dataclass(frozen=True)
class Block:
    """The wanted columns of some consecutive rows. There is always at least one row."""

    #: The place of each row.
    places: Sequence[int] | Ints
    #: A matrix of the columns that were asked for as numbers. A missing cell is NaN.
    numbers: Floats
    #: An array for each column that was asked for as text.
    texts: list[pa.StringArray]
    #: The fraction of the file that has been read so far.
    fraction: float
    #: The whole text of the last few rows, unwanted columns included, in which a label such as
    #: "Total" is looked for. It is empty for formats that people do not type into.
    foot: Sequence[str] = ()


class NotANumber(InputError):
    """A cell that should hold a number holds something else."""

    #: Where the cell is, and what it holds.
    place = -1
    column = -1
    cell = ""


class Table(ABC):
    """An opened file. It holds no open handle, so `blocks` can be called more than once."""

    #: What messages call a place in this format.
    unit = "row"
    #: The columns' names.
    header: list[str]
    #: The place of the header's last row, in the formats that have their header among the rows.
    header_end = 0
    #: The first rows below the header, in those same formats.
    top: Sequence[Row] = ()
    #: Whether someone may be appending rows. If so, a line that may be half-written is left out.
    growing = False
    #: The position of the id column, if there is one.
    id_column: int | None = None
    #: Whether a point is a decimal mark, unless a number shows otherwise.
    point_is_decimal = True

    def __init__(self, path: Path) -> None:
        self.path = path
        #: What a person should know of the way in which the file was read.
        self.notes: list[Diagnostic] = []
        self._common_markers = Markers()
        self._own_markers: Mapping[int, Markers] = {}
        self._holds_booleans: dict[int, bool] = {}

    @abstractmethod
    def blocks(self, numeric: list[int], text: list[int]) -> Iterator[Block]:
        """Yield all the rows, with the `numeric` columns as numbers and the `text` ones as text."""

    def first_cells(self, columns: list[int], rows: int) -> list[list[str]]:
        """Return, for each of these columns, the text of at most `rows` cells from its top."""
        top = self.top[:rows]
        return [[row.cells[column] for row in top if column < len(row.cells)] for column in columns]

    def set_markers(self, common: Markers, own: Mapping[int, Markers]) -> None:
        """Give some columns their `own` markers of a missing cell, and the rest `common` ones."""
        self._common_markers = common
        self._own_markers = own

    def markers(self, column: int) -> Markers:
        return self._own_markers.get(column, self._common_markers)

    def holds_booleans(self, column: int) -> bool:
        """Say whether a column's top has nothing but true, false, 1, 0 and missing cells.

        Only there are the words numbers. Among measurements, "TRUE" is more likely a slip.
        """
        if column not in self._holds_booleans:
            (cells,) = self.first_cells([column], TOP_ROWS)
            self._holds_booleans[column] = all(
                boolean(cell) is not None or number(cell) in (0, 1)
                for cell in cells
                if not self.markers(column).is_missing(cell)
            )
        return self._holds_booleans[column]

    def read_number(self, place: int, column: int, cell: str) -> float:
        """Return a cell's value, or NaN if it is missing. Raise an error that locates any other."""
        if self.markers(column).spells(cell):
            return np.nan
        value = self.parse_number(place, column, cell)
        if value is not None:
            return value
        truth = boolean(cell)
        if truth is not None and self.holds_booleans(column):
            return float(truth)
        raise self.not_a_number(place, column, cell)

    def parse_number(self, place: int, column: int, cell: str) -> float | None:
        """Return the number in a cell as this format writes numbers, or None if it has none."""
        return number(cell)

    def block_from_rows(
        self, rows: list[Row], numeric: list[int], text: list[int], fraction: float
    ) -> Block:
        """Convert rows of text cell by cell. That is slow, but can say which cell is wrong."""
        numbers = [
            [self.read_number(place, column, cells[column]) for column in numeric]
            for place, cells in rows
        ]
        texts = [from_texts([row.cells[column] for row in rows]) for column in text]
        places = [row.place for row in rows]
        foot = [",".join(row.cells) for row in rows[-FOOT_ROWS:]]
        return Block(places, np.array(numbers), texts, fraction, foot)

    def where(self, place: int, column: int) -> str:
        """Locate a cell for a message, as in: line 4102, column "glucose"."""
        return f'{self.unit} {place}, column "{self.header[column]}"'

    def cell_error(
        self,
        code: str,
        place: int,
        column: int,
        cell: str,
        words: str,
        remedies: Sequence[Remedy] = (),
    ) -> InputError:
        """Return an error that locates and quotes a cell, and goes on with `words`.

        The error's form for the log leaves the cell's contents out.
        """
        content = Sensitive(quoted(cell), "the cell")
        message = t"{self.path}, {self.where(place, column)}: {content} {words}"
        return InputError(code, message, remedies=remedies)

    def bad_cell(
        self, code: str, place: int, column: int, cell: str, problem: str, fix: str = "Fix the cell"
    ) -> InputError:
        """Return a `cell_error` that offers `fix`, or leaving the column out."""
        remedies = [leaving_out(self.header[column])]
        return self.cell_error(code, place, column, cell, f"{problem}.\n{fix}.", remedies)

    def not_a_number(self, place: int, column: int, cell: str) -> NotANumber:
        """Return the error for a cell that is no number. `advice.py` adds the ways out."""
        located = self.cell_error("not_a_number", place, column, cell, "is not a number.")
        error = NotANumber(located.diagnostic.code, located.diagnostic.message)
        error.place, error.column, error.cell = place, column, cell
        return error


def escaped(text: str) -> str:
    """Spell out the control characters in a file's text, so that none reaches the terminal."""
    # The slice drops the quotes that `repr` adds.
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def quoted(cell: str) -> str:
    """Return a cell's text for a message: escaped, cut short if it is long, and in quotes."""
    ellipsis = "…" if len(cell) > _MOST_QUOTED else ""
    return f'"{escaped(cell[:_MOST_QUOTED])}{ellipsis}"'


def leaving_out(name: str) -> Remedy:
    """Return the advice to do without a column."""
    return Remedy("Or leave the column out", Setting("ignore", [name]))
