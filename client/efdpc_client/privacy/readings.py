"""Says whether two jobs that read the same rows also read the same cells of them.

A marker of a missing cell (`missing_value`) takes the cells that hold it out of a sum. With markers
of their own choosing, analysts could therefore ask whether a column holds any value at all, and how
often. So two jobs may differ only by markers that allow no such search: words, and the usual codes
that `describe` counts anyway. A longer header (`header_rows`) can likewise take rows out.

The answer goes by the jobs alone. If it went by whether some cell holds the marker, a site's
declining would itself tell the analyst that one does.
"""

from collections.abc import Sequence

from efdpc_common.tasks.columns import Columns, markers_by_column
from efdpc_common.tasks.description.grid import USUAL_CODES

_USUAL_MARKERS = frozenset(map(str, USUAL_CODES))


def reads_cells_alike(one: Columns, other: Columns) -> bool:
    """Return whether the census can safely count what the two take for missing."""
    if one.header_rows != other.header_rows:
        return False
    if set(one.missing_value) == set(other.missing_value):
        return True
    if one.header_rows > 1:
        return False  # The markers of any column can decide which rows are labels.
    first, second = _markers_by_feature(one), _markers_by_feature(other)
    return all(first[name] == second[name] for name in first.keys() & second.keys())


def position_among(features: Sequence[str], others: Sequence[str]) -> list[int | None]:
    """Return where each feature lies among some others. As in a table, "Age" is also "age"."""
    # This is imported late, because it loads pyarrow, which a waiting client does without.
    from efdpc_client.tables.column_names import name_key

    exactly = {name: position for position, name in enumerate(others)}
    loosely = {name_key(name): position for position, name in enumerate(others)}
    return [exactly.get(name, loosely.get(name_key(name))) for name in features]


def is_searchable_marker(marker: str) -> bool:
    """Return whether `marker` is numeric and no usual code, and so could search for a value."""
    return marker not in _USUAL_MARKERS and any(char.isnumeric() for char in marker)


def _markers_by_feature(columns: Columns) -> dict[str, set[str]]:
    """Return the entries that may apply to each feature, and that would allow a search."""
    # This is imported late, because it loads pyarrow, which a waiting client does without.
    from efdpc_client.tables.column_names import name_key

    by_column = {
        name: list(filter(is_searchable_marker, markers))
        for name, markers in markers_by_column(columns.missing_value).items()
    }
    entries = {name_key(feature): set(by_column.get(None, ())) for feature in columns.features}
    for name, texts in by_column.items():
        if name is not None and name_key(name) in entries:
            entries[name_key(name)].update(f"{name}={text}" for text in texts)
    return entries
