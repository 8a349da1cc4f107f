"""`efdpc backup`, `check`, `delete` and `resume`, which keep a federation going for years.

`efdpc.upkeep` does the work on a member's home. What an analyst asks for is done by the server.
"""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, confirm

from efdpc.cli.analyst import JobName, Wait, as_analyst
from efdpc.cli.options import DEFAULT_FEDERATION, FederationFile, Home
from efdpc.cli.text import count, say, say_table, short_id
from efdpc_common.errors import Failure, InputError
from efdpc_common.reasons import Reason

if TYPE_CHECKING:
    from efdpc.analyst import Analyst, JobStatus

#: What `efdpc check` counts in the journal of each role.
_COUNTED = {"server": "job", "client": "ledger line", "shuffler": "record"}


def backup(
    home: Home, out: Annotated[Path, Option(metavar="DIR", help="A new folder for the copy.")]
) -> None:
    """Copy a member's keys, policy, journal and results as of one moment, even while it runs."""
    from efdpc.upkeep import back_up

    held = back_up(home, out)
    say(
        f"Backed up {home} to {out}: {', '.join(held)}.",
        "It holds the member's secret keys. To restore it, stop the member and make it the home.",
    )


def check(
    home: Home,
    accept_loss: Annotated[
        bool,
        Option("--accept-loss", help="Let a client send again, though it has lost some history."),
    ] = False,
) -> None:
    """Check a member's journal, or a backup's. Exits 1 if it is damaged, or behind the server's."""
    from efdpc import upkeep

    checked = upkeep.check(home)
    say(f"The journal in {home} is whole: {count(checked.size, _COUNTED[checked.role])}.")
    if not checked.forgotten:
        if accept_loss:
            say("There is no loss to accept. A client learns of one when it joins the server.")
        return

    say("The server has counted submissions that it lacks:")
    rows = [(short_id(one.job_id), one.name, one.index) for one in checked.forgotten]
    say_table(("job", "name", "up to round"), rows, left=2)
    if checked.uncharged:
        say("By the server's word, it also lacks these charges. Accepting the loss spends them:")
        costs = [(short_id(one.job_id), one.name, f"{one.rho:.4g}") for one in checked.uncharged]
        say_table(("job", "name", "cost (rho)"), costs, left=2)
    if not accept_loss:
        raise Failure(
            Reason.CLIENT_RESTORED,
            "This client sends nothing, because it no longer knows which rows it has released.\n"
            "Restore a later backup if there is one. Otherwise stop the client, and add "
            "--accept-loss.\nLater jobs can then have those jobs' rows again, and could be "
            "subtracted from them.",
        )
    upkeep.accept_loss(home)
    say(
        f"Accepted the loss, and noted {count(len(rows), 'job')} in the ledger. Start the client.",
        "A growing job among them leaves out all rows that are here when the job next runs.",
    )


def resume(
    job: JobName,
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    rounds: Annotated[
        int | None, Option(min=1, metavar="N", help="Further rounds.  [default: the job's rounds]")
    ] = None,
    accept_loss: Annotated[
        bool, Option("--accept-loss", help="Go on without the rounds that a restored server lost.")
    ] = False,
    wait: Wait = 60,
) -> None:
    """Give a growing job that has ended more rounds, with the pool that it has."""
    from efdpc.job_lookup import choose_to_resume
    from efdpc_common.limits import MAX_ROUNDS

    if rounds and rounds > MAX_ROUNDS:
        raise InputError("too_many_rounds", t"--rounds must be at most {MAX_ROUNDS:,}.")

    async def find_and_resume(analyst: Analyst) -> JobStatus:
        _, jobs = await analyst.status(all_jobs=True)
        chosen = choose_to_resume(job, jobs)
        await analyst.resume(chosen.id, rounds, accept_loss=accept_loss)
        return chosen

    resumed = as_analyst(home, federation, wait, find_and_resume)
    short = short_id(resumed.id)
    say(
        f"Job {short}, {resumed.name}, resumes once the sites approve.",
        f"With the same --home, `efdpc fetch {short} --out DIR` follows it.",
    )


def delete(
    job: JobName,
    home: Home,
    federation: FederationFile = DEFAULT_FEDERATION,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The --out that the client was given.")
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    wait: Wait = 60,
) -> None:
    """Delete an ended job's results: the server's as an analyst, or a site's own as its client."""
    from efdpc.job_lookup import choose_to_delete
    from efdpc.upkeep import site_result
    from efdpc_common.protocol.identity import Role
    from efdpc_common.protocol.membership import load_keys

    if load_keys(home).card.role is Role.CLIENT:
        folder = site_result(home, out, job)
        say(f"This deletes {folder}, with its model and labels. The ledger stays.")
        _ask_first(yes)
        shutil.rmtree(folder)
        say(f"Deleted {folder}.")
        return
    if out:
        raise InputError(
            "output_directory_for_analyst",
            "--out is for a client. Delete an analyst's own folders by hand.",
        )

    _, jobs = as_analyst(home, federation, wait, lambda analyst: analyst.status(all_jobs=True))
    chosen = choose_to_delete(job, jobs)
    _say_what_goes(chosen)
    _ask_first(yes)

    async def delete_all(analyst: Analyst) -> None:
        for one in chosen:
            await analyst.delete(one.id)

    as_analyst(home, federation, wait, delete_all)
    say(f"Deleted the results of {count(len(chosen), 'job')}.")


def _say_what_goes(jobs: list[JobStatus]) -> None:
    from efdpc_common.protocol.identity import name_some

    say("This deletes the server's model and pool, or other result, of:")
    say_table(("job", "name", "state"), [(short_id(j.id), j.name, j.state) for j in jobs], left=3)
    say("Sites keep theirs, and will not release the same rows again.")
    for job in jobs:
        if job.released and job.unfinished_by:
            late = name_some(job.unfinished_by)
            say(f"note: the result of {short_id(job.id)} has yet to reach {late}, and never will.")


def _ask_first(yes: bool) -> None:
    if yes:
        return
    if not sys.stdin.isatty():
        raise InputError(
            "deletion_not_confirmed",
            "Nothing was deleted. That cannot be undone, so add --yes to go ahead.",
        )
    if not confirm("That cannot be undone. Go ahead?"):
        raise InputError("deletion_not_confirmed", "Nothing was deleted.")
