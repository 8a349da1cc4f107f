"""Running one job on a local federation of the user's files. Every local command starts here.

`local_job` checks the output folder, starts the members and submits the job. The command then says
what is particular to it: the sites' policy, how progress is shown, and what becomes of the result.

    async with local_job(tables, job, policy, out, progress, fork_server, columns=columns) as run:
        await run.follow()
        result = await run.fetch_result()

Each site has two names. Inside the federation its client has a numbered *member name*, such as
"site-1", so that the server and the shufflers never learn what a file is called. The user knows it
by its *site name*, such as "north", which comes from its file. This module translates between the
two, so a command deals in site names alone.
"""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from efdpc.analyst import JobStatus, Result
from efdpc.local.federation import LocalFederation, client_names, local_federation
from efdpc.local.fork_server import ForkServer
from efdpc.local.messages import OUT_FOLDER
from efdpc.local.site_events import SiteEvents
from efdpc.local.table_notes import table_notes
from efdpc.local.tables import figures_with_site_names, with_site_names
from efdpc.local.text_features import check_no_text_features
from efdpc.progress import Progress
from efdpc.results import check_out
from efdpc_client.privacy.policy import Policy
from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.figures import Phase, RunFigures
from efdpc_common.protocol.noise import require_opendp
from efdpc_common.rpc.waiting import first_of
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.noisy.job import MayBeNoisy

#: Shows the user a job's status. It is called each time the status changes.
ShowStatus = Callable[[JobStatus], None]


@dataclass(frozen=True)
class LocalJob:
    """A job that has been submitted to a running local federation. `local_job` makes one."""

    job: Job
    job_id: str
    federation: LocalFederation
    #: Each site's name, by the member name of its client.
    names: Mapping[str, str]
    #: What the sites' clients have reported so far.
    sites: SiteEvents
    progress: Progress
    #: How long it took until all members were ready.
    start: Phase
    #: Warnings about the files themselves, such as that two of them are identical.
    notes: tuple[str, ...]

    async def follow(self, show: ShowStatus | None = None) -> JobStatus:
        """Wait for the job to finish, and return its last status. Raise if it ends early.

        Without `show`, the user is shown the phases as the server names them.
        """
        status = await self._wait_for_end(show)
        problems = {self.names[member]: why for member, why in status.problems.items()}
        reason = with_site_names(status.reason, self.names)
        codes = {self.names[member]: code for member, code in status.client_codes.items()}
        status = replace(status, reason=reason, problems=problems, client_codes=codes)
        status.raise_unless_finished()
        return status

    async def fetch_result(self) -> Result:
        """Fetch the result of a job that `follow` saw finish."""
        self.progress.begin("report")
        result = await self.federation.guard(self.federation.analyst.result(self.job_id))
        return self._for_the_user(result)

    async def follow_and_fetch_even_if_failed(
        self, show: ShowStatus | None = None
    ) -> tuple[Result, InputError | Failure | None]:
        """Return what the job released, and the error that ended it early, if one did.

        This takes the place of `follow` and `fetch_result` where part of a result is worth
        keeping. It raises only if the server has stopped, for then nothing can be fetched.
        """
        error: InputError | Failure | None = None
        try:
            status = await self._wait_for_end(show)
            status.raise_unless_finished()
        except (InputError, Failure) as raised:
            if "server" in self.federation.ended:
                raise
            if isinstance(raised, InputError):
                error = raised  # It comes from a site, and names the file already.
            else:
                codes = {self.names[member]: code for member, code in raised.sites.items()}
                error = Failure(raised.code, with_site_names(str(raised), self.names), codes)

        self.progress.begin("report")
        # `guard` would raise the error from above again, so only the server is watched now.
        fetching = self.federation.analyst.result(self.job_id)
        result = await first_of(fetching, self.federation.end_of("server"))
        return self._for_the_user(result), error

    def output_folders(self) -> dict[str, Path]:
        """Say where each site's client writes its files for this job, by site name.

        These folders are removed when the federation stops, so move out whatever is to be kept.
        """
        return {
            site: self.federation.folder / member / OUT_FOLDER / self.job.name
            for member, site in self.names.items()
        }

    async def _wait_for_end(self, show: ShowStatus | None) -> JobStatus:
        async def on_status(status: JobStatus) -> None:
            if show:
                show(status)
            else:
                self.progress.begin(status.phase)

        return await self.federation.guard(self.federation.analyst.follow(self.job_id, on_status))

    def _for_the_user(self, result: Result) -> Result:
        """Add to the figures what the server cannot know: site names, start-up time and notes."""
        figures = figures_with_site_names(result.figures, self.names)
        notes = (*self.notes, *map(str, self.sites.notes))
        figures = figures.but(phases=(self.start, *figures.phases))
        return replace(result, figures=self.with_notes(figures, notes))

    def with_notes(self, figures: RunFigures, notes: Sequence[str]) -> RunFigures:
        """Replace the notes by some that come from the files. A noisy result may not hold them."""
        if self.job.is_noisy:
            return figures.but(own_notes=tuple(notes))
        return figures.but(notes=tuple(notes))


@asynccontextmanager
async def local_job(
    tables: Mapping[str, Path],
    job: Job,
    policy: Policy,
    out: Path,
    progress: Progress,
    fork_server: ForkServer,
    *,
    columns: Columns | None,
    trainer: str | None = None,
    sites_move_the_bar: bool = True,
) -> AsyncIterator[LocalJob]:
    """Start a federation with one client for each of `tables`, and submit `job` to it.

    `tables` has each site's file by the site's name, and every site gets the same `policy`.
    `columns` are those that the job reads, or None if the files are not tables but are read by the
    sites' own `trainer`. `out` is only checked here, so that a mistake in it costs no work.

    The progress bar follows the sites' passes over their files. A command that moves the bar
    itself sets `sites_move_the_bar` to False. The members are stopped when the block ends.
    """
    check_out(out, job.task)
    job.check_clients(tuple(tables))
    if job.is_noisy:
        require_opendp()
        assert isinstance(job, MayBeNoisy)
        check_no_text_features(list(tables.values()), job.noisy_query.columns)
        policy = policy.with_any_noise()  # The job's own epsilon is then the only limit.

    began = time.monotonic()
    notes = table_notes(tables, columns, as_features=job.task != "profile")
    names = dict(zip(client_names(len(tables)), tables, strict=True))
    file_sizes = {site: file.stat().st_size for site, file in tables.items()}
    sites = SiteEvents(file_sizes, progress if sites_move_the_bar else None)

    progress.begin("start")
    async with local_federation(
        list(tables.values()),
        job.shufflers_to_start,
        policy,
        lambda member, event: sites.hear(names.get(member, member), event),
        trainer=trainer,
        fork_server=fork_server,
        quiet=True,
    ) as federation:
        start = Phase(name="start", seconds=time.monotonic() - began)
        job_id, _ = await federation.guard(federation.analyst.submit(job))
        yield LocalJob(job, job_id, federation, names, sites, progress, start, notes)
