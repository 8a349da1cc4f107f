"""Runs the gRPC server of a member that takes calls.

Connections use mutual TLS, in which only the certificates in the federation file are trusted. Each
call then passes the guard (`guard.py`). gRPC's standard health service runs beside the role's own.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from ipaddress import ip_address

import grpc
from grpc_health.v1 import health, health_pb2_grpc

from efdpc_common.errors import InputError
from efdpc_common.logs import log, warn
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import Membership
from efdpc_common.rpc.guard import Guard
from efdpc_common.rpc.open_files import allow_open_files
from efdpc_common.rpc.peers import KEEPALIVE

_OPTIONS = [
    *KEEPALIVE,
    # By default gRPC hangs up on callers that ping as often as ours do.
    ("grpc.http2.min_ping_interval_without_data_ms", 5_000),
    ("grpc.keepalive_permit_without_calls", 1),
    # By default a second process could listen on the same port, and silently take half the calls.
    ("grpc.so_reuseport", 0),
]
#: A member's old connection may linger while it makes a new one.
_CONNECTIONS_PER_MEMBER = 2
#: An allowance of open files for the journal, the logs and our own calls to others.
_OTHER_OPEN_FILES = 64
#: The seconds that looking up our own host name may take.
_RESOLVE_WAIT = 30.0
#: What installers give a machine's own name. Any other loopback address was chosen on purpose.
_OWN_NAME_ADDRESSES = {"127.0.0.1", "127.0.1.1", "::1"}


def guard_for(me: Membership, roles: Mapping[str, Collection[Role]]) -> Guard:
    """Return a guard that enforces `roles`, and that lets any member check our health."""
    return Guard(me, {**roles, "Health/Check": set(Role), "Health/Watch": set(Role)})


@asynccontextmanager
async def listening(
    me: Membership, guard: Guard, register: Callable[[grpc.aio.Server], None], address: str | None
) -> AsyncIterator[None]:
    """Take calls while the block runs, on `address` or else on the address in the member's card.

    `register` must add the role's services to the gRPC server that it is given.
    """
    assert me.card.address
    address = address or await _address_to_listen_on(me.card.address)
    open_files = _CONNECTIONS_PER_MEMBER * len(me.federation.members) + _OTHER_OPEN_FILES
    allow_open_files(open_files, "Taking calls from all members")
    server = grpc.aio.server(interceptors=[guard], options=_OPTIONS)
    register(server)
    health_pb2_grpc.add_HealthServicer_to_server(health.aio.HealthServicer(), server)
    try:
        server.add_secure_port(address, _credentials(me))
    except RuntimeError:
        raise InputError(
            "cannot_listen",
            t"Cannot listen on {address}: the port is in use, or the address is not this "
            t"machine's.\nStop what uses the port, or give the local address with --listen.",
        ) from None
    await server.start()
    log("listening", address=address, federation=me.federation.fingerprint)
    try:
        yield
    finally:
        # Calls in progress can be cut off: all that was acknowledged is in the journal already.
        await server.stop(grace=None)
        log("stopped")


async def _address_to_listen_on(address: str) -> str:
    """Return a card's address, unless its host name leads only to loopback on this machine.

    Debian and Ubuntu give a machine's own name the address 127.0.1.1, where no other machine could
    reach us. We then listen on every interface. A card that means loopback says "localhost".
    """
    host, _, port = address.rpartition(":")
    if _is_ip_address(host) or f".{host.lower().rstrip('.')}".endswith(".localhost"):
        return address
    try:
        async with asyncio.timeout(_RESOLVE_WAIT):
            found = await asyncio.to_thread(socket.getaddrinfo, host, port)
    except OSError, UnicodeError:  # So is a timeout. Listening will fail, and say why.
        return address
    if not all(socket_address[0] in _OWN_NAME_ADDRESSES for *_, socket_address in found):
        return address
    warn(
        "host name is loopback",
        reason=f"{host} is loopback here, so it listens on all interfaces",
    )
    return f"[::]:{port}"  # gRPC takes IPv4 there too, and falls back to it if there is no IPv6.


def _is_ip_address(host: str) -> bool:
    try:
        ip_address(host.strip("[]"))
    except ValueError:
        return False
    return True


def _credentials(me: Membership) -> grpc.ServerCredentials:
    """Return TLS settings that show our certificate, and demand a member's from every caller."""
    own_pair = (me.keys.tls_key.encode(), me.card.certificate.encode())
    trusted = "".join(card.certificate for card in me.federation.members).encode()
    return grpc.ssl_server_credentials([own_pair], trusted, require_client_auth=True)
