"""Choosing the columns for a local `describe` or `profile`.

Other commands refuse a column of text until they are told what to do with it. But these two are how
a user first looks at a table, so they take it as it is. Text that repeats is described as a
category. Other text, such as names and dates, is left out, and a note says so.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from efdpc_client.privacy.readings import position_among
from efdpc_client.tables import discover_columns, text_columns
from efdpc_client.tables.column_names import ColumnFinder, suggest
from efdpc_client.tables.formats import open_table
from efdpc_common.diagnostics import Remedy, Sensitive, Setting
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import list_columns


class DescribedColumns(NamedTuple):
    #: The job's settings about columns.
    settings: dict[str, Any]
    notes: list[str]
    #: The columns of text that were left out unasked.
    free_text: list[str]
    #: The values that were given to `--category`.
    listed_categories: Sequence[str]


def choose_columns(
    files: Sequence[Path],
    modelled: Columns | None = None,
    *,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    one_hot: Sequence[str] = (),
    missing_value: Sequence[str] = (),
    header_rows: int = 1,
    category: Sequence[str] = (),
) -> DescribedColumns:
    """Choose every column that is not set aside. Those `modelled` are read as the model does."""
    model_features = modelled.features if modelled else ()
    if modelled:
        header_rows = max(header_rows, modelled.header_rows)
        # The job adds the model's markers for single columns, which a file may lack, by itself.
        missing_value = [*missing_value, *(one for one in modelled.missing_value if "=" not in one)]
    reading: dict[str, Any] = {
        "id_column": id_column,
        "missing": "mean",
        "missing_value": missing_value,
        "header_rows": header_rows,
    }
    if modelled:
        _check_model_fits(files, modelled.features, header_rows)
    unsorted = discover_columns(files, ignore=ignore, **reading)
    is_category = text_columns(files, unsorted)
    settled = position_among(list(is_category), [*one_hot, *model_features])
    unsettled = [name for name, at in zip(is_category, settled, strict=True) if at is None]
    categories = [name for name in unsettled if is_category[name]]
    free_text = [name for name in unsettled if not is_category[name]]
    columns = discover_columns(
        files,
        ignore=[*ignore, *free_text],
        categorical=[*one_hot, *categories],
        listed=category,
        **reading,
    )

    in_model = position_among(columns.features, model_features)
    spelled = {
        name: name if position is None else model_features[position]
        for name, position in zip(columns.features, in_model, strict=True)
    }
    settings = {
        "features": tuple(spelled.values()),
        "categories": {
            name: values
            for name, values in columns.categories.items()
            if spelled[name] not in model_features
        },
        "ignore": (*ignore, *free_text),
        "id": id_column,
        "missing_value": tuple(_respelled(entry, spelled) for entry in columns.missing_value),
        "header_rows": header_rows,
    }
    return DescribedColumns(settings, _notes(free_text), free_text, category)


def _check_model_fits(files: Sequence[Path], features: Sequence[str], header_rows: int) -> None:
    for file in files:
        finder = ColumnFinder(open_table(file, features, header_rows=header_rows))
        if absent := [name for name in features if not finder.matches(name)]:
            hint = Sensitive(f"\n{suggest(absent[0], finder.table.header)}")
            message = t'{file} has no column "{absent[0]}", which the model needs.{hint}'
            raise InputError("missing_model_column", message)


@contextmanager
def keeping_columns_of(modelled: Columns) -> Iterator[None]:
    """Take from any mistake in the block the advice to leave out, or reread, a model's column."""
    try:
        yield
    except InputError as error:
        remedies = []
        for remedy in error.diagnostic.remedies:
            name, values = remedy.setting
            if name not in ("ignore", "one_hot"):
                remedies.append(remedy)
                continue
            indices = position_among(values, modelled.features)
            if free := [one for one, index in zip(values, indices, strict=True) if index is None]:
                remedies.append(Remedy(remedy.action, Setting(name, free)))
        raise error.replace_diagnostic(remedies=remedies) from None


def _respelled(marker: str, spelled: dict[str, str]) -> str:
    column, equals_sign, text = marker.rpartition("=")
    return f"{spelled.get(column, column)}{equals_sign}{text}"


def _notes(free_text: Sequence[str]) -> list[str]:
    if not free_text:
        return []
    listed = list_columns(range(len(free_text)), free_text)
    return [
        f"Left out, as text with too many values for a category: {listed}. "
        "To count a column's values all the same, give --one-hot."
    ]
