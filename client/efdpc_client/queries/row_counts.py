"""Staying out of a round for having too few rows, or too many, and telling the operator why."""

from pathlib import Path

from efdpc_client.site import Abstention
from efdpc_common.diagnostics import Remedy, Setting
from efdpc_common.errors import InputError
from efdpc_common.reasons import Reason
from efdpc_common.tasks.columns import Columns


def check_row_count(
    rows: int, data: Path, columns: Columns, *, min_rows: int, max_rows: int | None, growing: bool
) -> None:
    """Abstain unless the count is within the job's bounds."""
    if max_rows is not None and rows > max_rows:
        problem = f"it has more rows than the job's max_rows = {max_rows:,}"
        raise Abstention(Reason.TOO_MANY_ROWS, problem)
    if rows >= min_rows:
        return
    if growing:  # This is no mistake: the rows wait for a later round.
        raise Abstention(Reason.TOO_FEW_ROWS, f"it has fewer than min_rows = {min_rows} new rows")
    usable = "complete rows" if columns.missing == "drop" else "rows"
    cause = InputError(
        "too_few_rows",
        t"{data} has {rows} {usable}, fewer than min_rows = {min_rows}.\n"
        t"Add rows, or leave this site out.",
        remedies=[Remedy("Or ask for fewer", Setting("min_rows", [str(rows)]))] if rows else [],
    )
    raise Abstention(Reason.TOO_FEW_ROWS, f"it has fewer than min_rows = {min_rows} rows", cause)


def check_has_rows(rows: int, data: Path) -> None:
    """Abstain if there is no row to describe."""
    if not rows:
        cause = InputError(
            "no_rows", t"{data} has no rows. Export it again, or leave this site out."
        )
        raise Abstention(Reason.TOO_FEW_ROWS, "its count of rows is zero", cause)


def check_has_examples(rows: int, data: Path) -> None:
    """Abstain if there is no row to train on."""
    if not rows:
        cause = InputError(
            "no_rows_to_train", t"{data} has no row to train on. Leave this site out."
        )
        raise Abstention(Reason.TOO_FEW_ROWS, "its count of rows is zero", cause)
