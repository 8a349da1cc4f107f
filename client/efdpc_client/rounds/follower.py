"""Takes a client through one job over gRPC.

The outbox has the rules, and the follower adds the sockets and the threads. Each notice states
where the job stands, and the follower does whatever that calls for:

1. If the broadcast is new, it keeps the result, for instance by labelling the site's rows.
2. If a round is open, it submits its answer, or else declines and says why.
3. If the job has ended, it tells the server that it has finished.

Whatever fails because a disk is full is tried again, at ever longer intervals, until it succeeds.

A newer notice cancels work on an older round. Nothing here needs to outlive a crash, because the
server sends the latest notice again, and the outbox has any submission that was made.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from efdpc_client.privacy.comparison import Comparison
from efdpc_client.privacy.gate import may_exclude_each_other
from efdpc_client.queries.request import Request
from efdpc_client.rounds import calls
from efdpc_client.rounds.courier import Courier
from efdpc_client.rounds.outbox import Draft, Outbox
from efdpc_client.rounds.participation import Participation
from efdpc_client.rounds.problems import explain
from efdpc_client.rounds.result_folders import ResultFolders
from efdpc_client.rounds.submission import make_submission
from efdpc_client.site import Site, Watch
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log, warn
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.rounds import CountedRound, JobState, NoisyForm, Notice, Problem, Round
from efdpc_common.reasons import Reason
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.waiting import Changes, all_of, first_of

#: A job waits for older ones for at most this share of its deadline, so that it can still answer.
_SHARE_SPENT_WAITING = 0.5
#: The seconds until a write that failed is tried again. They double each time, since labelling a
#: large table is much work, up to a limit that keeps the delay after a long outage short.
_FIRST_RETRY_WAIT = 1.0
_LONGEST_RETRY_WAIT = 300.0


@dataclass(frozen=True)
class ClientContext:
    """What all of a client's jobs share."""

    me: Membership
    site: Site
    outbox: Outbox
    folders: ResultFolders
    server: Peer
    shufflers: dict[str, Peer]


