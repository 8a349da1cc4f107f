"""A table's header, for a noisy job: the first line or row that is not blank.

The ordinary reader searches for the header below any titles. Here that would let a job tell of a
row: it could name a row's own cells as its features, and hear whether a header was found. So where
the header lies depends neither on the job, nor on anything below it.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path

from efdpc_client.tables.column_names import name_key
from efdpc_client.tables.errors import NoSuchColumn
from efdpc_client.tables.table import Block, Table


class Header(Table):
    """A table of which only the header is known, which is enough to find and read its features."""

    def __init__(self, path: Path, cells: Sequence[str | None]) -> None:
        super().__init__(path)
        names = [(cell or "").strip() for cell in cells]
        self.header = [name or f"Unnamed: {column}" for column, name in enumerate(names)]

    def blocks(self, numeric: list[int], text: list[int]) -> Iterator[Block]:
        return iter(())


def share_named(cells: Sequence[str | None], features: Sequence[str]) -> float:
    """Return the fraction of the features that these cells name."""
    keys = {name_key(cell) for cell in cells if cell}
    return sum(name_key(feature) in keys for feature in features) / len(features)


def no_header(path: Path) -> NoSuchColumn:
    """Return the error for a file in which no header was found. It quotes nothing from the file."""
    return NoSuchColumn(
        "missing_header",
        t"{path} has no header that names the job's columns.\n"
        t"A noisy job takes the first line for the header. Remove any title above the names.",
        shareable="its table has no header that names the job's columns",
    )
