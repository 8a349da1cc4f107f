"""Plays a member by hand, to send what the real one never would."""

import grpc
import numpy as np

from efdpc_client.rounds.submission import make_submission
from efdpc_common.protocol.version import PROTOCOL_VERSION
from efdpc_common.rpc.messages import read_notice
from efdpc_common.rpc.peers import FEDERATION_HEADER
from efdpc_common.rpc.pieces import in_pieces
from efdpc_proto.v1 import client_pb2, client_pb2_grpc, shuffler_pb2, shuffler_pb2_grpc


def channel_to(card, tls_key=None, certificate=None, metadata=()):
    pair = [text and text.encode() for text in (tls_key, certificate)]
    credentials = grpc.ssl_channel_credentials(card.certificate.encode(), *pair)
    if metadata:
        per_call = grpc.metadata_call_credentials(lambda _, reply: reply(tuple(metadata), None))
        credentials = grpc.composite_channel_credentials(credentials, per_call)
    options = [("grpc.ssl_target_name_override", card.tls_name), ("grpc.enable_http_proxy", 0)]
    return grpc.secure_channel(card.address, credentials, options)


def make_metadata(federation, version=PROTOCOL_VERSION):
    return [(FEDERATION_HEADER, f"{version}/{federation.fingerprint}")]


class Rogue:
    def __init__(self, members, name="site-4"):
        self.members, self.name = members, name

    def channel(self, callee, metadata=None):
        keys = self.members.keys[self.name]
        if metadata is None:
            metadata = make_metadata(self.members.federation)
        return channel_to(
            self.members.keys[callee].card, keys.tls_key, keys.card.certificate, metadata
        )

    def check_health(self, callee):
        with self.channel(callee) as channel:
            channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=60)

    def approve_study(self, study_id):
        request = client_pb2.DecideRequest(study_id=study_id, verdict=client_pb2.VERDICT_APPROVED)
        with self.channel("server") as channel:
            client_pb2_grpc.RoundServiceStub(channel).Decide(request, timeout=60)

    def next_round(self, job):
        with self.channel("server") as channel:
            stub = client_pb2_grpc.RoundServiceStub(channel)
            for reply in stub.Join(client_pb2.JoinRequest(), timeout=60):
                if reply.notice.HasField("round") and f'"{job.name}"' in reply.notice.job:
                    return read_notice(reply.notice).round
        raise AssertionError("the server ended the stream")

    def seal(self, round, records):
        padded = [
            *records,
            *[[0] * (round.form.features + 2)] * (round.form.records - len(records)),
        ]
        items = [np.array(record, "<f8").tobytes() for record in padded]
        return make_submission(self.members.federation, round, self.name, items)

    def send(self, shuffler, round, payload):
        self.stream(shuffler, in_pieces(shuffler_pb2.SubmitRequest(round_hash=round.hash), payload))

    def send_all(self, round, parts):
        for shuffler, part in parts.items():
            self.send(shuffler, round, part)

    def stream(self, shuffler, messages):
        with self.channel(shuffler) as channel:
            shuffler_pb2_grpc.ShufflerServiceStub(channel).Submit(iter(messages), timeout=60)
