"""The server's service for analysts, whatever a job's task."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress
from datetime import UTC, datetime

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_MODEL_BYTES
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.rounds import JobState
from efdpc_common.reasons import Reason
from efdpc_common.rpc.guard import Context, Guard, caller
from efdpc_common.rpc.pieces import gather_pieces, in_pieces, next_message
from efdpc_common.rpc.waiting import all_of
from efdpc_common.study.approval import SignedRequest
from efdpc_common.study.definition import ReclusterChoice
from efdpc_proto.v1 import job_pb2 as pb
from efdpc_proto.v1 import job_pb2_grpc
from efdpc_server.plans.plan import Results
from efdpc_server.rounds.costs import add_costs
from efdpc_server.rounds.job_manager import JobManager
from efdpc_server.rounds.job_records import JobRecord
from efdpc_server.services.statuses import build_status, list_statuses

_METHODS = (
    "SubmitStudy",
    "WatchJob",
    "GetResult",
    "CancelJob",
    "DeleteJob",
    "GetStatus",
)
ROLES = {f"JobService/{method}": {Role.ANALYST} for method in _METHODS}

#: A status lists this many of the jobs that have ended, unless all are asked for.
_ENDED_JOBS_LISTED = 10
#: A job of many rounds, or one that waits for more members than this, changes very often.
_MANY_MEMBERS = 10
#: The seconds between a watch's messages about such a job, so that they make no flood.
_WATCH_INTERVAL = 0.1
#: The seconds that a shuffler gets to answer before a status lists it as missing.
_PROBE_WAIT = 3.0
#: The seconds that a job's model gets to arrive.
_UPLOAD_WAIT = 600.0


def submit_order(
    manager: JobManager, order: pb.StudyOrder, models: bytes, *, only_task: str | None = None
) -> str:
    """Verify and store the caller's study, and return the id to follow.

    `models` are its attached models, concatenated. With `only_task`, it must be one such job.
    """
    signed_request = SignedRequest.checked(request_text=order.request, signature=order.signature)
    request = signed_request.request
    if request.analyst != caller.get().name:
        raise Refusal(Reason.NOT_ALLOWED, f"the study names {request.analyst} as its analyst")
    signed_request.verify_signature(manager.me.federation)
    study = request.study
    if only_task and not (study.is_single_job and study.steps[0].task == only_task):
        raise InputError(
            "wrong_task_for_service",
            t'This service takes a single job whose task is "{only_task}".',
        )
    choices = {
        name: ReclusterChoice.parse(text.encode(), "the choice of a recluster step")
        for name, text in order.choices.items()
    }
    return manager.submit_study(signed_request, choices, models)


class JobService(job_pb2_grpc.JobServiceServicer):
    def __init__(self, manager: JobManager, guard: Guard) -> None:
        self._manager = manager
        self._coordinator = manager.coordinator
        self._guard = guard

    async def SubmitStudy(
        self, request_iterator: AsyncIterator[pb.SubmitStudyRequest], context: Context
    ) -> pb.SubmitStudyResponse:
        messages = aiter(request_iterator)
        async with asyncio.timeout(_UPLOAD_WAIT):
            first = await next_message(messages)
            models = await gather_pieces(first, messages, MAX_MODEL_BYTES)
        return pb.SubmitStudyResponse(job_id=submit_order(self._manager, first.order, models))

    async def WatchJob(
        self, request: pb.WatchJobRequest, context: Context
    ) -> AsyncIterator[pb.WatchJobResponse]:
        last_sent = None
        while True:
            changes_seen = self._manager.progress.count
            status = build_status(self._manager, request.job_id)
            if status != last_sent:
                last_sent = status
                yield pb.WatchJobResponse(status=status)

            running = status.state == pb.JOB_STATE_RUNNING
            time_left = None  # A running job or study has its driver's deadlines.
            if not running:
                if not status.waiting_for:
                    return
                # Connected clients get one more deadline in which to use the result.
                record = self._coordinator.jobs[status.job_id]
                time_left = record.changed + record.job.deadline - time.time()
                if time_left <= 0:
                    return
            if len(status.waiting_for) > _MANY_MEMBERS or (running and status.released > 1):
                await self._pause_unless_it_ends(status.job_id)
            with suppress(TimeoutError):
                async with asyncio.timeout(time_left):
                    await self._manager.progress.after(changes_seen)

    async def _pause_unless_it_ends(self, job_id: str) -> None:
        def get_state() -> JobState | None:
            record = self._coordinator.jobs.get(job_id)
            return record.state if record else None

        initial_state = get_state()
        with suppress(TimeoutError):
            async with asyncio.timeout(_WATCH_INTERVAL):
                await self._manager.rounds.until(lambda: get_state() is not initial_state)

    async def GetResult(
        self, request: pb.GetResultRequest, context: Context
    ) -> AsyncIterator[pb.GetResultResponse]:
        parts = self._read_parts(request.job_id, set(request.parts))
        for part in request.parts:
            for message in in_pieces(pb.GetResultResponse(part=part), parts.get(part, b"")):
                yield message

    def _read_parts(self, public_id: str, requested: set[int]) -> dict[int, bytes]:
        # Settings are available before a job has started, and after its results were deleted.
        needs_results = bool(requested - {pb.RESULT_PART_JOB, pb.RESULT_PART_STUDY})
        if not needs_results and (study_record := self._manager.studies.records.get(public_id)):
            study = study_record.study
            job_text = study.steps[0].job_text if study.is_single_job else ""
            return {pb.RESULT_PART_JOB: job_text.encode(), pb.RESULT_PART_STUDY: study.pack()}
        record = self._coordinator.record(public_id)
        results = Results()
        if needs_results:
            results = record.plan.for_analyst(self._coordinator.results(record.id))
        return {
            pb.RESULT_PART_JOB: record.text.encode(),
            pb.RESULT_PART_BROADCAST: results.broadcast,
            pb.RESULT_PART_FINDINGS: results.findings,
            pb.RESULT_PART_FIGURES: self._figures(record).pack(),
        }

    def _figures(self, record: JobRecord) -> RunFigures:
        """Return the job's costs, with the time that clients took to use its last broadcast."""
        figures = self._coordinator.figures(record.id)
        finishes = self._coordinator.finished[record.id].values()
        durations = [finish.time - record.changed for finish in finishes]
        # A client that took longer than the deadline was away, and not at work.
        in_time = [seconds for seconds in durations if seconds <= record.job.deadline]
        if not in_time or not record.closing:
            return figures
        return add_costs(figures, [(record.closing, max(in_time))])

    async def CancelJob(
        self, request: pb.CancelJobRequest, context: Context
    ) -> pb.CancelJobResponse:
        await self._manager.cancel(request.job_id, caller.get().name)
        return pb.CancelJobResponse()

    async def DeleteJob(
        self, request: pb.DeleteJobRequest, context: Context
    ) -> pb.DeleteJobResponse:
        self._manager.delete(request.job_id, caller.get().name)
        return pb.DeleteJobResponse()

    async def GetStatus(
        self, request: pb.GetStatusRequest, context: Context
    ) -> pb.GetStatusResponse:
        shufflers = self._manager.shufflers
        checks = await all_of(peer.problem(within=_PROBE_WAIT) for peer in shufflers.values())
        problems = dict(zip(shufflers, checks, strict=True))
        problems |= {name: self._absence(name) for name in self._manager.me.federation.clients}
        return pb.GetStatusResponse(
            members=[pb.MemberStatus(name=name, problem=why) for name, why in problems.items()],
            jobs=list_statuses(self._manager, None if request.all_jobs else _ENDED_JOBS_LISTED),
        )

    def _absence(self, client: str) -> str:
        """Say why a client counts as missing. The text is empty if it is present."""
        if self._manager.connected[client]:
            return ""
        if mismatch := self._guard.mismatches.get(client):
            return mismatch
        return (
            self._manager.me.federation.by_name[client].validity_problem(datetime.now(UTC))
            or "not connected"
        )
