"""Refusing a column that has no values, before a local clustering or training starts.

The job would fail anyway, but only for want of complete rows, which does not name the cause.
"""

from collections.abc import Sequence
from pathlib import Path

from efdpc_client.tables import empty_features
from efdpc_common.diagnostics import Remedy, Setting
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import list_columns


def check_no_empty_columns(files: Sequence[Path], columns: Columns, target: str = "") -> None:
    """A feature may be empty in some files if the others' mean is to fill it. A target may not."""
    if target and target not in columns.features:
        columns = columns.but(features=(*columns.features, target))
    empty = {file: empty_features(file, columns) for file in files}
    for file, names in empty.items():
        if target in names:
            fix = "Choose another target, or leave this site out."
            raise InputError(
                "empty_target", t'{file} has no values in the target "{target}".\n{fix}'
            )

    if everywhere := [name for name in empty[files[0]] if all(name in e for e in empty.values())]:
        problem = t"No site has any value in {_listed(everywhere)}."
        raise InputError("empty_column", problem, remedies=[_leaving_out(everywhere)])
    for file, names in empty.items():
        if names and columns.missing != "mean":
            remedies = [
                _leaving_out(names),
                Remedy("Or use the other sites' mean", Setting("missing", ["mean"])),
            ]
            problem = t"{file} has no values in {_listed(names)}, and so no complete row."
            raise InputError("empty_column_at_site", problem, remedies=remedies)


def _listed(names: Sequence[str]) -> str:
    return list_columns(range(len(names)), names)


def _leaving_out(names: Sequence[str]) -> Remedy:
    return Remedy("Leave out what is empty", Setting("ignore", names))
