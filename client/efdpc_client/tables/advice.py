"""Works out why a cell is not a number, and which flags would deal with it.

The advice covers all that the table's first rows show, so that one more run is usually enough.
"""

from efdpc_client.tables.formats import first_filled_cells
from efdpc_client.tables.header import count_label_rows
from efdpc_client.tables.kinds import are_categories, are_text, is_number
from efdpc_client.tables.markers import could_be_marker, is_well_known, marking
from efdpc_client.tables.table import NotANumber, Table, leaving_out
from efdpc_common.diagnostics import Remedy, Setting
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_HEADER_ROWS, MAX_MARKERS

#: A message names at most this many columns.
_MOST_COLUMNS_SHOWN = 50


def with_advice(
    error: NotANumber, table: Table, numeric: list[int], header_rows: int
) -> InputError:
    """Return the error with its remedies. `numeric` holds the columns that were read as numbers."""
    first_cells = first_filled_cells(table, numeric)
    # A column that is mostly "." is no text column. It is only mostly missing.
    filled = {
        column: [cell for cell in cells if not is_well_known(cell)]
        for column, cells in first_cells.items()
    }
    text_columns = {column: cells for column, cells in filled.items() if are_text(cells)}

    # Label rows fill every column with words, so nothing else can be judged until they are gone.
    if remedies := _for_label_rows(error, table, header_rows):
        fix = f"Fix the cell, or delete the {table.unit} if it holds units or notes."
        return _continued(error, [fix], remedies)

    lines = []
    if error.column not in text_columns:
        lines.append("Fix the cell.")
        remedies += _for_markers(error, table, first_cells)
    if not text_columns:
        return _continued(error, lines, [*remedies, *_for_a_stray_cell(error, table)])

    shown = sorted(text_columns)[:_MOST_COLUMNS_SHOWN]
    names = [table.header[column] for column in shown]
    listed = ", ".join(f'"{name}"' for name in names)
    if len(text_columns) > len(shown):
        listed += f" and {len(text_columns) - len(shown):,} more"
    lines.append(f"Columns that hold no numbers: {listed}.")
    remedies.append(Remedy("Leave them out", Setting("ignore", names)))
    if categorical := [table.header[one] for one in shown if are_categories(text_columns[one])]:
        remedies.append(_as_categories(categorical))
    return _continued(error, lines, remedies)


def _continued(error: InputError, lines: list[str], remedies: list[Remedy]) -> InputError:
    """Return the error with further lines, which must quote no cell, and with these remedies."""
    advice = "\n".join(lines)
    return error.replace_diagnostic(message=t"{error.diagnostic}\n{advice}", remedies=remedies)


def _for_label_rows(error: NotANumber, table: Table, header_rows: int) -> list[Remedy]:
    """Offer a longer header, if the cell is in one of the rows of words just below the names."""
    count = count_label_rows(table, MAX_HEADER_ROWS - header_rows)
    if is_well_known(error.cell) or all(row.place != error.place for row in table.top[:count]):
        return []
    what = f"the {table.unit}" if count == 1 else f"the {count} {table.unit}s"
    action = f"Or skip {what} of units or notes below the column names"
    return [Remedy(action, Setting("header_rows", [str(header_rows + count)]))]


def _for_markers(
    error: NotANumber, table: Table, first_cells: dict[int, list[str]]
) -> list[Remedy]:
    """Offer the cell as a marker, together with the well-known ones in the first rows."""
    cell = error.cell.strip()
    if not could_be_marker(cell):
        return []
    # A word such as "none" may be a real value in another column, so it is offered for this one.
    entry = cell if is_well_known(cell) else f"{table.header[error.column]}={cell}"
    distinct = {other for cells in first_cells.values() for other in cells}
    others = sorted(one for one in distinct if is_well_known(one) and not is_number(one))
    return [marking(list(dict.fromkeys([entry, *others]))[:MAX_MARKERS])]


def _for_a_stray_cell(error: NotANumber, table: Table) -> list[Remedy]:
    name = table.header[error.column]
    is_word = error.cell.strip()[:1].isalpha()
    remedies = [_as_categories([name])] if is_word else []
    return [*remedies, leaving_out(name)]


def _as_categories(names: list[str]) -> Remedy:
    return Remedy("Or use categories", Setting("one_hot", names))
