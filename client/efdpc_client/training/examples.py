"""A site's rows as examples to train on: the features, and then the target in the last column."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from efdpc_client.rows.row_sets import RowFilter
from efdpc_client.tables.cells import number
from efdpc_client.tables.markers import Markers, is_well_known, marking
from efdpc_client.tables.spellings import standard_form
from efdpc_common.diagnostics import Sensitive
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.columns import Columns, markers_by_column
from efdpc_common.tasks.queries import Target


def class_values(classes: Sequence[str]) -> list[float] | None:
    """Return the classes as numbers if all of them are. Then 1 and 1.0 are the same class.

    Codes such as "1.1" and "1.10" are not numbers, since as numbers they could not be told apart.
    """
    values = [number(name) for name in classes]
    numbers = [value for value in values if value is not None and np.isfinite(value)]
    if len(numbers) < len(values):
        return None
    return numbers if len(set(numbers)) == len(set(map(standard_form, classes))) else None


def filter_for(columns: Columns, target: Target | None) -> RowFilter:
    """Return the filter that reads the features and, if there is one, the target after them."""
    if target is None:
        return RowFilter(columns=columns)
    categories = dict(columns.categories)
    values = class_values(target.classes)
    # A class that the job lists is never missing, which only the reading of categories ensures.
    if values is None or _markers_of(target, columns).among(np.array(values)).any():
        categories[target.name] = target.classes
    with_target = columns.but(features=(*columns.features, target.name), categories=categories)
    return RowFilter(columns=with_target, has_target=True)


def _markers_of(target: Target, columns: Columns) -> Markers:
    by_column = markers_by_column(columns.missing_value)
    return Markers([*by_column.get(None, []), *by_column.get(target.name, [])])


def as_examples(chunks: Iterable[Floats], columns: Columns, target: Target) -> Iterator[Floats]:
    """Turn what `filter_for` read into examples, whose target is a value or a class's number."""
    d = len(columns.names)
    for chunk in chunks:
        target_cells = chunk[:, d:]
        targets = _class_numbers(target_cells, target) if target.classes else target_cells[:, 0]
        yield np.column_stack([chunk[:, :d], targets])


def _class_numbers(cells: Floats, target: Target) -> Floats:
    """The cells are one column of numbers or, for classes that are text, one column for each."""
    if cells.shape[1] > 1:
        return np.asarray(cells.argmax(axis=1), dtype=float)
    matches = cells == np.array(class_values(target.classes))
    unlisted = cells[~matches.any(axis=1), 0]
    if len(unlisted):
        fix = "is not among the job's classes.\nCorrect it, or list it in `classes`."
        cell = f"{unlisted[0]:.15g}"
        remedies = [marking([f"{target.name}={cell}"])] if is_well_known(cell) else []
        message = t'Column "{target.name}": {Sensitive(cell, "a value")} {fix}'
        raise InputError("unlisted_class", message, remedies=remedies)
    return np.asarray(matches.argmax(axis=1), dtype=float)
