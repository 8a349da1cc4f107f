"""The shuffler's gRPC service, which connects the network and the clock to its inbox.

The rules are all in `inbox.py`. The calls of one round come in this order:

    OpenRound     the server opens the round, and hears who has submitted
    GetNonce      in a noisy round, each client fetches what its submission must begin with
    Submit        each client hands in its shares,
    SubmitEach    or does so on a stream that it keeps open from round to round
    Freeze        in a peak round, the server fixes the cohort,
    Forward       and then each lane's next hop fetches that lane
    Total         in a sum round, the server fixes the cohort and fetches the total in one call
    CloseRound    the server ends the round, and the shares are erased; the next OpenRound can too

Everything but the mixing runs on one event loop, so the inbox needs no lock. But a round may end
during any `await`. The inbox then refuses the next thing that is asked of it, which ends the call.
"""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from itertools import islice
from pathlib import Path
from weakref import WeakValueDictionary

from efdpc_common.allocator import keep_freed_memory
from efdpc_common.errors import Failure, Refusal
from efdpc_common.limits import MAX_REASON
from efdpc_common.logs import log, warn
from efdpc_common.protocol.expiry import warn_of_expiry
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import JOURNAL_FOLDER, Membership
from efdpc_common.protocol.noise import draw_dose
from efdpc_common.protocol.rounds import Cohort, NoisyForm, Round
from efdpc_common.protocol.shares import Sum
from efdpc_common.reasons import Reason
from efdpc_common.rpc.guard import Context, caller
from efdpc_common.rpc.lane_calls import fetch_lane
from efdpc_common.rpc.listener import guard_for, listening
from efdpc_common.rpc.messages import read_round
from efdpc_common.rpc.peers import Peer, dial_shufflers
from efdpc_common.rpc.pieces import FIRST_PIECE_WAIT, gather_pieces, in_pieces, next_message
from efdpc_common.rpc.waiting import Changes, first_of
from efdpc_common.storage.journal import Journal
from efdpc_proto.v1 import shuffler_pb2 as pb
from efdpc_proto.v1 import shuffler_pb2_grpc
from efdpc_shuffler import tickets
from efdpc_shuffler.inbox import SHARE_PREFIX, ActiveRound, Inbox
from efdpc_shuffler.mixing import add_share, empty_total, lane_through, mix

#: The roles that may call each method. The guard refuses all others.
ROLES = {
    "ShufflerService/OpenRound": {Role.SERVER},
    "ShufflerService/GetNonce": {Role.CLIENT},
    "ShufflerService/Submit": {Role.CLIENT},
    "ShufflerService/SubmitEach": {Role.CLIENT},
    "ShufflerService/Freeze": {Role.SERVER},
    "ShufflerService/Forward": {Role.SERVER, Role.SHUFFLER},
    "ShufflerService/Total": {Role.SERVER},
    "ShufflerService/CloseRound": {Role.SERVER},
}
#: News of a submission waits this many seconds for more, so that one message tells of many. It does
#: not wait once all are in. A longer wait means fewer messages, and a later view of the progress.
_NEWS_DELAY = 0.05
#: A submission may wait this many seconds for the server to open its round. After that, the client
#: is told to try again.
_EARLY_SUBMISSION_WAIT = 10.0
#: At least this many seconds pass between timed attempts to erase rounds, so that a journal that
#: cannot be written does not make the loop spin.
_LEAST_EXPIRY_WAIT = 1
#: Opening a round closes at most so many others, since each is a commit during which calls wait.
#: The server closes any more with calls of their own.
_MOST_CLOSED_ON_OPENING = 16
_HASH_LENGTH = 64  # SHA-256 in hexadecimal


