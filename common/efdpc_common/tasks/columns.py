"""Which columns of a site's table a job reads, and how they become numbers.

A numeric feature gives one number. A text feature gives one for each of its listed values, which is
1 if the cell has that value and 0 if not. For example, the features ("age", "sex") with the
categories {"sex": ("f", "m")} give rows of three numbers, named "age", "sex=f" and "sex=m".
"""

from collections import Counter
from collections.abc import Iterable
from itertools import accumulate
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AfterValidator, Field, model_validator

from efdpc_common.limits import MAX_FEATURES, MAX_HEADER_ROWS, MAX_MARKERS
from efdpc_common.storage.arrays import Bools, Floats
from efdpc_common.storage.documents import Document

#: What a missing cell leads to: an error, the dropping of its row, or the federation's mean.
Missing = Literal["stop", "drop", "mean"]


def markers_by_column(missing_value: Iterable[str]) -> dict[str | None, list[str]]:
    """Sort the entries of `missing_value` by their columns. Those for every column are under None.

    An entry is TEXT or COLUMN=TEXT. A column's name may itself hold an equals sign.
    """
    markers: dict[str | None, list[str]] = {}
    for entry in missing_value:
        column, has_column, text = entry.rpartition("=")
        markers.setdefault(column if has_column else None, []).append(text)
    return markers


def _check_markers(missing_value: tuple[str, ...]) -> tuple[str, ...]:
    for column, texts in markers_by_column(missing_value).items():
        if not all(text.strip() for text in texts):
            raise ValueError('each must be TEXT or COLUMN=TEXT, such as "." or "glucose=-99"')
        if len(texts) > MAX_MARKERS:
            whose = "every column" if column is None else f'"{column}"'
            raise ValueError(f"{len(texts):,} for {whose} are over the limit of {MAX_MARKERS}")
    return missing_value


# Packed `Columns` are part of stored digests, so these two are omitted at their defaults.
#: Markers, which are further spellings of a missing cell, such as "." or "glucose=-99".
MissingValue = Annotated[
    tuple[str, ...], AfterValidator(_check_markers), Field(exclude_if=lambda entries: not entries)
]
#: How many rows a header may have: the names, and rows of units or questions below them.
HeaderRows = Annotated[int, Field(ge=1, le=MAX_HEADER_ROWS, exclude_if=lambda rows: rows == 1)]


class Columns(Document):
    """A job's features. Every site reads its table by these, so that all rows are alike."""

    #: The names of the table's columns that are read, in the order of a row's numbers.
    features: tuple[str, ...] = Field(min_length=1)
    #: The features that hold text, each with all the values that it may have.
    categories: dict[str, tuple[str, ...]] = Field(default_factory=dict)
    missing: Missing = "stop"
    missing_value: MissingValue = ()
    header_rows: HeaderRows = 1

    @property
    def names(self) -> tuple[str, ...]:
        """One name for each number in a row, with categories spelled out as `feature=value`."""
        if not self.categories:
            return self.features
        names: list[str] = []
        for feature in self.features:
            if values := self.categories.get(feature):
                names += [f"{feature}={value}" for value in values]
            else:
                names.append(feature)
        return tuple(names)

    @property
    def indicators(self) -> dict[str, slice]:
        """Where each text feature's columns of 0 and 1 lie among the `names`."""
        slices = {}
        start = 0
        for feature in self.features:
            if values := self.categories.get(feature):
                slices[feature] = slice(start, start + len(values))
                start += len(values)
            else:
                start += 1
        return slices

    @property
    def widths(self) -> list[int]:
        """How many of a row's numbers each feature has."""
        return [len(self.categories.get(feature, ())) or 1 for feature in self.features]

    @property
    def starts(self) -> list[int]:
        """Where each feature's first number lies among the `names`."""
        return list(accumulate(self.widths[:-1], initial=0))

    @property
    def numeric(self) -> list[int]:
        """The positions of the features that are not categories."""
        return [j for j, feature in enumerate(self.features) if feature not in self.categories]

    def gets_no_label(self, rows: Floats) -> Bools:
        """Return which rows a model says nothing of.

        Those are the rows that are dropped for a missing cell, and any whose cells are all missing.
        Filled with the means, such a row would get a label that rests on nothing of its own.
        """
        missing = np.isnan(rows)
        return np.asarray(missing.any(axis=1) if self.missing == "drop" else missing.all(axis=1))

    def without_dropped_cells(self, rows: Floats) -> Floats:
        """Return the rows with every cell of a dropped row missing, so that none is refused."""
        if self.missing != "drop":
            return rows
        return np.where(np.isnan(rows).any(axis=1, keepdims=True), np.nan, rows)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for feature, values in self.categories.items():
            if feature not in self.features:
                raise ValueError(f'categories lists "{feature}", which is not among the features')
            if not values:
                raise ValueError(f'categories lists no values for "{feature}"')
        names = self.names
        if len(names) > MAX_FEATURES:
            raise ValueError(f"{len(names):,} features are over the limit of {MAX_FEATURES:,}")
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ValueError(f'the feature "{name}" is listed {count} times')
        return self
