"""Following a submitted job or study in the terminal, and keeping its folder up to date."""

import asyncio
from dataclasses import replace
from pathlib import Path
from shlex import quote

from efdpc.advice import advice_for
from efdpc.analyst import Analyst, JobStatus
from efdpc.cli.descriptions import say_description
from efdpc.cli.summary import (
    say_clusters,
    say_evaluation,
    say_notes_and_files,
    say_sites,
    say_training,
)
from efdpc.cli.text import count, printable, say, say_table, short_id
from efdpc.description.result import Described
from efdpc.evaluation_result import Evaluated
from efdpc.outcomes import Outcome, UncutPool, fetch_outcome, notes_on_ending, write_outcome
from efdpc.progress import Progress
from efdpc.publishing import publish
from efdpc.results import Clustering, Training
from efdpc.study.following import StepOutput, StudyFollower, StudyListener, StudyOutcome
from efdpc_common.protocol.rounds import BETWEEN_ROUNDS, JobState, name_some
from efdpc_common.study.approval import APPROVAL_PHASE, CHOICE_PHASE
from efdpc_common.study.definition import REPORT_FILE, Study, StudyBundle
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.jobs import Job

#: A line of status names this many members, and counts the rest.
_MEMBERS_NAMED = 3


def describe(status: JobStatus) -> str:
    """Say in one line what a job is doing, or why it ended."""
    if status.state is not JobState.RUNNING and status.reason:
        return " ".join(status.reason.split())
    parts = [status.trouble or status.phase]
    if status.phase == APPROVAL_PHASE:
        parts = [f"waiting for approval: {status.approval.describe_progress()}"]
    elif status.phase == CHOICE_PHASE:
        parts = ["waiting for the analyst's choice of clusters"]
    elif status.waiting_for:
        parts.append(f"waiting for {name_some(status.waiting_for)}")
    problems = sorted(status.problems.items())[:_MEMBERS_NAMED]
    parts += [f"{client}: {problem}" for client, problem in problems]
    return "; ".join(part for part in parts if part)


async def submit_and_follow(
    analyst: Analyst, bundle: StudyBundle, out: Path | None, again: bool
) -> None:
    """Submit a study or a job and, unless `out` is None, follow it."""
    study = bundle.study
    public_id, new = await analyst.submit_study(bundle, again=again)
    label = f"{'job' if study.is_single_job else 'study'} {short_id(public_id)}"
    if new:
        say(f"Submitted {study.name} as {label}.")
    else:
        say(f"{study.name} was submitted before, as {label}. To run it anew, add --again.")
    if out is None:
        _print_how_to_return(public_id, "It")
    elif study.is_single_job:
        await follow(analyst, public_id, study.steps[0].job, out)
    else:
        await follow_study(analyst, public_id, study, out)


async def follow_study(analyst: Analyst, study_id: str, study: Study, out: Path) -> None:
    """Follow a study, and write each step's results. Raise an error if it fails."""
    try:
        follower = StudyFollower(analyst, study, out, StudyPrinter(), quiet=False)
        outcome = await follower.follow_study(study_id)
    except asyncio.CancelledError:
        _print_how_to_return(study_id, "The study")
        raise
    print_study_outcome(outcome, out)
    outcome.raise_if_failed()


class StudyPrinter(StudyListener):
    def on_step_started(self, study: Study, index: int) -> None:
        step = study.steps[index]
        say("", f"Step {index + 1} of {len(study.steps)}: {step.name} ({step.task})")

    def on_step_written(self, output: StepOutput) -> None:
        _say_outcome(output.outcome, output.directory)
        for note in output.notes:
            say(f"note: {note}")


def print_study_outcome(outcome: StudyOutcome, out: Path) -> None:
    summary, status = outcome.summary, outcome.status
    say("", f"Study {summary.name}:")
    lines = [
        (step.name, step.state_text, step.result if step.state is JobState.FINISHED else "")
        for step in summary.steps
    ]
    say_table(("step", "state", "result"), lines, left=3)
    say(f"Open {out / REPORT_FILE} in a browser.")
    notes = [summary.reason] if status.state is JobState.RUNNING else []
    for note in [*notes, *advice_for(status.client_codes.values())]:
        say(f"note: {note}")


def _print_how_to_return(public_id: str, subject: str) -> None:
    short = short_id(public_id)
    say(f"{subject} goes on. With the same --home, `efdpc fetch {short} --out DIR` follows it,")
    say(f"and `efdpc cancel {short}` ends it.")


async def publish_and_follow(analyst: Analyst, model: Model, clustering_id: str) -> None:
    async def seen(status: JobStatus) -> None:
        is_waiting = status.phase == APPROVAL_PHASE
        progress.show(status if is_waiting else replace(status, phase="labelling"))

    with Progress() as progress:
        published = await publish(analyst, model, clustering_id, seen)
    clusters = count(len(model.clusters), "cluster")
    say(f"Published a model of {clusters} as {published.name}.")
    if published.labelled:
        say(f"Labelled their rows again: {name_some(published.labelled)}.")
    if published.waiting:
        say(f"note: away or still at work, and will label theirs: {name_some(published.waiting)}.")
    if failure := published.failure():
        raise failure


async def follow(analyst: Analyst, job_id: str, job: Job, out: Path) -> None:
    """Follow a job to its end, and write its result. Raise an error unless it finished."""
    try:
        with Progress() as progress:
            status = await analyst.follow(job_id, _Watcher(analyst, job, out, progress).see)
        if outcome := await fetch_outcome(analyst, job, status):
            _say_outcome(outcome, write_outcome(outcome, out))
    except asyncio.CancelledError:
        _print_how_to_return(job_id, "The job")
        raise
    for note in [*notes_on_ending(status), *advice_for(status.client_codes.values())]:
        say(f"note: {note}")
    status.raise_unless_finished()


def _say_outcome(outcome: Outcome, folder: Path) -> None:
    match outcome:
        case Clustering():
            say_clusters(outcome, folder)
            say_sites(outcome)
            say_notes_and_files(outcome, folder)
        case UncutPool():
            command = f"efdpc recluster {quote(str(folder))} --clusters N"
            say(f"The pool is kept. To cut it anew: {command}")
        case Training():
            say_training(outcome, folder)
        case Described():
            say_description(outcome, folder)
        case Evaluated():
            say_evaluation(outcome, folder)


class _Watcher:
    """Shows each status of a job, and updates a growing job's folder between its rounds."""

    def __init__(self, analyst: Analyst, job: Job, out: Path, progress: Progress) -> None:
        self._analyst = analyst
        self._job = job
        self._out = out
        self._progress = progress
        self._rounds_written = 0
        self._last_reason = ""

    async def see(self, status: JobStatus) -> None:
        self._progress.show(status, self._job)
        if not isinstance(self._job, ClusteringJob) or status.state is not JobState.RUNNING:
            return
        if status.reason and status.reason != self._last_reason:
            news = f"A round was aborted, and the job goes on: {status.reason}"
            self._progress.say(printable(news))
        self._last_reason = status.reason
        if status.released > self._rounds_written and status.phase == BETWEEN_ROUNDS:
            self._rounds_written = status.released
            await self._update_folder(status)

    async def _update_folder(self, status: JobStatus) -> None:
        clustering = await fetch_outcome(self._analyst, self._job, status)
        if isinstance(clustering, Clustering):
            await asyncio.to_thread(write_outcome, clustering, self._out)
            ids = ", ".join(map(str, clustering.model.clusters))
            self._progress.say(f"Updated {self._out} after round {status.round}: clusters {ids}.")
