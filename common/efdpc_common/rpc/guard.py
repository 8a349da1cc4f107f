"""Decides who may call what, and turns errors into replies.

Every call to a server or a shuffler passes the guard before its method runs. TLS has by then
checked the caller's certificate, and the guard checks three more things:

1. The certificate is exactly that of a member.
2. The member's role may call this method. A method that is not listed is refused to everyone.
3. The member has the same protocol version and federation file as we do.

The method then reads who called from `caller`. If it raises an error, the guard sends a gRPC status
with a text and a `Reason`, from which `peers.py` makes an error again on the caller's side.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import lru_cache
from typing import Any, NamedTuple

import grpc
from cryptography import x509

from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.limits import MAX_CLIENTS, MAX_REASON
from efdpc_common.logs import log_bug, warn
from efdpc_common.protocol.identity import Card, Role
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.version import PROTOCOL_VERSION, describe_version_mismatch
from efdpc_common.reasons import Reason
from efdpc_common.rpc.peers import CODE_HEADER, FEDERATION_HEADER, VERSION_HEADER

type Context = "grpc.aio.ServicerContext[Any, Any]"
type _Handler = "grpc.RpcMethodHandler[Any, Any]"
_Status = grpc.StatusCode
#: Members send the same certificate with every call, so each is parsed only once.
_parse_certificate = lru_cache(maxsize=MAX_CLIENTS)(x509.load_pem_x509_certificate)

#: gRPC's makers of handlers, by whether the request and whether the reply is a stream.
_HANDLER_MAKERS: dict[tuple[bool, bool], Callable[..., _Handler]] = {
    (False, False): grpc.unary_unary_rpc_method_handler,
    (False, True): grpc.unary_stream_rpc_method_handler,
    (True, False): grpc.stream_unary_rpc_method_handler,
    (True, True): grpc.stream_stream_rpc_method_handler,
}

#: No role may call an unknown method, so the guard rejects the call before this would run.
_UNKNOWN_METHOD_HANDLER: _Handler = grpc.stream_stream_rpc_method_handler(lambda *_: iter(()))

#: The card of the member that made the call being served.
caller: ContextVar[Card] = ContextVar("caller")


class _Rejection(NamedTuple):
    """What a caller is told when its call fails."""

    status: grpc.StatusCode
    code: Reason
    text: str


class Guard(grpc.aio.ServerInterceptor):
    """Wraps every method of a gRPC server in the checks above."""

    def __init__(self, me: Membership, roles: Mapping[str, Collection[Role]]) -> None:
        """`roles` says who may call each method. Its keys have the form "Service/Method"."""
        self._me = me
        self._roles = roles
        #: By member, how its last call differed in protocol version or federation file.
        self.mismatches: dict[str, str] = {}

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[_Handler | None]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> _Handler | None:
        """Return a guarded version of a call's handler. gRPC asks for one at every call.

        The checks cannot be made here, because only the handler gets to see the certificate.
        """
        # An unknown method passes the checks too, so that its caller learns of another version.
        handler = await continuation(handler_call_details) or _UNKNOWN_METHOD_HANDLER
        # The full name is "/package.Service/Method".
        method = handler_call_details.method.rpartition(".")[2]
        # Exactly one of these four is set.
        serve: Any = (
            handler.unary_unary
            or handler.stream_unary
            or handler.unary_stream
            or handler.stream_stream
        )

        async def serve_one_reply(request: Any, context: Context) -> Any:
            async with self._guarded(method, context):
                return await serve(request, context)

        async def serve_stream(request: Any, context: Context) -> None:
            async with self._guarded(method, context):
                await _write_replies(serve(request, context), context)

        make_handler = _HANDLER_MAKERS[handler.request_streaming, handler.response_streaming]
        return make_handler(
            serve_stream if handler.response_streaming else serve_one_reply,
            handler.request_deserializer,
            handler.response_serializer,
        )

    @asynccontextmanager
    async def _guarded(self, method: str, context: Context) -> AsyncIterator[None]:
        """Run the block only if the caller may make the call, and tell it of any error."""
        card = self._identify(context)
        rejection = self._check(card, method, context)
        if rejection is None:
            assert card
            caller.set(card)
            try:
                yield
                return
            except grpc.aio.BaseError:
                return  # The caller has gone, so there is nobody to tell.
            except Exception as error:
                rejection = _rejection_for(error, self._me.name)

        status, code, text = rejection
        who = card.name if card else "unknown"
        warn("call refused", method=method, caller=who, reason=text, code=code.value)
        # `abort` raises, so a block that was refused never runs.
        trailers = ((CODE_HEADER, code.value), (VERSION_HEADER, str(PROTOCOL_VERSION)))
        await context.abort(status, _fit_for_a_header(text), trailers)

    def _identify(self, context: Context) -> Card | None:
        """Return the card that has exactly the caller's certificate, if any does.

        A name in the certificate would prove nothing. TLS also accepts a certificate that one
        member has signed in the name of another.
        """
        certificates = list(context.auth_context().get("x509_pem_cert", ()))
        if not certificates:
            return None
        return self._me.federation.by_certificate.get(_parse_certificate(certificates[0]))

    def _check(self, card: Card | None, method: str, context: Context) -> _Rejection | None:
        """Return why this caller may not call this method, or None if it may."""
        if card is None:
            text = f"{self._me.name} does not know this certificate"
            return _Rejection(_Status.UNAUTHENTICATED, Reason.NOT_ALLOWED, text)
        header = dict(context.invocation_metadata() or ()).get(FEDERATION_HEADER)
        # A stock health probe sends no header.
        is_probe = header is None and method.startswith("Health/")
        if not is_probe and (rejection := self._check_header(card, str(header or ""))):
            return rejection
        if card.role not in self._roles.get(method, ()):
            text = f"the role {card.role} may not call {method}"
            return _Rejection(_Status.PERMISSION_DENIED, Reason.NOT_ALLOWED, text)
        return None

    def _check_header(self, card: Card, header: str) -> _Rejection | None:
        """Reject another protocol version or federation file, and keep `mismatches` up to date."""
        version, _, theirs = header.rpartition("/")
        if mismatch := describe_version_mismatch(self._me.name, card.name, version):
            self.mismatches[card.name] = mismatch
            return _Rejection(_Status.FAILED_PRECONDITION, Reason.PROTOCOL_VERSION, mismatch)
        ours = self._me.federation.fingerprint
        if theirs == ours:
            self.mismatches.pop(card.name, None)
            return None
        self.mismatches[card.name] = "it has a different federation file"
        text = (
            f"{card.name} and {self._me.name} have different federation files (fingerprints "
            f"{theirs[:8]}… and {ours[:8]}…). Give both the same one, and restart."
        )
        return _Rejection(_Status.INVALID_ARGUMENT, Reason.OTHER_FEDERATION, text)


def _fit_for_a_header(text: str) -> str:
    """Cut the middle out of a long text, whose end often says what to do.

    gRPC sends the text as a header, in which a byte that is not ASCII takes three characters, and
    callers drop headers of over 8 KiB. So it is the bytes that are counted, and not the letters.
    """
    data = text.encode(errors="replace")
    if len(data) > MAX_REASON:
        gap = " … ".encode()
        kept = (MAX_REASON - len(gap)) // 2
        data = data[:kept] + gap + data[-kept:]
    return data.decode(errors="ignore")  # This drops a letter that was cut in two.


async def _write_replies(replies: Any, context: Context) -> None:
    """Run a streaming method, which either yields its replies or writes them by itself."""
    if isinstance(replies, Awaitable):
        await replies
        return
    try:
        async for message in replies:
            await context.write(message)
    finally:
        await replies.aclose()


def _rejection_for(error: Exception, my_name: str) -> _Rejection:
    """Return what to tell a caller of an error. Of these statuses, it retries only UNAVAILABLE."""
    if isinstance(error, InputError):
        return _Rejection(_Status.INVALID_ARGUMENT, error.code, str(error))
    if isinstance(error, Refusal):
        return _Rejection(_Status.FAILED_PRECONDITION, error.code, f"{my_name} refused: {error}")
    if isinstance(error, Failure):
        return _Rejection(_Status.FAILED_PRECONDITION, error.code, f"{my_name}: {error}")
    if isinstance(error, TimeoutError):
        text = f"{my_name} is not ready for this call"
        return _Rejection(_Status.UNAVAILABLE, Reason.OUT_OF_TURN, text)
    return _Rejection(_Status.FAILED_PRECONDITION, Reason.INTERNAL, f"{my_name}: {log_bug(error)}")
