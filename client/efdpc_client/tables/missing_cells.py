"""Counts a table's missing cells by column, and words the error or the note about them."""

from collections.abc import Sequence

import numpy as np

from efdpc_client.tables.categories import MISSING_CODE, CategoryReader
from efdpc_client.tables.table import Block, Table, quoted
from efdpc_common.diagnostics import Diagnostic, Remedy, Sensitive, Setting
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Ints

#: A message locates at most this many missing cells.
_MOST_CELLS_SHOWN = 3
#: It gives the counts of at most this many columns, those with the most first.
_MOST_COLUMNS_SHOWN = 10


class MissingCells:
    """Counts the missing cells of one table, and remembers where the first few are."""

    def __init__(
        self, table: Table, numeric: list[int], categorical: Sequence[CategoryReader]
    ) -> None:
        self._table = table
        self._categorical = categorical
        self._columns = [*numeric, *(reader.column for reader in categorical)]
        self._counts = np.zeros(len(self._columns), np.int64)
        self._first_locations: list[str] = []
        #: How many rows the table has had so far. The reader counts them.
        self.rows = 0

    @property
    def count(self) -> int:
        return int(self._counts.sum())

    def add(self, block: Block, codes: list[Ints]) -> None:
        """Count the missing cells among a block's numbers and its categories' codes."""
        missing_categories = [one_feature == MISSING_CODE for one_feature in codes]
        missing = np.column_stack([np.isnan(block.numbers), *missing_categories])
        rows, indices = np.divmod(np.flatnonzero(missing), len(self._columns))
        self._counts += np.bincount(indices, minlength=len(self._columns))
        room = _MOST_CELLS_SHOWN - len(self._first_locations)
        for row, index in zip(rows[:room].tolist(), indices[:room].tolist(), strict=True):
            self._first_locations.append(self._table.where(block.places[row], self._columns[index]))

    def note(self) -> Diagnostic:
        return Diagnostic("missing_cells", t"Missing cells by column: {self._by_column()}.")

    def error(self) -> InputError:
        first, *others = self._first_locations
        message = t"{self._table.path}, {first}: the cell is missing."
        if others:
            message += t" Next: {'; '.join(others)}."
            message += t"\n{self.count:,} cells are missing in all: {self._by_column()}."
        remedies = [
            Remedy("Or drop their rows", Setting("missing", ["drop"])),
            Remedy("Or use the federation's mean", Setting("missing", ["mean"])),
        ]
        for reader in [one for one in self._categorical if one.missing_words][:1]:
            ((word, _),) = reader.missing_words.most_common(1)
            name = self._table.header[reader.column]
            hint = Sensitive(f'\n{quoted(word)} in "{name}" was taken for missing.')
            message += t"{hint}"
            keeping = reader.keeping(word)
            remedies.append(keeping._replace(action="Or list that word as a category"))
        return InputError("missing_cell", message + t"\nFill the gaps.", remedies=remedies)

    def _by_column(self) -> str:
        most_first = np.argsort(-self._counts, kind="stable")[: np.count_nonzero(self._counts)]
        parts = [
            f'{self._counts[index]:,} in "{self._table.header[self._columns[index]]}"'
            + (" (the whole column)" if self._counts[index] == self.rows else "")
            for index in most_first[:_MOST_COLUMNS_SHOWN]
        ]
        if len(most_first) > _MOST_COLUMNS_SHOWN:
            parts.append(f"and some in {len(most_first) - _MOST_COLUMNS_SHOWN:,} more columns")
        return ", ".join(parts)
