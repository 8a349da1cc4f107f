"""A courier's stream is only a short cut. These run a real shuffler, over TLS."""

import asyncio
from contextlib import AsyncExitStack, ExitStack, aclosing, closing
from functools import partial

import pytest

from efdpc_client.rounds.courier import Courier
from efdpc_common.errors import Refusal
from efdpc_common.protocol.rounds import Round, SumForm
from efdpc_common.protocol.shares import Modulus
from efdpc_common.reasons import Reason
from efdpc_common.rpc.listener import guard_for, listening
from efdpc_common.rpc.peers import Peer
from efdpc_common.storage.store import MemoryStore
from efdpc_proto.v1 import shuffler_pb2_grpc
from efdpc_shuffler import service
from efdpc_shuffler.inbox import Inbox
from support.consortium import PATIENCE, background_loop
from support.members import Members

#: A share and a seed are then of one size, so every shuffler expects the same.
SIZE = 32


class WatchedShuffler(service.Shuffler):
    """It notes the calls that it gets."""

    def __init__(self, members):
        self.members = members
        self.inbox = Inbox(members.federation, "shuffler-1", MemoryStore(), min_clients=2)
        super().__init__(members["shuffler-1"], self.inbox, {})
        self.calls = []

    async def Submit(self, requests, context):
        self.calls.append("Submit")
        return await super().Submit(requests, context)

    def SubmitEach(self, requests, context):
        self.calls.append("SubmitEach")
        return super().SubmitEach(requests, context)

    def round(self, index):
        return Round(
            federation=self.members.federation.fingerprint,
            job_id="a" * 32,
            job_digest="b" * 64,
            id=f"{index:032x}",
            index=index,
            previous="c" * 64,
            clients=tuple(self.members.clients),
            min_clients=2,
            deadline=PATIENCE,
            form=SumForm(size=SIZE, modulus=Modulus.WORDS),
        )

    def open(self, index):
        round = self.round(index)
        self.inbox.open(round, now=0)
        self._rounds.notify()
        return round


def run(scenario):
    async def with_a_shuffler():
        async with AsyncExitStack() as stack:
            members = Members(clients=3, ports=stack.enter_context(ExitStack()))
            me, shuffler = members["shuffler-1"], WatchedShuffler(members)
            register = partial(shuffler_pb2_grpc.add_ShufflerServiceServicer_to_server, shuffler)
            guard = guard_for(me, service.ROLES)
            await stack.enter_async_context(listening(me, guard, register, None))
            peer = await stack.enter_async_context(aclosing(Peer(members["site-1"], me.card)))
            await scenario(shuffler, stack.enter_context(closing(Courier(peer))))

    asyncio.run_coroutine_threadsafe(with_a_shuffler(), background_loop()).result(PATIENCE)


async def deliver(shuffler, courier, *indices):
    for index in indices:
        round, part = shuffler.open(index), bytes([index]) * SIZE
        await courier.deliver(round, part)
        assert shuffler.inbox.share(round.hash, "site-1") == part


def test_all_rounds_after_the_first_share_one_stream():
    async def scenario(shuffler, courier):
        await deliver(shuffler, courier, 1, 2, 3, 4)
        assert shuffler.calls == ["Submit", "SubmitEach"]

    run(scenario)


def test_the_shuffler_ends_an_idle_stream_and_nothing_is_lost(monkeypatch):
    async def scenario(shuffler, courier):
        await deliver(shuffler, courier, 1)
        with monkeypatch.context() as patch:
            patch.setattr(service, "FIRST_PIECE_WAIT", 0.2)
            await deliver(shuffler, courier, 2)
            if courier._stream:  # On a slow machine even the first message can come too late.
                await courier._stream.code()
        await deliver(shuffler, courier, 3)
        assert shuffler.calls[:3] == ["Submit", "SubmitEach", "Submit"]

    run(scenario)


@pytest.mark.parametrize(
    ("part", "code"), [(b"x" * SIZE, Reason.CONFLICT), (b"x" * (SIZE - 1), Reason.MALFORMED)]
)
def test_a_refusal_on_the_stream_reaches_the_client_with_its_code(part, code):
    async def scenario(shuffler, courier):
        await deliver(shuffler, courier, 1, 2)
        with pytest.raises(Refusal) as caught:
            await courier.deliver(shuffler.round(2), part)
        assert caught.value.code is code
        assert shuffler.inbox.share(shuffler.round(2).hash, "site-1") == bytes([2]) * SIZE

    run(scenario)


def test_the_reply_to_an_abandoned_round_does_not_pass_for_that_of_the_next():
    async def scenario(shuffler, courier):
        await deliver(shuffler, courier, 1, 2)
        with pytest.raises(TimeoutError):  # The round is not open yet, so no reply comes.
            await asyncio.wait_for(courier.deliver(shuffler.round(3), bytes(SIZE)), 0.1)
        shuffler.open(3)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(courier.deliver(shuffler.round(4), bytes(SIZE)), 0.2)
        await deliver(shuffler, courier, 5)

    run(scenario)
