"""Finding the job that an analyst means by a name or an id."""

from collections.abc import Iterable
from pathlib import Path

from efdpc.analyst import JobStatus
from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.rounds import JobState

#: Messages and tables show this many characters of a job's id, so that many name it too.
_SHORT_ID_LENGTH = 8


def short_id(job_id: str) -> str:
    return job_id[:_SHORT_ID_LENGTH]


def matching(wanted: str, jobs: Iterable[JobStatus]) -> list[JobStatus]:
    """List the jobs that have `wanted` as their name, their id or their short id.

    A study hides those of its own steps that have its name.
    """
    matches = [job for job in jobs if wanted in (job.name, job.id, short_id(job.id))]
    step_ids = {job_id for study in matches for job_id in study.step_job_ids}
    return [job for job in matches if job.id not in step_ids]


def choose_to_fetch(wanted: str, jobs: Iterable[JobStatus]) -> tuple[JobStatus, list[JobStatus]]:
    """Return the latest matching job that has a result or may yet, and the later ones that do not.

    A job that released only its scaling totals, or some of its noisy ones, ranks behind one that
    finished.
    """
    found = [job for job in matching(wanted, jobs) if job.task != "publish"]
    if not found:
        raise InputError(
            "unknown_job", t'No job goes by "{wanted}". Give a name or an id from `efdpc status`.'
        )
    kept = [job for job in found if not job.deleted] or found
    promising = (JobState.RUNNING, JobState.FINISHED)
    with_results = [
        job
        for job in kept
        if job.state in promising or job.step_job_ids or (job.released > 1 and not job.noisy)
    ]
    chosen = (with_results or [job for job in kept if job.released] or kept)[-1]
    return chosen, found[found.index(chosen) + 1 :]


def check_holds_no_lost_job(out: Path, jobs: Iterable[JobStatus]) -> None:
    """Refuse a folder with the result of a job that the server has lost, as no copy may exist."""
    try:
        held = RunFigures.load(out / "run.json").job
    except InputError:
        return
    if any(job.id == held and not job.name for job in jobs):
        raise InputError(
            "output_of_lost_job",
            t"{out} holds the result of job {short_id(held)}, which the server has lost in a "
            t"restore. Give another {Setting('out')}.",
        )


def choose_to_cancel(wanted: str, jobs: Iterable[JobStatus]) -> JobStatus:
    """Return the one running job that matches."""
    found = matching(wanted, [job for job in jobs if job.state is JobState.RUNNING])
    if len(found) != 1:
        how_many = "Several running jobs go" if found else "No running job goes"
        raise InputError(
            "ambiguous_job", t'{how_many} by "{wanted}". Give an id from `efdpc status`.'
        )
    return found[0]


def choose_to_resume(wanted: str, jobs: Iterable[JobStatus]) -> JobStatus:
    """Return the job that `efdpc fetch` would, which must have ended."""
    chosen, _ = choose_to_fetch(wanted, jobs)
    if chosen.state is JobState.RUNNING:
        raise InputError(
            "job_running", t'The job "{chosen.name}" is running, so there is nothing to resume.'
        )
    return chosen


def choose_to_delete(wanted: str, jobs: Iterable[JobStatus]) -> list[JobStatus]:
    """List all the matching jobs that still have their results. None of them may be running."""
    found = matching(wanted, jobs)
    if not found:
        raise InputError(
            "unknown_job", t'No job goes by "{wanted}". Give a name or an id from `efdpc status`.'
        )
    if any(job.state is JobState.RUNNING for job in found):
        raise InputError(
            "job_running", t'A job that goes by "{wanted}" is running. Cancel it, or give an id.'
        )
    if all(job.deleted for job in found):
        raise InputError("results_deleted", t'The results of "{wanted}" have been deleted already.')
    return [job for job in found if not job.deleted]
