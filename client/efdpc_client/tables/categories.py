"""Matches the cells of a text feature with the values that the job lists for it.

A cell is, in this order: a listed value as it is spelled; a listed value in another spelling, such
as "1.0" for "1" (`spellings.py`); missing; or a mistake. So a listed value is never taken for
missing, and a model that lists both "1" and "1.0" keeps them apart.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from efdpc_client.tables.arrow import to_texts
from efdpc_client.tables.cells import category, is_missing
from efdpc_client.tables.markers import is_well_known, marking
from efdpc_client.tables.spellings import loose_form, standard_form
from efdpc_client.tables.table import Block, Table, quoted
from efdpc_common.diagnostics import Diagnostic, Remedy, Sensitive, Setting
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Ints

#: A category's code is its position among the listed values. A missing cell has this one.
MISSING_CODE = -1
#: A message lists at most this many of a feature's categories.
_MOST_CATEGORIES_SHOWN = 20


class CategoryReader:
    """Reads one text feature of one table. If `lenient`, an unlisted value counts as missing."""

    def __init__(self, table: Table, column: int, listed: tuple[str, ...], lenient: bool) -> None:
        self._table = table
        self.column = column
        self._listed = listed
        self._lenient = lenient
        self._by_spelling = {category(value): code for code, value in enumerate(listed)}
        self._by_form: dict[str, list[int]] = defaultdict(list)
        for spelling, code in self._by_spelling.items():
            self._by_form[standard_form(spelling)].append(code)
        #: The spellings in which the table has had each code.
        self._seen: dict[int, set[str]] = defaultdict(set)
        #: How often each word such as "NA" was taken for a missing cell, without being a marker.
        self.missing_words: Counter[str] = Counter()

    def codes(self, block: Block, cells: pa.StringArray) -> Ints:
        """Return the code of each of the block's `cells`. Refuse an unlisted value."""
        # Arrow finds the distinct texts, so that Python looks up each of those and not every cell.
        encoded = cells.dictionary_encode()
        text_of_row = np.from_dlpack(encoded.indices).astype(np.int64)
        markers = self._table.markers(self.column)
        code_of_text = []
        for index, text in enumerate(to_texts(encoded.dictionary)):
            spelling = category(text)
            code = self.code_of(spelling)
            if code != MISSING_CODE:
                self._seen[code].add(spelling)
            elif not spelling or markers.marks(spelling) or self._lenient:
                pass
            elif is_missing(spelling):
                self.missing_words[spelling] += int(np.count_nonzero(text_of_row == index))
            else:
                first_row = int(np.argmax(text_of_row == index))
                raise self._unlisted(int(block.places[first_row]), text)
            code_of_text.append(code)
        return np.array(code_of_text, np.int64)[text_of_row]

    def notes(self) -> Iterator[Diagnostic]:
        """Say which words were taken for missing, and which of the table's spellings for one."""
        name = self._table.header[self.column]
        for word, count in self.missing_words.most_common(1):
            cell = Sensitive(quoted(word), "A word")
            message = t'{cell} in {count:,} cell(s) of "{name}" was taken for missing.'
            yield Diagnostic("word_read_as_missing", message, [self.keeping(word)])
        several = [sorted(spellings) for spellings in self._seen.values() if len(spellings) > 1]
        for first, second, *_ in sorted(several)[:1]:
            entries = [f"{name}={first}", f"{name}={second}"]
            remedy = Remedy("If they differ, list them", Setting("category", entries))
            cells = Sensitive(f"{quoted(first)} and {quoted(second)}", "Two spellings")
            message = t'{cells} in "{name}" were taken for one value.'
            yield Diagnostic("spellings_merged", message, [remedy])

    def keeping(self, word: str) -> Remedy:
        """Return the advice that keeps a word from being taken for missing."""
        entry = f"{self._table.header[self.column]}={word}"
        return Remedy("If it is a category, list it", Setting("category", [entry]))

    def code_of(self, spelling: str) -> int:
        """Return the code of a trimmed cell, or `MISSING_CODE` if it spells no listed value."""
        if spelling in self._by_spelling:
            return self._by_spelling[spelling]
        form = standard_form(spelling, point_is_decimal=self._table.point_is_decimal)
        codes = self._by_form.get(form, [])
        return codes[0] if len(codes) == 1 else MISSING_CODE

    def _unlisted(self, place: int, cell: str) -> InputError:
        accepted = ", ".join(quoted(value) for value in self._listed[:_MOST_CATEGORIES_SHOWN])
        if len(self._listed) > _MOST_CATEGORIES_SHOWN:
            accepted += f" and {len(self._listed) - _MOST_CATEGORIES_SHOWN:,} more"
        # --one-hot is not suggested, because the commands that have it find every value themselves.
        words = (
            f"is not among the accepted values: {accepted}.\n"
            "Correct the cell. A new value needs a new model, from a job that includes it."
        )
        entry = f"{self._table.header[self.column]}={cell.strip()}"
        remedies = [marking([entry])] if is_well_known(cell) else []
        error = self._table.cell_error(
            "unlisted_category", place, self.column, cell, words, remedies
        )
        error.shareable = "a cell has a category or class that is not listed; its log says where"
        similar = [value for value in self._listed if loose_form(value) == loose_form(cell)]
        if not similar:
            return error
        hint = f"\nIt may mean {quoted(similar[0])}, but such values are compared as typed."
        return error.replace_diagnostic(message=t"{error.diagnostic}{Sensitive(hint)}")
