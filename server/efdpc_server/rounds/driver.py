"""Takes one job through its rounds over gRPC.

The coordinator has the rules, and the driver adds the clock and the shufflers. For each round it

1. opens the round at every shuffler, and listens to who has submitted;
2. freezes the cohort once everyone has answered, or at the deadline;
3. fetches the lanes or the totals, and rebuilds the answers from them;
4. hands those to the plan, and releases the round with what the plan made of them.

A refusal by any member aborts the round. Trouble with the server's own journal does not: the
driver waits and tries again. It keeps nothing that matters, so after a restart a new driver takes
the round up at the step that the journal shows.
"""

import asyncio
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NamedTuple

from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log, log_bug, warn
from efdpc_common.protocol.expiry import validity_problems
from efdpc_common.protocol.lanes import Lane
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.rounds import (
    BETWEEN_ROUNDS,
    AddedForm,
    Cohort,
    JobState,
    PeakForm,
    PlainForm,
    Problem,
    Round,
)
from efdpc_common.reasons import Reason
from efdpc_common.rpc.lane_calls import fetch_lane
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.waiting import Changes, all_of, first_of
from efdpc_server.plans.plan import Delivery, Step
from efdpc_server.rounds import shuffler_calls
from efdpc_server.rounds.closer import Closer
from efdpc_server.rounds.cohort import Heard, propose, reached_all
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.rounds.costs import round_transfers
from efdpc_server.rounds.job_records import CurrentRound, JobRecord
from efdpc_server.rounds.reconstruction import reconstruct

#: After a restart past a deadline, the shufflers get this many seconds to say what they hold.
_RESTART_GRACE = 5.0
#: The seconds between two attempts while the server is in trouble, such as with a full disk.
_RETRY_WAIT = 1.0
#: The seconds that a shuffler gets to show that it was not the cause of a missed deadline.
_PROBE_WAIT = 1.0


class _Fetched(NamedTuple):
    """One lane, or one shuffler's total."""

    payload: bytes
    #: The bytes that each hop on its way sent on.
    forwarded: list[int]


