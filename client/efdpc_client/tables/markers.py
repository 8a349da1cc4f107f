"""Markers: the further spellings of a missing cell that a job names, such as "." or "-99".

The usual words, such as "NA", need no marker (`cells.py`). Nothing else is ever taken for missing
unless the job says so. What merely looks like a marker gets advice, with the flag to paste.
"""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from efdpc_client.tables.cells import is_missing, number
from efdpc_client.tables.spellings import standard_form
from efdpc_common.diagnostics import Remedy, Setting
from efdpc_common.storage.arrays import Bools, Floats

#: Codebooks mark a missing answer with a row of nines, and its reasons with 98, 97 and the like.
NINES = re.compile(r"-?9+[78]?")
#: The markers of SAS and Stata, of database dumps, of spreadsheets, and of many public data sets.
_WELL_KNOWN = re.compile(r"\.[a-z_]?|\\N|#[A-Z/0]+[!?]|\?|-9+[78]?|99+[789]", re.IGNORECASE)
#: A longer cell is taken for a remark. The limit only decides whether advice is given.
_LONGEST_MARKER = 20


class Markers:
    """The markers of one column. They match in any case, and a number matches however written."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        trimmed = sorted({text.strip() for text in texts})
        #: The markers that are not numbers, as they were given.
        self.words = tuple(text for text in trimmed if _value_of(text) is None)
        self._forms = {standard_form(text).casefold() for text in trimmed}
        self._folded = {text.casefold() for text in trimmed}
        values = np.array([value for text in trimmed if (value := _value_of(text)) is not None])
        # A column of single precision holds not -99.9, but the nearest number that it can.
        fits_single = abs(values) <= np.finfo(np.float32).max
        self._values = np.union1d(values, values[fits_single].astype(np.float32))

    @property
    def has_numbers(self) -> bool:
        return bool(len(self._values))

    def spells(self, cell: str) -> bool:
        """Say whether a cell has the very text of a marker."""
        return bool(self._folded) and cell.strip().casefold() in self._folded

    def marks(self, cell: str) -> bool:
        """Say whether a cell of text is a marker, in any of its spellings."""
        return bool(self._forms) and standard_form(cell).casefold() in self._forms

    def is_missing(self, cell: str) -> bool:
        """Say whether a cell of text is missing, by a marker or by one of the usual words."""
        return is_missing(cell) or self.marks(cell)

    def among(self, numbers: Floats) -> Bools:
        """Return which of the numbers are markers."""
        return np.isin(numbers, self._values)


def is_well_known(cell: str) -> bool:
    """Say whether a cell holds what some program or custom writes for a missing value."""
    return _WELL_KNOWN.fullmatch(standard_form(cell)) is not None


def could_be_marker(cell: str) -> bool:
    """Say whether a cell that is no number could stand for a missing one. "<5" could not."""
    text = cell.strip()
    if len(text) > _LONGEST_MARKER or not text.isprintable() or "=" in text:
        return False
    return is_well_known(text) or not any(char.isdigit() for char in text)


def marking(entries: Sequence[str]) -> Remedy:
    """Return the advice to add these entries to `missing_value`."""
    return Remedy("If it means a missing cell, say so", Setting("missing_value", entries))


def _value_of(marker: str) -> float | None:
    """Return a marker's value if it is a number, with either decimal mark."""
    value = number(marker)
    return number(marker, ",") if value is None else value
