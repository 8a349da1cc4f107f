"""Every call checks the protocol version, and a mismatch names the member to upgrade."""

import asyncio
from contextlib import ExitStack, aclosing

import grpc
import pytest

from efdpc.analyst import Analyst
from efdpc_common.errors import Refusal
from efdpc_common.protocol.version import PROTOCOL_VERSION
from efdpc_common.reasons import Reason
from efdpc_common.rpc.listener import _credentials
from efdpc_common.rpc.peers import CODE_HEADER, FEDERATION_HEADER, VERSION_HEADER
from support.consortium import background_loop
from support.members import Members
from support.rogue import Rogue, make_metadata

JOIN = "/efdpc_proto.v1.RoundService/Join"


@pytest.mark.parametrize(
    ("callee", "method"),
    [
        ("server", JOIN),
        ("server", "/efdpc_proto.v1.RemovedService/Method"),
        ("shuffler-1", "/efdpc_proto.v1.ShufflerService/Submit"),
    ],
)
@pytest.mark.parametrize("version", [None, "", PROTOCOL_VERSION - 1, PROTOCOL_VERSION + 1])
def test_callee_rejects_other_version(federation, callee, method, version):
    members = federation.members
    metadata = make_metadata(members.federation, version)
    if not version:
        metadata = [] if version is None else [(FEDERATION_HEADER, members.federation.fingerprint)]
    with (
        Rogue(members).channel(callee, metadata) as channel,
        pytest.raises(grpc.RpcError) as caught,
    ):
        next(channel.stream_stream(method)(iter([b""]), timeout=30))
    assert dict(caught.value.trailing_metadata())[CODE_HEADER] == Reason.PROTOCOL_VERSION
    outdated_member = callee if version == PROTOCOL_VERSION + 1 else "site-4"
    assert caught.value.details().endswith(f"Upgrade efdpc on {outdated_member}.")
    if callee == "server":
        problems, _ = federation.ask(lambda analyst: analyst.status()).result()
        assert problems["site-4"] == caught.value.details()


@pytest.mark.parametrize(
    ("trailers", "outdated_member"),
    [((), "server"), (((VERSION_HEADER, str(PROTOCOL_VERSION + 1)),), "analyst")],
)
def test_caller_names_member_to_upgrade(trailers, outdated_member):
    class RejectingHandler(grpc.GenericRpcHandler):
        def service(self, handler_call_details):
            async def reject_call(request, context):
                await context.abort(grpc.StatusCode.INVALID_ARGUMENT, "bad header", trailers)

            return grpc.unary_unary_rpc_method_handler(reject_call)

    async def call_server(members):
        server = grpc.aio.server(handlers=[RejectingHandler()])
        server.add_secure_port(members["server"].card.address, _credentials(members["server"]))
        await server.start()
        try:
            async with aclosing(Analyst(members["analyst"], 30)) as analyst:
                with pytest.raises(Refusal) as caught:
                    await analyst.status()
                return caught.value, await analyst.absence()
        finally:
            await server.stop(None)

    with ExitStack() as ports:
        work = call_server(Members(ports=ports))
        refusal, health = asyncio.run_coroutine_threadsafe(work, background_loop()).result(60)
    assert refusal.code is Reason.PROTOCOL_VERSION
    assert str(refusal).endswith(f"Upgrade efdpc on {outdated_member}.") and health == str(refusal)
