"""Sends a payload of any size as a stream of messages, each well under gRPC's limit of 4 MiB.

Every message of such a stream has a field `piece`. The first one states the payload's whole size,
and also carries the message's other fields. So the receiver can refuse a payload that is too large
before it reads on, and knows when it has all of it.
"""

from collections.abc import AsyncIterator, Iterator
from io import BytesIO
from typing import Protocol

from efdpc_common.errors import Refusal
from efdpc_common.reasons import Reason
from efdpc_proto.v1.round_pb2 import Piece

#: The most bytes of payload in one message. Each message has a fixed cost in Python.
PIECE_BYTES = 2**20
#: A server that broadcasts holds a few copies of one piece for each client. So it sends smaller
#: pieces if there are more clients than this.
_FEW_RECEIVERS = 32
#: No piece is cut smaller than this, so a payload up to this size is always one message.
SMALL_PIECE_BYTES = 2**18
#: The seconds that a service waits for a stream's first message. That message names the round, so
#: from then on the round's own deadline applies.
FIRST_PIECE_WAIT = 120.0


class Carrier(Protocol):
    """Any protobuf message that has a field `piece`."""

    @property
    def piece(self) -> Piece: ...


def in_pieces[M: Carrier](first: M, payload: bytes, receivers: int = 1) -> Iterator[M]:
    """Yield the messages that carry `payload`: `first`, and then as many more as are needed.

    `receivers` is how many members are being sent this payload at once.
    """
    piece_size = PIECE_BYTES if receivers <= _FEW_RECEIVERS else SMALL_PIECE_BYTES
    first.piece.size = len(payload)
    first.piece.data = payload[:piece_size]
    yield first
    for start in range(piece_size, len(payload), piece_size):
        message = type(first)()
        message.piece.data = payload[start : start + piece_size]
        yield message


async def next_message[M: Carrier](messages: AsyncIterator[M]) -> M:
    """Return the stream's next message, or raise a `Refusal` if the stream has ended."""
    message = await anext(messages, None)
    if message is None:
        raise Refusal(Reason.MALFORMED, "the stream ended before its payload did")
    return message


async def gather_pieces[M: Carrier](first: M, rest: AsyncIterator[M], limit: int) -> bytes:
    """Return the payload that starts in `first` and goes on in `rest`, which is read no further.

    Raise a `Refusal` if it is over `limit` bytes, or is not of the size that `first` announced.
    """
    size = first.piece.size
    if size > limit:
        raise Refusal(
            Reason.OVER_LIMIT, f"a payload of {size:,} bytes is over the limit of {limit:,}"
        )
    # Room is made at once, so that it is never copied as it grows. Untouched pages cost nothing.
    payload = BytesIO(bytes(size))
    last_piece_size = payload.write(first.piece.data)
    # An empty piece ends the loop, or a sender could keep it going for ever.
    while last_piece_size and payload.tell() < size:
        message = await next_message(rest)
        last_piece_size = payload.write(message.piece.data)
    if payload.tell() != size:
        raise Refusal(
            Reason.MALFORMED, f"a payload announced as {size:,} bytes came with {payload.tell():,}"
        )
    return payload.getvalue()
