"""A job's result, and the folder that it is written to.

The folder may hold an earlier result, which a failed job must not damage. So `check_out` refuses an
unsuitable folder before any work is done, and `staged` keeps new files apart until all are ready.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from efdpc.description.csv_file import write_description_csv
from efdpc.description.from_pool import profile_from_pool
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.reasons import Reason
from efdpc_common.study.definition import STUDY_FILE
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.description.findings import Description
from efdpc_common.tasks.evaluation.scorecard import Scorecard
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings, History
from efdpc_common.tasks.training.trained import Trained

#: For each kind of result, a file that no later kind here has. The first that a folder has tells
#: what it holds.
_MARKER_FILES = {
    "study": STUDY_FILE,
    "clustering": "pool.json",
    "fedavg": "history.json",
    "describe": "describe.json",
    "profile": "profile.json",
    "evaluate": "evaluation.json",
    "audit": "audit.json",
    "netlab": "netlab.json",
}


@dataclass(frozen=True)
class Clustering:
    """The result of a clustering job."""

    model: Model
    pool: Pool
    figures: RunFigures
    #: The features by cluster, from the labelled rows. Only someone who holds the files has it.
    profile: Description | None = None

    @classmethod
    def parse(cls, broadcast: bytes, findings: bytes, figures: RunFigures) -> Clustering | None:
        """Read what the server holds of a job. Return None if that includes no model yet."""
        model = Broadcast.parse(broadcast, "the broadcast").model
        if not model:
            return None
        return cls(model, Pool.parse(findings, "the pool"), figures)

    def write(self, folder: Path) -> None:
        """Write the result's files and its report into `folder`, which `staged` should provide."""
        from efdpc.report import write_report

        self.model.save(folder / "model.json")
        self.pool.save(folder / "pool.json")
        self.figures.save(folder / "run.json", indent=1)
        if self.profile:
            write_description_csv(folder / "profile.csv", self.profile)
        elif self.pool.noise:
            write_description_csv(folder / "profile.csv", profile_from_pool(self.pool))
        write_report(folder / "report.html", self.model, self.pool, self.figures, self.profile)


@dataclass(frozen=True)
class Training:
    """The result of a training job."""

    model: Trained
    history: History
    figures: RunFigures
    #: The model's scores on the held-out rows, if the job has any and got as far as them.
    held_out: Scorecard | None = None

    @classmethod
    def parse(
        cls, job: FedAvgJob, findings: bytes, figures: RunFigures, problem: str
    ) -> Training | None:
        """Read what the server holds of a job. Return None if that includes no good model yet.

        `problem` says why the job ended early, and is empty if it did not.
        """
        if not findings:  # A noisy job has none until its end.
            return None
        found = Findings.parse(findings, "the server's findings")
        history = History(job=job, scores=found.scores, problem=problem, noise=found.noise)
        held_out = found.held_out.scorecard if found.held_out else None
        return cls(found.good, history, figures, held_out) if found.good else None

    def write(self, folder: Path) -> None:
        """Write the result's files and its report into `folder`, which `staged` should provide."""
        from efdpc.report import write_training_report

        self.model.save(folder / "model.json")
        self.history.save(folder / "history.json", indent=1)
        self.figures.save(folder / "run.json", indent=1)
        if self.held_out:
            self.held_out.save(folder / "evaluation.json", indent=1)
        report = folder / "report.html"
        write_training_report(report, self.model, self.history, self.figures, self.held_out)


def check_out(out: Path, kind: str) -> None:
    """Refuse an `out` that cannot be written to, or that holds a result of another `kind`."""
    check_writable(out)
    held = next((other for other, file in _MARKER_FILES.items() if (out / file).exists()), kind)
    if held != kind:
        raise InputError(
            "output_of_other_task",
            t"{out} holds the results of {held}, which would be lost. "
            t"Give another {Setting('out')}.",
        )


def check_writable(out: Path) -> None:
    """Refuse an `out` that cannot be made or written to. This makes nothing itself."""
    for folder in (out, out / "labels"):
        nearest = _nearest_existing(folder)
        if not nearest.is_dir():
            raise InputError(
                "not_a_directory", t"{nearest} is a file. Give a folder as {Setting('out')}."
            )
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(
                "directory_not_writable",
                t"{nearest} cannot be written to. Give another folder as {Setting('out')}.",
            )


def _nearest_existing(path: Path) -> Path:
    """Return `path` if it exists, or else the closest of its parents that does."""
    if path.exists():
        return path
    return next(parent for parent in path.absolute().parents if parent.exists())


@contextmanager
def staged(out: Path) -> Iterator[Path]:
    """Give an empty folder, whose files move into `out` if the block ends without an error.

    Other files in `out` stay, except for an earlier result's labels that were not made again. Those
    would pass for labels of the new model, so they move to `labels-outdated`. An earlier model's
    scores are set aside likewise.
    """
    out.mkdir(parents=True, exist_ok=True)
    # It lies inside `out`, so that moving a file is a rename and not a copy.
    with TemporaryDirectory(prefix=".partial-", dir=out) as name:
        stage = Path(name)
        yield stage
        _refuse_to_go_back(out, stage)
        fresh = [path.relative_to(stage) for path in sorted(stage.rglob("*")) if path.is_file()]
        # This reads the earlier run.json, so it must come before the new one is moved in.
        outdated = [path for path in _earlier_labels(out) if path not in fresh]
        model_is_unscored = Path("model.json") in fresh and Path("evaluation.json") not in fresh
        if model_is_unscored and (out / "evaluation.json").exists():
            (out / "evaluation.json").replace(out / "evaluation-outdated.json")
        for path in fresh:
            (out / path).parent.mkdir(exist_ok=True)
            shutil.move(stage / path, out / path)
        if Path("pool.json") in fresh and Path("profile.csv") not in fresh:
            with suppress(FileNotFoundError):
                (out / "profile.csv").replace(out / "profile-outdated.csv")
        for path in outdated:
            (out / "labels-outdated").mkdir(exist_ok=True)
            (out / path).replace(out / "labels-outdated" / path.name)


def _refuse_to_go_back(out: Path, stage: Path) -> None:
    """A server that was restored has an older result of a job than it once gave. That one stays."""
    try:
        held, fresh = RunFigures.load(out / "run.json"), RunFigures.load(stage / "run.json")
    except InputError:
        return
    if held.job == fresh.job and held.rounds > fresh.rounds:
        raise Failure(
            Reason.SERVER_RESTORED,
            f"{out} has this job's result after {held.rounds:,} rounds, and the server only after "
            f"{fresh.rounds:,}, as after a restore.\nIt stays as it is. To get the server's, "
            "fetch the job into another folder.",
        )


def _earlier_labels(out: Path) -> list[Path]:
    """List the labels files of the result that is now in `out`, as paths relative to `out`."""
    try:
        sites = RunFigures.load(out / "run.json").sites
    except InputError:
        return []
    # Only the file's name is trusted, so that no run.json can point outside the labels folder.
    paths = (Path("labels", Path(site.labels).name) for site in sites)
    return [path for path in paths if (out / path).is_file()]
