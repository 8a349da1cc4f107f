"""The analyst's side of the server's services: submit a study, follow it, fetch its results."""

import secrets
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import grpc

from efdpc_common.errors import Failure, InputError
from efdpc_common.limits import MAX_LANE_BYTES
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.rounds import JobState, name_some
from efdpc_common.reasons import Reason
from efdpc_common.rpc.messages import read_code, read_state
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.pieces import gather_pieces, in_pieces, next_message
from efdpc_common.study.approval import SignedRequest, StudyRequest
from efdpc_common.study.definition import Resumption, Study, StudyBundle
from efdpc_common.tasks.job_files import parse_job
from efdpc_common.tasks.jobs import Job
from efdpc_proto.v1 import job_pb2 as pb
from efdpc_proto.v1.fedavg_pb2 import SubmitTrainingRequest
from efdpc_proto.v1.fedavg_pb2_grpc import FedAvgServiceStub
from efdpc_proto.v1.job_pb2_grpc import JobServiceStub

#: The seconds that the server gets to answer before the analyst is told that it is away.
_PROBE_WAIT = 3.0
#: The seconds that a result gets to arrive, beyond the analyst's patience. It may be gigabytes.
_DOWNLOAD_WAIT = 600.0
#: A model gets the time that it takes at so many bytes a second, beyond that patience.
_SLOWEST_UPLOAD = 100_000


@dataclass(frozen=True)
class ApprovalStatus:
    """How far the sites' approval of a study has come. job.proto explains each field."""

    approved_by: tuple[str, ...] = ()
    pending_at: tuple[str, ...] = ()
    no_answer_from: tuple[str, ...] = ()
    expires_at: float = 0.0

    def describe_progress(self) -> str:
        """Return one line that names the sites in each group, and the expiry."""
        groups = {
            "approved by": self.approved_by,
            "awaiting the operator of": self.pending_at,
            "no answer from": self.no_answer_from,
        }
        parts = [f"{label} {name_some(names)}" for label, names in groups.items() if names]
        expiry = datetime.fromtimestamp(self.expires_at, UTC)
        return "; ".join([*parts, f"expires {expiry:%Y-%m-%d %H:%M} UTC"])


@dataclass(frozen=True)
class JobStatus:
    """Where a job or a study stands. job.proto explains each field."""

    id: str
    name: str
    state: JobState
    reason: str
    phase: str
    round: int
    released: int
    waiting_for: tuple[str, ...]
    problems: dict[str, str]
    trouble: str
    code: Reason | None = None
    client_codes: dict[str, Reason] = field(default_factory=dict)
    task: str = ""
    finished_by: tuple[str, ...] = ()
    aborted: int = 0
    notes: tuple[str, ...] = ()
    deleted: bool = False
    unfinished_by: tuple[str, ...] = ()
    noisy: bool = False
    approval: ApprovalStatus = ApprovalStatus()
    step_job_ids: tuple[str, ...] = ()
    analyst: str = ""

    @property
    def is_study(self) -> bool:
        """Whether it is a study file with steps, and not a single job."""
        return self.task == "study"

    @property
    def noun(self) -> str:
        return "study" if self.is_study else "job"

    def raise_unless_finished(self) -> None:
        code = self.code or Reason.UNKNOWN
        if self.state is JobState.INVALID:
            raise InputError("invalid_job", self.reason)
        if self.state is JobState.CANCELLED:
            raise Failure(code, f"The {self.noun} did not finish: {self.reason}.")
        if self.state is not JobState.FINISHED:
            raise Failure(code, f"The {self.noun} failed: {self.reason}", self.client_codes)


@dataclass(frozen=True)
class Result:
    """What the server holds of a job. The first two parts are packed documents, or empty."""

    broadcast: bytes
    findings: bytes
    figures: RunFigures


