"""What the steps of a `Consortium` return. docs/consortium.md describes each.

A result's files are those that the same command writes. They lie in the step's `out`, or else in a
temporary folder that lasts as long as the result does.
"""

import os
import shutil
import weakref
from collections.abc import Sequence
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, ClassVar

import pyarrow as pa
import pyarrow.csv

from efdpc.consortium.errors import typed_errors
from efdpc.consortium.notebook import result_html
from efdpc.consortium.table import Table, table_of
from efdpc.consortium.terminal import result_text
from efdpc.consortium.wording import for_python
from efdpc.description.csv_file import description_table
from efdpc.description.result import Described
from efdpc.evaluation_result import Evaluated
from efdpc.outcomes import Outcome, UncutPool
from efdpc.report.caveats import caveats
from efdpc.report.cluster_figures import cluster_figures
from efdpc.report.evidence import evidence, stability_by_cluster
from efdpc.report.noise import noise_notes
from efdpc.report.notes import pool_notes
from efdpc.report.paper_table import paper_table
from efdpc.report.scores import score_notes
from efdpc.report.training_notes import training_notes
from efdpc.report.wording import counted
from efdpc.results import Clustering, Training, check_out, staged
from efdpc_client.tables.plain_text import from_plain_text
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.tasks.evaluation.scorecard import ClassifierScores, Scorecard

AnyPath = str | PathLike[str]


class Folder:
    """Where a step writes. Without `out`, it is removed once nothing refers to it."""

    def __init__(self, out: AnyPath | None) -> None:
        # A notebook may change its working folder, so the path is made absolute.
        self.path = Path(mkdtemp(prefix="efdpc-result-") if out is None else out).absolute()
        if out is None:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
        self._parent: Folder | None = None

    def make_child(self, path: Path) -> Folder:
        """Return a `Folder` for a `path` inside this one, which keeps this one from removal."""
        child = Folder(path)
        child._parent = self
        return child


class StepResult:
    """What all results share."""

    _TASK: ClassVar[str]

    def __init__(self, folder: Folder, title: str, table: Table, notes: Sequence[str]) -> None:
        self._folder = folder
        self._title = title
        self._table = table
        self._notes = tuple(for_python(note) for note in notes if note)

    @property
    def table(self) -> Table:
        """The result's main figures."""
        return self._table

    @property
    def notes(self) -> tuple[str, ...]:
        """What to know before trusting the figures."""
        return self._notes

    @property
    def folder(self) -> Path:
        """The folder with the result's files, and with its report.html."""
        return self._folder.path

    def to_pandas(self) -> Any:
        """Return `table` as a pandas data frame."""
        return self.table.to_pandas()

    def save(self, out: AnyPath) -> Path:
        """Copy the result's files to a folder that the commands can use, and return its path."""
        out = Path(out)
        with typed_errors():
            check_out(out, self._TASK)
            files = [path for path in self.folder.rglob("*") if path.is_file()]
            with staged(out) as stage:
                for file in files:
                    copy = stage / file.relative_to(self.folder)
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, copy)
                self._figures_from(out).save(stage / "run.json", indent=1)
        return out

    def _figures_from(self, out: Path) -> RunFigures:
        """The paths of a local run's tables start from the result's folder, so they change too."""
        figures = RunFigures.load(self.folder / "run.json")
        sites = tuple(
            site.but(source=os.path.relpath(self.folder.resolve() / site.source, out.resolve()))
            for site in figures.sites
        )
        return figures.but(sites=sites)

    def _shown(self) -> tuple[str, Table, Sequence[str]]:
        """Return the title, the table and the notes that a terminal or a notebook shows."""
        return self._title, self.table, self.notes

    def __repr__(self) -> str:
        title, table, notes = self._shown()
        return result_text(title, repr(table), notes)

    def _repr_html_(self) -> str:
        title, table, notes = self._shown()
        return result_html(title, table._repr_html_(), notes)


