"""A consortium whose sites run their own clients. Each step is a job for their server."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Any

from efdpc.analyst import Analyst, JobStatus
from efdpc.consortium.errors import job_failed
from efdpc.consortium.loop import wait_for
from efdpc.consortium.results import Folder, StepResult, result_of
from efdpc.consortium.study_result import build_study_result
from efdpc.consortium.table import Table, table_of
from efdpc.job_lookup import choose_to_cancel, choose_to_fetch
from efdpc.outcomes import fetch_outcome, notes_on_ending, write_outcome
from efdpc.progress import Progress
from efdpc.publishing import Published, publish, read_publishable
from efdpc.results import check_out
from efdpc.study.following import StudyFollower, StudyListener, check_study_output
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import Membership
from efdpc_common.study.definition import DEFAULT_APPROVAL_TIMEOUT, Study, StudyBundle
from efdpc_common.tasks.job_files import JOBS
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_files import AnyModel
from efdpc_common.tasks.model_jobs import JobWithModel

#: What to state in the place of each setting that needs the sites' files.
_ONLY_ON_THIS_MACHINE = {
    "one_hot": 'list the values, as in categories={"sex": ["f", "m"]}',
    "trainer": 'each site starts its client with its trainer, and the job has model="custom"',
}


class AcrossMachines:
    def __init__(self, home: Path, federation: Path, wait: float, quiet: bool) -> None:
        self._me = Membership.load(home, federation, Role.ANALYST)
        self._patience = wait
        self._quiet = quiet
        self.sites = tuple(self._me.federation.clients)
        self.aliases: dict[str, str] = {}

    def close(self) -> None:
        """Each step makes its own connection, so none is left to close."""

    def run(
        self, task: str, settings: dict[str, Any], model: AnyModel | None, folder: Folder
    ) -> StepResult:
        for name, instead in _ONLY_ON_THIS_MACHINE.items():
            if name in settings:
                raise InputError(
                    "local_only_setting",
                    t"{name} needs the sites' files. Across machines, {instead}.",
                )
        again = bool(settings.pop("again", False))
        timeout = settings.pop("approval_timeout", DEFAULT_APPROVAL_TIMEOUT)
        job = JOBS[task].checked(**{"name": task} | settings | {"task": task})
        if isinstance(job, JobWithModel):
            assert model
            job = job.with_model(model)
        return self.run_study(StudyBundle.from_job(job, approval_timeout=timeout), folder, again)

    def run_study(self, bundle: StudyBundle, folder: Folder, again: bool) -> StepResult:
        study = bundle.study
        check_study_output(folder.path, study)

        async def submit_and_follow(analyst: Analyst) -> StepResult:
            public_id, _ = await analyst.submit_study(bundle, again=again)
            if study.is_single_job:
                return await self._follow(analyst, public_id, study.steps[0].job, folder)
            return await self._follow_study(analyst, public_id, study, folder)

        return self._as_analyst(submit_and_follow)

    def fetch(self, wanted: str, folder: Folder) -> StepResult:
        async def find_and_follow(analyst: Analyst) -> StepResult:
            _, jobs = await analyst.status(all_jobs=True)
            chosen, _ = choose_to_fetch(wanted, jobs)
            if chosen.is_study:
                study = await analyst.fetch_study(chosen.id)
                check_study_output(folder.path, study)
                return await self._follow_study(analyst, chosen.id, study, folder)
            job = await analyst.job(chosen.id)
            check_out(folder.path, job.family)
            return await self._follow(analyst, chosen.id, job, folder)

        return self._as_analyst(find_and_follow)

    def publish(self, folder: Path) -> Table:
        model, job_id = read_publishable(folder)

        async def publish_model(analyst: Analyst) -> Published:
            async def show_status(status: JobStatus) -> None:
                progress.show(status)

            with Progress(quiet=self._quiet) as progress:
                return await publish(analyst, model, job_id, show_status)

        published = self._as_analyst(publish_model)
        if failure := published.failure():
            raise job_failed(failure)
        sites = sorted([*published.labelled, *published.waiting])
        return table_of(("site", "labelled"), [(one, one in published.labelled) for one in sites])

    def jobs(self) -> Table:
        _, jobs = self._as_analyst(lambda analyst: analyst.status(all_jobs=True))
        lines = [(one.id, one.name, one.task, one.state.value, one.reason) for one in jobs]
        return table_of(("id", "name", "task", "state", "reason"), lines)

    def cancel(self, wanted: str) -> None:
        async def find_and_cancel(analyst: Analyst) -> None:
            _, jobs = await analyst.status()
            await analyst.cancel(choose_to_cancel(wanted, jobs).id)

        self._as_analyst(find_and_cancel)

    async def _follow_study(
        self, analyst: Analyst, study_id: str, study: Study, folder: Folder
    ) -> StepResult:
        follower = StudyFollower(analyst, study, folder.path, StudyListener(), quiet=self._quiet)
        return build_study_result(await follower.follow_study(study_id), folder)

    async def _follow(self, analyst: Analyst, job_id: str, job: Job, folder: Folder) -> StepResult:
        async def seen(status: JobStatus) -> None:
            progress.show(status, job)

        with Progress(quiet=self._quiet) as progress:
            status = await analyst.follow(job_id, seen)
        result = None
        if outcome := await fetch_outcome(analyst, job, status):
            folder.path = write_outcome(outcome, folder.path)
            result = result_of(outcome, folder, notes_on_ending(status))
        try:
            status.raise_unless_finished()
        except Failure as failure:
            raise job_failed(failure, result) from None
        except InputError as mistake:
            if result is None:
                raise
            # The sites have released their rows, so what came of them must not be lost.
            raise job_failed(Failure(mistake.code, str(mistake)), result) from None
        assert result, "a finished job has a result"
        return result

    def _as_analyst[T](self, act: Callable[[Analyst], Awaitable[T]]) -> T:
        async def connected() -> T:
            async with aclosing(Analyst(self._me, self._patience)) as analyst:
                return await act(analyst)

        return wait_for(connected())
