"""Finds what is unusual about a study: settings with which an analyst could read single rows.

An automatic client tells the analyst what it found. So every check here depends only on the study,
the policy, the site's earlier releases and the names of its files, and never on a cell.
"""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from efdpc_client.privacy.footprint import Release, digest_clients
from efdpc_client.privacy.policy import Policy
from efdpc_client.privacy.readings import is_searchable_marker
from efdpc_client.rows.site_files import list_tables
from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import DEFAULT_MIN_CLIENTS, PlainForm
from efdpc_common.study.definition import StudyStep
from efdpc_common.tasks.columns import Columns, markers_by_column
from efdpc_common.tasks.description.job import ProfileJob
from efdpc_common.tasks.jobs import Job, TableJob
from efdpc_common.tasks.queries import Exposure
from efdpc_common.tasks.training.job import FedAvgJob
lazy from efdpc_client.tables.column_names import name_key
lazy from efdpc_client.tables.kinds import is_named_like_an_id

#: A target or a category with more levels than this may have one for each person.
MAX_USUAL_LEVELS = 50
#: An update from fewer rows than this can be solved for those rows.
MIN_USUAL_UPDATE_ROWS = 32
#: From this many releases of a column with different peaks or groups, averaging becomes useful.
MAX_USUAL_RELEASES = 3
#: Whole column names, in the form of `name_key`, that usually hold one value for each person.
_PERSON_COLUMN = re.compile(
    r"(patient|subject|participant|person|customer|account|record)(no|nr|num|number|id)?"
    r"|pid|ssn|uuid|email"
)
#: A message quotes at most this many characters of a text that the analyst chose.
_MAX_QUOTED_LENGTH = 40


class RiskKind(StrEnum):
    OUTSIDE_MODEL = "outside_model"
    ID_COLUMN = "id_column"
    CONSTANT_FILL = "constant_fill"
    LOW_LIMIT = "low_limit"
    SEARCH_MARKER = "search_marker"
    SMALL_UPDATE = "small_update"
    OWN_TOTALS = "own_totals"
    REPEATED_RELEASE = "repeated_release"


class Risk(NamedTuple):
    kind: RiskKind
    step_name: str
    #: It continues the words 'Step "NAME"', in terms that need no programming knowledge.
    description: str
    #: Whether a setting of the policy expressly allows it. An automatic client then approves.
    is_allowed: bool = False


def find_risks(
    steps: Sequence[tuple[StudyStep, tuple[str, ...]]],
    known_models: Container[str],
    policy: Policy,
    id_column: str | None,
    releases: Sequence[Release] = (),
    queued_steps: Sequence[tuple[StudyStep, tuple[str, ...]]] = (),
) -> list[Risk]:
    """Return what is unusual about the exact steps of a study, in the steps' order.

    `steps` has each step with its clients. `known_models` has the names of the steps whose attached
    models came from the federation. `id_column` is the client's own `--id`, and `releases` is the
    site's history. `queued_steps` are approved steps of other studies that have yet to run.
    """
    steps = [(step, clients) for step, clients in steps if not step.job.is_noisy]
    id_columns = {id_column, *(getattr(step.job, "id", None) for step, _ in steps)}
    history = _ColumnHistory(releases)
    for step, clients in queued_steps:
        if not step.job.is_noisy:
            history.add_step(step, clients, policy)
    risks = []
    for step, clients in steps:
        if step.attached_model_size and step.name not in known_models:
            description = (
                "uses a model that did not come from this federation. A model can be built to "
                "single out one person"
            )
            risks.append(Risk(RiskKind.OUTSIDE_MODEL, step.name, description))
        risks += _find_id_columns(step, {name for name in id_columns if name})
        risks += _find_unusual_settings(step.job)
        risks += _find_own_totals(step.job, len(clients), policy)
        risks += history.add_step(step, clients, policy)
    return risks


