"""Notes: what a person should know of a table that was read without error.

This module can be imported without loading pyarrow.
"""

from pathlib import Path

from efdpc_common.diagnostics import Diagnostic

#: The notes on each of some files. A note names no file, and never changes how a table is read.
FileNotes = dict[Path, list[Diagnostic]]


def empty_rows_notes(rows: int, result: str = "label") -> list[Diagnostic]:
    """Tell of the rows that got no `result` because all their features are missing, if any did."""
    if not rows:
        return []
    subject = "1 row has" if rows == 1 else f"{rows:,} rows have"
    return [Diagnostic("empty_rows", t"{subject} no value in any feature, and so got no {result}.")]
