"""Turning a data frame with text, categoricals and gaps into a job's rows of numbers.

It does for the estimator what `efdpc_client.tables` does for a file. pandas is imported only once
a frame is at hand, since efdpc does not depend on it.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from efdpc_client.tables.spellings import standard_form
from efdpc_common.errors import InputError
from efdpc_common.storage.arrays import Floats
from efdpc_common.tasks.columns import Columns

#: What pandas calls the columns that can only be categories.
_TEXTS = ("string", "mixed", "mixed-integer", "interval")
#: What pandas calls the columns of objects that are points or spans of time.
_TIMES = ("date", "datetime", "datetime64", "period", "time", "timedelta", "timedelta64")


def is_frame(table: object) -> bool:
    """Say whether this is a pandas data frame."""
    return hasattr(table, "iloc") and hasattr(table, "columns")


def text_features(frame: Any, names: Sequence[str]) -> list[str]:
    """List the columns of text or categoricals, by the `names` that the job gives them."""
    from pandas import CategoricalDtype
    from pandas.api.types import infer_dtype

    found = []
    for position, name in enumerate(names):
        cells = frame.iloc[:, position]
        is_text = infer_dtype(cells, skipna=True) in _TEXTS
        if is_text or isinstance(cells.dtype, CategoricalDtype):
            found.append(name)
    return found


def categories_of(
    frame: Any, names: Sequence[str], wanted: Sequence[str]
) -> dict[str, tuple[str, ...]]:
    """Return the values of each `wanted` column, as sorted text. A categorical lists its own."""
    categories = {}
    for name in wanted:
        if name not in names:
            raise InputError(
                "one_hot_not_a_feature", t'one_hot lists "{name}", which is not a column of X.'
            )
        cells = frame.iloc[:, names.index(name)]
        _, values = _coded(cells, name)
        if hasattr(cells, "cat"):
            values = [cell_text(value) for value in cells.cat.categories]
        if not values:
            raise InputError("empty_column", t'The column "{name}" has no values. Leave it out.')
        categories[name] = tuple(sorted(values))
    return categories


def rows_of(frame: Any, columns: Columns) -> Floats:
    """Return one column for each of `columns.names`. A missing cell is NaN."""
    parts = []
    for position, name in enumerate(columns.features):
        cells = frame.iloc[:, position]
        if listed := columns.categories.get(name):
            parts.append(_one_hot(cells, name, listed))
        else:
            parts.append(_numbers(cells, name)[:, None])
    return _checked(np.hstack(parts), columns)


def _checked(rows: Floats, columns: Columns) -> Floats:
    """Refuse the cells that scikit-learn would refuse in an array."""
    if np.isinf(rows).any():
        name = columns.names[np.isinf(rows).any(axis=0).argmax()]
        raise InputError("infinite_cell", t'The column "{name}" contains infinity. Fix the cell.')
    if columns.missing == "stop" and np.isnan(rows).any():
        name = columns.names[np.isnan(rows).any(axis=0).argmax()]
        raise InputError(
            "missing_cell",
            t'The column "{name}" contains NaN. Fill the gaps, or pass missing="drop" or '
            t'missing="mean".',
        )
    return rows


def _numbers(cells: Any, name: str) -> Floats:
    from pandas.api.types import infer_dtype

    problem = InputError(
        "text_column",
        t'The column "{name}" does not hold numbers. Leave it out or, if it holds categories, '
        t"pass one_hot=[{name!r}].",
    )
    if hasattr(cells, "cat"):
        cells = cells.astype(object)
    # Times and complex numbers would be converted without a word.
    if cells.dtype.kind in "mM" or infer_dtype(cells, skipna=True) in _TIMES:
        raise InputError(
            "datetime_column",
            t'The column "{name}" does not hold numbers, but dates or durations. Leave it out, or '
            t"convert it to a number in a unit of your choice, such as days.",
        )
    if cells.dtype.kind == "c":
        raise problem
    try:
        return np.asarray(cells.to_numpy(np.float64, na_value=np.nan))
    except TypeError, ValueError:
        raise problem from None


def _one_hot(cells: Any, name: str, listed: tuple[str, ...]) -> Floats:
    codes, values = _coded(cells, name)
    # As in a file, True is the listed "1", and 1 is the listed "1.0".
    by_form = {standard_form(value): value for value in listed}
    values = [one if one in listed else by_form.get(standard_form(one), one) for one in values]
    if unlisted := [value for value in values if value not in listed]:
        raise InputError(
            "unlisted_category",
            t'The column "{name}" has the value {unlisted[0]!r}, which it did not have in fit.',
        )
    # A missing cell has the code -1, and so gets the last row.
    patterns = np.full((len(values) + 1, len(listed)), np.nan)
    patterns[:-1] = np.array(values, object)[:, None] == np.array(listed, object)
    return np.asarray(patterns[codes])


def _coded(cells: Any, name: str) -> tuple[Any, list[str]]:
    """Return each cell's code, which is -1 if it is missing, and the text of each code."""
    codes, distinct = cells.factorize()
    values = [cell_text(value) for value in distinct]
    if len(set(values)) < len(values):
        raise InputError(
            "mixed_type_categories",
            t'The column "{name}" has some values both as numbers and as text.',
        )
    return codes, values


def cell_text(value: object) -> str:
    """pandas turns whole numbers into floats where a column has a gap, so 1.0 must be 1."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return f"{value:.0f}" if is_whole else str(value)
