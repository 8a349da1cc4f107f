"""Takes one study through its steps. The coordinator has the rules, and this adds the clock.

It keeps no state of its own, so after a restart a new driver continues from the journal.
"""

import asyncio
import time
from collections.abc import Callable, Collection
from contextlib import suppress

from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log, log_bug, warn
from efdpc_common.protocol.rounds import JobState, Problem
from efdpc_common.reasons import Reason
from efdpc_common.rpc.waiting import Changes
from efdpc_common.study.definition import split_models
from efdpc_common.tasks.model_jobs import JobWithModel
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.rounds.job_records import JobRecord
from efdpc_server.studies.coordinator import StudyCoordinator
from efdpc_server.studies.models import (
    PreparedStep,
    can_produce_model,
    is_model_of_job,
    prepare_dependent_step,
)
from efdpc_server.studies.records import StudyRecord

#: The seconds between two attempts while the server cannot write its journal.
_RETRY_INTERVAL = 1.0


class StudyDriver:
    def __init__(
        self,
        study_id: str,
        studies: StudyCoordinator,
        jobs: Coordinator,
        connected_clients: Collection[str],
        progress: Changes,
        on_transition: Callable[[], None],
    ) -> None:
        """`progress` signals each verdict, connection and job transition."""
        self._study_id = study_id
        self._studies = studies
        self._jobs = jobs
        self._connected_clients = connected_clients
        self._progress = progress
        self._on_transition = on_transition
        #: Why the server cannot write its journal. It is empty while it can.
        self.storage_error = ""

    @property
    def _record(self) -> StudyRecord:
        return self._studies.records[self._study_id]

    async def run(self) -> None:
        """Return when the study has ended."""
        while self._record.state is JobState.RUNNING:
            try:
                await self._advance_or_fail()
            except Failure as failure:
                if self.storage_error != str(failure):
                    warn("study held up", study=self._study_id, reason=str(failure))
                self.storage_error = str(failure)
                self._progress.notify()
                await asyncio.sleep(_RETRY_INTERVAL)
            else:
                self.storage_error = ""
                self._on_transition()
        record = self._record
        log("study ended", study=record.id, state=record.state, code=str(record.code or ""))

    async def _advance_or_fail(self) -> None:
        try:
            await self._advance_study()
        except Failure:
            raise
        except InputError as error:
            self._end_at_next_step(JobState.INVALID, error.code, str(error))
        except Refusal as refusal:
            self._end_at_next_step(JobState.FAILED, refusal.code, str(refusal))
        except Exception as error:
            self._end_at_next_step(JobState.FAILED, Reason.INTERNAL, log_bug(error))

    async def _advance_study(self) -> None:
        """Make the study's next transition, waiting for it if need be."""
        if self._record.awaits_approval:
            await self._wait_for_verdicts()
            return
        previous_job = await self._wait_for_previous_job()
        record = self._record
        if previous_job and previous_job.state is not JobState.FINISHED:
            text = f'step "{previous_job.job.name}" did not finish: {previous_job.reason}'
            problem = Problem(code=previous_job.code or Reason.UNKNOWN, text=text)
            self._studies.end_study(record.id, previous_job.state, problem)
        elif not record.remaining_steps:
            self._studies.end_study(record.id, JobState.FINISHED)
        elif record.lacks_choice:
            assert previous_job
            await self._wait_for_choice(max(previous_job.changed, record.submitted_at))
        else:
            await self._begin_next_step(record)

    async def _begin_next_step(self, record: StudyRecord) -> None:
        prepared = await self._prepare_next_step(record)
        if self._record is not record:  # The analyst changed a choice in the meantime.
            return
        if self._studies.reuse_stored_job(record.id, prepared):
            return
        if record.needs_approval:
            origins = await self._find_model_origins(record)
            self._studies.request_approval(record.id, origins, time.time())
            log("study awaits approval", study=record.id, name=record.study.name)
            return
        self._studies.start_step(record.id, prepared, time.time())
        event = "job resumed" if record.remaining_steps[0].resumption else "job submitted"
        log(event, job=self._record.job_ids[-1], study=record.id, task=prepared.job.task)

    async def _wait_for_previous_job(self) -> JobRecord | None:
        """Return the job of the latest step once it has ended, or None before the first step."""
        if not self._record.job_ids:
            return None
        job_id = self._record.job_ids[-1]
        await self._progress.until(lambda: self._jobs.jobs[job_id].state is not JobState.RUNNING)
        return self._jobs.jobs[job_id]

    async def _wait_for_verdicts(self) -> None:
        terms = self._record.terms
        assert terms
        while self._studies.apply_verdicts(self._study_id, self._connected_clients, time.time()):
            with suppress(TimeoutError):
                async with asyncio.timeout(terms.expires_at - time.time()):
                    await self._progress.after(self._progress.count)

    async def _wait_for_choice(self, since: float) -> None:
        timeout = self._record.study.approval_timeout
        try:
            async with asyncio.timeout(since + timeout - time.time()):
                await self._progress.until(lambda: not self._record.lacks_choice)
        except TimeoutError:
            text = (
                f"it expired, with no choice of clusters within approval_timeout = {timeout:g} s."
            )
            self._end_at_next_step(JobState.FAILED, Reason.STUDY_EXPIRED, text)

    async def _prepare_next_step(self, record: StudyRecord) -> PreparedStep:
        step = record.remaining_steps[0]
        if step.source is None:
            return PreparedStep(step.job.with_packed_model(self._read_models().get(step.name, b"")))
        source = self._jobs.jobs[record.get_source_job_id(step)]
        results, choice = self._jobs.results(source.id), record.choices.get(step.name)
        return await asyncio.to_thread(prepare_dependent_step, step, source.job, results, choice)

    async def _find_model_origins(self, record: StudyRecord) -> dict[str, str]:
        """Return, by step name, the name of the job that produced each attached model."""
        origins = {}
        for step_name, packed_model in self._read_models().items():
            job = record.study.steps[record.study.get_step_index(step_name)].job
            assert isinstance(job, JobWithModel)
            model = job.read_model(packed_model)
            for candidate in reversed(list(self._jobs.jobs.values())):
                if candidate.deleted or not can_produce_model(candidate.job, job.card):
                    continue
                results = candidate.plan.for_analyst(self._jobs.results(candidate.id))
                if await asyncio.to_thread(is_model_of_job, model, candidate.job, results):
                    origins[step_name] = candidate.job.name
                    break
        return origins

    def _read_models(self) -> dict[str, bytes]:
        return split_models(self._record.study, self._studies.read_joined_models(self._study_id))

    def _end_at_next_step(self, state: JobState, code: Reason, text: str) -> None:
        record = self._record
        if record.remaining_steps and not record.study.is_single_job:
            text = f'step "{record.remaining_steps[0].name}": {text}'
        self._studies.end_study(record.id, state, Problem(code=code, text=text))
