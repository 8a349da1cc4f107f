"""The process of `efdpc drift`: a listening socket, a local federation, and the web server.

The command calls `listen` first, so that a wrong host or port is reported before anything slow has
started. `serve` then starts the federation, and answers on that socket until it is stopped.
"""

import asyncio
import errno
import os
import socket
from collections.abc import Callable, Iterator
from contextlib import aclosing, contextmanager
from ipaddress import ip_address
from pathlib import Path

import uvicorn

from efdpc.local.federation import local_federation
from efdpc_client.privacy.policy import Policy
from efdpc_common.errors import InputError
from efdpc_lab.drift.runs import Runs
from efdpc_lab.drift.setting import CLIENT_NAMES
from efdpc_lab.drift.web import HEADERS, application

#: Rounds in plain mode pass through no shuffler, but a federation must have at least two.
_SHUFFLERS = 2
#: When the server stops, open responses get this many seconds to end before they are cut off.
#: After that, the server gets a few more. Longer waits would make Ctrl-C slower.
_GRACE_SECONDS = 1
_EXIT_SECONDS = 5
_PORT_PROBLEMS = {errno.EADDRINUSE: "is in use", errno.EACCES: "needs privileges"}
#: A browser cannot be sent to "every address", so it is sent to loopback instead.
_LOOPBACK_FOR_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def listen(host: str, port: int) -> socket.socket:
    """Open the page's socket, or raise an `InputError` that says which flag to change."""
    try:
        matches = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, _, _, _, address = matches[0]
        return socket.create_server(address[:2], family=family)
    except (OSError, UnicodeError) as error:
        problem = _PORT_PROBLEMS.get(getattr(error, "errno", 0))
        if problem:
            raise InputError(
                "cannot_listen",
                t"Port {port} {problem}. Give another with --port, or --port 0 for any free one.",
            ) from None
        raise InputError(
            "invalid_host",
            t'"{host}" is not an address of this machine. Give one as --host, or leave that out.',
        ) from None


def address_of(listener: socket.socket) -> str:
    """Return the URL at which a browser on this machine finds the page."""
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_FOR_WILDCARD.get(host, host)
    is_ipv6 = ":" in host
    return f"http://[{host}]:{port}/" if is_ipv6 else f"http://{host}:{port}/"


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leave signals to the caller of `serve`, because the federation must be stopped too."""
        yield


async def serve(listener: socket.socket, host: str, ready: Callable[[], None]) -> None:
    """Serve the page until this is cancelled, or until a member of the federation dies.

    `host` is the address as the user gave it. `ready` is called once the page can be opened.
    """
    # The clients need no tables, because each one's bowl comes with the job.
    tables = [Path(os.devnull)] * len(CLIENT_NAMES)
    policy = Policy(plain=True)
    async with local_federation(tables, _SHUFFLERS, policy, lambda member, event: None) as local:
        runs = Runs(local.analyst)
        loopback = ip_address(listener.getsockname()[0]).is_loopback
        config = uvicorn.Config(
            application(runs, host, loopback=loopback),
            headers=HEADERS,
            lifespan="off",
            ws="none",
            proxy_headers=False,
            log_level="error",
        )
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            async with aclosing(runs):
                # The server need not have started yet, since the socket queues callers for it.
                ready()
                # The shield keeps it running while `runs` tells the pages that it has stopped.
                await local.guard(asyncio.shield(serving))
        finally:
            await _stop(server, serving)


async def _stop(server: _Server, serving: asyncio.Task[None]) -> None:
    """Stop the web server, without waiting for ever on a caller that has stalled."""
    server.should_exit = True
    await asyncio.wait([serving], timeout=_GRACE_SECONDS)
    for connection in list(server.server_state.connections):
        connection.transport.abort()
    await asyncio.wait([serving], timeout=_EXIT_SECONDS)
