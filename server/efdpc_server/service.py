"""The server's process: its journal, its services and its jobs."""

from contextlib import AsyncExitStack, closing
from pathlib import Path

import grpc

from efdpc_common.allocator import keep_freed_memory
from efdpc_common.protocol.expiry import warn_of_expiry
from efdpc_common.protocol.membership import JOURNAL_FOLDER, Membership
from efdpc_common.rpc.listener import guard_for, listening
from efdpc_common.rpc.peers import dial_shufflers
from efdpc_common.rpc.waiting import first_of
from efdpc_common.storage.journal import Journal
from efdpc_proto.v1 import client_pb2_grpc, fedavg_pb2_grpc, job_pb2_grpc
from efdpc_server.rounds.job_manager import JobManager
from efdpc_server.services import fedavg_service, job_service, round_service

ROLES = job_service.ROLES | round_service.ROLES | fedavg_service.ROLES
#: Once erased, a site's plain update and a deleted job's results must be in none of the files.
_LEAVE_NO_COPY = ("plain/", "findings/", "broadcast/")


async def serve(
    me: Membership, home: Path, *, listen: str | None = None, requires_approval: bool = True
) -> None:
    """Run until cancelled. Clients enforce approval themselves, whatever `requires_approval` is."""
    keep_freed_memory()
    async with AsyncExitStack() as stack:
        journal = Journal(home / JOURNAL_FOLDER, secret_prefix=_LEAVE_NO_COPY)
        stack.enter_context(closing(journal))
        shufflers = await stack.enter_async_context(dial_shufflers(me))
        manager = JobManager(me, journal, shufflers, requires_approval=requires_approval)
        guard = guard_for(me, ROLES)

        def register(server: grpc.aio.Server) -> None:
            client_pb2_grpc.add_RoundServiceServicer_to_server(
                round_service.RoundService(manager), server
            )
            job_pb2_grpc.add_JobServiceServicer_to_server(
                job_service.JobService(manager, guard), server
            )
            fedavg_pb2_grpc.add_FedAvgServiceServicer_to_server(
                fedavg_service.FedAvgService(manager), server
            )

        await stack.enter_async_context(listening(me, guard, register, listen))
        await first_of(manager.run(), journal.watch_for_room(), warn_of_expiry(me))
