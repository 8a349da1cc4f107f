"""Tells the shufflers of each round that has ended, so that they erase its shares.

Most rounds are followed by another at once. The call that opens that one then carries the news,
which spares a call to each shuffler. A shuffler that has not confirmed it in a moment gets a call
of its own, and so does every shuffler after an abort, or when no job is running.
"""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import warn
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.waiting import Changes, all_of, cancel
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.rounds.shuffler_calls import close_round

#: The seconds that the next round gets to carry the news. If none opens, shares stay this much
#: longer. A shorter wait only means calls that were not needed.
_NEXT_ROUND_WAIT = 0.25
#: The seconds for which a shuffler is told again that a round has ended. One that is away for
#: longer erases the round by itself, when the round expires.
_CLOSE_WAIT = 600.0


class Closer:
    def __init__(self, coordinator: Coordinator, shufflers: dict[str, Peer]) -> None:
        self._coordinator = coordinator
        self._shufflers = shufflers
        #: The task that closes each round, by the round's hash.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        #: For each released round that waits for the next, the shufflers yet to confirm it.
        self._unconfirmed: dict[str, set[str]] = {}
        self._confirmations = Changes()

    def close_ended_rounds(self) -> None:
        """Begin to close each round that has ended, unless that is under way."""
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}
        for round_hash, abort_reason in self._coordinator.rounds_to_erase().items():
            if round_hash in self._tasks:
                continue
            if not abort_reason and self._coordinator.running_jobs():
                self._unconfirmed[round_hash] = set(self._shufflers)
            self._tasks[round_hash] = asyncio.create_task(self._close(round_hash, abort_reason))

    def rounds_to_erase_at(self, shuffler: str) -> list[str]:
        """Return the hashes of the released rounds that a call to this shuffler should name."""
        return [key for key, shufflers in self._unconfirmed.items() if shuffler in shufflers]

    def confirm(self, shuffler: str, round_hashes: Iterable[str]) -> None:
        """Note that a shuffler has erased these rounds."""
        for round_hash in self._unconfirmed.keys() & set(round_hashes):
            self._unconfirmed[round_hash].discard(shuffler)
            self._confirmations.notify()

    async def aclose(self) -> None:
        await cancel(self._tasks.values())

    async def _close(self, round_hash: str, abort_reason: str) -> None:
        to_call = set(self._shufflers)
        if round_hash in self._unconfirmed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_NEXT_ROUND_WAIT):
                    await self._confirmations.until(lambda: not self._unconfirmed[round_hash])
            to_call = self._unconfirmed.pop(round_hash)
        await all_of(
            self._call(self._shufflers[name], round_hash, abort_reason) for name in to_call
        )
        # A shuffler that was not reached erases the round when it expires. If our own journal
        # fails here, the round is closed once more, later.
        with suppress(Failure):
            self._coordinator.mark_erased(round_hash)

    async def _call(self, peer: Peer, round_hash: str, abort_reason: str) -> None:
        try:
            await close_round(peer, round_hash, abort_reason, _CLOSE_WAIT)
        except (Failure, Refusal, InputError) as error:
            warn("round not closed", peer=peer.name, reason=str(error))
