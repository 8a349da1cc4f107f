"""The class `Consortium`, with a method for each step of a study."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, Self

from efdpc.consortium.across_machines import AcrossMachines
from efdpc.consortium.errors import typed_errors
from efdpc.consortium.on_this_machine import OnThisMachine
from efdpc.consortium.results import (
    AnyPath,
    ClusterResult,
    DescribeResult,
    EvaluateResult,
    Folder,
    ProfileResult,
    StepResult,
    TrainResult,
)
from efdpc.consortium.table import Table
from efdpc.reclustering import recluster_result
from efdpc_common.errors import InputError
from efdpc_common.study.files import load_study
from efdpc_common.tasks.clustering.settings import Labels
from efdpc_common.tasks.model_files import load_model

#: An earlier step's result, or the folder to which one was written.
Stored = StepResult | AnyPath


class Consortium:
    """Sites that study their rows together. Make one with `connect` or `local`.

    A step takes the settings of a job file as keywords, so one script serves both kinds. It returns
    when its job has ended. With `out`, it writes the files that the command of its name writes.
    """

    def __init__(self, sites: AcrossMachines | OnThisMachine) -> None:
        self._sites = sites
        self._is_closed = False

    @classmethod
    def connect(
        cls,
        home: AnyPath,
        federation: AnyPath = "federation.json",
        *,
        wait: float = 120,
        progress: bool = False,
    ) -> Self:
        """Be the analyst whose keys are in `home`. The server may be away for `wait` seconds."""
        if not (isinstance(wait, int | float) and 0 < wait < math.inf):
            raise InputError(
                "invalid_timeout", t"wait must be a number of seconds above 0, not {wait!r}."
            )
        with typed_errors():
            return cls(AcrossMachines(Path(home), Path(federation), wait, quiet=not progress))

    @classmethod
    def local(cls, sites: Mapping[str, Any], *, progress: bool = False) -> Self:
        """Run every member on this machine. `sites` has each site's file or data frame by name."""
        with typed_errors():
            return cls(OnThisMachine(sites, quiet=not progress))

    @property
    def sites(self) -> tuple[str, ...]:
        return self._sites.sites

    def describe(self, *, out: AnyPath | None = None, **settings: Any) -> DescribeResult:
        """Describe each column, and warn of what would spoil a clustering."""
        return self._run(DescribeResult, "describe", settings, out)

    def cluster(self, *, out: AnyPath | None = None, **settings: Any) -> ClusterResult:
        """Find the clusters. Across machines, sites release their rows for this only once."""
        return self._run(ClusterResult, "clustering", settings, out)

    def recluster(
        self,
        clustering: Stored,
        *,
        clusters: int | Literal["auto"] | None = None,
        ignore: Sequence[str] = (),
        labels: Labels | None = None,
        out: AnyPath | None = None,
    ) -> ClusterResult:
        """Cut a clustering's pool again. No site is asked, and `clustering` stays as it is."""
        if clusters is None and not ignore:
            raise InputError(
                "nothing_to_recluster", "Say what to change: give clusters, ignore, or both."
            )
        if isinstance(ignore, str):
            raise InputError(
                "ignore_not_a_list", t"ignore takes a list of columns, as in ignore=[{ignore!r}]."
            )
        with typed_errors():
            folder = Folder(out)
            cut = recluster_result(_path_of(clustering), folder.path, clusters, labels, ignore)
        notes = [f"{name} was not made again: {why}" for name, why in cut.unlabelled.items()]
        return ClusterResult(cut.clustering, folder, notes)

    def publish(self, clustering: Stored) -> Table:
        """Send a reclustered model to the sites. The table says which have labelled their rows."""
        with typed_errors():
            return self._open().publish(_path_of(clustering))

    def profile(
        self, clustering: Stored, *, out: AnyPath | None = None, **settings: Any
    ) -> ProfileResult:
        """Describe columns, outcomes included, for each cluster."""
        return self._run(ProfileResult, "profile", settings, out, clustering)

    def train(self, *, out: AnyPath | None = None, **settings: Any) -> TrainResult:
        """Train one model on all sites' rows, with FedAvg. `holdout=0.2` scores it too."""
        return self._run(TrainResult, "fedavg", settings, out)

    def evaluate(
        self, model: Stored, *, out: AnyPath | None = None, **settings: Any
    ) -> EvaluateResult:
        """Score a trained model on the sites' rows."""
        return self._run(EvaluateResult, "evaluate", settings, out, model)

    def run_study(
        self, path: AnyPath, *, out: AnyPath | None = None, again: bool = False
    ) -> StepResult:
        """Run the steps of the study file at `path`, after one approval by each site.

        The result has each step's own under its name. With `again`, steps that have stored results
        run anew. On this machine, the sites have the policy that `efdpc init` writes.
        """
        with typed_errors(self._sites.aliases):
            return self._open().run_study(load_study(Path(path)), Folder(out), again)

    def jobs(self) -> Table:
        """List the jobs that the server has, the oldest first."""
        with typed_errors():
            return self._server().jobs()

    def fetch(self, job: str, *, out: AnyPath | None = None) -> StepResult:
        """Return the result of the job or study with this name or id, once it has ended."""
        with typed_errors():
            return self._server().fetch(job, Folder(out))

    def cancel(self, job: str) -> None:
        """End the running job with this name or id. What it has released stays."""
        with typed_errors():
            self._server().cancel(job)

    def close(self) -> None:
        """Remove the temporary copies of any data frames. Results stay usable."""
        self._is_closed = True
        self._sites.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __repr__(self) -> str:
        where = "on this machine" if isinstance(self._sites, OnThisMachine) else "across machines"
        return f"Consortium of {', '.join(self.sites)}, {where}"

    def _run[Result: StepResult](
        self,
        kind: type[Result],
        task: str,
        settings: Mapping[str, Any],
        out: AnyPath | None,
        model: Stored | None = None,
    ) -> Result:
        if "task" in settings:
            raise InputError("task_setting", "task: each step has its own, so leave it out.")
        stated = {name: value for name, value in settings.items() if value is not None}
        with typed_errors(self._sites.aliases):
            loaded = None if model is None else load_model(_path_of(model))
            result = self._open().run(task, stated, loaded, Folder(out))
        assert isinstance(result, kind)
        return result

    def _open(self) -> AcrossMachines | OnThisMachine:
        if self._is_closed:
            raise InputError("consortium_closed", "This consortium is closed. Make another.")
        return self._sites

    def _server(self) -> AcrossMachines:
        sites = self._open()
        if isinstance(sites, OnThisMachine):
            raise InputError(
                "remote_only_method",
                "A local consortium keeps no jobs: each step returns its result.",
            )
        return sites


def _path_of(stored: Stored) -> Path:
    return stored.folder if isinstance(stored, StepResult) else Path(stored)
