"""Reads Excel workbooks.

The table is the visible sheet that looks most like one. Every cell is turned into text, so that the
header is found, and the numbers are checked, as they are in a text file. A formula is read as the
value that was saved with it, and refused if it has none.
"""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime, time
from itertools import islice, takewhile
from pathlib import Path
from typing import Any

from openpyxl.styles.numbers import is_datetime
from openpyxl.utils import get_column_letter

from efdpc_client.tables.column_names import name_key
from efdpc_client.tables.formulas import Formula
from efdpc_client.tables.header import count_expected_names, numeric_columns, split_header
from efdpc_client.tables.sheet_rows import cells_by_row
from efdpc_client.tables.table import OBJECT_BLOCK_CELLS, TOP_ROWS, Block, Row, Table
from efdpc_client.tables.typed_cells import float_text
from efdpc_client.tables.workbook_file import open_workbook
from efdpc_common.errors import InputError

#: Excel's limit on the rows of a sheet. Progress is measured against it if a sheet states no size.
MOST_SHEET_ROWS = 2**20
#: This matches one part of a format that lays out an id's digits, such as 000-00 or "P"000. The
#: part is a digit, a quoted text, an escaped character, or a sign that stands for itself.
_PART_OF_MASK = re.compile(r'0|"[^"]*"|\\.|[- ()]')


class Workbook(Table):
    """The one sheet of an .xlsx file that holds the table."""

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        """Choose the sheet, and find its header. `names` are some that the header should hold."""
        super().__init__(path)
        with open_workbook(path) as file:
            sheets = file.wb.worksheets
            visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            tops = {sheet.title: list(islice(_rows(sheet), TOP_ROWS)) for sheet in visible}
            self._sheet = self._choose_sheet(tops, names)
            if not self._sheet and len(visible) < len(sheets):
                raise InputError(
                    "no_visible_sheet",
                    t"{path} has no visible sheet with cells.\nUnhide the table's.",
                )

            top = tops.get(self._sheet, [])
            width = max((len(row.cells) for row in top), default=0)
            padded = [row.padded(width) for row in top]
            header, self.top = split_header(path, self.unit, padded, names)
            self.header_end, self.header = header
            # Such a cell would pass for a column without a name.
            if "" in next(row for row in padded if row.place == header.place).cells:
                unsaved = file.unsaved_formulas(self._sheet)
                for formula in takewhile(lambda one: one.place <= header.place, unsaved):
                    if formula.place == header.place:
                        raise self._unsaved(formula)

    def blocks(self, numeric: list[int], text: list[int]) -> Iterator[Block]:
        width = len(self.header)
        block_rows = max(1, OBJECT_BLOCK_CELLS // width)
        wanted = {*numeric, *text}
        id_column = None if self.id_column in numeric else self.id_column
        with open_workbook(self.path) as file:
            for formula in file.unsaved_formulas(self._sheet):
                if formula.place > self.header_end and formula.column in wanted:
                    raise self._unsaved(formula)

            sheet = file.wb[self._sheet]
            stated_rows = sheet.max_row or MOST_SHEET_ROWS
            all_rows = _rows(sheet, id_column)
            body = (row.padded(width) for row in all_rows if row.place > self.header_end)
            while rows := list(islice(body, block_rows)):
                fraction = min(rows[-1].place / stated_rows, 1.0)
                yield self.block_from_rows(rows, numeric, text, fraction)

    def _unsaved(self, formula: Formula) -> InputError:
        if formula.place > self.header_end:
            where = self.where(formula.place, formula.column)
        else:
            where = f"cell {get_column_letter(formula.column + 1)}{formula.place}"
        return InputError(
            "formula_without_value",
            t"{self.path}, {where}: the formula was saved without its value.\n"
            t"Open the workbook in a spreadsheet, let it calculate, and save it.",
        )

    def _choose_sheet(self, tops: dict[str, list[Row]], names: Sequence[str]) -> str:
        """Return the title of the table's sheet, or an empty text if all the sheets are empty.

        `tops` holds each sheet's first rows. The sheet with the most of `names` in one row wins,
        and among equals, one that has numbers. A tie is an error, since a guess could be wrong.
        """
        expected_keys = {name_key(name) for name in names}
        ranks = {}
        for title, top in tops.items():
            if top:
                expected_names = max(count_expected_names(row, expected_keys) for row in top)
                has_numbers = len(top) > 1 and bool(numeric_columns(top))
                ranks[title] = (expected_names, has_numbers)
        if not ranks:
            return ""
        best_rank = max(ranks.values())
        best = [title for title, rank in ranks.items() if rank == best_rank]
        if len(best) > 1:
            sheets = ", ".join(f'"{title}"' for title in best)
            raise InputError(
                "ambiguous_sheet",
                t"{self.path} has several sheets that could be the table: {sheets}.\n"
                t"Hide the others, or save the right one as a file of its own.",
            )
        return best[0]


def _rows(sheet: Any, id_column: int | None = None) -> Iterator[Row]:
    """Yield the rows of a sheet that are not blank."""
    for place, cells in cells_by_row(sheet):
        row = Row(place, [as_text(cell) for cell in cells])
        if id_column is not None and id_column < len(cells):
            row.cells[id_column] = _as_id(cells[id_column])
        if not row.is_blank:
            yield row


def as_text(cell: Any) -> str:
    """Return a cell's value as text. TRUE and FALSE, which are integers too, become 1 and 0."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, float):
        if not value.is_integer() or str(value) == "-0.0":
            return str(value)
        value = int(float_text(str(value)))
    if isinstance(value, int):
        # A format such as "000" shows 7 as 007. That is probably an id, so the zeros are kept.
        number_format = cell.number_format or ""
        digits = len(number_format) if re.fullmatch("0*", number_format) else 0
        return f"{value:0{digits}d}"
    if isinstance(value, datetime) and value.time() == time():
        shows_time = is_datetime(cell.number_format) != "date"
        return str(value if shows_time else value.date())
    return str(value)


def _as_id(cell: Any) -> str:
    """Return a cell as text, with a whole number laid out as its format says: 012-34, or P007."""
    text = as_text(cell)
    if not isinstance(cell.value, int | float) or not text.isdecimal():
        return text
    number_format = cell.number_format or ""
    parts = _PART_OF_MASK.findall(number_format)
    if "".join(parts) != number_format or "0" not in parts:
        return text
    # The digits fill the zeros from the right, and the first zero takes all that are left.
    digits = text.zfill(parts.count("0"))
    first_length = len(digits) - parts.count("0") + 1
    fillings = iter([digits[:first_length], *digits[first_length:]])
    shown = (
        next(fillings) if part == "0" else part.removeprefix("\\").strip('"') for part in parts
    )
    return "".join(shown)
