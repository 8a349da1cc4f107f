"""The server's calls to the shufflers. Each is repeated until it is answered or cancelled."""

from collections.abc import Callable, Iterable

from efdpc_common.protocol.rounds import Cohort, Round
from efdpc_common.rpc.messages import round_message
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.pieces import SMALL_PIECE_BYTES, gather_pieces, next_message
from efdpc_proto.v1 import shuffler_pb2 as pb
from efdpc_proto.v1.shuffler_pb2_grpc import ShufflerServiceStub


async def open_round(
    peer: Peer,
    round: Round,
    released: list[str],
    heard: Callable[[Iterable[str], Iterable[str]], None],
) -> None:
    """Open a round, and follow it until it is frozen.

    `released` has the hashes of earlier rounds to erase. `heard` is called with the clients that
    have submitted, and with those of the hashes that the shuffler has confirmed.
    """
    request = pb.OpenRoundRequest(round=round_message(round), released=released)

    async def attempt() -> None:
        call = ShufflerServiceStub(peer.channel).OpenRound(request, metadata=peer.metadata)
        async for reply in call:
            peer.reached()
            heard(reply.submitted, reply.closed)

    await peer.retry(attempt, None)


async def freeze(peer: Peer, round: Round, cohort: Cohort) -> None:
    request = pb.FreezeRequest(round_hash=round.hash, cohort=cohort)
    call = ShufflerServiceStub(peer.channel).Freeze
    await peer.retry(lambda: call(request, metadata=peer.metadata), None)


async def fetch_total(peer: Peer, round: Round, cohort: Cohort, size: int) -> bytes:
    request = pb.TotalRequest(round_hash=round.hash, cohort=cohort)

    async def attempt() -> bytes:
        if size <= SMALL_PIECE_BYTES:
            # On the wire this is the same as a stream of one message, and it is far cheaper.
            call = peer.channel.unary_unary(
                "/efdpc_proto.v1.ShufflerService/Total",
                pb.TotalRequest.SerializeToString,
                pb.TotalResponse.FromString,
            )
            reply: pb.TotalResponse = await call(request, metadata=peer.metadata)
            return reply.piece.data  # `reconstruct` checks its size.
        replies = aiter(ShufflerServiceStub(peer.channel).Total(request, metadata=peer.metadata))
        return await gather_pieces(await next_message(replies), replies, size)

    return await peer.retry(attempt, None)


async def close_round(peer: Peer, round_hash: str, reason: str, within: float) -> None:
    request = pb.CloseRoundRequest(round_hash=round_hash, reason=reason)
    call = ShufflerServiceStub(peer.channel).CloseRound
    await peer.retry(lambda: call(request, metadata=peer.metadata), within)
