"""Takes training jobs from analysts, and the vectors of plain rounds from clients."""

import asyncio
from collections.abc import AsyncIterator

from efdpc_common.logs import log
from efdpc_common.protocol.identity import Role
from efdpc_common.rpc.guard import Context, caller
from efdpc_common.rpc.pieces import FIRST_PIECE_WAIT, gather_pieces, next_message
from efdpc_proto.v1 import fedavg_pb2 as pb
from efdpc_proto.v1 import fedavg_pb2_grpc
from efdpc_server.rounds.job_manager import JobManager
from efdpc_server.services.job_service import submit_order

ROLES = {"FedAvgService/SubmitTraining": {Role.ANALYST}, "FedAvgService/SubmitPlain": {Role.CLIENT}}


class FedAvgService(fedavg_pb2_grpc.FedAvgServiceServicer):
    def __init__(self, manager: JobManager) -> None:
        self._manager = manager

    async def SubmitTraining(
        self, request: pb.SubmitTrainingRequest, context: Context
    ) -> pb.SubmitTrainingResponse:
        job_id = submit_order(self._manager, request.order, b"", only_task="fedavg")
        return pb.SubmitTrainingResponse(job_id=job_id)

    async def SubmitPlain(
        self, request_iterator: AsyncIterator[pb.SubmitPlainRequest], context: Context
    ) -> pb.SubmitPlainResponse:
        client = caller.get().name
        messages = aiter(request_iterator)
        coordinator = self._manager.coordinator
        async with asyncio.timeout(FIRST_PIECE_WAIT):
            first = await next_message(messages)
        round, size = coordinator.plain_round(first.job_id, first.round_hash, client)
        async with asyncio.timeout(round.deadline):
            vector = await gather_pieces(first, messages, size)
        coordinator.take_plain(first.job_id, first.round_hash, client, vector)
        self._manager.progress.notify()
        log("submission stored", round, client=client, bytes=size)
        return pb.SubmitPlainResponse()
