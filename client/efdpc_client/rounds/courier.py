"""Takes one job's submissions to one receiver: a shuffler or, in plain rounds, the server.

A call costs twice what a message on an open stream does, and in a job of many small rounds the
calls would be a third of all the work. So from its second such round on, a courier keeps a stream
open to each shuffler.

The stream is only a short cut. If anything goes wrong on it, the courier drops it and sends the
same bytes in an ordinary call, which is safe to repeat. That call then brings the receiver's
refusal, or is retried like any other.
"""

from asyncio import InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.rounds import AddedForm, PlainForm, Round
from efdpc_common.reasons import Reason
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.pieces import PIECE_BYTES, in_pieces
from efdpc_proto.v1.fedavg_pb2 import SubmitPlainRequest
from efdpc_proto.v1.shuffler_pb2 import SubmitEachRequest, SubmitRequest
from efdpc_proto.v1.shuffler_pb2_grpc import ShufflerServiceStub

_SUBMIT = "/efdpc_proto.v1.ShufflerService/Submit"
_SUBMIT_PLAIN = "/efdpc_proto.v1.FedAvgService/SubmitPlain"


class Courier:
    """It delivers one submission at a time, and must be closed as soon as the job ends."""

    def __init__(self, receiver: Peer) -> None:
        self._receiver = receiver
        #: Whether the last ordinary call succeeded.
        self._may_stream = False
        #: An open `SubmitEach` call, on which every request so far has had its reply.
        self._stream: Any = None

    async def deliver(self, round: Round, part: bytes) -> None:
        """Return once the receiver has stored its part of a submission, or raise an error."""
        try:
            await self._receiver.retry(partial(self._attempt, round, part), round.deadline)
        except InputError as error:  # The receiver has another federation file.
            raise Refusal(Reason.OTHER_FEDERATION, str(error)) from None

    def close(self) -> None:
        if self._stream is not None:
            self._stream.cancel()
            self._stream = None

    async def _attempt(self, round: Round, part: bytes) -> None:
        if isinstance(round.form, PlainForm):
            first = SubmitPlainRequest(job_id=round.job_id, round_hash=round.hash)
            await self._call(_SUBMIT_PLAIN, first, part)
            return
        # Only sum rounds come often enough for a stream to pay.
        suits_a_stream = isinstance(round.form, AddedForm) and len(part) <= PIECE_BYTES
        if suits_a_stream and self._may_stream:
            is_stored = await self._send_on_stream(round, part)
            if is_stored:
                return
        self._may_stream = False  # It stays so if the call fails, and the retry is a call too.
        await self._call(_SUBMIT, SubmitRequest(round_hash=round.hash), part)
        self._may_stream = True

    async def _send_on_stream(self, round: Round, part: bytes) -> bool:
        """Return whether the shuffler has said that it stored the part."""
        if self._stream is None:
            stub = ShufflerServiceStub(self._receiver.channel)
            self._stream = stub.SubmitEach(metadata=self._receiver.metadata)
        is_stored = False
        try:
            # Writing to a stream that has ended raises `InvalidStateError`.
            with suppress(grpc.aio.AioRpcError, InvalidStateError):
                await self._stream.write(SubmitEachRequest(round_hash=round.hash, payload=part))
                is_stored = await self._stream.read() is not grpc.aio.EOF
        finally:
            # After a cancellation too, or a late reply would pass for that of the next round.
            if not is_stored:
                self.close()
        return is_stored

    async def _call(
        self, method: str, first: SubmitRequest | SubmitPlainRequest, part: bytes
    ) -> None:
        """Send the part in a call of its own."""
        channel: Any = self._receiver.channel
        metadata = self._receiver.metadata
        messages = (message.SerializeToString() for message in in_pieces(first, part))
        if len(part) <= PIECE_BYTES:
            # On the wire this is the same as a stream of one message, and it is far cheaper.
            call = channel.unary_unary(method)(next(messages), metadata=metadata)
        else:
            call = channel.stream_unary(method)(messages, metadata=metadata)
        await call
