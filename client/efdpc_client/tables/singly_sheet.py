"""Reads a workbook for a noisy job.

openpyxl's own rows will not do. They end at the first cell whose value it cannot convert, warn with
the value of a date that is out of range, and do not show a formula that has no value. So this walks
the sheet's XML, and hands openpyxl one cell at a time.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.styles.numbers import is_date_format, is_timedelta_format
from openpyxl.utils.cell import coordinate_to_tuple
from openpyxl.utils.datetime import from_excel
from openpyxl.worksheet._reader import WorkSheetParser

from efdpc_client.tables.formulas import may_be_unsaved
from efdpc_client.tables.sheet_rows import row_elements
from efdpc_client.tables.singly_cells import CellReader, Cells
from efdpc_client.tables.singly_header import Header, no_header, share_named
from efdpc_client.tables.table import OBJECT_BLOCK_CELLS
from efdpc_client.tables.workbook import MOST_SHEET_ROWS, as_text
from efdpc_client.tables.workbook_file import WorkbookFile, open_workbook
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns

#: What openpyxl raises at a cell whose value, style or address makes no sense.
_BAD_CELL = (ValueError, LookupError, TypeError, ArithmeticError, AttributeError)

#: A row's cells by their positions. A cell that has no clear text is None.
_SheetRow = dict[int, str | None]


def sheet_cells(path: Path, columns: Columns) -> Iterator[Cells]:
    """Yield the features of every row below the header, in the sheet that has the header."""
    with open_workbook(path) as file:
        title, header = _find_header(path, file, columns.features)
        reader = CellReader(Header(path, header), columns)
        block_rows = max(1, OBJECT_BLOCK_CELLS // len(reader.positions))
        stated_rows = file.wb[title].max_row or MOST_SHEET_ROWS
        body = (
            [row.get(position, "") for position in reader.positions]
            for row in islice(_filled_rows(file, title), 1, None)
        )
        rows_read = 1
        while rows := list(islice(body, block_rows)):
            rows_read += len(rows)
            yield reader.finish(reader.read_rows(rows), 0, min(rows_read / stated_rows, 1.0))


def _find_header(
    path: Path, file: WorkbookFile, features: Sequence[str]
) -> tuple[str, list[str | None]]:
    """Return the table's sheet and its header."""
    found = []
    for sheet in file.wb.worksheets:
        if sheet.sheet_state != "visible":
            continue
        for row in islice(_filled_rows(file, sheet.title), 1):
            cells = [row.get(position, "") for position in range(max(row) + 1)]
            if share_named(cells, features):
                found.append((sheet.title, cells))
    if not found:
        raise no_header(path)

    complete = [one for one in found if share_named(one[1], features) == 1]
    if len(complete) > 1:
        sheets = ", ".join(f'"{title}"' for title, _ in complete)
        raise InputError(
            "ambiguous_sheet",
            t"{path} has several sheets that could be the table: {sheets}.\n"
            t"Hide the others, or save the right one as a file of its own.",
        )
    return max(found, key=lambda one: share_named(one[1], features))


def _filled_rows(file: WorkbookFile, title: str) -> Iterator[_SheetRow]:
    """Yield the rows of a sheet that are not blank."""
    sheet = file.wb[title]
    asks_to_calculate = file.asks_to_calculate
    with file.sheet_opener(title)() as source:
        # The parser is told of no date formats, so that it leaves dates to `_text_of`.
        parser = WorkSheetParser(source, file.shared_strings, data_only=True)
        for element in row_elements(source):
            row: _SheetRow = {}
            position = -1
            for cell in element:
                position += 1  # A cell that does not state where it is follows the one before.
                try:
                    if address := cell.get("r"):
                        position = coordinate_to_tuple(address)[1] - 1
                    is_unsaved = may_be_unsaved(cell, asks_to_calculate=asks_to_calculate)
                    row[position] = None if is_unsaved else _text_of(cell, parser, sheet)
                except _BAD_CELL:
                    row[position] = None
            if any(text is None or text.strip() for text in row.values()):
                yield row


def _text_of(element: Element, parser: Any, sheet: Any) -> str:
    """Return a cell's text, as the ordinary reader would."""
    parsed = parser.parse_cell(element)
    cell = ReadOnlyCell(sheet, **parsed)
    if parsed["data_type"] == "n" and parsed["value"] is not None:
        number_format = cell.number_format
        if number_format != "General" and is_date_format(number_format):
            is_duration = is_timedelta_format(number_format)
            parsed["value"] = from_excel(parsed["value"], sheet.parent.epoch, is_duration)
            cell = ReadOnlyCell(sheet, **parsed)
    return as_text(cell)
