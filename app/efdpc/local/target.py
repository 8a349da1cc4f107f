"""Choosing what `efdpc fedavg --target COLUMN` trains: the model, its features and its classes.

The user holds every file, so the target's values can be listed before the job starts. Words, or a
few whole numbers, are taken for classes and get softmax regression. Anything else is taken for a
quantity and gets linear regression. `--model` overrides that choice.
"""

import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from efdpc_client.tables import discover_columns, discover_values, doubts_about_values
from efdpc_client.tables.cells import any_number
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.limits import MAX_CLASSES
from efdpc_common.tasks.columns import Columns, Missing

#: A target of whole numbers with more values than this is taken for a quantity. With a higher
#: limit, counts and ages would pass for classes; with a lower one, numbered classes would not.
MOST_NUMBERED_CLASSES = 20


def target_settings(
    files: Sequence[Path],
    target: str,
    model: str,
    *,
    ignore: Sequence[str],
    id_column: str | None,
    one_hot: Sequence[str],
    missing: Missing,
    missing_value: Sequence[str] = (),
    header_rows: int = 1,
    listed: Sequence[str] = (),
) -> tuple[dict[str, Any], list[str]]:
    """Return the settings of a training job that describe its model, target and features.

    `model` is "softmax", "linear", or "auto" to let the target's values decide. Any notes on the
    target's classes come with the settings.
    """
    discover = partial(
        discover_columns,
        files,
        ignore=ignore,
        id_column=id_column,
        missing=missing,
        missing_value=missing_value,
        header_rows=header_rows,
    )
    columns = discover(apart={"target": target}, categorical=one_hot, listed=listed)
    with_target = discover()
    if len(columns.features) == len(with_target.features):
        raise InputError(
            "target_excluded",
            t"{Setting('target', [target])}: that column is also given to "
            t"{Setting('ignore')} or {Setting('id')}.",
        )
    # The user may have typed the name in another case. The job takes the first file's spelling.
    (spelling,) = set(with_target.features) - set(columns.features)

    settings = dict(columns) | {"target": spelling, "missing_value": with_target.missing_value}
    chosen, notes = model_for_target(files, spelling, model, with_target, listed)
    return settings | chosen, notes


def model_for_target(
    files: Sequence[Path], target: str, model: str, columns: Columns, listed: Sequence[str] = ()
) -> tuple[dict[str, Any], list[str]]:
    """Return the settings `model` and `classes`, and any notes. The `columns` have the target."""
    if model == "linear":
        return {"model": "linear"}, []

    spellings = discover_values(files, target, columns, listed).classes()
    classes = tuple(names[0] for names in spellings) if len(spellings) <= MAX_CLASSES else ()
    if model == "auto" and not looks_like_classes(classes):
        return {"model": "linear"}, []
    if len(classes) < 2:
        found = "one value only" if classes else "no values, or too many for classes"
        raise InputError(
            "invalid_class_count",
            t'The target "{target}" has {found}. '
            t"Choose another, or {Setting('model', ['linear'])}.",
        )

    notes = list(map(str, doubts_about_values(target, classes)))
    for first, second, *_ in [names for names in spellings if len(names) > 1][:1]:
        notes.append(
            f'"{first}" and "{second}" in "{target}" are the same number, and were taken for one '
            "class. If they differ, rename one."
        )
    return {"model": "softmax", "classes": classes}, notes


def looks_like_classes(values: Sequence[str]) -> bool:
    """Tell whether a target's values are words or a few whole numbers, rather than a quantity.

    Only the numbers among them decide. A word among many numbers, such as "<5", is then reported
    as a bad cell, instead of turning every number into a class.
    """
    if not values:
        return False
    read = (any_number(value) for value in values)
    numbers = [number for number in read if number is not None and math.isfinite(number)]
    all_whole = all(number == int(number) for number in numbers)
    return all_whole and len(numbers) <= MOST_NUMBERED_CLASSES
