"""Summarizes one study for a data steward who is no programmer. Nothing here leaves the site.

Names of studies, steps and members are restricted to letters and digits. All other text from the
analyst passes `quote_text`, and the caller escapes control characters as it prints.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from efdpc.preview import Preview, StudyPreviewer
from efdpc.report.wording import counted
from efdpc.review.site_view import SiteView
from efdpc_client.approval.assessment import find_study_risks
from efdpc_client.approval.risks import (
    Risk,
    RiskKind,
    count_levels,
    list_column_sets,
    list_columns,
    make_id_risk,
    quote_text,
)
from efdpc_client.privacy.ledger import read_ledger
from efdpc_client.rows.site_files import list_tables
from efdpc_client.site import Abstention, Observer, Site
from efdpc_client.tables import id_like_features
from efdpc_client.tables.column_names import name_key
from efdpc_client.training.own import find_trainer
from efdpc_common.diagnostics import JOB, Diagnostic
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.protocol.identity import name_some
from efdpc_common.study.definition import StudyBundle, StudyStep, split_models
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.description.job import DescribingJob
from efdpc_common.tasks.evaluation.job import EvaluateJob
from efdpc_common.tasks.training.job import FedAvgJob

#: The line on a step names at most this many columns.
_MAX_STEP_COLUMNS = 8


@dataclass
class DataCheck:
    """What running a study's steps on the site's own rows showed. Nothing was sent."""

    #: The column names, levels and markers that the analyst chose, which a problem may quote.
    analyst_texts: list[str]
    #: By step name, for the steps that the site could answer.
    previews: dict[str, Preview] = field(default_factory=dict)
    #: Why each step that would fail does so, with the file and line of a bad cell.
    failures: list[str] = field(default_factory=list)
    #: The notes on the data, which stop no step.
    notes: list[str] = field(default_factory=list)

    def add_failure(self, step: StudyStep, text: str) -> None:
        self.failures.append(f'Step "{step.name}" would fail: {self._truncate_analyst_texts(text)}')

    def add_note(self, text: str) -> None:
        if (text := self._truncate_analyst_texts(text)) not in self.notes:
            self.notes.append(text)

    def _truncate_analyst_texts(self, text: str) -> str:
        for analyst_text in self.analyst_texts:
            text = text.replace(analyst_text, quote_text(analyst_text)[1:-1])
        return text

    def count_rows(self) -> list[int]:
        """Return the distinct numbers of rows that the steps use, in ascending order."""
        firsts = (shown.disclosures[0] for shown in self.previews.values() if shown.disclosures)
        return sorted({disclosure.rows for disclosure in firsts})


class _NoteCollector(Observer):
    def __init__(self, check: DataCheck, progress_observer: Observer) -> None:
        self._check = check
        self._progress_observer = progress_observer

    def progress(self, phase: str, fraction: float) -> None:
        self._progress_observer.progress(phase, fraction)

    def note(self, table: Path, note: Diagnostic) -> None:
        self._check.add_note(f"{table.name}: {JOB.render_message(note)}")


class StudyReview:
    """The parts of one study's review."""

    def __init__(self, view: SiteView, study_id: str) -> None:
        self._view = view
        self._notice = view.approvals.get_notice(study_id)
        self.status = view.approvals.statuses[study_id]
        self.request = self._notice.request
        settings = view.settings
        self._site = Site(
            data=settings.data,
            out=settings.out,
            policy=settings.policy,
            id_column=settings.id_column,
            dask=settings.dask,
        )
        #: The steps that will run at this site, each with all of its clients.
        self.steps = view.approvals.list_steps(study_id)
        self.columns = list(
            dict.fromkeys(name for step, _ in self.steps for name in list_columns(step.job))
        )

    def list_risks(self) -> list[str]:
        """Return one sentence for each unusual thing, with all the steps that it applies to."""
        risks = find_study_risks(self.request.id, self._site, self._view.outbox)
        steps_with_ids = {risk.step_name for risk in risks if risk.kind is RiskKind.ID_COLUMN}
        for step, _ in self.steps:
            if not (step.name in steps_with_ids or step.job.is_noisy):
                risks += self._find_ids_in_data(step)
        step_names = defaultdict(list)
        for risk in risks:
            step_names[risk.description].append(f'"{risk.step_name}"')
        return [
            f"Step {', '.join(dict.fromkeys(names))} {description}."
            for description, names in step_names.items()
        ]

    def describe_step(self, step: StudyStep, clients: Sequence[str]) -> str:
        """Say what leaves the site in `step`."""
        job = step.job
        if not job.queries:
            return "Nothing. The site gets new clusters, and labels its own rows with them."
        cohort_size = job.get_min_cohort_size(len(clients))
        pooled = f"summed with those of {counted(cohort_size - 1, 'other site')}"
        if cohort_size < len(clients):
            pooled += " or more"
        if job.budget:
            return (
                f"Totals with noise, which spend epsilon {job.budget[0]:g} of the privacy budget."
            )
        match job:
            case ClusteringJob():
                rounds = step.resumption.rounds if step.resumption else job.rounds
                further = "further " if step.resumption else ""
                repeats = f", for new rows in {counted(rounds, further + 'round')}"
                totals = "" if step.resumption or len(job.queries) == 1 else "Column totals, and "
                peaks = (
                    f"up to {job.peaks:,} averages of {job.min_rows:,} or more similar rows each"
                )
                sentence = f"{totals}{peaks}, with no sender{repeats if job.is_growing else ''}."
                return sentence[0].upper() + sentence[1:]
            case DescribingJob():
                groups = f", for each cluster of {self._name_model(step)}" if job.clusters else ""
                columns = join_columns(job.columns.features, _MAX_STEP_COLUMNS)
                return f"Counts, averages, spreads and histograms of {columns}{groups}, {pooled}."
            case FedAvgJob():
                model = f"a model of {quote_text(job.target)}" if job.target else "a custom model"
                scores = ", and its scores" if job.holdout else ""
                pooled = "as this site's own" if job.mode == "plain" else pooled
                return f"Up to {counted(job.rounds, 'update')} of {model}{scores}, {pooled}."
            case EvaluateJob():
                assert job.card.target
                target = quote_text(job.card.target.name)
                return f"How well {self._name_model(step)} predicts {target} here, {pooled}."
        return f"Answers to {', '.join(query.name for query in job.queries)}, {pooled}."

    def describe_cohort(self) -> str:
        """Say which rows the study uses, and with which other sites."""
        drops_rows = any(getattr(step.job, "missing", None) == "drop" for step, _ in self.steps)
        exception = ", except those with an empty cell in a step's columns" if drops_rows else ""
        other_sites = {name for _, clients in self.steps for name in clients} - {self._view.client}
        sites = f" The other sites are {name_some(other_sites)}." if other_sites else ""
        return f"All rows of {self._view.settings.data}{exception}.{sites}"

    def list_earlier_releases(self) -> list[str]:
        """Return one line for each earlier job that released any of the columns, latest first."""
        keys = {name_key(name): name for name in self.columns}
        entries = {entry.job_id: entry for entry in read_ledger(self._view.store).values()}
        shared_columns: dict[str, dict[str, None]] = defaultdict(dict)
        for footprint in (release.footprint for release in self._view.outbox.releases()):
            features = footprint.rows.filter.columns.features if footprint.rows else ()
            for key in filter(keys.__contains__, map(name_key, features)):
                shared_columns[footprint.job_id][keys[key]] = None
        return [
            f'{entry.time:%Y-%m-%d}, "{entry.name}": {join_columns(list(names), 4)}'
            for job_id, names in reversed(shared_columns.items())
            if (entry := entries.get(job_id))
        ]

    def check_data(self, progress_observer: Observer, *, runs_trainer: bool) -> DataCheck:
        """Run each step on the site's rows. The site's own trainer runs only if `runs_trainer`."""
        view, settings, study = self._view, self._view.settings, self.request.study
        check = DataCheck([text for step, _ in self.steps for text in _list_free_texts(step)])
        site = replace(self._site, observer=_NoteCollector(check, progress_observer))
        if runs_trainer and settings.trainer_name:
            site = replace(site, trainer=find_trainer(settings.trainer_name))
        joined_models = view.approvals.read_joined_models(self.request.id)
        try:
            bundle = StudyBundle(study, split_models(study, joined_models) if joined_models else {})
        except InputError as error:
            check.add_failure(study.steps[0], str(error))
            return check
        previewer = StudyPreviewer(bundle, view.client, settings, site, view.store)
        for step, _ in self.steps:
            if settings.trainer_name and not runs_trainer and getattr(step.job, "shapes", None):
                continue
            try:
                check.previews[step.name] = previewer.preview_step(step)
            except InputError as error:
                check.add_failure(step, _format_error(error))
            except OSError as error:
                check.add_failure(step, f"{error.filename}: {error.strerror}.")
            except (Refusal, Failure) as error:
                cause = error.cause if isinstance(error, Abstention) else None
                declined = f"the site declines, because {error}."
                check.add_failure(step, _format_error(cause) if cause else declined)
        return check

    def _name_model(self, step: StudyStep) -> str:
        origin = step.source or self._notice.terms.model_origins.get(step.name)
        return f'"{origin}"' if origin else "the analyst's own model"

    def _find_ids_in_data(self, step: StudyStep) -> Iterator[Risk]:
        """Look at the first cells of each target and category, which no automatic verdict may."""
        for name in count_levels(step.job):
            with suppress(InputError, OSError):  # `check_data` reports those.
                for table in list(list_tables(self._view.settings.data).values())[:1]:
                    if id_like_features(table, Columns(features=(name,))):
                        yield make_id_risk(step, name, "its values here are serial numbers")


def _format_error(error: InputError) -> str:
    return " ".join(JOB.render_message(error.diagnostic).splitlines())


def _list_free_texts(step: StudyStep) -> Iterator[str]:
    for columns in list_column_sets(step.job):
        yield from columns.features
        yield from columns.missing_value
        for levels in columns.categories.values():
            yield from levels
    for query in step.job.queries:
        if target := getattr(query, "target", None):
            yield from (target.name, *target.classes)
    if id_column := getattr(step.job, "id", None):
        yield id_column


def join_columns(names: Sequence[str], limit: int) -> str:
    """Quote the first `limit` column names, and count the rest."""
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(map(quote_text, names[:limit])) + rest
