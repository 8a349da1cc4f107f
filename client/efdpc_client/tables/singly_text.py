"""Finds a text file's header for a noisy job, and cuts the rest into chunks of whole lines.

A line ends at every carriage return or line feed, whatever quotes are open. A byte that does not
decode becomes a replacement character, and no codec lets it take a line break with it. So nothing
in one line can move the start or the end of another.
"""

import codecs
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, TextIO

from efdpc_client.tables.dialect import SEPARATORS, STATED_SEPARATOR
from efdpc_client.tables.singly_cells import Cells
from efdpc_client.tables.singly_header import Header, no_header, share_named
from efdpc_client.tables.singly_lines import LineReader, split_line
from efdpc_client.tables.table import TOP_ROWS
from efdpc_client.tables.text_files import MAX_LINE, codec_for, open_bytes
from efdpc_common.tasks.columns import Columns

#: A chunk has about this many characters. Larger ones need fewer calls, and take more memory.
CHUNK = 2**20
#: The codec for each byte-order mark. UTF-32 comes first, since its mark starts with UTF-16's.
_CODEC_BY_MARK = {
    codecs.BOM_UTF32_LE: "utf_32",
    codecs.BOM_UTF32_BE: "utf_32",
    codecs.BOM_UTF16_LE: "utf_16",
    codecs.BOM_UTF16_BE: "utf_16",
    codecs.BOM_UTF8: "utf_8_sig",
}
#: This codec gives each byte a character of its own, so lines can be cut before they are decoded.
_BYTES_AS_THEY_ARE = "latin_1"
#: A chunk has at least this many characters for each feature, because each has a fixed cost in
#: each chunk. Even with the most features, a chunk stays shorter than `MAX_LINE`.
_LEAST_CHUNK_PER_FEATURE = 512
#: A line with only these is blank, as a spreadsheet saves an empty row.
_BLANK = SEPARATORS + " "


class _Layout(NamedTuple):
    """All that the lines up to the header decide."""

    codec: str
    separator: str
    header: Sequence[str | None]
    #: The number of the header's line, counted from 1.
    header_line: int


def text_cells(path: Path, columns: Columns) -> Iterator[Cells]:
    """Yield the features of every line below the header."""
    layout = _find_layout(path, columns.features)
    reader = LineReader(Header(path, layout.header), columns, layout.separator)
    chunk_size = max(CHUNK, _LEAST_CHUNK_PER_FEATURE * len(columns.features))
    file_size = path.stat().st_size
    with _open(path, layout.codec) as (file, on_disk):
        for _ in range(layout.header_line):
            _rest_of_line(file)
        while chunk := file.read(chunk_size):
            # The chunk's last line is finished by itself, since only that one can be too long.
            above, line_break, begun = chunk.rpartition("\n")
            last_line = _rest_of_line(file, begun)
            numbers, broken_lines = reader.read(f"{above}{line_break}{last_line or ''}\n")
            if last_line is None:
                broken_lines += 1
            yield reader.cells.finish(numbers, broken_lines, min(on_disk.tell() / file_size, 1.0))


def _find_layout(path: Path, features: Sequence[str]) -> _Layout:
    """Read the file up to its header, and no further."""
    marked_codec = _codec_by_mark(path)
    codec = marked_codec or "utf_8"
    separators = SEPARATORS + " "
    with _open(path, marked_codec or _BYTES_AS_THEY_ARE) as (file, _):
        for line_number in range(1, TOP_ROWS + 1):
            line = _rest_of_line(file)
            if line is None:  # It is too long for a header, and what follows it is a row.
                break
            if not marked_codec and not line.isascii():
                undecoded = line.encode(_BYTES_AS_THEY_ARE)
                codec = codec_for(undecoded)
                line = undecoded.decode(codec, "replace")
            if line_number == 1 and (stated := STATED_SEPARATOR.match(line)):
                separators = stated[1]
            elif line.strip(_BLANK):
                return _Layout(codec, *_as_header(path, line, separators, features), line_number)
    raise no_header(path)


def _codec_by_mark(path: Path) -> str | None:
    with open_bytes(path) as (contents, _):
        start = contents.read(len(codecs.BOM_UTF32))
    return next((codec for mark, codec in _CODEC_BY_MARK.items() if start.startswith(mark)), None)


def _as_header(
    path: Path, line: str, separators: str, features: Sequence[str]
) -> tuple[str, Sequence[str | None]]:
    """Return the line's separator and its cells."""
    splits = {separator: split_line(line, separator) or [] for separator in separators}

    def rank(separator: str) -> tuple[float, bool, int, bool]:
        # A header of one name fits every separator. It gets commas, as in the ordinary reader.
        cells = splits[separator]
        return share_named(cells, features), separator != " ", len(cells), separator == ","

    separator = max(separators, key=rank)
    cells = splits[separator]
    # Any title has words between spaces, and some may be features. So there it must name them all.
    if not share_named(cells, features) or (separator == " " and share_named(cells, features) < 1):
        raise no_header(path)
    if separator != " ":
        return separator, cells
    # pandas starts the header with one space, above its index. Other spaces only line columns up.
    has_index = cells[0] == "" and "" not in cells[1:]
    return separator, cells if has_index else [cell for cell in cells if cell != ""]


def _rest_of_line(file: TextIO, begun: str = "") -> str | None:
    """Read past the end of a line. Return it without its break, or None if it is too long."""
    line = begun + file.readline(MAX_LINE - len(begun))
    if line.endswith("\n") or len(line) < MAX_LINE:
        return line.removesuffix("\n")
    while line and not line.endswith("\n"):
        line = file.readline(MAX_LINE)
    return None


@contextmanager
def _open(path: Path, codec: str) -> Iterator[tuple[TextIO, BinaryIO]]:
    """Give the file's text, in which every line break is a line feed, and the file on disk."""
    with (
        open_bytes(path) as (contents, on_disk),
        io.TextIOWrapper(contents, codec, "replace") as text,
    ):
        yield text, on_disk
