"""A client's calls. Each is repeated until it is answered or its time is up."""

from collections.abc import Callable, Mapping

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_LANE_BYTES
from efdpc_common.protocol.rounds import NONCE_BYTES, Notice, Problem, Round, Welcome
from efdpc_common.protocol.standing import Standing
from efdpc_common.reasons import Reason
from efdpc_common.rpc.messages import encode_verdict, read_notice, read_welcome, standing_messages
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.pieces import gather_pieces, next_message
from efdpc_common.storage.documents import digest
from efdpc_common.study.approval import StudyNotice, Verdict
from efdpc_proto.v1 import client_pb2 as pb
from efdpc_proto.v1.client_pb2_grpc import RoundServiceStub
from efdpc_proto.v1.shuffler_pb2 import GetNonceRequest
from efdpc_proto.v1.shuffler_pb2_grpc import ShufflerServiceStub

#: The seconds for which a client tries to say that it has finished a job. If the server is away
#: for longer, it mentions the job again when it is back.
_FINISH_WAIT = 600.0


async def join(
    server: Peer,
    held: Callable[[], Mapping[str, str]],
    heard: Callable[[], Mapping[str, Standing]],
    on_welcome: Callable[[Welcome], None],
    on_notice: Callable[[Notice, bytes], None],
    on_study: Callable[[StudyNotice, bytes], None],
    on_closed_studies: Callable[[list[str]], None],
) -> None:
    """Follow the server for as long as the client runs. Keepalive notices a dead link.

    At each connection, `held` gives the digest of each job's broadcast that need not come again,
    and `heard` how far each job had come. `on_welcome` gets the server's first message, and
    `on_study` each study with its concatenated models.
    """

    async def attempt() -> None:
        request = pb.JoinRequest(held=held(), heard=standing_messages(heard()))
        call = RoundServiceStub(server.channel).Join(request, metadata=server.metadata)
        try:
            replies = aiter(call)
            welcome = read_welcome(await next_message(replies))
            server.reached()
            on_welcome(welcome)
            async for first in replies:
                payload = await gather_pieces(first, replies, MAX_LANE_BYTES)
                if first.closed_studies:
                    on_closed_studies(list(first.closed_studies))
                elif size := first.study_notice_size:
                    on_study(StudyNotice.parse(payload[:size], "the study"), payload[size:])
                else:
                    notice = read_notice(first.notice)
                    if payload and digest(payload) != notice.broadcast:
                        raise Refusal(Reason.MALFORMED, "a broadcast does not match its digest")
                    on_notice(notice, payload)
        finally:
            call.cancel()

    await server.retry(attempt, None)


async def fetch_nonce(shuffler: Peer, round: Round) -> bytes:
    """Return what a submission to this shuffler must begin with, in a noisy round."""
    request = GetNonceRequest(round_hash=round.hash)
    call = ShufflerServiceStub(shuffler.channel).GetNonce
    try:
        reply = await shuffler.retry(
            lambda: call(request, metadata=shuffler.metadata), round.deadline
        )
    except InputError as error:  # The peer has another federation file.
        raise Refusal(Reason.OTHER_FEDERATION, str(error)) from None
    if len(reply.nonce) != NONCE_BYTES:
        raise Refusal(Reason.MALFORMED, f"{shuffler.name} gave no nonce for the round")
    return reply.nonce


async def send_verdict(server: Peer, study_id: str, verdict: Verdict) -> None:
    """Like `join`, this waits for the server for as long as the client runs."""
    request = encode_verdict(study_id, verdict)
    call = RoundServiceStub(server.channel).Decide
    await server.retry(lambda: call(request, metadata=server.metadata), None)


async def decline(server: Peer, round: Round, why: Problem) -> None:
    request = pb.DeclineRequest(
        job_id=round.job_id, round_hash=round.hash, reason=why.text, code=why.code
    )
    call = RoundServiceStub(server.channel).Decline
    await server.retry(lambda: call(request, metadata=server.metadata), round.deadline)


async def finish(server: Peer, job_id: str, problem: Problem | None) -> None:
    request = pb.FinishRequest(job_id=job_id)
    if problem:
        request.problem = problem.text
        request.code = problem.code
    call = RoundServiceStub(server.channel).Finish
    await server.retry(lambda: call(request, metadata=server.metadata), _FINISH_WAIT)
