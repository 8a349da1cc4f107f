"""Comparing the rows of a proposed answer with those of earlier releases, for the gate to judge.

The gate is a pure function, so whatever must be read from the site's files is worked out here
first. There are two steps.

1. Each earlier release's rows are sought in the files, by its marks. A mark is the count and the
   digest of a file's leading rows (`rows/marks.py`).
2. If the gate will need it, the values are counted by the groups that hold them (`census.py`).

In most rounds the footprints alone settle both, and no file is read.
"""

from collections import defaultdict
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from efdpc_client.privacy.census import Census, take_census
from efdpc_client.privacy.footprint import Footprint, Release
from efdpc_client.privacy.readings import reads_cells_alike
from efdpc_client.rows.executor import Progress, Task
from efdpc_client.rows.kept_rows import KeptRows
from efdpc_client.rows.marks import is_unchanged, marks_it_begins_with
from efdpc_client.rows.row_sets import RowSet
from efdpc_client.rows.site_files import SiteFiles
from efdpc_client.tables.errors import NoSuchColumn
from efdpc_common.errors import InputError
from efdpc_common.tasks.queries import Exposure


@dataclass(frozen=True)
class Comparison:
    """How earlier releases relate to a proposed answer. Each set holds releases' numbers."""

    #: The rows of the proposed answer.
    rows: RowSet | None = None
    #: The releases that were compared.
    compared: frozenset[int] = frozenset()
    #: Those that share a row with the proposed answer, or may.
    overlapping: frozenset[int] = frozenset()
    #: Of those, the ones that cover exactly the proposed rows.
    same: frozenset[int] = frozenset()
    #: Those that reach exactly as far into each file, whichever rows they leave out.
    as_long: frozenset[int] = frozenset()
    #: And the ones whose rows were rewritten, copied or deleted, or are now read with other
    #: markers (`readings.py`), so that they cannot be counted.
    changed: frozenset[int] = frozenset()
    census: Census | None = None
    #: For each of the census's earlier row sets, the releases that have it.
    counted: tuple[frozenset[int], ...] = ()
    #: The releases that were ruled out beforehand (`find_unrelated`), and are in no other set.
    unrelated: frozenset[int] = frozenset()

    def related(self, proposed: Footprint, history: Sequence[Release]) -> Sequence[Release]:
        """Return the part of a history that the gate must see, to judge these very rows."""
        if not self.unrelated or self.rows != proposed.rows:
            return history
        return [release for release in history if release.number not in self.unrelated]


def compare_without_files(proposed: Footprint, earlier: Sequence[Release]) -> Comparison | None:
    """Return the comparison, with no census, if every earlier release has the very same rows."""
    # What a site's own trainer read is unknown, so its footprint has no rows. It is taken to be the
    # same data each time, and other data than the tables.
    same_source = [
        one for one in earlier if (one.footprint.rows is None) == (proposed.rows is None)
    ]
    if proposed.rows is None:
        same = [one for one in same_source if one.footprint.row_count == proposed.row_count]
    elif all(_are_alike(one.footprint.rows, proposed.rows) for one in same_source):
        same = same_source
    else:
        return None
    return Comparison(
        rows=proposed.rows,
        compared=_numbers(earlier),
        overlapping=_numbers(same_source),
        same=_numbers(same),
        as_long=_numbers(same),
        changed=_numbers(same_source) - _numbers(same),
    )


def _are_alike(one: RowSet | None, other: RowSet) -> bool:
    """Return whether the two have the same rows, however they group them."""
    return one is not None and one.but(grouping=None) == other.but(grouping=None)


def compare(
    proposed: Footprint,
    earlier: Sequence[Release],
    files: SiteFiles,
    own_files: Set[str],
    most_places: int,
) -> Comparison:
    """Compare by looking at the files. The census lists `most_places` values of each part.

    A file that has a marked one's name but not its rows is taken for an edited copy, unless it is
    among `own_files`. Those are the files from which the proposing job has released peaks before.
    That job has followed them since, and knows that a log was rotated and its name used anew.
    """
    rows = proposed.rows
    assert rows
    if gone := set(rows.marks).difference(files.paths):
        raise InputError("table_removed", t"{min(gone)} has gone while it was in use. Put it back.")
    groups = _group_by_rows(earlier)
    for group in groups:
        _locate(group, rows, files, own_files)
    overlapping = [group for group in groups if group.overlaps]
    changed = [group for group in overlapping if not group.intact]
    comparison = Comparison(
        rows=rows,
        compared=_numbers(earlier),
        overlapping=_releases_of(overlapping),
        as_long=_releases_of([group for group in overlapping if group.is_as_long]),
        changed=_releases_of(changed),
    )

    # Counts of rows cut no cells, and no rule asks whether their rows are the same.
    only_counts = _numbers([one for one in earlier if one.footprint.exposure is Exposure.COUNTS])
    counted = [group for group in overlapping if group.intact and group.releases - only_counts]
    has_cells = proposed.exposure is Exposure.TOTALS or (counted and proposed.is_exact_sum)
    if not (has_cells or (counted and proposed.exposure is Exposure.TRAINING)):
        return comparison
    row_sets = [group.rows.renamed(group.found) for group in counted]
    census = take_census(rows, row_sets, files, most_places)
    same = [group for number, group in enumerate(counted) if number not in census.different]
    return replace(
        comparison,
        same=_releases_of(same),
        census=census,
        counted=tuple(frozenset(group.releases) for group in counted),
    )


