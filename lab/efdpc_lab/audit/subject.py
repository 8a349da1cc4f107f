"""What is under audit: the rows, the site of each row, and the job whose settings are in question.

`load_subject` samples the user's files into memory, checks that there are enough rows, and fills
the missing cells. Every attack then starts from the `AuditInput` that it returns.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from efdpc.report.wording import counted
from efdpc_client.privacy.policy import Policy
from efdpc_client.tables import read_table
from efdpc_client.tables.spellings import standard_form
from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import DEFAULT_MIN_CLIENTS
from efdpc_common.storage.arrays import Bools, Floats, Ints
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.columns import Columns
from efdpc_lab.audit.site_policy import policy_for

#: The audit needs this many rows in all, and enough to fill `_LEAST_PEAKS` peaks of `min_rows`.
#: Some rows are held out, and with fewer the rest might make no peak to attack.
LEAST_ROWS = 40
_LEAST_PEAKS = 8
#: Each site gets a process of its own, so more sites need more memory and time.
MAX_SITES = 50
#: One row in this many is held out of a job, to stand for the people who did not take part.
#: The descriptions of the methods in `content` and `exposure` call that "a fifth".
HELD_OUT = 5
#: This selects the random numbers of `AuditInput.held_out`.
_HOLD_OUT_STREAM = 4
#: A control's flaw shows every time, so more repeats of a costly one would only take longer.
CONTROL_REPEATS = 2


@dataclass(frozen=True)
class AuditInput:
    """The rows and the job under audit."""

    #: The user's job, with features renamed x0, x1, ... and one feature for each one-hot category.
    job: ClusteringJob
    #: The sites' names, in the order of their numbers in `site`.
    names: tuple[str, ...]
    #: The rows of all sites, in the users' units or as the job prepares them. No cell is missing.
    rows: Floats
    #: The number of each row's site. Site 0 has the most rows.
    site: Ints
    #: The policy of every site.
    policy: Policy
    #: The number of each row's known class, if the user named a column of classes.
    truth: Ints | None = None
    #: Sentences for the report on how these rows differ from the user's files.
    notes: tuple[str, ...] = ()
    #: Where each of the user's features lies in `rows`, by name. A category has several columns.
    feature_columns: Mapping[str, range] = field(default_factory=dict)
    #: Whether the job scales each row to length 1, as it does for the cosine distance.
    are_directions: bool = False

    def but(self, **settings: object) -> AuditInput:
        """Return a copy whose job has some settings changed."""
        return replace(self, job=self.job.but(**settings))

    def with_column(self, cells: ArrayLike) -> AuditInput:
        """Return a copy with one more feature, which has these cells."""
        rows = np.column_stack([self.rows, cells])
        return replace(self, rows=rows).but(features=feature_names(rows.shape[1]))

    def with_only(self, features: Sequence[str]) -> AuditInput:
        """Return a copy that has only these of the user's features."""
        kept = [column for name in features for column in self.feature_columns[name]]
        rows = self.rows[:, kept]
        if self.are_directions:
            lengths = np.linalg.norm(rows, axis=1, keepdims=True)
            rows = rows / np.where(lengths > 0, lengths, 1)
        narrowed = replace(self, rows=rows, feature_columns={})
        return narrowed.but(features=tuple(self.job.features[column] for column in kept))

    def held_out(self, repeat: int) -> Bools:
        """Mark the rows that a repeat holds out, which are the same in every experiment."""
        return hold_out(self.site, self.random(_HOLD_OUT_STREAM, repeat))

    def random(self, *purpose: int) -> Generator:
        """Make a generator that depends only on the job's seed and on `purpose`.

        Each experiment passes a stream number of its own, and then the number of the repeat. So a
        change to one experiment leaves the figures of the others as they were.
        """
        return np.random.default_rng([self.job.seed, *purpose])

    def sites_in_turn(self, repeat: int, count: int) -> list[Floats]:
        """Return the rows of the site that a repeat attacks, and of others up to `count` in all.

        The largest site is attacked first, then the smallest, then the second largest, and so on.
        """
        sites = by_site(self.rows, self.site)
        step, from_the_smallest = divmod(repeat % len(sites), 2)
        attacked = len(sites) - 1 - step if from_the_smallest else step
        return [*sites[attacked:], *sites[:attacked]][:count]

    def describe_turns(self, repeats: int, count: int) -> str:
        """Say in a sentence which sites `sites_in_turn` gives over so many repeats."""
        sizes = {len(self.sites_in_turn(repeat, 1)[0]) for repeat in range(repeats)}
        rows = f"{min(sizes):,}" if len(sizes) == 1 else f"{min(sizes):,} to {max(sizes):,}"
        sites = min(count, len(self.names))
        return (
            f"Each repeat attacks one of the sites, with its {rows} audited rows, and "
            f"{sites} of the {len(self.names)} sites take part."
        )