def filter_current_releases(
    releases: Sequence[Release], data: Path, policy: Policy
) -> list[Release]:
    """Return the releases of the tables in `data`, except those that `policy` disregards."""
    try:
        table_names = set(list_tables(data))
    except InputError, OSError:
        return list(releases)
    disregarded = policy.disregarded([release.footprint.job_id for release in releases])
    return [
        release
        for release in releases
        if (rows := release.footprint.rows) and not table_names.isdisjoint(rows.marks)
        if release.footprint.job_id not in disregarded
    ]


def list_column_sets(job: Job) -> list[Columns]:
    """Return every set of columns that `job` reads. A target is the last column of its set."""
    column_sets = []
    for query in job.queries:
        if columns := getattr(query, "columns", None):
            target = getattr(query, "target", None)
            column_sets.append(target.after(columns) if target else columns)
    if card := getattr(job, "model_card", None):
        column_sets.append(card.columns)
    return column_sets


def list_columns(job: Job) -> list[str]:
    """Return the name of each column that `job` reads, once."""
    return list(dict.fromkeys(name for one in list_column_sets(job) for name in one.features))


def count_levels(job: Job) -> dict[str, int]:
    """Return the number of levels of each category and target. A numeric target has 0."""
    targets = (getattr(query, "target", None) for query in job.queries)
    return {target.name: 0 for target in targets if target} | {
        name: len(levels)
        for columns in list_column_sets(job)
        for name, levels in columns.categories.items()
    }


def quote_text(text: str) -> str:
    """Quote and truncate a text that the analyst chose, so that it cannot pass for a sentence."""
    ellipsis = "…" if len(text) > _MAX_QUOTED_LENGTH else ""
    return '"' + text[:_MAX_QUOTED_LENGTH].replace('"', "'") + ellipsis + '"'


def make_id_risk(step: StudyStep, column: str, evidence: str) -> Risk:
    description = (
        f"predicts or counts by {quote_text(column)}, which looks like an id: {evidence}. "
        "The result can list single people"
    )
    return Risk(RiskKind.ID_COLUMN, step.name, description)


def _find_id_columns(step: StudyStep, id_columns: set[str]) -> Iterator[Risk]:
    for name, level_count in count_levels(step.job).items():
        key = name_key(name)
        is_flag = level_count in (1, 2)  # such as "has_id"
        if level_count > MAX_USUAL_LEVELS:
            yield make_id_risk(step, name, f"it has {level_count:,} values")
        elif key in map(name_key, id_columns):
            yield make_id_risk(step, name, "it is the id column")
        elif not is_flag and (is_named_like_an_id(name) or _PERSON_COLUMN.fullmatch(key)):
            yield make_id_risk(step, name, "its name suggests so")


def _find_unusual_settings(job: Job) -> Iterator[Risk]:
    if isinstance(job, TableJob) and job.constants and job.missing == "mean":
        description = (
            'fills empty cells with numbers that the analyst chose (constants with missing = "mean"'
            "). That can show single values of a column with many empty cells"
        )
        yield Risk(RiskKind.CONSTANT_FILL, job.name, description)
    for setting in ("max_update", "max_rows"):
        field = type(job).model_fields.get(setting)
        if field and (value := getattr(job, setting)) < field.default:
            description = (
                f"lowers {setting} to {value:g}. Whether this site then declines can show one of "
                "its own counts"
            )
            yield Risk(RiskKind.LOW_LIMIT, job.name, description)
    entries = (entry for columns in list_column_sets(job) for entry in columns.missing_value)
    markers = (marker for texts in markers_by_column(entries).values() for marker in texts)
    if marker := next(filter(is_searchable_marker, markers), None):
        description = (
            f"treats {quote_text(marker)} as an empty cell, which is no usual code for one. That "
            "can show whether this site holds that value"
        )
        yield Risk(RiskKind.SEARCH_MARKER, job.name, description)
    if isinstance(job, FedAvgJob) and job.kind.uses_rows and job.local_steps:
        row_count = job.local_steps * job.batch_size
        if row_count < MIN_USUAL_UPDATE_ROWS:
            description = (
                f"trains on only {row_count} row(s) of this site in a round (local_steps × "
                "batch_size). Each update can show those rows"
            )
            yield Risk(RiskKind.SMALL_UPDATE, job.name, description)


