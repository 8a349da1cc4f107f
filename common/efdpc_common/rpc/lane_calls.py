"""Fetches a lane from its previous hop, as both the shufflers and the server do.

A lane is pulled, not pushed. The server asks the lane's last shuffler, which asks the one before
it, and so on back to the first. No shuffler has to store a mixed lane, or to remember to send one:
after a crash, the server just asks again.
"""

from efdpc_common.protocol.lanes import Lane
from efdpc_common.protocol.rounds import Cohort, Round
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.pieces import gather_pieces, next_message
from efdpc_proto.v1.shuffler_pb2 import ForwardRequest
from efdpc_proto.v1.shuffler_pb2_grpc import ShufflerServiceStub


async def fetch_lane(
    previous: Peer, round: Round, cohort: Cohort, lane: Lane, hop: int, within: float | None
) -> tuple[bytes, list[int]]:
    """Return the lane's items as they reach `hop`, and how many bytes each earlier hop sent on.

    The call is retried for `within` seconds or, if that is None, until it is cancelled.
    """
    request = ForwardRequest(round_hash=round.hash, lane=lane.number, cohort=cohort)
    forward = ShufflerServiceStub(previous.channel).Forward

    async def attempt() -> tuple[bytes, list[int]]:
        replies = aiter(forward(request, metadata=previous.metadata))
        first = await next_message(replies)
        sealed = await gather_pieces(first, replies, lane.capacity(hop, len(cohort)))
        return sealed, list(first.forwarded)

    return await previous.retry(attempt, within)