class DescribeResult(StepResult):
    """Its table is describe.csv, and its notes include the warnings."""

    _TASK = "describe"

    def __init__(self, described: Described, folder: Folder, notes: Sequence[str]) -> None:
        found = described.description
        title = f"{counted(len(found.columns), 'column')} in {counted(found.rows, 'row')}"
        notes = [*notes, *_description_notes(described), *map(str, described.warnings)]
        super().__init__(folder, title, table_of(*description_table(found)), notes)
        self._described = described

    @property
    def correlations(self) -> Table:
        """A line for each pair of numeric columns."""
        found = self._described.description.correlations
        names, matrix = (found.columns, found.matrix) if found else ((), ())
        pairs = [
            (name, names[j], matrix[i][j])
            for i, name in enumerate(names)
            for j in range(i + 1, len(names))
        ]
        return table_of(("column", "other", "correlation"), pairs)

    @property
    def suggestion(self) -> dict[str, Any]:
        """The settings for `cluster` that heed the warnings. It is empty if no column is left."""
        suggestion = self._described.suggestion
        return suggestion.settings if suggestion else {}


class ProfileResult(StepResult):
    """Its table is profile.csv. It is shown as the table for a paper."""

    _TASK = "profile"

    def __init__(self, described: Described, folder: Folder, notes: Sequence[str]) -> None:
        found = described.description
        title = f"{counted(len(found.clusters), 'cluster')} in {counted(found.rows, 'row')}"
        self._paper = paper_table(found)
        notes = [*notes, *_description_notes(described)]
        super().__init__(folder, title, table_of(*description_table(found)), notes)

    @property
    def paper_table(self) -> Table:
        """The table that a paper prints, as text. table.csv has it with its footnotes."""
        return table_of(self._paper.header(), self._paper.rows())

    def _shown(self) -> tuple[str, Table, Sequence[str]]:
        footnotes = list(dict.fromkeys([*self.notes, *self._paper.footnotes]))
        return self._title, self.paper_table, footnotes


class ClusterResult(StepResult):
    """Its table has each cluster's size and stability."""

    _TASK = "clustering"

    def __init__(self, clustering: Clustering, folder: Folder, notes: Sequence[str]) -> None:
        pool, figures = clustering.pool, clustering.figures
        shown = cluster_figures(pool, figures, clustering.profile)
        sizes, stability = shown.profile, stability_by_cluster(pool)
        lines = [
            (cluster, rows, rows / sizes.rows if sizes.rows else None, stability.get(cluster))
            for cluster, rows in zip(sizes.clusters, sizes.sizes, strict=True)
        ]
        found = evidence(pool)
        notes = [
            found.verdict,
            found.doubt,
            *notes,
            *noise_notes(pool.noise),
            *figures.notes_to_say,
            *pool_notes(pool),
        ]
        if not shown.is_of_rows:
            notes.append(shown.on_sizes)
        title = f"{counted(len(lines), 'cluster')} in {counted(sizes.rows, 'row')}"
        table = table_of(("cluster", "rows", "share", "stability"), lines)
        super().__init__(folder, title, table, notes)
        self._clustering = clustering

    @property
    def has_clusters(self) -> bool | None:
        """False if the data looks like one cloud. It is None if the pool cannot tell."""
        pool = self._clustering.pool
        return None if pool.verdict is None or pool.ignored else pool.verdict == "clusters"

    @cached_property
    def labels(self) -> dict[str, Table]:
        """Each site's rows with their clusters, in its table's order. Only a local run has any."""
        files = {
            one.name: self.folder / "labels" / one.labels for one in self._clustering.figures.sites
        }
        return {site: read_labels(file) for site, file in files.items() if file.exists()}


class PoolResult(StepResult):
    """The pool of a clustering that failed. `recluster` can still cut it."""

    _TASK = "clustering"

    def __init__(self, uncut: UncutPool, folder: Folder, notes: Sequence[str]) -> None:
        table = table_of(["peaks"], [[len(uncut.pool.peaks)]])
        super().__init__(folder, "A pool with no clusters yet", table, notes)