def by_site(rows: Floats, site: Ints) -> list[Floats]:
    """Split the rows into one array for each site that has any, in the order of site numbers."""
    return [rows[site == number] for number in np.unique(site)]


def hold_out(site: Ints, random: Generator) -> Bools:
    """Mark one row in `HELD_OUT` at random, taking nearly the same fraction from every site."""
    shuffled_within_sites = np.lexsort((random.random(len(site)), site))
    held = np.zeros(len(site), bool)
    held[shuffled_within_sites[HELD_OUT - 1 :: HELD_OUT]] = True
    return held


def feature_names(count: int) -> tuple[str, ...]:
    return tuple(f"x{number}" for number in range(count))


def write_table(path: Path, rows: Floats, names: Sequence[str] = ()) -> Path:
    """Write a CSV file with enough digits that every number is read back exactly."""
    header = ",".join(names or feature_names(rows.shape[1]))
    np.savetxt(path, rows, fmt="%.17g", delimiter=",", header=header, comments="")
    return path


class _Sample(NamedTuple):
    """The rows that were drawn from one file."""

    rows: Floats
    #: Each row's known class, or "" if the user named no column of classes.
    classes: list[str]
    #: How many usable rows the whole file has.
    usable_rows: int
    #: How many other rows it has, which the job drops for a missing cell.
    dropped_rows: int


def load_subject(
    tables: Mapping[str, Path],
    job: ClusteringJob,
    *,
    truth: str | None,
    sample: int,
    policy: Policy | None = None,
) -> AuditInput:
    """Read up to `sample` random rows of each site's table.

    `tables` has the files by site name, and `truth` names the column of known classes, if any.
    Without a `policy`, the sites have the one that `efdpc init` writes.
    """
    if len(tables) > MAX_SITES:
        raise InputError(
            "too_many_sites", t"The audit takes at most {MAX_SITES} files. Give it some of them."
        )
    random = np.random.default_rng(job.seed)
    samples = {
        name: _sample_table(path, job, truth, sample, random) for name, path in tables.items()
    }
    for name, drawn in samples.items():
        _check_site_size(tables[name], drawn.usable_rows, job.min_rows)

    names = tuple(sorted(samples, key=lambda name: -len(samples[name].rows)))
    largest_first = [samples[name] for name in names]
    rows = np.concatenate([drawn.rows for drawn in largest_first])
    site = np.repeat(np.arange(len(names)), [len(drawn.rows) for drawn in largest_first])
    usable_rows = sum(drawn.usable_rows for drawn in largest_first)
    _check_total_size(len(rows), usable_rows, sample, job.min_rows)

    notes = []
    if usable_rows > len(rows):
        notes.append(
            f"{len(rows):,} of {usable_rows:,} rows were drawn at random (--sample-rows). With all "
            "rows, a peak hides more of them than here, and noise costs less quality. "
            "The most extreme may not have been drawn."
        )
    notes += _notes_on_gaps(rows, job.columns, sum(drawn.dropped_rows for drawn in largest_first))
    are_directions = bool(job.preparation and job.preparation.is_cosine)
    if job.preparation:
        # A site prepares each row by itself, so the job releases the same of prepared rows.
        rows = job.preparation.apply(rows)
        notes.append(f"{job.preparation.describe()} The attacks seek the rows as they are then.")
        scale = "none" if are_directions else job.scale
        job = job.but(transform={}, distance="euclidean", scale=scale)
    missing = np.isnan(rows)
    if missing.any():
        rows = _fill_with_means(rows, missing, job.columns)
    if len(names) == 1:
        site = random.permutation(len(rows)) % DEFAULT_MIN_CLIENTS
        names = tuple(f"{names[0]} {part + 1}" for part in range(DEFAULT_MIN_CLIENTS))
        notes.append("One file is no federation, so its rows were dealt to three sites at random.")

    class_numbers = None
    if truth:
        classes = [known for drawn in largest_first for known in drawn.classes]
        _, class_numbers = np.unique(classes, return_inverse=True)
    feature_columns = _feature_columns(job.columns)
    job = job.but(features=feature_names(rows.shape[1]), categories={}, ignore=(), id=None)
    job = job.but(missing_value=(), header_rows=1)  # The rows are plain numbers by now.
    policy, policy_notes = policy_for(job, len(names), policy)
    return AuditInput(
        job=job,
        names=names,
        rows=rows,
        site=site,
        policy=policy,
        truth=class_numbers,
        notes=(*notes, *policy_notes),
        feature_columns=feature_columns,
        are_directions=are_directions,
    )


