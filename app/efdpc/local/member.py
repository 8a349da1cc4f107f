"""One process of a local federation, forked by the fork server with its role as the argument.

It reads its `Orders` from one line of standard input, and then runs its role's ordinary service. It
ends when standard input does, so it cannot outlive the command that started it. `messages.py`
describes the orders, and the events that the member writes back.
"""

import os
import sys
import threading
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

from setproctitle import setproctitle

from efdpc.local.messages import FEDERATION_FILE, READY, Orders, emit
from efdpc_common.errors import Failure, InputError
from efdpc_common.logs import log_bug, log_to
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import Membership
from efdpc_common.rpc.event_loop import run_on_new_loop


def main() -> None:
    role = Role(sys.argv[1])
    line = sys.stdin.buffer.readline()
    if not line:  # The command ended before this member's turn to start.
        return
    orders = Orders.parse(line, "the orders")
    setproctitle(f"efdpc {role} {orders.home.name}")
    threading.Thread(target=_exit_when_it_ends, args=[_take_input()], daemon=True).start()
    try:
        me = Membership.load(orders.home, orders.home.parent / FEDERATION_FILE)
        me.detours.update(orders.detours)
        log_to(sys.stdout, me.name, READY if orders.quiet else None)
        run_on_new_loop(_service(role, me, orders))
    except Exception as error:
        with suppress(OSError):
            expected = isinstance(error, InputError | Failure)
            emit("crashed", reason=str(error) if expected else log_bug(error))
    os._exit(1)  # Python's own exit would wait for any thread that is still at work.


def _service(role: Role, me: Membership, orders: Orders) -> Coroutine[Any, Any, None]:
    """Make the role's service. Importing this module loads no role's code: only this call does."""
    if role is Role.SERVER:
        from efdpc_server.service import serve as run_server

        return run_server(me, orders.home, requires_approval=False)
    if role is Role.SHUFFLER:
        from efdpc_shuffler.service import serve as run_shuffler

        return run_shuffler(me, orders.home, min_clients=orders.min_clients)

    from efdpc.local.client import serve_site

    return serve_site(me, orders)


def _take_input() -> int:
    """Move standard input to a descriptor of our own, and leave an empty input in its place.

    A thread that waits in `sys.stdin` holds that object's lock. A trainer's forked worker would
    inherit the lock without the thread, and would hang as it closes its input.
    """
    descriptor = os.dup(0)
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return descriptor


def _exit_when_it_ends(descriptor: int) -> NoReturn:
    with suppress(OSError):
        while os.read(descriptor, 1):
            pass
    os._exit(0)