class EvaluateResult(StepResult):
    """Its table has one line, with the main scores of evaluation.json."""

    _TASK = "evaluate"

    def __init__(self, evaluated: Evaluated, folder: Folder, notes: Sequence[str]) -> None:
        card = evaluated.scorecard
        title = f"Scores for {card.target}, on {counted(card.rows, 'row')}"
        notes = [
            *notes,
            *noise_notes(card.noise),
            *score_notes(card),
            *evaluated.figures.notes_to_say,
        ]
        super().__init__(folder, title, _main_scores(card), notes)
        self._card = card

    @property
    def scores(self) -> dict[str, Any]:
        """All that evaluation.json holds."""
        return self._card.model_dump(mode="json")


class TrainResult(StepResult):
    """Its table has each round's loss and accuracy, on the training rows."""

    _TASK = "fedavg"

    def __init__(self, training: Training, folder: Folder, notes: Sequence[str]) -> None:
        header = ("round", "sites", "rows", "training_loss", "training_accuracy")
        lines = [
            (score.trained, score.clients, score.rows, score.loss, score.accuracy)
            for score in training.history.scores
        ]
        title = f"A model after {counted(training.model.rounds, 'round')} of training"
        super().__init__(
            folder, title, table_of(header, lines), [*notes, *training_notes(training)]
        )
        self._held_out = training.held_out

    @property
    def scores(self) -> dict[str, Any] | None:
        """All that evaluation.json holds, if the job held rows out."""
        return self._held_out.model_dump(mode="json") if self._held_out else None

    def _shown(self) -> tuple[str, Table, Sequence[str]]:
        if self._held_out is None:
            return super()._shown()
        return f"{self._title}, scored on held-out rows", _main_scores(self._held_out), self.notes


def result_of(outcome: Outcome, folder: Folder, notes: Sequence[str] = ()) -> StepResult:
    """Return the result for an outcome that has been written to `folder`."""
    match outcome:
        case Clustering():
            return ClusterResult(outcome, folder, notes)
        case UncutPool():
            return PoolResult(outcome, folder, notes)
        case Training():
            return TrainResult(outcome, folder, notes)
        case Evaluated():
            return EvaluateResult(outcome, folder, notes)
        case Described() if outcome.description.task == "profile":
            return ProfileResult(outcome, folder, notes)
        case Described():
            return DescribeResult(outcome, folder, notes)


def summarize_result(result: StepResult) -> str:
    """Return the line that heads a result's display."""
    return result._shown()[0]


def _description_notes(described: Described) -> list[str]:
    found = described.description
    return [*noise_notes(found.noise), *described.figures.notes_to_say, *map(str, caveats(found))]


def _main_scores(card: Scorecard) -> Table:
    names = ("rows", "rmse", "baseline_rmse", "r2")
    if isinstance(card, ClassifierScores):
        names = ("rows", "accuracy", "baseline", "auc")
    scores = {name: getattr(card, name) for name in names}
    scores |= {f"{name}_margin": card.margins[name] for name in names if name in card.margins}
    return table_of(list(scores), [list(scores.values())])


def read_labels(file: Path) -> Table:
    """Ids stay text, so that 007 is not taken for 7."""
    names = ["id", "cluster", "membership", "far"]
    types = {"id": pa.string(), "cluster": pa.int64(), "membership": pa.float64()}
    table = pyarrow.csv.read_csv(
        file,
        pyarrow.csv.ReadOptions(column_names=names, skip_rows_after_names=1),
        pyarrow.csv.ParseOptions(newlines_in_values=True),
        pyarrow.csv.ConvertOptions(column_types=types),
    )
    ids = pa.array([from_plain_text(str(cell)) for cell in table["id"].to_pylist()], pa.string())
    return Table(table.set_column(0, "id", ids))
