"""The client's process. It only dials out: to the server for notices, to shufflers to submit."""

import asyncio
from contextlib import AsyncExitStack, aclosing, closing
from pathlib import Path

from efdpc_client.approval.agent import ApprovalAgent
from efdpc_client.rounds import calls
from efdpc_client.rounds.follower import ClientContext, Follower
from efdpc_client.rounds.outbox import Outbox
from efdpc_client.rounds.result_folders import ResultFolders
from efdpc_client.site import Site
from efdpc_common.allocator import keep_freed_memory
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log, warn
from efdpc_common.protocol.expiry import warn_of_expiry
from efdpc_common.protocol.membership import JOURNAL_FOLDER, Membership
from efdpc_common.protocol.rounds import JobState, Notice, Welcome
from efdpc_common.rpc.peers import Peer, dial_shufflers
from efdpc_common.rpc.waiting import cancel, first_of
from efdpc_common.storage.journal import Journal
from efdpc_common.storage.store import Store
from efdpc_common.storage.write_alarm import WriteAlarm

#: The seconds between attempts to join a server that has refused the client.
_REJOIN_WAIT = 1.0
_HALTED = "the server counted a submission that it lacks; it sends nothing until `efdpc check`"
_RESULT_STAYS = "the server has lost part of this job, as after a restore; the site's result stays"


class Client:
    """Listens to the server, and keeps one follower running for each job."""

    def __init__(self, context: ClientContext, home: Path, store: Store) -> None:
        self._context = context
        self.approval_agent = ApprovalAgent(context, home, store, self._recheck_approvals)
        #: Both are by job id, in the order in which the server announced the jobs.
        self._followers: dict[str, Follower] = {}
        self._tasks: dict[str, asyncio.Task[None]] = {}
        #: Why the server last refused the client, so that the log says it only once.
        self._trouble = ""

    async def run(self) -> None:
        try:
            while True:
                try:
                    await calls.join(
                        self._context.server,
                        self._held_broadcasts,
                        self._context.outbox.standings,
                        self._joined,
                        self._noticed,
                        self.approval_agent.receive_study,
                        self.approval_agent.close_studies,
                    )
                except (Refusal, InputError, Failure) as error:
                    # Either side may be the one to restart with the right federation file.
                    if self._trouble != str(error):
                        warn("cannot join", reason=str(error))
                    self._trouble = str(error)
                await asyncio.sleep(_REJOIN_WAIT)
        finally:
            await cancel(self._tasks.values())
            log("stopped")

    def _held_broadcasts(self) -> dict[str, str]:
        """A follower that is still trying to write a result outlasts one that has succeeded."""
        return {
            job_id: one.notice.broadcast
            for job_id, one in self._followers.items()
            if one.notice.state is JobState.RUNNING or not one.keeps_quiet
        }

    def _joined(self, welcome: Welcome) -> None:
        outbox = self._context.outbox
        outbox.joined(welcome.counted, welcome.asked)
        outbox.keep_only(welcome.roster)
        self.approval_agent.close_other_studies(welcome.open_studies)
        for job_id in self._tasks.keys() - set(welcome.roster):
            self._tasks.pop(job_id).cancel()
            del self._followers[job_id]
        self._trouble = ""
        log("joined", federation=self._context.me.federation.fingerprint)
        for forgotten in outbox.forgotten.undecided:
            warn("journal is behind", job=forgotten.job_id, name=forgotten.name, reason=_HALTED)
        for job_id in filter(outbox.jobs.__contains__, welcome.lost):
            name = outbox.jobs[job_id].name
            warn("server is behind", job=job_id, name=name, reason=_RESULT_STAYS)

    def _recheck_approvals(self) -> None:
        for job_id, task in self._tasks.items():
            if not task.done():
                self._followers[job_id].recheck_approval()

    def _noticed(self, notice: Notice, broadcast: bytes) -> None:
        job_id = notice.job_id
        for other_id, task in list(self._tasks.items()):
            if other_id == job_id:
                continue
            if task.done():
                del self._tasks[other_id]
                del self._followers[other_id]
            else:
                # Otherwise the gate might take a job for running whose end met a full disk.
                self._followers[other_id].store_notice_if_due()
        if job_id not in self._followers:
            older = list(self._followers.values())
            self._followers[job_id] = Follower(self._context, notice, older)
        follower = self._followers[job_id]
        follower.update(notice, broadcast)
        if job_id not in self._tasks or self._tasks[job_id].done():
            self._tasks[job_id] = asyncio.create_task(follower.run())


async def serve(me: Membership, home: Path, site: Site) -> None:
    """Run until cancelled."""
    keep_freed_memory()
    async with AsyncExitStack() as stack:
        journal = stack.enter_context(closing(Journal(home / JOURNAL_FOLDER)))
        outbox = Outbox(
            me.federation, site.policy, journal, requires_approval=site.requires_approval
        )
        server = await stack.enter_async_context(aclosing(Peer(me, me.federation.server)))
        shufflers = await stack.enter_async_context(dial_shufflers(me))
        alarm = stack.enter_context(closing(WriteAlarm(home / JOURNAL_FOLDER, "results")))
        folders = ResultFolders(journal, alarm)
        client = Client(ClientContext(me, site, outbox, folders, server, shufflers), home, journal)
        await first_of(
            client.run(), client.approval_agent.run(), journal.watch_for_room(), warn_of_expiry(me)
        )