class Follower:
    def __init__(self, context: ClientContext, notice: Notice, older: Sequence[Follower]) -> None:
        """`older` are the followers of the jobs that the server announced before this one."""
        self._context = context
        self._changes = Changes()
        self._broadcast = b""
        receivers = [*context.shufflers.values(), context.server]
        self._couriers = {receiver.name: Courier(receiver) for receiver in receivers}
        self._participation: Participation | None = None
        #: Why the site takes no part in the job, if it does not.
        self._stays_out: Problem | None = None
        #: Younger jobs wait for this. It is set once the site has stored a submission or declined,
        #: or finds that it is not invited or that the job has ended.
        self._first_round_decided = asyncio.Event()
        self._older = list(older)
        #: The broadcast that the site has last dealt with, and whether that was as the job's last.
        self._kept: tuple[str, bool] | None = None
        #: Why it could not keep that broadcast, if it could not.
        self._not_kept: Problem | None = None
        self.notice = notice

    def update(self, notice: Notice, broadcast: bytes) -> None:
        """Take in a notice. The broadcast is empty if it is the one that came before."""
        self.notice = notice
        self._broadcast = broadcast or self._broadcast
        self._changes.notify()
        self._store_notice()

    def store_notice_if_due(self) -> None:
        """Try again to store the latest notice, if the journal was full when it came."""
        if _is_of_storage(self._stays_out):
            self._store_notice()

    def recheck_approval(self) -> None:
        """Check the latest notice again, after the operator has decided on a study."""
        earlier_problem = self._stays_out
        self._store_notice()
        if self._stays_out != earlier_problem:
            self._changes.notify()

    def _store_notice(self) -> None:
        context = self._context
        notice = self.notice
        try:
            if settled := context.outbox.settle(notice):
                round, outcome = settled
                log("round ended", round, outcome=outcome, **_why(notice))
            job = context.outbox.accept(notice, datetime.now(UTC))
        except Exception as error:
            self._stays_out = explain(error, context.site)
            return
        if self._stays_out:
            self._changes.notify()
        self._stays_out = None
        if context.outbox.jobs[notice.job_id].answered:  # The client has restarted since then.
            self._first_round_decided.set()
        if self._participation is None:
            self._participation = Participation(context.me.name, context.site, context.outbox, job)

    @property
    def keeps_quiet(self) -> bool:
        """Whether the server may not learn, by any sign, if the site could keep the result."""
        participation = self._participation
        return bool(participation and not self._stays_out and not participation.may_tell_of_rows)

    async def run(self) -> None:
        """Return when the job has ended and the server has been told."""
        try:
            await self._follow()
        finally:
            self._close_couriers()
            self._older = []
            self._first_round_decided.set()
            self._context.folders.note_trouble(self.notice.job_id, "")
            if self._participation:
                self._participation.kept_rows.close()

    def _close_couriers(self) -> None:
        for courier in self._couriers.values():
            courier.close()

    async def _follow(self) -> None:
        retry_wait = _FIRST_RETRY_WAIT
        last_acted_on = None
        while True:
            self.store_notice_if_due()
            changes_seen = self._changes.count
            notice = self.notice
            if notice.state is not JobState.RUNNING:
                self._close_couriers()  # If it came later, it would show how the labelling went.
            await self._write_off_rows_if_due()
            problem = self._stays_out or await self._keep_result(notice)
            if self.notice != notice:
                continue
            told = None if self.keeps_quiet else problem
            if last_acted_on != (changes_seen, told):
                last_acted_on = (changes_seen, told)
                await first_of(self._act_on(notice, told), self._until_outdated(notice))
                self._first_round_decided.set()

            if _is_of_storage(problem):
                with suppress(TimeoutError):
                    async with asyncio.timeout(retry_wait):
                        await self._changes.after(changes_seen)
                retry_wait = min(2 * retry_wait, _LONGEST_RETRY_WAIT)
            elif problem and problem.code is Reason.AWAITING_APPROVAL:
                await self._changes.after(changes_seen)  # The site may yet want the result.
            elif notice.state is not JobState.RUNNING and self.notice == notice:
                return
            else:
                retry_wait = _FIRST_RETRY_WAIT
                await self._changes.after(changes_seen)

    async def _act_on(self, notice: Notice, problem: Problem | None) -> None:
        """Answer the notice's round or, if the job has ended, say how the site has fared."""
        if self.notice != notice:  # A newer one came before this task could start.
            return
        if notice.state is not JobState.RUNNING:
            self._first_round_decided.set()
            await self._finish(notice, problem)
        elif notice.round and self._context.me.name in notice.round.seats:
            await self._answer(notice, notice.round)

    async def _finish(self, notice: Notice, problem: Problem | None) -> None:
        """The server never mentions the job again, unless the problem is provisional."""
        log("job ended", job=notice.job_id, state=notice.state, **_why(notice))
        try:
            await calls.finish(self._context.server, notice.job_id, problem)
        except (Failure, Refusal, InputError) as error:
            warn("job not acknowledged", job=notice.job_id, reason=str(error))

    async def _until_outdated(self, notice: Notice) -> None:
        """Return once another notice has come, or the operator has rejected the study."""
        was_rejected = self._is_rejected()
        await self._changes.until(
            lambda: self.notice != notice or self._is_rejected() != was_rejected
        )

    def _is_rejected(self) -> bool:
        return self._stays_out is not None and self._stays_out.code is Reason.REJECTED

    async def _keep_result(self, notice: Notice) -> Problem | None:
        """Keep the notice's broadcast if that is still to do. Return why it could not be kept."""
        broadcast = (notice.broadcast, notice.state is not JobState.RUNNING)
        if self._kept == broadcast and not _is_of_storage(self._not_kept):
            return self._not_kept
        self._kept = broadcast
        self._not_kept = None
        try:
            await self._write_result(notice, self._broadcast)
        except Exception as error:
            self._not_kept = explain(error, self._context.site)
        trouble = self._not_kept.text if self._not_kept and _is_of_storage(self._not_kept) else ""
        self._context.folders.note_trouble(notice.job_id, trouble)
        return self._not_kept

    async def _write_result(self, notice: Notice, broadcast: bytes) -> None:
        participation = self._participation
        assert participation
        if not participation.wants_broadcast(notice):
            return
        folders = self._context.folders
        name = participation.job.name
        async with folders.turns[name]:
            if folders.holds_a_newer_result(name, notice):
                log("newer result stays", job=notice.job_id, name=name)
                return
            memory = self._context.outbox.memory(notice.job_id)
            if self.keeps_quiet:  # Or an older job of this name could tell how this one fared.
                folders.note_written(name, notice)
            await self._in_thread(partial(participation.keep_result, broadcast, memory))
            folders.note_written(name, notice)

    async def _write_off_rows_if_due(self) -> None:
        """Let a growing job go on after its operator has accepted the loss of some rounds."""
        participation = self._participation
        job_id = self.notice.job_id
        if self._stays_out or not participation or not participation.must_write_off(job_id):
            return
        try:
            rows = await self._in_thread(participation.all_rows)
            self._context.outbox.write_off(participation.job, job_id, rows, datetime.now(UTC))
            log("rows written off", job=job_id, name=participation.job.name)
        except Exception as error:  # The site declines the round, and tries again at the next.
            explain(error, self._context.site)

    async def _answer(self, notice: Notice, round: Round) -> None:
        """Submit in a round, or else decline it."""
        problem = self._stays_out
        if problem is None:
            try:
                await self._submit(notice, round)
                return
            except Exception as error:
                problem = explain(error, self._context.site, round)
        self._first_round_decided.set()
        warn("round declined", round, reason=problem.text, code=problem.code.value)
        try:
            await calls.decline(self._context.server, round, problem)
        except (Failure, Refusal, InputError) as error:
            warn("server not told", round, reason=str(error))

    async def _submit(self, notice: Notice, round: Round) -> None:
        context = self._context
        parts = context.outbox.submission(round) or await self._prepare(notice, round)
        self._first_round_decided.set()
        try:
            await all_of(self._couriers[name].deliver(round, parts[name]) for name in parts)
        except Refusal as refusal:
            if refusal.code is Reason.CONFLICT:  # The site made another, before it was restored.
                name = context.outbox.jobs[round.job_id].name or "job"
                earlier = CountedRound(job_id=round.job_id, name=name, index=round.index)
                context.outbox.forgotten.note([earlier])
                context.outbox.forgotten.check(round.job_id)
            raise
        log("submitted", round, bytes=sum(len(part) for part in parts.values()))

    async def _prepare(self, notice: Notice, round: Round) -> Mapping[str, bytes]:
        """Work out the answer, and store it if the gate admits it."""
        context = self._context
        participation = self._participation
        assert participation
        query, request = participation.request(notice, self._broadcast)
        log("round open", round, query=query.name)
        # A round that some shuffler refuses to open then costs nothing.
        nonces = await self._fetch_nonces(round)
        draft = await self._in_thread(partial(participation.draft, query, request, self._seal))
        if nonces:
            parts = {name: nonces[name] + part for name, part in draft.parts.items()}
            draft = replace(draft, parts=parts)
        await self._let_older_jobs_go_first(participation, round)
        draft, comparison = await self._adapt(participation, draft, request)
        # Nothing may be awaited from here on, or another job could add to the history unseen.
        if self.notice.round != round:  # A cancellation takes a moment to arrive.
            raise Refusal(Reason.OUT_OF_TURN, "the round ended before its answer was ready")
        entry = context.outbox.hold(draft, comparison, datetime.now(UTC))
        log("submission stored", round, kind=entry.kind)
        context.site.observer.sent(entry)
        return draft.parts

    async def _fetch_nonces(self, round: Round) -> dict[str, bytes]:
        """Return each shuffler's nonce, if the round is a noisy one. It is stored with its part."""
        shufflers = self._context.shufflers if isinstance(round.form, NoisyForm) else {}
        nonces = await all_of(calls.fetch_nonce(peer, round) for peer in shufflers.values())
        return dict(zip(shufflers, nonces, strict=True))

    def _seal(self, round: Round, items: list[bytes]) -> dict[str, bytes]:
        me = self._context.me
        return make_submission(me.federation, round, me.name, items)

    async def _let_older_jobs_go_first(self, participation: Participation, round: Round) -> None:
        """Of two jobs that exclude each other, every site should admit the same one.

        Otherwise each site's gate would admit whichever was ready first, and both would fail. The
        gate is safe in any order, so the wait can be given up.
        """
        older, self._older = self._older, []
        if self._context.site.policy.release_again and not participation.job.is_noisy:
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_SHARE_SPENT_WAITING * round.deadline):
                for follower in older:
                    rival = follower._participation
                    if rival and may_exclude_each_other(rival.job, participation.job):
                        await follower._first_round_decided.wait()

    async def _adapt(
        self, participation: Participation, draft: Draft, request: Request
    ) -> tuple[Draft, Comparison]:
        """Adapt the draft to the history, and again if that has changed in the meantime."""
        history = self._context.outbox.releases()
        while True:
            adapt = partial(participation.adapt, draft, request, history, self._seal)
            if participation.adapts_without_rows(draft, history):
                return adapt(self._context.site.observer.progress)  # A thread would cost more.
            adapted, comparison = await self._in_thread(adapt)
            seen, history = history, self._context.outbox.releases()
            if seen == history:
                return adapted, comparison
            if participation.to_compare(draft, history) == participation.to_compare(draft, seen):
                return adapted, comparison

    async def _in_thread[T](self, work: Callable[[Watch], T]) -> T:
        """A thread cannot be cancelled, so the work stops at its next report of progress."""
        unwanted = threading.Event()

        def watch(phase: str, fraction: float) -> None:
            if unwanted.is_set():
                raise asyncio.CancelledError
            self._context.site.observer.progress(phase, fraction)

        try:
            return await asyncio.to_thread(work, watch)
        finally:
            unwanted.set()


def _is_of_storage(problem: Problem | None) -> bool:
    return problem is not None and problem.code is Reason.STORAGE


def _why(notice: Notice) -> dict[str, Any]:
    """Return the fields with which the log gives a notice's reason."""
    return {"reason": notice.reason, "code": notice.code.value if notice.code else ""}
