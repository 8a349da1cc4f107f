"""Calls another member, and retries the calls that do not get through.

A `Peer` is a connection that trusts only the other member's pinned certificate. Every call in the
protocol is safe to repeat, so a fault of the network or a restart of the peer is met by calling
again, and `Peer.retry` is the one place that does so. An answer is never retried, even if it is an
error: it is raised here as an `InputError` or a `Refusal`, with the code that the peer gave.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from datetime import UTC, datetime
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.limits import MAX_REASON
from efdpc_common.logs import log, warn
from efdpc_common.protocol.expiry import validity_problems
from efdpc_common.protocol.identity import Card
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.version import PROTOCOL_VERSION, describe_version_mismatch
from efdpc_common.reasons import Reason

#: The metadata entry in which every call carries VERSION/FINGERPRINT: the caller's protocol version
#: and federation file. They share one entry, so a callee cannot check one and ignore the other.
FEDERATION_HEADER = "efdpc-federation"
#: The trailing metadata entry in which a failed call carries its `Reason`.
CODE_HEADER = "efdpc-code"
#: The trailing metadata entry in which a failed call carries the callee's protocol version.
VERSION_HEADER = "efdpc-protocol"
#: Pings keep a link open through a long local pass, and notice a dead one within half a minute.
KEEPALIVE = [
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.http2.ping_timeout_ms", 20_000),
    ("grpc.http2.max_pings_without_data", 0),  # which means no limit
]
_OPTIONS = [
    *KEEPALIVE,
    # A web proxy that the environment names is not meant for us.
    ("grpc.enable_http_proxy", 0),
    # `Peer.retry` does the retrying, so gRPC need not keep each call's messages for its own.
    ("grpc.enable_retries", 0),
    # Members that live in one process must not share a connection, and with it an identity.
    ("grpc.use_local_subchannel_pool", 1),
    # Reconnect soon after a peer is back. The minimum backoff stays as it is, because gRPC also
    # uses it as the timeout for connecting.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 500),
    # A host that has restarted may have a new address.
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
]
_Status = grpc.StatusCode
#: A peer that is away, or that dies or shuts down during a call, shows as any of these statuses.
_RETRIED = {_Status.UNAVAILABLE, _Status.CANCELLED, _Status.INTERNAL, _Status.UNKNOWN}
#: These statuses come from the peer itself, and never from the transport.
_REJECTED = {_Status.INVALID_ARGUMENT, _Status.FAILED_PRECONDITION, _Status.UNIMPLEMENTED}
#: The seconds between attempts. The pause keeps a call that fails at once from spinning.
_RETRY_PAUSE = 0.02
#: Patterns in gRPC's own error texts, and what to tell the user instead. The first match counts.
_PLAIN_WORDS = [
    ("refused", "connection refused; is it running?"),
    ("CERTIFICATE_VERIFY_FAILED", "its certificate is not the one in this federation file"),
    ("Cancelling all calls|shutdown", "it is shutting down"),
    ("resolv|DNS", "its host name does not resolve"),
    (
        "Socket closed|reset by peer|alert|Broken pipe",
        "it closed the connection; it has stopped, or its federation file lacks our card",
    ),
]


class Peer:
    """A connection from `me` to the member with this card. It is made at the first call.

    To call the peer, make a stub on `channel`, pass `metadata` with the call, and run the call
    through `retry`.
    """

    def __init__(self, me: Membership, card: Card) -> None:
        self.name = card.name
        self._local_name = me.name
        self._cards = (card, me.card)
        self.address = me.detours.get(card.name, card.address)
        self.metadata = ((FEDERATION_HEADER, f"{PROTOCOL_VERSION}/{me.federation.fingerprint}"),)
        #: Why the last attempt did not get through. It is empty if that one did.
        self.trouble = ""
        credentials = grpc.ssl_channel_credentials(
            root_certificates=card.certificate.encode(),
            private_key=me.keys.tls_key.encode(),
            certificate_chain=me.card.certificate.encode(),
        )
        options = [*_OPTIONS, ("grpc.ssl_target_name_override", card.tls_name)]
        # Without the scheme, a host called "unix" or "dns" would be read as one.
        self.channel = grpc.aio.secure_channel(f"dns:///{self.address}", credentials, options)

    async def retry[T](self, attempt: Callable[[], Awaitable[T]], within: float | None) -> T:
        """Repeat `attempt` until the peer answers, and return its result.

        After `within` seconds this raises a `Failure`. With None it goes on until it is cancelled.
        """
        try:
            async with asyncio.timeout(within):
                return await self._retry_for_ever(attempt)
        except TimeoutError:
            if within is None:  # The attempt has a deadline of its own.
                raise
            trouble = self._validity_problem() or self.trouble
            why = f": {trouble}" if trouble else ""
            message = f"{self.name} at {self.address} did not answer{why} (waited {within:.0f} s)"
            raise Failure(Reason.UNREACHABLE, message) from None

    def reached(self) -> None:
        """Note that the peer has answered.

        `retry` does so when an attempt ends. An attempt that follows a long stream should call this
        at the first message.
        """
        if self.trouble:
            log("peer reached", peer=self.name)
        self.trouble = ""

    async def problem(self, within: float) -> str:
        """Check the peer's health once. Return what is wrong, or an empty text if nothing is."""
        if expired := self._validity_problem():  # A link that is open would not show it.
            return expired
        check = health_pb2_grpc.HealthStub(self.channel).Check  # type: ignore[attr-defined]
        try:
            await check(health_pb2.HealthCheckRequest(), metadata=self.metadata, timeout=within)
        except grpc.aio.AioRpcError as error:
            return self._describe_version_mismatch(error) or _in_plain_words(_details(error))
        return ""

    async def aclose(self) -> None:
        await self.channel.close()

    async def _retry_for_ever[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        while True:
            try:
                result = await attempt()
            except grpc.aio.AioRpcError as error:
                if error.code() not in _RETRIED:
                    raise self._as_own_error(error) from None
                self._note_trouble(error)
                await asyncio.sleep(_RETRY_PAUSE)
                await self.channel.channel_ready()
            else:
                self.reached()
                return result

    def _as_own_error(self, error: grpc.aio.AioRpcError) -> InputError | Refusal:
        """Return the error to raise for an answer with which the peer turned a call down."""
        if mismatch := self._describe_version_mismatch(error):
            return Refusal(Reason.PROTOCOL_VERSION, mismatch)
        code = Reason(_read_trailer(error, CODE_HEADER))
        if error.code() is _Status.INVALID_ARGUMENT:
            mistake = InputError("remote_error", t"{_details(error)}")
            mistake.code = code
            return mistake
        return Refusal(code, _details(error))

    def _describe_version_mismatch(self, error: grpc.aio.AioRpcError) -> str:
        """Return "" unless the peer itself rejected the call, and has another protocol version."""
        if error.code() not in _REJECTED:
            return ""
        version = _read_trailer(error, VERSION_HEADER)
        return describe_version_mismatch(self._local_name, self.name, version)

    def _validity_problem(self) -> str:
        """TLS refuses a certificate that has expired, in words that suggest some other cause."""
        return "; ".join(validity_problems(self._cards, datetime.now(UTC)))

    def _note_trouble(self, error: grpc.aio.AioRpcError) -> None:
        """Remember why an attempt failed. It is logged only if the last one failed otherwise."""
        trouble = self._validity_problem() or _in_plain_words(_details(error))
        if trouble != self.trouble:
            warn("peer unreachable", peer=self.name, reason=trouble)
        self.trouble = trouble


@asynccontextmanager
async def dial_shufflers(me: Membership) -> AsyncIterator[dict[str, Peer]]:
    """Give a `Peer` for each shuffler, by name and in ring order, and close them all afterwards."""
    async with AsyncExitStack() as stack:
        yield {
            card.name: await stack.enter_async_context(aclosing(Peer(me, card)))
            for card in me.federation.shufflers
        }


def _read_trailer(error: grpc.aio.AioRpcError, key: str) -> str:
    trailers: dict[str, Any] = dict(tuple(error.trailing_metadata() or ()))
    return str(trailers.get(key, ""))


def _details(error: grpc.aio.AioRpcError) -> str:
    return (error.details() or error.code().name)[:MAX_REASON]


def _in_plain_words(details: str) -> str:
    for pattern, words in _PLAIN_WORDS:
        if re.search(pattern, details):
            return words
    return details
