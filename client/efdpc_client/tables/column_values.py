"""Collects the values that a column has in all the sites' files, and makes categories of them.

Spellings that certainly mean the same, such as "1" and "1.0", become one category
(`spellings.py`). Those that differ only in case or spacing stop the command. The user settles any
doubt by *listing* a value, which then is a category just as it is spelled.
"""

import math
import re
from collections.abc import Sequence
from pathlib import Path

from efdpc_client.tables.arrow import to_texts
from efdpc_client.tables.cells import category, number
from efdpc_client.tables.column_names import ColumnFinder
from efdpc_client.tables.formats import read_blocks
from efdpc_client.tables.spellings import alike, standard_form
from efdpc_client.tables.table import quoted
from efdpc_common.diagnostics import Remedy, Sensitive, Setting
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_FEATURES

#: Genotypes such as AA, Aa, a/a and AaBb have always been read without being listed, so they must
#: stay so. This pattern only turns an error into a note.
_GENOTYPE = re.compile(r"(([a-z])/?\2 ?)+", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"-?[0-9]+")
#: A message lists at most this many values that are spelled in several ways, and so many ways each.
_MOST_VALUES_SHOWN = 5
_MOST_SPELLINGS_SHOWN = 4


class ColumnValues:
    """The values of one column, as each of the files spells them. Missing cells are left out."""

    def __init__(self, name: str, finders: Sequence[ColumnFinder], listed: Sequence[str]) -> None:
        self._name = name
        self._listed = {category(value) for value in listed}
        #: The spellings in each file.
        self._by_file: dict[Path, set[str]] = {}
        #: The standard form of each spelling.
        self._forms: dict[str, str] = {}
        #: The file at which reading stopped, because the values had become too many.
        self._overflowed_at: Path | None = None
        for finder in finders:
            self._read(finder)
            if self._overflowed_at:
                return
        if absent := self._listed - self._forms.keys():
            setting = Setting("category", [f"{name}={min(absent)}"])
            raise InputError("unknown_category", t'{setting}: no file has that value in "{name}".')

    def categories(self) -> tuple[str, ...]:
        """Return the column's categories, in order."""
        fix = t"Leave it out with {Setting('ignore', [self._name])}."
        if self._overflowed_at:
            raise InputError(
                "too_many_categories",
                t'{self._overflowed_at}, column "{self._name}": more categories than the limit of '
                t"{MAX_FEATURES:,} features.\n{fix}",
            )
        if not self._forms:
            raise InputError(
                "empty_column", t'The column "{self._name}" is empty in every file.\n{fix}'
            )
        values = self._distinct_values()
        self._check_case_and_spacing(values)
        return tuple(sorted(values))

    def classes(self) -> list[list[str]]:
        """Return a target's classes in order, each as its name and any doubtful further spellings.

        There are none if the values are too many. Classes that are all numbers go by their values,
        so "01" in one file is "1" in another, unless some file has both.
        """
        if self._overflowed_at or not self._forms:
            return []
        values = self.categories()
        numbers = {value: number(value) for value in values}
        if not all(one is not None and math.isfinite(one) for one in numbers.values()):
            return [[value] for value in values]
        are_codes = any(self._are_told_apart(group) for group in alike(values, number))
        classes: dict[tuple[float | None, str], list[str]] = {}
        for value in sorted(values, key=lambda value: (float(value), value)):
            classes.setdefault((numbers[value], value if are_codes else ""), []).append(value)
        return list(classes.values())

    def _read(self, finder: ColumnFinder) -> None:
        table = finder.table
        column = finder.position(self._name)
        found = self._by_file.setdefault(table.path, set())
        for block in read_blocks(table, [], [column]):
            for spelling in set(map(category, to_texts(block.texts[0].unique()))) - found:
                if spelling in self._listed or not table.markers(column).is_missing(spelling):
                    found.add(spelling)
                    form = standard_form(spelling, point_is_decimal=table.point_is_decimal)
                    # A spelling that is in doubt in any file stays as it is.
                    if spelling not in self._forms or form == spelling:
                        self._forms[spelling] = form
            if len(set(self._forms.values())) > MAX_FEATURES:
                self._overflowed_at = table.path
                return

    def _distinct_values(self) -> set[str]:
        """Return one spelling of each value."""
        by_form: dict[str, list[str]] = {}
        for spelling, form in sorted(self._forms.items()):
            by_form.setdefault(form, []).append(spelling)
        all_whole = all(_WHOLE_NUMBER.fullmatch(form) for form in by_form)
        some_plain = any(form in spellings for form, spellings in by_form.items())

        values = set()
        for form, spellings in by_form.items():
            # No program writes a number in two ways. Among codes such as 250.01, a file that has
            # both 250 and 250.0 so means two things.
            if len(spellings) > 1 and not all_whole and self._are_told_apart(spellings):
                values.update(spellings)
            elif listed := self._listed.intersection(spellings):
                values.update(listed if len(listed) == 1 else spellings)
            elif form in spellings or (all_whole and some_plain):
                values.add(form)
            else:
                values.add(min(spellings, key=len))
        return values

    def _are_told_apart(self, spellings: Sequence[str]) -> bool:
        """Say whether the user, or any one file, has two of these spellings."""
        sources = [self._listed, *self._by_file.values()]
        return any(len(source.intersection(spellings)) > 1 for source in sources)

    def _check_case_and_spacing(self, values: set[str]) -> None:
        """Refuse values that differ only in case or spacing.

        Only the user knows whether "ms" means "MS", so they can neither be merged nor kept apart.
        """
        if all(_GENOTYPE.fullmatch(value) for value in values):
            return
        words = [value for value in values if number(value) is None]
        groups = alike(words, lambda word: "".join(word.casefold().split()))
        clashes = [group for group in groups if not self._listed.issuperset(group)]
        if not clashes:
            return

        shown = [group[:_MOST_SPELLINGS_SHOWN] for group in clashes[:_MOST_VALUES_SHOWN]]
        described = "; ".join(" and ".join(map(self._with_its_file, group)) for group in shown)
        ending = "; …" if len(clashes) > _MOST_VALUES_SHOWN else "."
        details = Sensitive(f": {described}{ending}\nSpell them alike if they mean the same.", ".")
        entries = [f"{self._name}={value}" for group in shown for value in group]
        raise InputError(
            "ambiguous_categories",
            t'The column "{self._name}" has values that differ only in case or spacing{details}',
            remedies=[Remedy("If they differ, list them", Setting("category", entries))],
        )

    def _with_its_file(self, spelling: str) -> str:
        path = next(path for path, found in self._by_file.items() if spelling in found)
        return f"{quoted(spelling)} ({path})"