class Shuffler(shuffler_pb2_grpc.ShufflerServiceServicer):
    """Serves the calls in `shuffler.proto`. `peers` holds the shufflers, by name."""

    def __init__(self, me: Membership, inbox: Inbox, peers: dict[str, Peer]) -> None:
        self._me = me
        self._inbox = inbox
        self._peers = peers
        #: This is notified when a round is opened or closed.
        self._rounds = Changes()
        #: This is notified when a round gets a submission, is frozen or is closed.
        self._progress = Changes()
        #: By round hash, held while a noisy total is made. It only saves work: promise 7 is kept by
        #: the inbox. A lock goes when no call refers to it.
        self._noising: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def OpenRound(
        self, request: pb.OpenRoundRequest, context: Context
    ) -> AsyncIterator[pb.OpenRoundResponse]:
        """Open a round, and stream who has submitted until all have or the round is frozen."""
        released = request.released[:_MOST_CLOSED_ON_OPENING]
        for round_hash in released:
            _check_hash(round_hash)
            self._close(round_hash, reason="")
        round = read_round(request.round)
        is_new = not self._inbox.knows(round.hash)
        active = self._inbox.open(round, time.time())
        if is_new and (nonce := self._inbox.nonce(round.hash)):
            tickets.issue(nonce)
        self._rounds.notify()
        log("round open", round)

        # The first message goes out even if it names nobody: it says that the round is open.
        news = await self._new_submitters(active, already_told=0)
        told = len(news)
        yield pb.OpenRoundResponse(submitted=news, closed=released)
        while True:
            if told < len(active.submitted):
                news = await self._new_submitters(active, told)
                told += len(news)
                yield pb.OpenRoundResponse(submitted=news)
                continue
            # The inbox raises here once the round has ended, so the stream cannot outlive it.
            if active.all_have_submitted or self._inbox.active(round.hash).is_frozen:
                return
            await self._progress.after(self._progress.count)

    async def _new_submitters(self, active: ActiveRound, already_told: int) -> list[str]:
        """Wait a moment for more submissions, and return the clients after the first so many."""
        with suppress(TimeoutError):
            async with asyncio.timeout(_NEWS_DELAY):
                await self._progress.until(lambda: active.all_have_submitted)
        return list(islice(active.submitted, already_told, None))

    async def Submit(
        self, request_iterator: AsyncIterator[pb.SubmitRequest], context: Context
    ) -> pb.SubmitResponse:
        """Take the calling client's submission. The reply means that it is on the disk."""
        client = caller.get().name
        messages = aiter(request_iterator)
        async with asyncio.timeout(FIRST_PIECE_WAIT):
            first = await next_message(messages)
        round = await self._when_open(first.round_hash)
        async with asyncio.timeout(round.deadline):
            size = self._inbox.expected_size(round.hash, client)
            payload = await gather_pieces(first, messages, size)
        self._store(round, client, payload)
        return pb.SubmitResponse()

    async def SubmitEach(
        self, request_iterator: AsyncIterator[pb.SubmitEachRequest], context: Context
    ) -> AsyncIterator[pb.SubmitEachResponse]:
        """Take one submission after another. Each reply means that one is on the disk."""
        client = caller.get().name
        requests = aiter(request_iterator)
        while request := await _next_unless_idle(requests):
            round = await self._when_open(request.round_hash)
            self._store(round, client, request.payload)
            del request  # The share must not stay in memory while the stream is idle.
            yield pb.SubmitEachResponse()

    def _store(self, round: Round, client: str, payload: bytes) -> None:
        self._inbox.submit(round.hash, client, payload)
        self._progress.notify()
        log("submission stored", round, client=client, bytes=len(payload))

    async def GetNonce(self, request: pb.GetNonceRequest, context: Context) -> pb.GetNonceResponse:
        round = await self._when_open(request.round_hash)
        return pb.GetNonceResponse(nonce=self._inbox.nonce(round.hash))

    async def _when_open(self, round_hash: str) -> Round:
        """Return a round, which a quick client may ask for before the server has opened it here.

        The server tells clients and shufflers of a round at the same moment, to save a round trip.
        """
        _check_hash(round_hash)
        if not self._inbox.knows(round_hash):
            async with asyncio.timeout(_EARLY_SUBMISSION_WAIT):
                await self._rounds.until(lambda: self._inbox.knows(round_hash))
        return self._inbox.active(round_hash).promise.round

    async def Freeze(self, request: pb.FreezeRequest, context: Context) -> pb.FreezeResponse:
        """Fix the round's cohort."""
        self._freeze(request.round_hash, tuple(request.cohort))
        return pb.FreezeResponse()

    def _freeze(self, round_hash: str, cohort: Cohort) -> Round:
        """Freeze the round, and return it once it is certain that `cohort` is exactly its own."""
        self._inbox.freeze(round_hash, cohort)
        round = self._inbox.frozen(round_hash, cohort).round
        self._progress.notify()
        log("round frozen", round, cohort=len(cohort))
        return round

    async def Forward(
        self, request: pb.ForwardRequest, context: Context
    ) -> AsyncIterator[pb.ForwardResponse]:
        """Stream a lane to its next hop, with our layer peeled off and its items reordered."""
        cohort = tuple(request.cohort)
        round = self._inbox.frozen(request.round_hash, cohort).round
        lane, hop = lane_through(self._me, round, request.lane, caller.get().name)

        forwarded: list[int] = []  # the bytes that each earlier hop sent on
        if hop == 0:
            sealed = b"".join(self._inbox.share(round.hash, client) for client in cohort)
        else:
            previous = self._peers[lane.hops[hop - 1].name]
            sealed, forwarded = await fetch_lane(previous, round, cohort, lane, hop, round.deadline)

        # Decrypting a lane can take long, so a thread does it while other calls are served.
        mixed = await asyncio.to_thread(mix, self._me, round, lane, hop, sealed)
        items_in = len(sealed) // lane.item_size(hop)
        items_out = len(mixed) // lane.item_size(hop + 1)
        dropped = items_in - items_out
        log("lane mixed", round, lane=lane.number, hop=hop, bytes=len(mixed), dropped=dropped)

        first = pb.ForwardResponse(forwarded=[*forwarded, len(mixed)])
        for message in in_pieces(first, mixed):
            yield message

    async def Total(
        self, request: pb.TotalRequest, context: Context
    ) -> AsyncIterator[pb.TotalResponse]:
        """Fix the cohort of a sum round, and stream the total of its shares."""
        cohort = tuple(request.cohort)
        round = self._freeze(request.round_hash, cohort)
        if isinstance(round.form, NoisyForm):
            total = await self._noisy_total(round, round.form, cohort)
        else:
            total = (await self._add_up(round, cohort)).value
        log("total made", round, bytes=len(total))
        for message in in_pieces(pb.TotalResponse(), total):
            yield message

    async def _add_up(self, round: Round, cohort: Cohort) -> Sum:
        total = empty_total(round)
        for client in cohort:
            add_share(self._me, round, total, client, self._inbox.share(round.hash, client))
            await asyncio.sleep(0)  # large vectors must not keep other calls waiting
        return total

    async def _noisy_total(self, round: Round, form: NoisyForm, cohort: Cohort) -> bytes:
        """Return the round's one total. Nothing leaves before the inbox has stored it.

        The ticket is spent after that, so that a crash between the two does not lose the round.
        """
        nonce = self._inbox.nonce(round.hash)

        def go_on() -> None:
            if round.hash not in self._inbox.rounds:
                raise Refusal(Reason.OUT_OF_TURN, "the round is over")

        async with self._noising.setdefault(round.hash, asyncio.Lock()):
            if (kept := self._inbox.kept_total(round.hash)) is not None:
                tickets.spend_on(nonce, kept)
                return kept
            total = await self._add_up(round, cohort)
            total.add(await asyncio.to_thread(draw_dose, form, go_on))
            kept = self._inbox.keep_total(round.hash, cohort, total.value)
            tickets.spend_on(nonce, kept)
        log("noise added", round, rho=form.rho, words=form.words)
        return kept

    async def CloseRound(
        self, request: pb.CloseRoundRequest, context: Context
    ) -> pb.CloseRoundResponse:
        """End a round, and erase its shares."""
        _check_hash(request.round_hash)
        self._close(request.round_hash, request.reason[:MAX_REASON])
        return pb.CloseRoundResponse()

    def _close(self, round_hash: str, reason: str) -> None:
        nonce = self._inbox.nonce(round_hash) if round_hash in self._inbox.rounds else b""
        round = self._inbox.close(round_hash, reason)
        if nonce:
            tickets.discard(nonce)
        self._rounds.notify()
        self._progress.notify()
        if round and reason:
            warn("round aborted", round, reason=reason)
        elif round:
            log("round released", round)

    async def expire_rounds(self) -> None:
        """Close each round when it expires, so that shares are erased even without the server.

        This runs until it is cancelled.
        """
        while True:
            try:
                for round_hash in self._inbox.expired(time.time()):
                    self._close(round_hash, "the server did not end it by its deadline")
            except Failure as error:
                warn("cannot erase an expired round", reason=str(error))
            # A round that opens or closes meanwhile may change which expires next.
            with suppress(TimeoutError):
                async with asyncio.timeout(self._seconds_to_next_expiry()):
                    await self._rounds.after(self._rounds.count)

    def _seconds_to_next_expiry(self) -> float | None:
        """Return how long to wait before looking again, or None if no round is active."""
        if not self._inbox.rounds:
            return None
        soonest = min(active.promise.expires for active in self._inbox.rounds.values())
        return max(soonest - time.time(), _LEAST_EXPIRY_WAIT)


