"""Warnings that a local command can give by looking at the user's files before the job starts.

They cover files that are copies of each other, too few sites for any to be hidden among the others,
id columns that are about to be used as features, and categories that may not be what they seem.
"""

import hashlib
import shlex
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path

from efdpc_client.tables import doubts_about_values, id_like_features
from efdpc_common.protocol.rounds import DEFAULT_MIN_CLIENTS
from efdpc_common.tasks.columns import Columns

#: At most so many id columns get a note, so that a wide table cannot bury the other notes.
_MOST_ID_NOTES = 5
#: How many bytes of two files are compared before both are read in full. This changes only how
#: much is read, never the answer.
_BEGINNING_BYTES = 2**16


def table_notes(
    tables: Mapping[str, Path], columns: Columns | None, *, as_features: bool = True
) -> tuple[str, ...]:
    """Return the warnings for `tables`, which has each site's file by the site's name.

    `columns` are those that the job reads, or None if the files are not tables. Unless they are
    used `as_features`, they are only described.
    """
    notes = []
    distinct_sites = len(tables)
    for names in _identical_files(tables):
        notes.append(
            f"{' and '.join(names)} are identical files, so their rows count {len(names)} times, "
            "and they hide each other no better than one site."
        )
        distinct_sites -= len(names) - 1
    if distinct_sites < DEFAULT_MIN_CLIENTS:
        notes.append(_few_sites_note(distinct_sites))
    if columns:
        first_table = next(iter(tables.values()))
        notes += _id_notes(first_table, columns, as_features)
        for name, values in columns.categories.items():
            notes += map(str, doubts_about_values(name, values))
    return tuple(notes)


def _few_sites_note(sites: int) -> str:
    if sites == 1:
        return "With one site there is no crowd to hide in: what the server gets is that site's."
    return "With two sites, each can tell the other's part by leaving out its own."


def _id_notes(table: Path, columns: Columns, as_features: bool) -> list[str]:
    notes = []
    for name in id_like_features(table, columns)[:_MOST_ID_NOTES]:
        use, flags = "described like any column", f"--id {shlex.quote(name)}"
        if as_features:
            use, flags = "used as a feature", f"{flags} or --ignore {shlex.quote(name)}"
        notes.append(f'"{name}" looks like an id, but was {use}. If it is one, give {flags}.')
    return notes


def _identical_files(tables: Mapping[str, Path]) -> list[list[str]]:
    """Find the groups of two or more sites whose files have the same contents.

    The tests go from cheap to costly, and each sees only the files that the last could not tell
    apart. So a file is read in full only if another has the same size and the same beginning.
    """
    # A site's own trainer may be given a folder, or an empty file that it never reads.
    with_contents = [site for site, path in tables.items() if path.is_file() and _size(path) > 0]
    groups = [with_contents]
    tests: tuple[Callable[[Path], Hashable], ...] = (_size, _hash_of_beginning, _hash_of_all)
    for test in tests:
        still_alike = []
        for group in groups:
            by_outcome: dict[Hashable, list[str]] = {}
            for site in group:
                by_outcome.setdefault(test(tables[site]), []).append(site)
            still_alike += [sites for sites in by_outcome.values() if len(sites) > 1]
        groups = still_alike
    return groups


def _size(path: Path) -> int:
    return path.stat().st_size


def _hash_of_beginning(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.sha256(file.read(_BEGINNING_BYTES)).digest()


def _hash_of_all(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