class Analyst:
    """A connection to the server, which may be away for `patience` seconds at a time."""

    def __init__(self, me: Membership, patience: float) -> None:
        self._server = Peer(me, me.federation.server)
        self._jobs = JobServiceStub(self._server.channel)
        self._training = FedAvgServiceStub(self._server.channel)
        self._keys = me.keys
        self._patience = patience
        #: All of the federation's clients.
        self.clients = me.federation.clients

    async def absence(self) -> str:
        """Say why the server does not answer just now. The text is empty if it does."""
        return await self._server.problem(within=_PROBE_WAIT)

    async def submit(self, job: Job, *, again: bool = False) -> tuple[str, bool]:
        """Submit a single job, as `submit_study` does."""
        return await self.submit_study(StudyBundle.from_job(job), again=again)

    async def submit_study(self, bundle: StudyBundle, *, again: bool = False) -> tuple[str, bool]:
        """Return the id to follow, and whether it is new rather than one submitted earlier."""
        server, study = self._server, bundle.study
        analyst = self._keys.card.name
        request = StudyRequest(id=secrets.token_hex(16), analyst=analyst, study=study, again=again)
        signed_request = SignedRequest.from_request(request, self._keys)
        order = pb.StudyOrder(
            request=signed_request.request_text,
            signature=signed_request.signature,
            choices={name: choice.model_dump_json() for name, choice in bundle.choices.items()},
        )
        models = bundle.join_models()

        async def send_order() -> str:
            if study.is_single_job and study.steps[0].task == "fedavg":
                message = SubmitTrainingRequest(order=order)
                return (
                    await self._training.SubmitTraining(message, metadata=server.metadata)
                ).job_id
            pieces = in_pieces(pb.SubmitStudyRequest(order=order), models)
            return (await self._jobs.SubmitStudy(pieces, metadata=server.metadata)).job_id

        public_id = await server.retry(send_order, self._patience + len(models) / _SLOWEST_UPLOAD)
        return public_id, public_id == request.id

    async def follow(
        self,
        job_id: str,
        seen: Callable[[JobStatus], Awaitable[None]],
        until: Callable[[JobStatus], bool] = lambda status: False,
    ) -> JobStatus:
        """Call `seen` with each status, across restarts of the server, and return the last.

        That is the first one for which `until` is true, or else the one that comes when the job
        has ended and its clients have used the model.
        """
        request = pb.WatchJobRequest(job_id=job_id)

        async def connect() -> tuple[Any, pb.WatchJobResponse, AsyncIterator[pb.WatchJobResponse]]:
            call = self._jobs.WatchJob(request, metadata=self._server.metadata)
            replies = aiter(call)
            return call, await anext(replies), replies

        while True:
            reply: pb.WatchJobResponse | None
            call, reply, replies = await self._server.retry(connect, self._patience)
            try:
                while reply is not None:
                    status = _read_status(reply.status)
                    if status.trouble:
                        raise Failure(
                            Reason.STORAGE,
                            f"{status.trouble}.\nThe server keeps trying. Once that is put right, "
                            "submit the same job to follow it again.",
                        )
                    await seen(status)
                    reply = None if until(status) else await anext(replies, None)
            except grpc.aio.AioRpcError:
                continue  # Connecting again tells a restart from a refusal.
            finally:
                call.cancel()
            return status

    async def result(self, job_id: str) -> Result:
        parts = pb.RESULT_PART_BROADCAST, pb.RESULT_PART_FINDINGS, pb.RESULT_PART_FIGURES
        broadcast, findings, figures = await self._fetch(job_id, *parts)
        return Result(broadcast, findings, RunFigures.parse(figures, "the server's figures"))

    async def job(self, job_id: str) -> Job:
        (text,) = await self._fetch(job_id, pb.RESULT_PART_JOB)
        return parse_job(text, "the server's job")

    async def fetch_study(self, study_id: str) -> Study:
        (packed,) = await self._fetch(study_id, pb.RESULT_PART_STUDY)
        return Study.parse(packed, "the server's study")

    async def _fetch(self, job_id: str, *parts: pb.ResultPart.ValueType) -> list[bytes]:
        request = pb.GetResultRequest(job_id=job_id, parts=parts)

        async def attempt() -> list[bytes]:
            replies = aiter(self._jobs.GetResult(request, metadata=self._server.metadata))
            return [
                await gather_pieces(await next_message(replies), replies, MAX_LANE_BYTES)
                for _ in parts
            ]

        return await self._server.retry(attempt, self._patience + _DOWNLOAD_WAIT)

    async def cancel(self, job_id: str) -> None:
        request = pb.CancelJobRequest(job_id=job_id)
        server = self._server
        call = self._jobs.CancelJob
        await server.retry(lambda: call(request, metadata=server.metadata), self._patience)

    async def resume(self, job_id: str, rounds: int | None, *, accept_loss: bool = False) -> None:
        """Ask for further rounds of a growing job. None means as many as its job file has."""
        job = await self.job(job_id)
        rounds = rounds or getattr(job, "rounds", 1)
        resumption = Resumption.checked(job_id=job_id, rounds=rounds, accept_loss=accept_loss)
        await self.submit_study(StudyBundle.from_job(job, resumption=resumption))

    async def delete(self, job_id: str) -> None:
        request = pb.DeleteJobRequest(job_id=job_id)
        server = self._server
        call = self._jobs.DeleteJob
        await server.retry(lambda: call(request, metadata=server.metadata), self._patience)

    async def status(self, *, all_jobs: bool = False) -> tuple[dict[str, str], list[JobStatus]]:
        """Return why each shuffler and client is missing ("" if it is not), and the latest jobs."""
        server = self._server
        call = self._jobs.GetStatus
        reply = await server.retry(
            lambda: call(pb.GetStatusRequest(all_jobs=all_jobs), metadata=server.metadata),
            self._patience,
        )
        members = {member.name: member.problem for member in reply.members}
        return members, [_read_status(job) for job in reply.jobs]

    async def aclose(self) -> None:
        await self._server.aclose()


def _read_status(message: pb.JobStatus) -> JobStatus:
    return JobStatus(
        id=message.job_id,
        name=message.name,
        state=read_state(message.state),
        reason=message.reason,
        phase=message.phase,
        round=message.round,
        released=message.released,
        waiting_for=tuple(message.waiting_for),
        problems=dict(message.problems),
        trouble=message.trouble,
        code=read_code(message.code),
        client_codes={client: Reason(code) for client, code in message.client_codes.items()},
        task=message.task,
        finished_by=tuple(message.finished_by),
        aborted=message.aborted,
        notes=tuple(message.notes),
        deleted=message.deleted,
        unfinished_by=tuple(message.unfinished_by),
        noisy=message.noisy,
        approval=ApprovalStatus(
            approved_by=tuple(message.approval.approved_by),
            pending_at=tuple(message.approval.pending_at),
            no_answer_from=tuple(message.approval.no_answer_from),
            expires_at=message.approval.expires_at,
        ),
        step_job_ids=tuple(message.step_job_ids),
        analyst=message.analyst,
    )