class Driver:
    def __init__(
        self,
        me: Membership,
        coordinator: Coordinator,
        shufflers: dict[str, Peer],
        closer: Closer,
        job_id: str,
        progress: Changes,
        round_changed: Callable[[], None],
    ) -> None:
        self._me = me
        self._coordinator = coordinator
        self._shufflers = shufflers
        self._closer = closer
        self._job_id = job_id
        self._progress = progress
        self._round_changed = round_changed
        #: For each shuffler, the clients that it has reported in this round.
        self._heard: dict[str, set[str]] = {}
        #: The round that `_heard` is about.
        self._heard_in: Round | None = None
        #: The shufflers that have yet to answer in this step.
        self._awaited: set[str] = set()
        #: What the job is doing, in a word or two.
        self.phase = ""
        #: Whether the server holds the round's answers, so that it is too late to cancel it.
        self.concluding = False
        #: Why the server cannot go on for now. It is empty while all is well.
        self.trouble = ""

    @property
    def waiting_for(self) -> list[str]:
        """The members that hold the job up."""
        current = self._record.current
        if self._awaited or current is None or current.cohort is not None:
            return sorted(self._awaited)
        round = current.round
        answered = reached_all(round, self._submitted(round)).union(self._declined)
        return [client for client in round.clients if client not in answered]

    def has_heard_from(self, client: str) -> bool:
        """Return whether any receiver is known to have a client's part of the round in progress."""
        current = self._record.current
        if current is None:
            return False
        if current.cohort and client in current.cohort:
            return True
        heard = self._submitted(current.round).values()
        return current.round == self._heard_in and any(client in clients for clients in heard)

    @property
    def _record(self) -> JobRecord:
        return self._coordinator.jobs[self._job_id]

    @property
    def _declined(self) -> dict[str, Problem]:
        return self._coordinator.declined[self._job_id]

    async def run(self) -> None:
        """Return when the job has ended."""
        while self._record.state is JobState.RUNNING:
            try:
                if current := self._record.current:
                    await self._run_round(current)
                else:
                    await self._open_when_due()
            except Exception as error:
                self._report_trouble(error)
                await asyncio.sleep(_RETRY_WAIT)
            else:
                self.trouble = ""
                self._round_changed()
        record = self._record
        code = record.code or ""
        log("job ended", job=record.id, state=record.state, reason=record.reason, code=str(code))

    async def _open_when_due(self) -> None:
        self._coordinator.note_removals(self._job_id, time.time())
        record = self._record
        if record.next is None:  # The job cannot do without a client that was removed.
            return
        self._show(BETWEEN_ROUNDS)
        await asyncio.sleep(record.changed + record.next.delay - time.time())
        self._coordinator.open_next(self._job_id, time.time())

    def _report_trouble(self, error: Exception) -> None:
        cause = error if isinstance(error, Failure | InputError) else log_bug(error)
        trouble = f"{self._me.name}: {cause}"
        if trouble != self.trouble:
            warn("job held up", job=self._job_id, reason=trouble)
        self.trouble = trouble
        self._progress.notify()

    async def _run_round(self, current: CurrentRound) -> None:
        round = current.round
        try:
            if round.federation != self._me.federation.fingerprint:
                changed = "the federation file changed during the round"
                raise Refusal(Reason.OTHER_FEDERATION, changed)
            if expired := self._expired(self._shufflers_of(round)):
                raise Refusal(Reason.EXPIRED, expired)
            if current.cohort is None:
                log("round open", round, phase=current.phases.submitting)
                cohort = await self._await_cohort(current)
                self._coordinator.freeze(self._job_id, cohort, time.time())
            await self._deliver_and_release()
            return
        except (Refusal, InputError) as error:
            why = Problem(code=error.code, text=str(error))
        except Failure:
            raise  # It is the server's own trouble, so the round is tried again.
        except Exception as error:
            why = Problem(code=Reason.INTERNAL, text=f"{self._me.name}: {log_bug(error, round)}")
        finally:
            self._awaited.clear()
            self.concluding = False
        self._coordinator.abort(self._job_id, why, time.time())
        warn("round aborted", round, reason=why.text, code=why.code.value)

    def _submitted(self, round: Round) -> Heard:
        if isinstance(round.form, PlainForm):
            return {self._me.name: self._coordinator.plain_senders(self._job_id)}
        return self._heard

    def _shufflers_of(self, round: Round) -> dict[str, Peer]:
        """Return the shufflers that take part in a round. None do in a plain one."""
        return {} if isinstance(round.form, PlainForm) else self._shufflers

    async def _await_cohort(self, current: CurrentRound) -> Cohort:
        """Wait until the cohort is clear, or the deadline. Raise a `Refusal` if there is none."""
        round = current.round
        shufflers = self._shufflers_of(round)
        self._heard = {name: set() for name in shufflers}
        self._heard_in = round
        self._show(current.phases.submitting, awaited=shufflers)

        def decide(*, overdue: bool = False) -> Cohort | Problem | None:
            return propose(round, self._submitted(round), self._declined, overdue=overdue)

        def hear(shuffler: str, clients: Iterable[str], closed: Iterable[str]) -> None:
            self._closer.confirm(shuffler, closed)
            self._heard[shuffler].update(clients)
            if self._record.current is current:  # The job may just have been cancelled.
                self._coordinator.note_senders(self._job_id, clients)
            self._awaited.discard(shuffler)
            self._progress.notify()

        async def listen() -> None:
            await all_of(
                shuffler_calls.open_round(
                    peer, round, self._closer.rounds_to_erase_at(name), partial(hear, name)
                )
                for name, peer in shufflers.items()
            )
            await asyncio.Future()  # Only a shuffler's refusal makes this end before `decide`.

        with suppress(TimeoutError):
            async with asyncio.timeout(_time_left(current.opened, round)):
                await first_of(listen(), self._progress.until(decide))
        proposal = decide(overdue=True)
        if isinstance(proposal, Problem):
            if proposal.code is Reason.DEADLINE:
                await self._blame_silent_shufflers(round)
                if expired := self._expired(self.waiting_for):
                    raise Refusal(Reason.EXPIRED, f"{proposal.text} Note that {expired}")
            raise Refusal(proposal.code, proposal.text)
        assert proposal
        return proposal

    async def _deliver_and_release(self) -> None:
        record = self._record
        current = record.current
        assert current and current.cohort and current.frozen is not None
        round, cohort = current.round, current.cohort
        log("round frozen", round, cohort=len(cohort))
        self._show(current.phases.delivering, awaited=self._shufflers_of(round))
        fetched = await self._fetch_all(round, cohort, _time_left(current.frozen, round))
        delivered = time.time()
        log("round delivered", round)

        self.concluding = True
        self._show(current.phases.concluding)
        forwarded = [one.forwarded for one in fetched]
        results = self._coordinator.results(self._job_id)
        plain_vectors = []
        if isinstance(round.form, PlainForm):
            plain_vectors = [self._coordinator.plain_vector(record.id, name) for name in cohort]

        def conclude() -> Step:
            items = plain_vectors or reconstruct(self._me, round, [one.payload for one in fetched])
            fetched.clear()  # Each payload is as large as a model.
            delivery = Delivery(round, record.query, cohort, items, len(forwarded))
            try:
                return record.plan.conclude(results, delivery)
            except Exception as error:  # Even after a bug, clients must hear of the release.
                return Step(results, error=Failure(Reason.INTERNAL, log_bug(error, round)))

        step = await asyncio.to_thread(conclude)
        broadcast_size = len(step.results.broadcast)
        transfers = round_transfers(
            self._me.federation, round, current.phases, cohort, forwarded, broadcast_size
        )
        self._coordinator.release(self._job_id, step, transfers, delivered, time.time())
        log("round released", round, cohort=len(cohort), dropped=step.dropped)

    async def _fetch_all(self, round: Round, cohort: Cohort, within: float) -> list[_Fetched]:
        """Fetch every lane or total, in ring order. Raise a `Refusal` if the time runs out."""
        shufflers = self._shufflers_of(round)
        try:
            async with asyncio.timeout(within):
                # A lane passes several shufflers, so all must be frozen before the first is asked.
                # Asking for a total freezes that shuffler by itself.
                if isinstance(round.form, PeakForm):
                    await all_of(self._freeze(peer, round, cohort) for peer in shufflers.values())
                return await all_of(self._fetch(n, round, cohort) for n in range(len(shufflers)))
        except TimeoutError:
            await self._blame_silent_shufflers(round)
            late = f"the shufflers did not deliver within {round.deadline:g} s"
            raise Refusal(Reason.DEADLINE, late) from None

    async def _freeze(self, peer: Peer, round: Round, cohort: Cohort) -> None:
        await shuffler_calls.freeze(peer, round, cohort)
        self._awaited.discard(peer.name)
        self._progress.notify()

    async def _fetch(self, number: int, round: Round, cohort: Cohort) -> _Fetched:
        federation = self._me.federation
        if isinstance(round.form, AddedForm):
            peer = self._shufflers[federation.shuffler_names[number]]
            total = await shuffler_calls.fetch_total(peer, round, cohort, round.form.size)
            self._awaited.discard(peer.name)
            return _Fetched(total, [len(total)])
        assert isinstance(round.form, PeakForm)
        lane = Lane.of(federation, round.form, number)
        our_hop = len(lane.hops) - 1
        last_shuffler = self._shufflers[lane.hops[our_hop - 1].name]
        return _Fetched(*await fetch_lane(last_shuffler, round, cohort, lane, our_hop, None))

    async def _blame_silent_shufflers(self, round: Round) -> None:
        """After a missed deadline, raise a `Refusal` that names any shuffler that is away."""
        peers = self._shufflers_of(round).values()
        problems = await all_of(peer.problem(within=_PROBE_WAIT) for peer in peers)
        sentences = [
            f"{peer.name} at {peer.address} did not answer by the deadline ({problem})."
            for peer, problem in zip(peers, problems, strict=True)
            if problem
        ]
        if sentences:
            raise Refusal(Reason.UNREACHABLE, " ".join(sentences)) from None

    def _expired(self, members: Iterable[str]) -> str:
        """Say whose certificates are not valid now. The text is empty if all of them are."""
        cards = [self._me.federation.by_name[name] for name in members]
        problems = validity_problems(cards, datetime.now(UTC))
        return "; ".join(problems) + "." if problems else ""

    def _show(self, phase: str, awaited: Iterable[str] = ()) -> None:
        """Update what the job's status says."""
        self.phase = phase
        self._awaited = set(awaited)
        self._progress.notify()


def _time_left(since: float, round: Round) -> float:
    """Return the seconds that remain of a phase which began at the time `since`."""
    return max(since + round.deadline - time.time(), min(_RESTART_GRACE, round.deadline))