def _find_own_totals(job: Job, client_count: int, policy: Policy) -> Iterator[Risk]:
    if all(query.exposure is Exposure.NOTHING for query in job.queries):
        return
    cohort_size = job.get_min_cohort_size(client_count)
    if any(isinstance(query.form, PlainForm) for query in job.queries):
        description = 'shows the server this site\'s own updates (mode = "plain")'
        yield Risk(RiskKind.OWN_TOTALS, job.name, description, policy.plain)
    elif cohort_size < DEFAULT_MIN_CLIENTS:
        description = "can show this site's own totals, because it needs no other site"
        if cohort_size > 1:
            description = "needs only one other site, which can then work out this site's totals"
        yield Risk(RiskKind.OWN_TOTALS, job.name, description, policy.min_clients <= cohort_size)


class _ColumnHistory:
    """The earlier releases of each column, to which the steps of a study are added in order."""

    def __init__(self, releases: Sequence[Release]) -> None:
        #: By the `name_key` of a column, the digest of each set of clients that has released it.
        self._client_digests: dict[str, set[str]] = {}
        #: By exposure and column, the jobs that have released its peaks or its totals by cluster.
        self._release_counts: Counter[tuple[Exposure, str]] = Counter()
        counted_jobs = set()
        for footprint in (release.footprint for release in releases):
            if footprint.rows is None:
                continue
            keys = set(map(name_key, footprint.rows.filter.columns.features))
            for key in keys if footprint.clients else ():
                self._client_digests.setdefault(key, set()).add(footprint.clients)
            grouping = footprint.rows.grouping
            is_grouped = footprint.exposure is Exposure.TOTALS and grouping and grouping.model
            if (footprint.exposure is Exposure.PEAKS or is_grouped) and (
                footprint.job_id not in counted_jobs
            ):
                counted_jobs.add(footprint.job_id)
                self._release_counts.update((footprint.exposure, key) for key in keys)

    def add_step(self, step: StudyStep, clients: tuple[str, ...], policy: Policy) -> list[Risk]:
        """Add a step, and return what is unusual about it after the releases before it."""
        if step.resumption or not step.job.queries:
            return []
        names = {name_key(name): name for name in list_columns(step.job)}
        descriptions = {
            RiskKind.OWN_TOTALS: self._add_clients(names, clients),
            RiskKind.REPEATED_RELEASE: self._add_release(names, step.job),
        }
        return [
            Risk(kind, step.name, description, policy.release_again)
            for kind, description in descriptions.items()
            if description
        ]

    def _add_clients(self, names: dict[str, str], clients: tuple[str, ...]) -> str:
        own_digest = digest_clients(clients)
        differing = [key for key in names if self._client_digests.get(key, set()) - {own_digest}]
        for key in names:
            self._client_digests.setdefault(key, set()).add(own_digest)
        if not differing:
            return ""
        return (
            f"releases {quote_text(names[differing[0]])} together with other sites than before. "
            "The difference between the two results can be one site's own totals"
        )

    def _add_release(self, names: dict[str, str], job: Job) -> str:
        makes_peaks = any(query.exposure is Exposure.PEAKS for query in job.queries)
        if not (makes_peaks or isinstance(job, ProfileJob)):
            return ""
        exposure = Exposure.PEAKS if makes_peaks else Exposure.TOTALS
        self._release_counts.update((exposure, key) for key in names)
        key = max(names, key=lambda key: self._release_counts[exposure, key])
        count = self._release_counts[exposure, key]
        # A column's first profile is exact, so only the later ones have protection to average away.
        if count <= MAX_USUAL_RELEASES + (0 if makes_peaks else 1):
            return ""
        noun = "clustering" if makes_peaks else "profile"
        return (
            f"is {noun} number {count} of {quote_text(names[key])}. Many results for the same "
            "rows can be combined to undo their protection"
        )