def _feature_columns(columns: Columns) -> dict[str, range]:
    places = zip(columns.features, columns.starts, columns.widths, strict=True)
    return {name: range(start, start + width) for name, start, width in places}


def _notes_on_gaps(rows: Floats, columns: Columns, dropped_rows: int) -> list[str]:
    notes = []
    if dropped_rows:
        notes.append(f"The job drops {counted(dropped_rows, 'row')} with a missing cell.")
    # A category's missing cell is missing in each of its columns, and counts only once.
    if cells := int(np.isnan(rows[:, columns.starts]).sum()):
        notes.append(
            f"The audited rows have {counted(cells, 'missing cell')}. The audit filled each with "
            "its column's mean first."
        )
    return notes


def _sample_table(
    path: Path, job: ClusteringJob, truth: str | None, most: int, random: Generator
) -> _Sample:
    """Draw up to `most` usable rows uniformly, in one pass, and keep them in the file's order.

    Every row gets a random key, and after each batch only the rows with the lowest keys are kept.
    """
    columns = job.columns
    rows = np.zeros((0, len(columns.names)))
    classes = np.zeros(0, object)
    keys = np.zeros(0)
    usable_rows = dropped_rows = 0
    for batch in read_table(path, columns, id_column=truth, fit_for=job.preparation):
        dropped = np.isnan(batch.values).any(axis=1) & (columns.missing == "drop")
        usable = ~dropped
        usable_rows += int(usable.sum())
        dropped_rows += int(dropped.sum())
        batch_classes = batch.ids.to_pylist() if batch.ids is not None else [""] * len(batch.values)

        keys = np.concatenate([keys, random.random(usable.sum())])
        kept = np.sort(np.argsort(keys)[:most])
        keys = keys[kept]
        rows = np.concatenate([rows, batch.values[usable]])[kept]
        classes = np.concatenate([classes, np.array(batch_classes, object)[usable]])[kept]
    return _Sample(rows, [standard_form(value) for value in classes], usable_rows, dropped_rows)


def _check_site_size(path: Path, usable_rows: int, min_rows: int) -> None:
    if usable_rows < min_rows:
        raise InputError(
            "too_few_rows",
            t"{path} has {usable_rows} usable rows, fewer than min_rows = {min_rows}.\n"
            t"Add rows, leave this site out, or lower --min-rows.",
        )


def _check_total_size(drawn_rows: int, usable_rows: int, sample: int, min_rows: int) -> None:
    needed = max(LEAST_ROWS, _LEAST_PEAKS * min_rows)
    if drawn_rows < needed or sample < min_rows:
        remedy = "Raise --sample-rows" if usable_rows > drawn_rows else "Add rows"
        raise InputError(
            "too_few_rows_for_audit",
            t"At min_rows = {min_rows} the audit needs {needed:,} rows in all, because it holds "
            t"some out, and {min_rows} of each site. It has {drawn_rows:,}.\n"
            t"{remedy}, or lower --min-rows.",
        )


def _fill_with_means(rows: Floats, missing: Bools, columns: Columns) -> Floats:
    empty_columns = np.flatnonzero(missing.all(axis=0))
    if len(empty_columns):
        raise InputError(
            "empty_column",
            t'Column "{columns.names[empty_columns[0]]}" has no values. Leave it out.',
        )
    return np.where(missing, np.nanmean(rows, axis=0), rows)
