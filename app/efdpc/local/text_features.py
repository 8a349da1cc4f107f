"""Refusing a column of text that a local noisy job would take for numbers.

An exact job stops at its first cell. A noisy one may stop at none, so it would take every cell for
missing, and cluster or train on nothing but noise in that column.
"""

from collections.abc import Sequence
from pathlib import Path

from efdpc_client.tables import text_columns
from efdpc_common.diagnostics import Remedy, Setting
from efdpc_common.errors import InputError
from efdpc_common.tasks.columns import Columns


def check_no_text_features(files: Sequence[Path], columns: Columns) -> None:
    for name, is_category in text_columns(files, columns).items():
        if name in columns.categories:
            continue
        remedies = [Remedy("Leave the column out", Setting("ignore", [name]))]
        if is_category:
            remedies.append(Remedy("Or use it as a category", Setting("one_hot", [name])))
        raise InputError(
            "text_column", t'Column "{name}" holds text, not numbers.', remedies=remedies
        )
