"""Reads CSV and TSV files, plain or gzipped.

Opening a file settles, from its first lines, its separator (`dialect.py`) and its header
(`header.py`, `row_names.py`). The rows are then read in chunks of whole lines, each in one of two
ways, which must give the same result:

- pyarrow parses a chunk that has one clean row to a line (`fast_csv.py`). Most chunks are such.
- Any other chunk goes through the `csv` module, cell by cell. That is much slower, but it copes
  with thousands separators and line breaks in cells, and it can say exactly where a mistake is.

A file has one decimal mark, but may not show it until far down. Until it does, pyarrow accepts only
whole numbers. So the first chunk with decimals goes the slow way, and the mark is learned there.
"""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from efdpc_client.tables.cells import boolean, number, possible_marks
from efdpc_client.tables.dialect import DecimalMark, detect_decimal_mark, detect_dialect
from efdpc_client.tables.fast_csv import FastParser, empty_lines_at_end
from efdpc_client.tables.growth import may_be_growing
from efdpc_client.tables.header import UNNAMED, split_header
from efdpc_client.tables.quotes import stray_quotes
from efdpc_client.tables.row_names import header_above_row_names
from efdpc_client.tables.table import TOP_ROWS, Block, Row, Table, leaving_out
from efdpc_client.tables.text_files import has_undecoded_bytes, open_text, read_line
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError

if TYPE_CHECKING:
    from _csv import Reader

#: A chunk has about this many characters. Larger chunks need fewer calls to pyarrow, but take more
#: memory, and one untidy line then sends more rows the slow way.
CHUNK = 2**21
#: A chunk has at least this many characters for each column, because pyarrow has a fixed cost for
#: each column of each chunk.
_LEAST_CHUNK_PER_COLUMN = 512
#: pyarrow is told that a column holds true and false if so many rows show it. A column that shows
#: it only later is read cell by cell, with the same result.
_ROWS_THAT_SHOW_BOOLEANS = 10
_ENCODINGS = "UTF-8, UTF-16 or Windows-1252"


