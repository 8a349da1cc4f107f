"""Follows a submitted study, and writes each step's results as soon as the step has ended."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from efdpc.analyst import Analyst, JobStatus
from efdpc.outcomes import Outcome, UncutPool, fetch_outcome, notes_on_ending, write_outcome
from efdpc.progress import Progress
from efdpc.results import check_out
from efdpc.study.summary import StepSummary, StudySummary
from efdpc_common.protocol.rounds import JobState
from efdpc_common.study.approval import APPROVAL_PHASE, CHOICE_PHASE
from efdpc_common.study.definition import Study, StudyStep
lazy from efdpc.consortium.results import Folder, result_of, summarize_result


class StepOutput(NamedTuple):
    """A step's result, after it has been written to `directory`."""

    outcome: Outcome
    directory: Path
    notes: list[str]


@dataclass(frozen=True)
class StudyOutcome:
    summary: StudySummary
    #: The last status. If a step failed, it has the codes of that step's sites.
    status: JobStatus
    #: By step name, for the steps that have a result.
    outputs: dict[str, StepOutput]

    def raise_if_failed(self) -> None:
        """A study that waits for the analyst's choice has not failed."""
        if self.status.state is not JobState.RUNNING:
            self.status.raise_unless_finished()


class StudyListener:
    """Is told of each step. The base class does nothing."""

    def on_step_started(self, study: Study, index: int) -> None: ...

    def on_step_written(self, output: StepOutput) -> None: ...


def check_study_output(out: Path, study: Study) -> None:
    """Refuse an `out` in which a step would overwrite a result of another kind."""
    if study.is_single_job:
        check_out(out, study.steps[0].job.family)
        return
    check_out(out, "study")
    for step in study.steps:
        check_out(out / step.name, step.job.family)


class StudyFollower:
    """Follows one study. A rehearsal overrides the two methods that depend on where sites run."""

    IS_REHEARSAL = False

    def __init__(
        self, analyst: Analyst, study: Study, out: Path, listener: StudyListener, *, quiet: bool
    ) -> None:
        self._analyst = analyst
        self._study = study
        self._out = out
        self._listener = listener
        self._quiet = quiet
        self._step_summaries = [
            StepSummary(name=step.name, task=step.task, source=step.source) for step in study.steps
        ]
        self._outputs: dict[str, StepOutput] = {}

    async def follow_study(self, study_id: str) -> StudyOutcome:
        """Return when the study has ended, or waits for the analyst's choice."""
        step_status = None
        for index in range(len(self._study.steps)):
            status = await self._wait_for_step(study_id, index)
            if len(status.step_job_ids) <= index:
                break
            step_status = await self._follow_step(index, status.step_job_ids[index])
            self._write_summary(replace(status, state=JobState.RUNNING, reason=""))
        else:
            status = await self._wait_for_step(study_id, len(self._study.steps))

        if step_status and step_status.state is JobState.FAILED:
            reason = f'step "{step_status.name}": {step_status.reason}'
            status = replace(status, reason=reason, client_codes=step_status.client_codes)
        if status.phase == CHOICE_PHASE:
            status = replace(status, reason=_describe_choice(self._study.steps[index]))
        return StudyOutcome(self._write_summary(status), status, self._outputs)

    def translate_status(self, status: JobStatus) -> JobStatus:
        """Return `status` with the names by which the user knows the sites."""
        return status

    def write_step(self, step: StudyStep, outcome: Outcome, out: Path) -> tuple[Outcome, Path]:
        """Write a step's result, and return it with the directory that it went to."""
        return outcome, write_outcome(outcome, out)

    async def _wait_for_step(self, study_id: str, index: int) -> JobStatus:
        """Return the study's status once step `index` has a job, or will get none for now."""

        async def show_status(status: JobStatus) -> None:
            if status.phase == APPROVAL_PHASE and not has_reached(status):
                progress.show(status)

        def has_reached(status: JobStatus) -> bool:
            return len(status.step_job_ids) > index or status.phase == CHOICE_PHASE

        with Progress(quiet=self._quiet) as progress:
            status = await self._analyst.follow(study_id, show_status, until=has_reached)
        return self.translate_status(status)

    async def _follow_step(self, index: int, job_id: str) -> JobStatus:
        async def show_status(status: JobStatus) -> None:
            progress.show(self.translate_status(status), job)

        step = self._study.steps[index]
        job = await self._analyst.job(job_id)
        self._listener.on_step_started(self._study, index)
        with Progress(quiet=self._quiet) as progress:
            status = self.translate_status(await self._analyst.follow(job_id, show_status))
        result_text = "Its results were deleted." if status.deleted else status.reason
        summary = self._step_summaries[index].but(
            job_id=job_id, state=status.state, result=result_text
        )
        if not status.deleted and (outcome := await fetch_outcome(self._analyst, job, status)):
            outcome, directory = self.write_step(step, outcome, self._out / step.name)
            output = self._outputs[step.name] = StepOutput(
                outcome, directory, notes_on_ending(status)
            )
            self._listener.on_step_written(output)
            if not isinstance(outcome, UncutPool):  # That has no report to link.
                summary = summary.but(directory=directory.relative_to(self._out).as_posix())
            if status.state is JobState.FINISHED:
                result = result_of(outcome, Folder(directory))
                summary = summary.but(result=summarize_result(result), notes=result.notes)
        self._step_summaries[index] = summary
        return status

    def _write_summary(self, status: JobStatus) -> StudySummary:
        summary = StudySummary(
            name=self._study.name,
            id=status.id,
            digest=self._study.digest,
            analyst=status.analyst,
            state=status.state,
            reason=status.reason,
            approved_by=status.approval.approved_by,
            rejected_by=status.problems,
            is_rehearsal=self.IS_REHEARSAL,
            steps=tuple(self._step_summaries),
        )
        summary.write_files(self._out)
        return summary


def _describe_choice(step: StudyStep) -> str:
    return (
        f'step "{step.name}" waits for your choice. Try `efdpc recluster` on the results of '
        f'"{step.source}". Then give the step clusters, ignore or labels in the study file, and '
        "run the file again. The choice needs no new approval."
    )
