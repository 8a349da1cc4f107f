"""Finds a table's columns by name, although sites spell the same name differently.

Names match whatever their case, spaces and underscores, so "Heart Rate" is "heart_rate". An exact
match wins over such a loose one, so that "t" and "T" can both be columns of one table.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from difflib import get_close_matches

from efdpc_client.tables.errors import NoSuchColumn
from efdpc_client.tables.table import Table, escaped
from efdpc_common.diagnostics import Sensitive
from efdpc_common.errors import InputError

#: This matches spaces, underscores, zero-width spaces and byte-order marks.
_IGNORED_IN_NAMES = re.compile(r"[\s_\u200b\ufeff]")
#: A message lists at most this many of a table's columns, each cut to so many characters.
_MOST_NAMES_SHOWN = 8
_MOST_CHARACTERS_SHOWN = 40


def name_key(name: str) -> str:
    """Return the form of a name in which all its loose matches are equal."""
    return _IGNORED_IN_NAMES.sub("", unicodedata.normalize("NFKC", name).casefold())


class ColumnFinder:
    """Gives the positions of one table's columns, by their names."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self._positions_by_key: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(table.header):
            self._positions_by_key[name_key(name)].append(position)

    def matches(self, name: str) -> list[int]:
        """Return the columns that have exactly this name or, if none has, the loose matches."""
        loose = self._positions_by_key.get(name_key(name), [])
        exact = [position for position in loose if self.table.header[position] == name]
        return exact or loose

    def position(self, name: str) -> int:
        """Return the one column that matches. Raise `InputError` if none does, or several do."""
        path = self.table.path
        found = self.matches(name)
        if len(found) > 1:
            raise InputError(
                "duplicate_column",
                t'{path} has more than one column "{name}": columns {found[0] + 1} and '
                t"{found[1] + 1}.\nRename or delete one of them.",
            )
        if not found:
            hint = Sensitive(f"\n{suggest(name, self.table.header)}")
            # What was taken for the header may be a row of data, so it stays out of the log.
            raise NoSuchColumn(
                "missing_column",
                t'{path} has no column "{name}".{hint}',
                shareable=f'its table has no column "{name}"',
            )
        return found[0]


def suggest(name: str, header: Sequence[str]) -> str:
    """Return a hint about a name that is not in `header`: a similar one, or else the first few."""
    spellings = {name_key(other): other for other in header}
    if similar := get_close_matches(name_key(name), spellings, n=1):
        return f'Did you mean "{spellings[similar[0]]}"?'
    shown = [f'"{escaped(other[:_MOST_CHARACTERS_SHOWN])}"' for other in header[:_MOST_NAMES_SHOWN]]
    ending = ", …" if len(header) > _MOST_NAMES_SHOWN else "."
    return f"The columns are {', '.join(shown)}{ending}"
