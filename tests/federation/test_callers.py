"""Every method of every service, called by those who may not."""

from datetime import UTC, datetime, timedelta
from unittest.mock import Mock

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from grpc_health.v1 import health_pb2

from efdpc_common.protocol.identity import Role, make_keys
from efdpc_common.rpc.listener import guard_for
from efdpc_proto.v1 import client_pb2, fedavg_pb2, job_pb2, shuffler_pb2
from support.rogue import channel_to, make_metadata

EVERYONE = {"server", "shuffler-2", "site-4", "analyst"}
# Written out here, and not taken from the services' own tables.
ALLOWED = {
    "OpenRound": {"server"},
    "Submit": {"site-4"},
    "SubmitEach": {"site-4"},
    "GetNonce": {"site-4"},
    "Freeze": {"server"},
    "Forward": {"server", "shuffler-2"},
    "Total": {"server"},
    "CloseRound": {"server"},
    "DeleteJob": {"analyst"},
    "Join": {"site-4"},
    "Decide": {"site-4"},
    "Decline": {"site-4"},
    "Finish": {"site-4"},
    "SubmitTraining": {"analyst"},
    "SubmitPlain": {"site-4"},
    "SubmitStudy": {"analyst"},
    "WatchJob": {"analyst"},
    "GetResult": {"analyst"},
    "CancelJob": {"analyst"},
    "GetStatus": {"analyst"},
    "Check": EVERYONE,
    "Watch": EVERYONE,
}
METHODS = [
    (callee, method)
    for callee, modules in {
        "shuffler-1": [shuffler_pb2, health_pb2],
        "server": [client_pb2, fedavg_pb2, job_pb2, health_pb2],
    }.items()
    for module in modules
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
    if method.name != "List"  # newer than the health server, which does not serve it
]


def outcomes(federation, tls_key, certificate):
    """The status of an empty request to each method."""
    found = {}
    metadata = make_metadata(federation.members.federation)
    for callee, method in METHODS:
        with channel_to(federation.members.keys[callee].card, tls_key, certificate) as channel:
            call = channel.stream_stream(f"/{method.containing_service.full_name}/{method.name}")
            try:
                next(call(iter([b""]), timeout=30, metadata=metadata))
                found[callee, method.name] = grpc.StatusCode.OK
            except grpc.RpcError as error:
                found[callee, method.name] = error.code()
    return found


def test_a_caller_with_no_certificate_or_an_unlisted_one_gets_no_connection(federation):
    stranger = make_keys("analyst", Role.ANALYST)
    for credentials in [(None, None), (stranger.tls_key, stranger.card.certificate)]:
        assert set(outcomes(federation, *credentials).values()) == {grpc.StatusCode.UNAVAILABLE}


@pytest.mark.parametrize("victim", ["server", "analyst", "site-1"])
def test_a_certificate_that_a_member_signed_in_anothers_name_is_refused(federation, victim):
    signer, copied = federation.members.keys["site-4"], federation.members.keys[victim].card.parsed
    key = serialization.load_pem_private_key(signer.tls_key.encode(), None)
    now = datetime.now(UTC)
    forged = x509.CertificateBuilder(
        issuer_name=signer.card.parsed.subject,
        subject_name=copied.subject,
        public_key=key.public_key(),
        serial_number=copied.serial_number,
        not_valid_before=now - timedelta(days=1),
        not_valid_after=now + timedelta(days=1),
        extensions=list(copied.extensions),
    ).sign(key, hashes.SHA256())
    pem = forged.public_bytes(serialization.Encoding.PEM).decode()
    refusals = {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNAVAILABLE}
    assert set(outcomes(federation, signer.tls_key, pem).values()) <= refusals

    # Whether TLS lets it through depends on gRPC's version, so the guard must not count on that.
    guard = guard_for(federation.members["shuffler-1"], {})
    for certificate, found in (pem, None), (signer.card.certificate, signer.card):
        context = Mock(auth_context=Mock(return_value={"x509_pem_cert": [certificate.encode()]}))
        assert guard._identify(context) == found


@pytest.mark.parametrize("name", sorted(EVERYONE))
def test_each_role_is_refused_by_every_method_but_its_own(federation, name):
    keys = federation.members.keys[name]
    found = outcomes(federation, keys.tls_key, keys.card.certificate)
    denied = {key for key, code in found.items() if code is grpc.StatusCode.PERMISSION_DENIED}
    assert denied == {(callee, method) for callee, method in found if name not in ALLOWED[method]}
    assert not {grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.UNIMPLEMENTED} & set(
        found.values()
    )


def test_a_caller_trusts_only_the_callees_own_certificate(federation):
    keys = federation.members.keys
    impostor = keys["server"].card.but(address=keys["shuffler-1"].card.address)
    with channel_to(impostor, keys["site-4"].tls_key, keys["site-4"].card.certificate) as channel:
        with pytest.raises(grpc.RpcError) as caught:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=30)
        assert caught.value.code() is grpc.StatusCode.UNAVAILABLE