def _numbers(releases: Sequence[Release]) -> frozenset[int]:
    return frozenset(release.number for release in releases)


@dataclass(eq=False)
class _Group:
    """Earlier releases that cover the same rows, and where those rows lie now."""

    rows: RowSet
    releases: set[int] = field(default_factory=set)
    #: By the name of a proposed file, the name of the longest mark that it begins with.
    found: dict[str, str] = field(default_factory=dict)
    overlaps: bool = False
    #: Whether each of the rows was found, once, among the proposed ones, and reads as it did.
    intact: bool = False
    is_as_long: bool = False


def _releases_of(groups: Sequence[_Group]) -> frozenset[int]:
    return frozenset[int]().union(*(group.releases for group in groups))


def find_unrelated(proposed: Footprint, earlier: Sequence[Release], files: SiteFiles) -> set[int]:
    """Return the numbers of the other jobs' releases that certainly share no row with a proposal.

    They have neither the name nor the leading rows of any of its files. After some years that is
    true of nearly all. One pass for each way of reading the files rules them out together, where
    `compare` would take a pass for each.
    """
    assert proposed.rows
    names = proposed.rows.marks.keys()
    if not names <= files.paths.keys():
        return set()  # A file has gone, which `compare` reports.
    strangers: defaultdict[bytes, dict[int, RowSet]] = defaultdict(dict)
    for release in earlier:
        footprint = release.footprint
        rows = footprint.rows
        if rows and footprint.job_id != proposed.job_id and names.isdisjoint(rows.marks):
            strangers[footprint.packed_columns][release.number] = rows

    paths = [files.paths[name] for name in names]
    unrelated: set[int] = set()
    for by_number in strangers.values():
        marks = {mark.digest: mark for rows in by_number.values() for mark in rows.marks.values()}
        together = next(iter(by_number.values())).but(marks=marks)
        tasks = [Task([one], partial(_search, files.kept, together, one)) for one in paths]
        matches = list(files.check(tasks))
        if None in matches:
            continue
        found = {digest for matched in matches for digest in matched or ()}
        unrelated.update(
            number
            for number, rows in by_number.items()
            if not found or found.isdisjoint(mark.digest for mark in rows.marks.values())
        )
    return unrelated


def _group_by_rows(releases: Sequence[Release]) -> list[_Group]:
    groups: dict[bytes, _Group] = {}
    for release in releases:
        if rows := release.footprint.rows:
            groups.setdefault(rows.pack(), _Group(rows)).releases.add(release.number)
    return list(groups.values())


def _locate(group: _Group, proposed: RowSet, files: SiteFiles, own_files: Set[str]) -> None:
    """Fill in where a group's rows lie among the proposed files."""
    marks = group.rows.marks
    paths = [files.paths[name] for name in proposed.marks]
    matches: dict[str, list[str] | None] = {
        path.name: [path.name] for path in paths if is_unchanged(path, marks)
    }
    others = [path for path in paths if path.name not in matches]
    tasks = [Task([path], partial(_search, files.kept, group.rows, path)) for path in others]
    matches |= dict(zip((path.name for path in others), files.check(tasks), strict=True))

    times_found = dict.fromkeys(marks, 0)
    for current_name, marked_names in matches.items():
        for marked_name in marked_names or ():
            times_found[marked_name] += 1
            group.found[current_name] = marked_name  # The shortest come first.
    lengths = {name: marks[marked_name].rows for name, marked_name in group.found.items()}

    suspects = set(proposed.marks).difference(own_files)
    rewritten = any(times == 0 and name in suspects for name, times in times_found.items())
    unreadable = None in matches.values()
    shares_rows = any(rows > proposed.first_row(name) for name, rows in lengths.items())
    group.overlaps = rewritten or unreadable or shares_rows
    within = all(rows <= proposed.marks[name].rows for name, rows in lengths.items())
    alike = reads_cells_alike(group.rows.filter.columns, proposed.filter.columns)
    group.intact = alike and within and not unreadable and set(times_found.values()) == {1}
    group.is_as_long = lengths == {name: mark.rows for name, mark in proposed.marks.items()}


def _search(kept: KeptRows, rows: RowSet, path: Path, progress: Progress) -> list[str] | None:
    """Return the names of the marks that a file begins with, or None if there is no telling."""
    try:
        return marks_it_begins_with(kept, rows.filter.columns, rows.marks, path, progress)
    except NoSuchColumn:
        return []
    except InputError:  # There is a bad cell, and the marked rows may lie before it.
        return None
