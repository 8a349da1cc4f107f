"""A consortium whose files are all at hand. Each step starts a federation, as a command does."""

import shutil
import weakref
from collections.abc import Callable, Coroutine, Mapping
from contextlib import closing
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from efdpc.consortium import local_settings
from efdpc.consortium.errors import job_failed
from efdpc.consortium.loop import wait_for
from efdpc.consortium.results import Folder, StepResult, result_of
from efdpc.consortium.site_files import SCRATCH_PREFIX, site_files
from efdpc.consortium.study_result import build_study_result
from efdpc.consortium.table import Table, table_of
from efdpc.local.clustering import run_clustering
from efdpc.local.description import run_description
from efdpc.local.evaluation import run_evaluation
from efdpc.local.fork_server import ForkServer
from efdpc.local.tables import check_files
from efdpc.local.training import run_training, trainer_shapes
from efdpc.outcomes import write_outcome
from efdpc.progress import Progress
from efdpc.study.following import StudyListener
from efdpc.study.rehearsal import list_rehearsal_notes, make_rehearsal_policy, rehearse_study
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.study.definition import StudyBundle
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.description.job import DescribeJob, DescribingJob, ProfileJob
from efdpc_common.tasks.evaluation.job import EvaluateJob
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_files import AnyModel
from efdpc_common.tasks.training.job import FedAvgJob

#: These settings name a federation's clients or span several rounds of a table that grows.
_ONLY_ACROSS_MACHINES = ("clients", "interval", "forget")


class OnThisMachine:
    def __init__(self, sites: Mapping[str, Any], quiet: bool) -> None:
        scratch = Path(mkdtemp(prefix=SCRATCH_PREFIX))  # Only this user can read it.
        self.close = weakref.finalize(self, shutil.rmtree, scratch, ignore_errors=True)
        self._tables, self._categoricals = site_files(sites, scratch)
        self._files = list(self._tables.values())
        self._quiet = quiet
        self.sites = tuple(self._tables)
        #: By the path of a data frame's temporary file, what messages call it.
        self.aliases = {
            str(path): f"{site}'s data frame"
            for site, path in self._tables.items()
            if path.parent == scratch
        }

    def run(
        self, task: str, settings: dict[str, Any], model: AnyModel | None, folder: Folder
    ) -> StepResult:
        for name in _ONLY_ACROSS_MACHINES:
            if name in settings:
                raise InputError(
                    "remote_only_setting", t"{name} applies only across machines, so leave it out."
                )
        settings.pop("again", None)  # Every local job is new, and approved.
        settings.pop("approval_timeout", None)
        check_files(self._files, folder.path)
        if task != "evaluate" and "trainer" not in settings:
            settings = local_settings.with_categoricals(settings, self._categoricals, model)
        match task:
            case "clustering":
                return self._cluster(settings, folder)
            case "fedavg":
                return self._train(settings, folder)
            case "evaluate":
                assert model
                return self._evaluate(settings, model, folder)
        return self._describe(settings, model, folder)

    def run_study(self, bundle: StudyBundle, folder: Folder, again: bool) -> StepResult:
        policy = make_rehearsal_policy(bundle.study, len(self.sites))
        notes = list_rehearsal_notes(bundle.study, self.sites, policy)
        with closing(ForkServer(len(self.sites))) as fork_server:
            work = rehearse_study(
                bundle,
                self._tables,
                policy,
                folder.path,
                fork_server,
                StudyListener(),
                quiet=self._quiet,
            )
            outcome, table_error = wait_for(work)
        return build_study_result(outcome, folder, notes, table_error)

    def publish(self, folder: Path) -> Table:
        """`recluster` has labelled the rows again already, so this only says which were."""
        sites = RunFigures.load(folder / "run.json").sites
        if not sites:
            raise InputError(
                "remote_model",
                "This model comes from other machines. Connect to them to publish it.",
            )
        labelled = [(one.name, (folder / "labels" / one.labels).exists()) for one in sites]
        return table_of(("site", "labelled"), labelled)

    def _cluster(self, settings: dict[str, Any], folder: Folder) -> StepResult:
        job = ClusteringJob.checked(**local_settings.for_clustering(self._files, settings))
        if job.rounds > 1:
            raise InputError(
                "remote_only_setting", "rounds applies only across machines, so leave it out."
            )
        return result_of(self._wait(run_clustering, job, out=folder.path), folder)

    def _describe(
        self, settings: dict[str, Any], model: AnyModel | None, folder: Folder
    ) -> StepResult:
        job: DescribingJob
        if model is None:
            chosen = local_settings.for_description(self._files, settings)
            job = DescribeJob.checked(task="describe", **chosen.settings)
        else:
            ProfileJob.check_takes(model)
            chosen = local_settings.for_description(self._files, settings, model.columns)
            job = ProfileJob.checked(task="profile", **chosen.settings).with_model(model)
        return result_of(self._wait(run_description, job, out=folder.path, chosen=chosen), folder)

    def _train(self, settings: dict[str, Any], folder: Folder) -> StepResult:
        notes: list[str] = []
        if trainer := settings.pop("trainer", None):
            shapes = trainer_shapes(trainer, self._files[0], settings.get("seed", 0))
            settings = {"model": "custom", "shapes": shapes} | settings
        else:
            settings, notes = local_settings.for_training(self._files, settings)
        job = FedAvgJob.checked(task="fedavg", **settings)
        training, error = self._wait(
            run_training, job, trainer=trainer, out=folder.path, target_notes=notes
        )
        result = None
        if training:
            folder.path = write_outcome(training, folder.path)
            result = result_of(training, folder)
        if isinstance(error, Failure):
            raise job_failed(error, result)
        if error:
            raise error
        assert result, "a finished job has a model"
        return result

    def _evaluate(self, settings: dict[str, Any], model: AnyModel, folder: Folder) -> StepResult:
        job = EvaluateJob.checked(task="evaluate", **settings).with_model(model)
        evaluated = self._wait(run_evaluation, job, out=folder.path)
        write_outcome(evaluated, folder.path)
        return result_of(evaluated, folder)

    def _wait[T](self, run: Callable[..., Coroutine[Any, Any, T]], job: Job, **more: object) -> T:
        """Call one of the local commands' `run_` functions, and wait for its result."""
        epsilon, delta = job.budget or (None, None)
        with (
            closing(ForkServer(len(self._tables), epsilon=epsilon, delta=delta)) as fork_server,
            Progress(quiet=self._quiet) as progress,
        ):
            work = run(self._tables, job, progress=progress, fork_server=fork_server, **more)
            try:
                return wait_for(work)
            except Failure as failure:
                raise job_failed(failure) from None
