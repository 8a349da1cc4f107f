"""A member of a local federation that writes down all it sees: `python -m` this, with a role.

It wraps the real services from outside, so they hold no recording code, and no message or setting
can make a deployed one record. It also plays the positive controls' weaknesses, when a file in the
federation's private folder says so.
"""

import sys
import time
from collections.abc import Callable, Iterable
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

from efdpc.local import member
from efdpc_common.errors import Refusal
from efdpc_common.protocol.identity import Keys, Role
from efdpc_common.protocol.lanes import FULL_LANE, SHARE_ID_BYTES, Lane
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.rounds import Cohort, PeakForm, Round
from efdpc_common.protocol.shares import SEED_BYTES, Modulus, Sum
from efdpc_common.reasons import Reason
from efdpc_lab.audit.transcripts import SEEN_FOLDER, WEAKNESS_FILE, TranscriptEntry, Weakness, peek

#: The seconds between two looks at what the server has heard.
_POLL_INTERVAL = 0.02


def _wrap(owner: object, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function with `wrapper`, which gets the real one and then the arguments."""
    real = getattr(owner, name)
    patch.object(owner, name, lambda *args, **named: wrapper(real, *args, **named)).start()


class _Recorder:
    """Each method wraps one function of the services. It takes the real one as `real`."""

    #: The member's home, once it has been loaded.
    home: Path

    def __init__(self) -> None:
        #: The payloads of a shuffler's latest round, in order of arrival, under the round's hash.
        self._arrivals: dict[str, list[bytes]] = {}

    @property
    def _weakness(self) -> Weakness:
        return Weakness((self.home.parent / WEAKNESS_FILE).read_text())

    def _note(self, **fields: Any) -> None:
        TranscriptEntry(**fields).keep(self.home)

    def load(self, real: Any, home: Path, *rest: Any) -> Any:
        self.home = home
        (home / SEEN_FOLDER).mkdir()
        return real(home, *rest)

    # At a client

    def make(self, real: Any, federation: Any, round: Round, client: str, items: Any) -> Any:
        if self._weakness is Weakness.DROPOUT and round.index > 1 and client == round.clients[0]:
            raise Refusal(Reason.UNREACHABLE, "it has dropped out")
        if self._weakness is Weakness.BY_ARRIVAL and isinstance(round.form, PeakForm):
            self._await_turn(federation, round, client)
        self._note(kind="made", round_hash=round.hash, data=items)
        return real(federation, round, client, items)

    def _await_turn(self, federation: Any, round: Round, client: str) -> None:
        """Make sites answer at clearly different times, in the reverse of the cohort's order."""
        ahead = round.clients[round.seats[client] + 1 :]
        awaited = set(product(federation.shuffler_names, ahead))
        deadline = time.monotonic() + round.deadline
        while awaited and time.monotonic() < deadline:
            time.sleep(_POLL_INTERVAL)
            for sight in peek(self.home.parent / federation.server.name).values():
                if sight.kind == "heard" and sight.round_hash == round.hash:
                    shuffler, *clients = sight.names
                    awaited -= set(product([shuffler], clients))

    def seal(self, real: Any, lane: Lane, round_hash: str, shares: list[bytes]) -> Any:
        if lane.number == FULL_LANE:
            ids = tuple(share[:SHARE_ID_BYTES] for share in shares)
            self._note(kind="ids", round_hash=round_hash, data=ids)
        return real(lane, round_hash, shares)

    def split(self, real: Any, secret: bytes, shares: int, modulus: Modulus) -> Any:
        if self._weakness is not Weakness.ONE_SEED:
            return real(secret, shares, modulus)
        seeds = [bytes([number]) * SEED_BYTES for number in range(shares - 1)]
        full_share = Sum(secret, modulus)
        for seed in seeds:
            full_share.add_expanded(seed, sign=-1)
        return full_share.value, seeds

    def update(self, real: Any, follower: Any, notice: Any, broadcast: bytes) -> None:
        if broadcast:
            self._note(kind="broadcast", data=(broadcast,))
        real(follower, notice, broadcast)

    # At a shuffler, and `peel` at the server too

    def submit(self, real: Any, inbox: Any, round_hash: str, client: str, payload: bytes) -> None:
        real(inbox, round_hash, client, payload)
        earlier = self._arrivals.get(round_hash, [])
        self._arrivals = {round_hash: [*earlier, payload]}
        self._note(kind="submitted", round_hash=round_hash, names=(client,), data=(payload,))

    def peel(
        self, real: Any, lane: Lane, round_hash: str, hop: int, keys: Keys, sealed: bytes
    ) -> list[bytes]:
        weakness = self._weakness
        if weakness in (Weakness.UNMIXED, Weakness.BY_ARRIVAL):
            by_arrival = weakness is Weakness.BY_ARRIVAL and hop == 0
            queue = b"".join(self._arrivals[round_hash]) if by_arrival else sealed
            size = lane.item_size(hop)
            items = [queue[at : at + size] for at in range(0, len(queue), size)]
            # Peeled one by one, the items keep their order.
            peeled = [real(lane, round_hash, hop, keys, item)[0] for item in items]
        else:
            peeled = real(lane, round_hash, hop, keys, sealed)
        data = (sealed, b"".join(peeled))
        self._note(kind="peeled", round_hash=round_hash, lane=lane.number, data=data)
        return peeled

    # At the server

    def open_round(self, real: Any, peer: Any, round: Round, released: Any, heard: Any) -> Any:
        def hear(clients: Iterable[str], closed: Iterable[str]) -> None:
            clients = tuple(clients)
            self._note(kind="heard", round_hash=round.hash, names=(peer.name, *clients))
            heard(clients, closed)

        return real(peer, round, released, hear)

    def delivery(
        self, real: Any, round: Round, query: Any, cohort: Cohort, items: Any, *rest: Any
    ) -> Any:
        self._note(kind="delivered", round_hash=round.hash, round=round, names=cohort, data=items)
        return real(round, query, cohort, items, *rest)


def main() -> None:
    recorder = _Recorder()
    role = Role(sys.argv[1])
    _wrap(Membership, "load", recorder.load)
    _wrap(Lane, "peel", recorder.peel)
    if role is Role.CLIENT:
        from efdpc_client.rounds import follower, submission

        _wrap(follower, "make_submission", recorder.make)
        _wrap(follower.Follower, "update", recorder.update)
        _wrap(Lane, "seal", recorder.seal)
        _wrap(submission, "split", recorder.split)
    elif role is Role.SHUFFLER:
        from efdpc_shuffler.inbox import Inbox

        _wrap(Inbox, "submit", recorder.submit)
    else:
        from efdpc_server.rounds import driver, shuffler_calls

        _wrap(shuffler_calls, "open_round", recorder.open_round)
        _wrap(driver, "Delivery", recorder.delivery)
    member.main()


if __name__ == "__main__":
    main()
