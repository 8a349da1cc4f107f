"""The server's service for clients."""

import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping

from efdpc_common.logs import log, warn
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.rounds import Notice, Problem, Welcome
from efdpc_common.reasons import Reason
from efdpc_common.rpc.guard import Context, caller
from efdpc_common.rpc.messages import (
    decode_verdict,
    notice_message,
    read_standings,
    welcome_message,
)
from efdpc_common.rpc.pieces import in_pieces
from efdpc_proto.v1 import client_pb2 as pb
from efdpc_proto.v1 import client_pb2_grpc
from efdpc_server.rounds.job_manager import JobManager
from efdpc_server.rounds.job_records import JobRecord

ROLES = {
    f"RoundService/{method}": {Role.CLIENT} for method in ("Join", "Decide", "Decline", "Finish")
}
#: Models up to this size are sent with their study, so that a site can preview it before deciding.
_MAX_PREVIEW_MODEL_BYTES = 2**24


class _Sent:
    """What one client has of its jobs, so that nothing is sent to it twice."""

    def __init__(self, held: Mapping[str, str], roster: Mapping[str, JobRecord]) -> None:
        self._notices: dict[str, Notice] = {}
        # A client lets go of a job's broadcast when the job ends. So once a job has been resumed,
        # the client's word that it holds one may be out of date.
        self._held = {
            job_id: (record.began, held[job_id])
            for job_id, record in roster.items()
            if job_id in held and record.last_round is None
        }

    def has_notice(self, notice: Notice) -> bool:
        return self._notices.get(notice.job_id) == notice

    def has_broadcast(self, notice: Notice) -> bool:
        return self._held.get(notice.job_id) == (notice.began, notice.broadcast)

    def add(self, notice: Notice) -> None:
        self._notices[notice.job_id] = notice
        self._held[notice.job_id] = (notice.began, notice.broadcast)

    def keep_only(self, job_ids: Collection[str]) -> None:
        for job_id in self._notices.keys() - job_ids:
            del self._notices[job_id]
            del self._held[job_id]


class RoundService(client_pb2_grpc.RoundServiceServicer):
    def __init__(self, manager: JobManager) -> None:
        self._manager = manager
        self._coordinator = manager.coordinator
        #: The last broadcast that was sent, and its digest, so that all clients share one copy.
        self._broadcast = b""
        self._broadcast_digest = ""

    async def Join(
        self, request: pb.JoinRequest, context: Context
    ) -> AsyncIterator[pb.JoinResponse]:
        client = caller.get().name
        manager = self._manager
        lost = await manager.compare_histories(client, read_standings(request.heard))
        welcome = Welcome(
            roster=tuple(self._coordinator.unfinished_jobs(client)),
            counted=tuple(manager.counted_rounds(client)),
            lost=tuple(lost),
            asked=tuple(self._coordinator.asked_costs(client)),
            open_studies=tuple(manager.studies.list_open_studies(client)),
        )
        sent = _Sent(request.held, {one: self._coordinator.jobs[one] for one in welcome.roster})
        manager.connected[client] += 1
        manager.progress.notify()
        log("client joined", client=client)
        try:
            yield welcome_message(welcome)
            open_studies = dict.fromkeys(welcome.open_studies, False)
            while True:  # The stream lasts for as long as the link answers its keepalive pings.
                changes_seen = manager.rounds.count
                for message in self._announce_studies(client, open_studies):
                    yield message
                unfinished = self._coordinator.unfinished_jobs(client)
                sent.keep_only(unfinished)
                for job_id in unfinished:
                    notice = self._coordinator.notice(job_id, client)
                    if sent.has_notice(notice):
                        continue
                    study = manager.studies.records.get(notice.study_id)
                    if study and client in study.invited_clients and not open_studies.get(study.id):
                        break  # The study is new since the announcements above, so repeat those.
                    payload = b"" if sent.has_broadcast(notice) else self._broadcast_of(notice)
                    sent.add(notice)
                    first = pb.JoinResponse(notice=notice_message(notice))
                    for message in in_pieces(first, payload, manager.connected.total()):
                        yield message
                await manager.rounds.after(changes_seen)
        finally:
            manager.connected[client] -= 1
            if not manager.connected[client]:
                del manager.connected[client]
            manager.progress.notify()
            log("client left", client=client)

    def _announce_studies(
        self, client: str, open_studies: dict[str, bool]
    ) -> Iterator[pb.JoinResponse]:
        """Yield the messages that announce new studies and close ended ones.

        `open_studies` has each study that the client takes to be open, with whether it has been
        announced. It is updated.
        """
        studies = self._manager.studies
        study_ids = studies.list_open_studies(client)
        if closed_ids := open_studies.keys() - study_ids:
            for study_id in closed_ids:
                del open_studies[study_id]
            yield pb.JoinResponse(closed_studies=closed_ids)
        for study_id in study_ids:
            if open_studies.get(study_id):
                continue
            open_studies[study_id] = True
            record = studies.records[study_id]
            notice = studies.build_notice(study_id).pack()
            model_size = sum(step.attached_model_size for step in record.study.steps)
            sends_models = record.awaits_approval and 0 < model_size <= _MAX_PREVIEW_MODEL_BYTES
            models = studies.read_joined_models(study_id) if sends_models else b""
            first = pb.JoinResponse(study_notice_size=len(notice))
            yield from in_pieces(first, notice + models, self._manager.connected.total())

    async def Decide(self, request: pb.DecideRequest, context: Context) -> pb.DecideResponse:
        client = caller.get().name
        verdict = decode_verdict(request)
        if self._manager.studies.record_verdict(request.study_id, client, verdict):
            log("verdict stored", study=request.study_id, client=client, verdict=verdict.kind)
            self._manager.progress.notify()
        return pb.DecideResponse()

    def _broadcast_of(self, notice: Notice) -> bytes:
        if self._broadcast_digest != notice.broadcast:
            self._broadcast = self._coordinator.broadcast(notice.job_id)
            self._broadcast_digest = notice.broadcast
        return self._broadcast

    async def Decline(self, request: pb.DeclineRequest, context: Context) -> pb.DeclineResponse:
        client = caller.get().name
        problem = _read_problem(request.code, request.reason)
        self._coordinator.decline(request.job_id, request.round_hash, client, problem)
        self._manager.progress.notify()
        if noted := self._coordinator.declined[request.job_id].get(client):
            current = self._coordinator.jobs[request.job_id].current
            round = current.round if current else None
            warn("client declined", round, client=client, reason=noted.text, code=noted.code.value)
        return pb.DeclineResponse()

    async def Finish(self, request: pb.FinishRequest, context: Context) -> pb.FinishResponse:
        problem = _read_problem(request.code, request.problem) if request.problem else None
        self._coordinator.finish(request.job_id, caller.get().name, problem, time.time())
        self._manager.progress.notify()
        return pb.FinishResponse()


def _read_problem(code: str, text: str) -> Problem:
    return Problem(code=Reason(code), text=text)