class Delimited(Table):
    """A text file whose cells are separated by commas, semicolons, tabs, bars or spaces."""

    unit = "line"

    def __init__(self, path: Path, names: Sequence[str]) -> None:
        """Read the top of the file. `names` are some that its header is expected to hold."""
        super().__init__(path)
        #: The positions of the columns that are being read as numbers, and as text.
        self._numeric: list[int] = []
        self._text: list[int] = []
        #: It is None until a number in one of the numeric columns has shown the mark.
        self._decimal: DecimalMark | None = None

        lines = self._top_lines()
        self._dialect = detect_dialect(lines, names)
        self.point_is_decimal = self._dialect.separator == ","
        if lines and lines[0].lower().startswith("sep="):
            lines[0] = "\n"  # It is no row, but it still counts as a line.
        self.header = []
        self._header_line, self.header = self._find_header(lines, names)
        self.header_end = self._header_line
        self.top = [row for row in self._top_rows(lines) if row.place > self._header_line]
        self._check_no_name_is_lacking()
        self._note_if_it_may_be_two_columns()

    def blocks(self, numeric: list[int], text: list[int]) -> Iterator[Block]:
        self._numeric, self._text = numeric, text
        self._learn_decimal(self.top)
        fast = self._fast_parser()
        size = self.path.stat().st_size

        with open_text(self.path) as (file, on_disk):
            lines_read = self._skip_header(file)
            for chunk, following in self._chunks(file):
                fraction = min(on_disk.tell() / size, 1.0)
                block = fast.parse(chunk, lines_read, self._decimal, fraction)
                if block is not None:
                    lines_read = int(block.places[-1]) + empty_lines_at_end(chunk)
                    yield block
                    continue
                rows, lines_read = self._parse_slowly(chunk, following, lines_read)
                if rows:
                    self._learn_decimal(rows)
                    self._check_encoding(rows, text)
                    yield self.block_from_rows(rows, numeric, text, fraction)

    def parse_number(self, place: int, column: int, cell: str) -> float | None:
        """Read a cell by the file's decimal mark, which may have to be looked for first."""
        if self._decimal is None and possible_marks(cell):
            self._search_file_for_decimal()
            if self._decimal is None:
                problem = "could have three decimals or a thousands separator"
                fix = "Save the file without thousands separators, add a 0 if these are decimals"
                raise self.bad_cell("ambiguous_number", place, column, cell, problem, fix)
        decimal = self._decimal
        value = number(cell, decimal.mark if decimal else ".")
        if value is None and decimal and possible_marks(cell):
            problem = f"does not fit the decimal {decimal.name} of line {decimal.line}"
            raise self.bad_cell(
                "mixed_decimal_marks",
                place,
                column,
                cell,
                problem,
                "Use one decimal mark throughout",
            )
        return value

    def _find_header(self, lines: list[str], names: Sequence[str]) -> Row:
        top = self._top_rows(lines)
        if found := header_above_row_names(top, lines, names, self._dialect.separator):
            header = found.header
            if not found.is_certain:
                text = (
                    "The header is one cell short, so the first cell of each line was taken for "
                    "the row's name. If that is wrong, add the missing name to the header."
                )
                self.notes.append(Diagnostic("row_names_assumed", text))
            top = [header, *(row for row in top if row.place > header.place)]
        header, _ = split_header(self.path, self.unit, top, names)
        if has_undecoded_bytes("".join(header.cells)):
            raise InputError(
                "unsupported_encoding",
                t"{self.path} is not text in {_ENCODINGS}.\nSave it as UTF-8 CSV.",
            )
        return header

    def _check_no_name_is_lacking(self) -> None:
        """Refuse rows that all have one cell more than the header, and no names of their own."""
        width = len(self.header)
        if len(self.top) < 2 or any(len(row.cells) != width + 1 for row in self.top):
            return
        if not any(row.cells[-1].strip() for row in self.top):
            return  # They only end in a spare separator.
        commas = " Put quotes around numbers with decimal commas." if self.point_is_decimal else ""
        raise InputError(
            "header_too_short",
            t"{self.path}, line {self.top[0].place}: {width + 1} cell(s), where the header on line "
            t"{self._header_line} has {width}, and the next lines are as long.\n"
            t"The header seems to lack a name. Add it, at the end or wherever it belongs. If each "
            t"line starts with its row's name, "
            t'start the header with an empty name: "".{commas}',
        )

    def _note_if_it_may_be_two_columns(self) -> None:
        """Remark on a lone column such as "age height" above "34 175"."""
        name, *others = self.header
        word_counts = {len(row.cells[0].split(" ")) for row in self.top}
        if not others and " " in name and word_counts == {len(name.split())}:
            text = "It was read as one column. If spaces separate several, save it with commas."
            self.notes.append(Diagnostic("single_column", text))

    def _fast_parser(self) -> FastParser:
        wanted = set(self._numeric)
        with_words = {
            column
            for row in self.top[:_ROWS_THAT_SHOW_BOOLEANS]
            for column, cell in enumerate(row.cells)
            if column in wanted and boolean(cell) is not None
        }
        booleans = set(filter(self.holds_booleans, with_words))
        by_markers: dict[tuple[str, ...], list[int]] = {}
        for column in self._numeric:
            by_markers.setdefault(self.markers(column).words, []).append(column)
        return FastParser(
            self._dialect, len(self.header), self._numeric, self._text, booleans, by_markers
        )

    def _top_rows(self, lines: list[str]) -> list[Row]:
        # These lines may stop inside a quoted cell, or have a title with stray quotes.
        return [row for row in self._rows(lines, 0, strict=False) if not row.is_blank]

    def _top_lines(self) -> list[str]:
        lines: list[str] = []
        with open_text(self.path) as (file, _):
            while len(lines) < TOP_ROWS and (line := read_line(file, self.path)):
                lines.append(line)
        return lines

    def _skip_header(self, file: TextIO) -> int:
        """Read a newly opened file up to the end of its header. Return how many lines that took."""
        lines_above = len(list(islice(file, self.header_end - 1)))
        header = next(self._rows(file, lines_above, strict=False))
        return _last_line_of(header)

    def _chunks(self, file: TextIO) -> Iterator[tuple[str, Iterable[str]]]:
        """Yield chunks of whole lines, each with an iterator over the lines that follow it.

        Those are for finishing a quoted cell that runs past the end of the chunk. A line that is
        taken from the iterator is in no later chunk.
        """
        size = max(CHUNK, _LEAST_CHUNK_PER_COLUMN * len(self.header))
        while chunk := file.read(size):
            chunk += read_line(file, self.path)
            if not chunk.endswith("\n"):
                yield from self._final_chunks(chunk)
                return
            yield chunk, file

    def _final_chunks(self, chunk: str) -> Iterator[tuple[str, Iterable[str]]]:
        """Do as `_chunks` does, for the end of a file whose last line has no line break.

        That line may be half-written. It comes as a chunk by itself, so that it cannot spoil the
        lines above it, and it is left out if the file may still be growing.
        """
        above, line_break, last_line = chunk.rpartition("\n")
        following = iter([last_line + "\n"])
        if line_break:
            yield above + line_break, following
        if self.growing and may_be_growing(self.path):
            return
        for line in following:  # which is empty if a quoted cell above took the line
            yield line, ()

    def _parse_slowly(
        self, chunk: str, following: Iterable[str], lines_above: int
    ) -> tuple[list[Row], int]:
        """Return the chunk's rows, and the number of the last line that was read.

        That line lies beyond the chunk if the chunk ends inside a quoted cell.
        """
        width = len(self.header)
        least_cells = self._last_named_column() + 1
        chunk_end = lines_above + chunk.count("\n")
        last_line = lines_above
        rows = []
        for row in self._rows(chain(io.StringIO(chunk), following), lines_above):
            # pandas writes a missing cell as "" when it is alone in its row. That row is not blank.
            is_lone_missing_cell = width == 1 and row.cells == [""]
            if is_lone_missing_cell or not row.is_blank:
                # A row may lack unnamed columns at its end, or have empty cells beyond the header.
                has_extra_values = "".join(row.cells[width:]).strip()
                if len(row.cells) < least_cells or has_extra_values:
                    raise self._wrong_width(row)
                rows.append(row.padded(width))
            last_line = _last_line_of(row)
            if last_line >= chunk_end:
                break
        return rows, last_line

    def _last_named_column(self) -> int:
        named = (column for column, name in enumerate(self.header) if not UNNAMED.match(name))
        return max(named, default=0)

    def _wrong_width(self, row: Row) -> InputError:
        return InputError(
            "cell_count_mismatch",
            t"{self.path}, line {row.place}: {len(row.cells)} cell(s), where the header on "
            t"line {self._header_line} has {len(self.header)}.\nDelete the line if it is not a "
            t"row, and put quotes around any cell that contains {self._dialect.separator!r}. "
            t'If that is not the separator, name it in a first line such as "sep=;".',
        )

    def _rows(
        self, lines: Iterable[str], lines_above: int, *, strict: bool = True
    ) -> Iterator[Row]:
        """Split lines into rows, each with the number of the line on which it starts.

        `lines` is read no further than the row that was last yielded. If `strict`, quotes that do
        not close properly are an error.
        """
        last_line = ""

        def remembering() -> Iterator[str]:
            nonlocal last_line
            for last_line in lines:  # noqa: UP028
                yield last_line

        reader = self._reader(remembering(), strict=strict)
        while True:
            place = lines_above + reader.line_num + 1
            try:
                cells = next(reader, None)
            except csv.Error:
                if lines_above + reader.line_num > place:  # The row has run on into other lines.
                    raise self._bad_quotes(place) from None
                cells = self._cells_despite_stray_quotes(place, last_line)
            if cells is None:
                return
            # Several spaces in a row are empty cells if that makes the row as wide as the header.
            # Otherwise they only line the columns up.
            if self._dialect.separator == " " and len(cells) != len(self.header):
                cells = [cell for cell in cells if cell]
            yield Row(place, cells)

    def _reader(self, lines: Iterable[str], *, strict: bool) -> Reader:
        separator, spaced = self._dialect
        return csv.reader(lines, delimiter=separator, skipinitialspace=spaced, strict=strict)

    def _cells_despite_stray_quotes(self, place: int, line: str) -> list[str]:
        """Split a line that the strict reader refused, if no column that is used is at fault."""
        strays = stray_quotes(line.removesuffix("\n"), self._dialect)
        if strays is None or len(line) > csv.field_size_limit():
            raise self._bad_quotes(place) from None
        cells = next(self._reader([line], strict=False))
        for column in strays:
            # In a row of another width, there is no telling which column a cell is in.
            if len(cells) != len(self.header):
                raise self._bad_quotes(place) from None
            if column in self._numeric or column in self._text:
                raise InputError(
                    "text_after_quote",
                    t"{self.path}, {self.where(place, column)}: a quoted cell goes on after its "
                    t"closing quote.\nPut the whole cell in quotes, and double any quotation mark "
                    t"inside them.",
                    remedies=[leaving_out(self.header[column])],
                ) from None
        return cells

    def _bad_quotes(self, place: int) -> InputError:
        return InputError(
            "unterminated_quote",
            t"{self.path}, line {place}: a quoted cell does not end where it should, or is "
            t"over {csv.field_size_limit():,} characters long.\n"
            t"Close the quotes, and double any quotation mark inside them.",
        )

    def _check_encoding(self, rows: list[Row], text: list[int]) -> None:
        """Refuse a cell in one of the `text` columns that has bytes of another encoding."""
        for place, cells in rows:
            for column in text:
                cell = cells[column]
                if has_undecoded_bytes(cell):
                    problem = f"is not in {_ENCODINGS}, or not in the same one as the lines above"
                    raise self.bad_cell(
                        "unsupported_encoding",
                        place,
                        column,
                        cell,
                        problem,
                        "Save the file as UTF-8",
                    )

    def _learn_decimal(self, rows: Iterable[Row]) -> None:
        """Take the decimal mark from these rows, unless it is known already."""
        if self._decimal is None:
            self._decimal = detect_decimal_mark(rows, self._numeric, self._dialect.separator)

    def _search_file_for_decimal(self) -> None:
        """Look for the decimal mark in the whole file, through a second handle on it."""
        with open_text(self.path) as (file, _):
            header_end = self._skip_header(file)
            self._learn_decimal(self._rows(file, header_end))


def _last_line_of(row: Row) -> int:
    """Return the line on which a row ends. Each line break inside a cell adds a line."""
    return row.place + "".join(row.cells).count("\n")