async def _next_unless_idle(
    requests: AsyncIterator[pb.SubmitEachRequest],
) -> pb.SubmitEachRequest | None:
    """Return the next request, or None if the stream has ended or has been idle for long."""
    with suppress(TimeoutError):
        async with asyncio.timeout(FIRST_PIECE_WAIT):
            return await anext(requests, None)
    return None


def _check_hash(text: str) -> None:
    """Refuse a text that is not as long as a hash, before it becomes a key in the journal."""
    if len(text) != _HASH_LENGTH:
        raise Refusal(Reason.MALFORMED, "that is not a round's hash")


async def serve(me: Membership, home: Path, *, min_clients: int, listen: str | None = None) -> None:
    """Run a shuffler until this is cancelled, with its journal in the folder `home`.

    It refuses rounds whose `min_clients` is below the one given here. It listens on `listen`, or
    else on the address in its card.
    """
    keep_freed_memory()
    async with AsyncExitStack() as stack:
        # The shares are other members' secrets, so the journal must leave no copy of an erased one.
        journal = Journal(home / JOURNAL_FOLDER, secret_prefix=SHARE_PREFIX)
        stack.enter_context(closing(journal))
        inbox = Inbox(me.federation, me.name, journal, min_clients)
        peers = await stack.enter_async_context(dial_shufflers(me))
        shuffler = Shuffler(me, inbox, peers)
        register = partial(shuffler_pb2_grpc.add_ShufflerServiceServicer_to_server, shuffler)
        await stack.enter_async_context(listening(me, guard_for(me, ROLES), register, listen))
        await first_of(shuffler.expire_rounds(), journal.watch_for_room(), warn_of_expiry(me))
