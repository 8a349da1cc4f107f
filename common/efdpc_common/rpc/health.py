"""Checks whether a member's own process is well, from another process on the same machine.

Every call needs a member's certificate, so the check uses the keys of the member that it checks.
"""

from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from efdpc_common.errors import InputError
from efdpc_common.protocol.identity import Card, Role
from efdpc_common.protocol.membership import JOURNAL_FOLDER, Membership
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.waiting import all_of
from efdpc_common.storage.journal import in_use
from efdpc_common.storage.write_alarm import writing_problem

#: A member that takes more seconds than this to answer counts as unwell.
_ANSWER_WAIT = 5.0


async def health_problem(me: Membership, home: Path, address: str | None) -> str:
    """Return what is wrong with the member's process, or an empty text if nothing is.

    A server or a shuffler is called at `address`, or else at the address on its card. A client has
    no port, so it counts as well if it is running and all whom it must reach can be reached.
    """
    if me.card.role is Role.ANALYST:
        raise InputError(
            "analyst_has_no_process",
            "An analyst has no process to check. `efdpc status` checks the others.",
        )
    if address and not me.card.role.listens:
        raise InputError("client_does_not_listen", "A client only dials out: leave out --listen.")
    if expired := me.card.validity_problem(datetime.now(UTC)):
        return expired
    if not in_use(home / JOURNAL_FOLDER):
        return "its process is not running"
    if problem := writing_problem(home / JOURNAL_FOLDER):
        return problem
    if address:
        me = replace(me, detours={me.name: address})
    cards = [me.card] if me.card.role.listens else [me.federation.server, *me.federation.shufflers]
    problems = await all_of(_problem_reaching(me, card) for card in cards)
    return "; ".join(problem for problem in problems if problem)


async def _problem_reaching(me: Membership, card: Card) -> str:
    async with aclosing(Peer(me, card)) as peer:
        problem = await peer.problem(_ANSWER_WAIT)
        return f"{peer.name} at {peer.address}: {problem}" if problem else ""
