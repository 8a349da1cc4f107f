"""`efdpc submit`, `fetch`, `publish`, `status` and `cancel`: the commands of an analyst.

Each connects to the server through `as_analyst`. Following a job and writing its result is left
to `following.py`.
"""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from efdpc.cli.options import DEFAULT_FEDERATION, FederationFile, Home, Out
from efdpc.cli.text import say, short_id
from efdpc_common.errors import InputError

if TYPE_CHECKING:
    from efdpc.analyst import Analyst

JobName = Annotated[str, Argument(metavar="JOB", help="Its name or id, as `status` shows them.")]
Wait = Annotated[
    float, Option(min=1, metavar="SECONDS", help="How long to wait for a server that is away.")
]


def submit(
    job_file: Annotated[Path, Argument(metavar="FILE.toml", help="A study, or a single job.")],
    home: Home,
    out: Annotated[Path | None, Option(metavar="DIR", help="The folder for the results.")] = None,
    federation: FederationFile = DEFAULT_FEDERATION,
    again: Annotated[
        bool, Option("--again", help="Run it anew, even if the same job runs or has finished.")
    ] = False,
    detach: Annotated[
        bool, Option("--detach", help="Return at once. `efdpc fetch` gets the results later.")
    ] = False,
    wait: Wait = 120,
) -> None:
    """Submit a study or a job, and write its results. Stopping this leaves it running."""
    from efdpc.cli.following import submit_and_follow
    from efdpc.study.following import check_study_output
    from efdpc_common.study.files import load_study

    if out is None and not detach:
        raise InputError(
            "missing_output_directory",
            "Give --out DIR for the results, or --detach to fetch them later.",
        )
    bundle = load_study(job_file)
    if out:
        check_study_output(out, bundle.study)
    out = None if detach else out
    as_analyst(
        home, federation, wait, lambda analyst: submit_and_follow(analyst, bundle, out, again)
    )


def fetch(
    job: JobName,
    out: Out,
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    wait: Wait = 120,
) -> None:
    """Write what a study or a job released, even if it failed. A running one is followed."""
    from efdpc.cli.following import follow, follow_study
    from efdpc.job_lookup import check_holds_no_lost_job, choose_to_fetch
    from efdpc.results import check_out
    from efdpc.study.following import check_study_output

    async def find_and_follow(analyst: Analyst) -> None:
        _, jobs = await analyst.status(all_jobs=True)
        chosen, passed_over = choose_to_fetch(job, jobs)
        check_holds_no_lost_job(out, jobs)
        say(f"Fetching {chosen.name}, {chosen.noun} {short_id(chosen.id)}.")
        for later in passed_over:
            fate = (
                "was deleted." if later.deleted else f"ended with no result. Reason: {later.reason}"
            )
            say(f"note: the later job {short_id(later.id)} of that name {fate}")
        if chosen.is_study:
            study = await analyst.fetch_study(chosen.id)
            check_study_output(out, study)
            await follow_study(analyst, chosen.id, study, out)
        else:
            found = await analyst.job(chosen.id)
            check_out(out, found.family)
            await follow(analyst, chosen.id, found, out)

    as_analyst(home, federation, wait, find_and_follow)


def publish(
    folder: Annotated[
        Path, Argument(metavar="DIR", help="A clustering's folder, after `efdpc recluster`.")
    ],
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    wait: Wait = 120,
) -> None:
    """Send a reclustered model to the sites, which label their rows again."""
    from efdpc.cli.following import publish_and_follow
    from efdpc.publishing import read_publishable

    model, job_id = read_publishable(folder)
    as_analyst(home, federation, wait, lambda analyst: publish_and_follow(analyst, model, job_id))


def status(home: Home, federation: FederationFile = DEFAULT_FEDERATION, wait: Wait = 10) -> None:
    """Show who is missing, and where the latest jobs stand. Exits 1 if anyone is missing."""
    from efdpc.cli.status import say_status

    members, jobs = as_analyst(home, federation, wait, lambda analyst: analyst.status())
    missing = {name: why for name, why in members.items() if why}
    say_status(len(members), missing, jobs, federation)
    if missing:
        raise Exit(1)


def cancel(
    job: JobName,
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    wait: Wait = 60,
) -> None:
    """End a running study or job. What it has released stays."""
    from efdpc.job_lookup import choose_to_cancel

    async def find_and_cancel(analyst: Analyst) -> None:
        _, jobs = await analyst.status()
        chosen = choose_to_cancel(job, jobs)
        await analyst.cancel(chosen.id)
        say(f"Cancelled {chosen.noun} {short_id(chosen.id)}.")

    as_analyst(home, federation, wait, find_and_cancel)


def as_analyst[T](
    home: Path, federation: Path, wait: float, act: Callable[[Analyst], Awaitable[T]]
) -> T:
    """Connect to the server with the analyst's keys in `home`, and return the result of `act`."""
    from efdpc.analyst import Analyst
    from efdpc.cli.signals import run_until_signal
    from efdpc_common.protocol.identity import Role
    from efdpc_common.protocol.membership import Membership

    me = Membership.load(home, federation, Role.ANALYST)

    async def connected() -> T:
        async with aclosing(Analyst(me, wait)) as analyst:
            why = await analyst.absence()
            if why:
                say(f"Waiting up to {wait:g} s for the server: {why}")
            return await act(analyst)

    return run_until_signal(connected())
