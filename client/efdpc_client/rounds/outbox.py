"""A client's rules for jobs and rounds. No sockets and no clock.

How it works
------------
A job has at most one submission under way. These are all the transitions:

    accept ──▶ idle ──hold──▶ pending ──settle──▶ idle … until a notice says that the job has ended

- **Accept** checks that the site has approved the job (`approval/approvals.py`), and notes its
  settings, so that the server cannot change them later.
- **Hold** checks the approval and asks the gate. If both admit the answer, one commit stores the
  submission, its line in the ledger, any charge to the budget, and the memory that goes with it.
  Only then may any of it be sent.
- While a submission is **pending**, the same bytes are sent as often as need be.
- **Settle** follows a notice that the round has ended. If a released cohort included the
  submission, its memory becomes the job's. If not, the memory is dropped, and the rows wait for
  the next round. Either way the shares are erased.

A growing job that has ended is accepted once more if it is resumed under a new approval. No other
job is.

Each notice is also compared with what the client has heard before (`standing.py`). If the server
has forgotten steps, the client stays out of that job. If the client has, it stays out of all jobs
(`forgotten.py`).

Why it is built so
------------------
Shares are random, so making a submission twice would give the shufflers parts that do not fit
together. Storing it first means that a restart sends the very same bytes. Holding the memory back
until the round is settled means that a restart neither repeats a row nor skips one.

`hold` does not wait for anything between asking the gate and committing. So no other job's
submission can come between the two.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from pydantic import Field

from efdpc_client.approval.approvals import Approvals, needs_approval
from efdpc_client.migrations.journal import migrate_journal
from efdpc_client.privacy import gate
from efdpc_client.privacy.budget import Charges, Spending, check_fits
from efdpc_client.privacy.comparison import Comparison
from efdpc_client.privacy.footprint import Footprint, Release, digest_clients
from efdpc_client.privacy.history import History
from efdpc_client.privacy.ledger import Entry, Outcome, key_of
from efdpc_client.privacy.policy import Policy
from efdpc_client.queries.request import Contribution, JobMemory
from efdpc_client.rounds.forgotten import ForgottenRounds
from efdpc_client.rows.row_sets import RowSet
from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.rounds import AskedCost, CountedRound, JobState, Notice, Roster, Round
from efdpc_common.protocol.standing import MOST_JOBS_COMPARED, Standing
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document, digest
from efdpc_common.storage.store import Store, stored
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.job_files import parse_job
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Exposure, Query


class Pending(Document):
    """A submission whose round has not ended, as far as the client knows."""

    round: Round
    #: The members that each get a part of it.
    receivers: tuple[str, ...]
    #: Its number in the site's history.
    number: int


class AcceptedJob(Document):
    """A job that the site takes part in, or did."""

    task: str
    #: The checksum of its settings.
    digest: str
    name: str = ""
    running: bool = True
    #: The index of the last round for which a submission was made.
    answered: int = 0
    pending: Pending | None = None
    #: How far the job had come at the latest notice. Its `opened` is left at 0, which spares a
    #: commit in each round that the site takes no part in.
    heard: Standing | None = None
    #: The ids of the studies under which it has run. The last is the current one.
    study_ids: tuple[str, ...] = ()
    #: By query name, the submissions made under the current study.
    answer_counts: dict[str, int] = Field(default_factory=dict)

    @property
    def study_id(self) -> str:
        return self.study_ids[-1] if self.study_ids else ""

    @property
    def standing(self) -> Standing:
        """All that the server must still know of the job."""
        return (self.heard or Standing()).but(opened=self.answered)


@dataclass(frozen=True)
class Draft:
    """An answer that has been worked out, and has yet to pass the gate."""

    proposal: gate.Proposal
    contribution: Contribution
    #: What each receiver would get.
    parts: Mapping[str, bytes]


class Outbox:
    def __init__(
        self, roster: Roster, policy: Policy, store: Store, *, requires_approval: bool = True
    ) -> None:
        """`requires_approval` is False only where one person holds the rows and is the analyst."""
        migrate_journal(store)
        self._roster = roster
        self._policy = policy
        self._store = store
        self._history = History(store, policy.disregard)
        self._charges = Charges(store)
        self._requires_approval = requires_approval
        self.approvals = Approvals(roster, store, self._history)
        self.forgotten = ForgottenRounds(store)
        self.jobs = read_accepted_jobs(store)

    def standings(self) -> dict[str, Standing]:
        """Return, by id, what the site has heard of its running jobs and of the latest others."""
        heard = [(job_id, one) for job_id, one in self.jobs.items() if one.heard]
        heard.sort(key=lambda pair: (pair[1].running, pair[1].standing.began))
        return {job_id: one.standing for job_id, one in heard[-MOST_JOBS_COMPARED:]}

    def joined(self, counted: Iterable[CountedRound], asked: Iterable[AskedCost]) -> None:
        """Take in the server's account of what the site has sent, and of what that has cost."""
        self.forgotten.hear(asked)
        self._compare_with(counted)

    def _compare_with(self, counted: Iterable[CountedRound]) -> None:
        """Take in rounds that the server has counted. Any that the journal lacks halts the site."""
        self.forgotten.note(one for one in counted if one.index > self._answered(one.job_id))

    def accept_loss(self, now: datetime) -> None:
        """Let the site answer again, although its journal lacks some of its submissions."""
        self.forgotten.accept_loss(self._history, self._charges, now)

    def accept(self, notice: Notice, now: datetime) -> Job:
        """Return the notice's job if the site takes part in it, or else raise a `Refusal`."""
        try:
            job = parse_job(notice.job.encode(), "it cannot read the job")
        except InputError as error:
            raise Refusal(Reason.MALFORMED, str(error)) from None
        counted = CountedRound(job_id=notice.job_id, name=job.name, index=notice.counted)
        self._compare_with([counted])
        gate.check_job(self._policy, job)
        running = notice.state is JobState.RUNNING
        accepted = self.jobs.get(notice.job_id)
        if accepted is None:
            self._check_approved(notice, job, now)
            accepted = AcceptedJob(
                task=job.task,
                digest=job.settings_digest,
                name=job.name,
                running=running,
                heard=_heard_in(notice),
                study_ids=(notice.study_id,),
            )
            if job.queries:
                self._save(notice.job_id, accepted)
            else:
                line = Entry.of_nothing(notice.job_id, job.name, job.task, now)
                self._history.note(line, {f"job/{notice.job_id}": accepted.pack()})
                self.jobs[notice.job_id] = accepted
        elif accepted.digest != job.settings_digest:
            raise Refusal(Reason.CONFLICT, "the job's settings have changed since it began")
        elif accepted.standing.is_ahead_of(notice.standing):
            raise Refusal(
                Reason.SERVER_RESTORED,
                f'it knows of later rounds of "{job.name}" than the server, as after a restore',
            )
        elif running:
            self._check_approved(notice, job, now)
            if growing_query(job) and not (
                accepted.running and accepted.study_id == notice.study_id
            ):
                self._resume_job(notice, accepted)
        else:  # Keeping the job's result would read the rows.
            self.approvals.check_not_rejected(accepted.study_id)
        return job

    def _check_approved(self, notice: Notice, job: Job, now: datetime) -> None:
        self.approvals.check_not_rejected(notice.study_id)
        if self._requires_approval and needs_approval(self._policy, job):
            self.approvals.check_job(notice, job, now)

    def _resume_job(self, notice: Notice, accepted: AcceptedJob) -> None:
        if self._requires_approval and notice.study_id in accepted.study_ids:
            raise Refusal(Reason.NOT_APPROVED, "it has not approved resuming the job")
        study_ids = (*accepted.study_ids, notice.study_id)
        self._save(notice.job_id, accepted.but(running=True, study_ids=study_ids, answer_counts={}))
        self._history.reopen(notice.job_id)

    def _check_round_approved(self, job: Job, round: Round, query: Query) -> None:
        accepted = self.jobs[round.job_id]
        self.approvals.check_not_rejected(accepted.study_id)
        if self._requires_approval and needs_approval(self._policy, job):
            answer_count = accepted.answer_counts.get(query.name, 0)
            self.approvals.check_round(accepted.study_id, round, query, answer_count)

    def query_of(self, notice: Notice, job: Job) -> Query:
        """Return the query of the notice's round, if the round is one that can be answered."""
        round = notice.round
        assert round
        query = job.find_query(notice.query, round.form)
        expected = (
            self._roster.fingerprint,
            notice.job_id,
            job.digest_with(query),
            notice.broadcast,
        )
        if (round.federation, round.job_id, round.job_digest, round.previous) != expected:
            problem = "the round is for another federation file, job or broadcast"
            raise Refusal(Reason.WRONG_ROUND, problem)
        self._check_unanswered(round)
        gate.check_round(self._policy, query, round)
        self._check_round_approved(job, round, query)
        if charge := gate.charge_for(job, round):  # `hold` asks again. This only spares the work.
            check_fits(self._policy, self.spending(), charge)
        return query

    def memory(self, job_id: str) -> JobMemory:
        """Return the memory of the job's last contribution that a released cohort included."""
        packed = self._store.get(f"memory/{job_id}")
        return JobMemory.parse(packed, "the journal") if packed else JobMemory()

    def propose(
        self, job: Job, round: Round, query: Query, contribution: Contribution
    ) -> gate.Proposal:
        """Describe a contribution in the gate's terms. Any thread may call this."""
        disclosure = contribution.disclosure
        clients = round.clients
        cohort_is_certain = round.min_clients >= len(round.clients)
        if query.exposure is Exposure.TRAINING:
            # Training may draw some of its clients for each round, so it goes by the job's.
            clients = job.invited(self._roster.clients)
            cohort_is_certain = False
        footprint = Footprint(
            job_id=round.job_id,
            exposure=query.exposure,
            job_exposures=frozenset(one.exposure for one in job.queries),
            rows=contribution.rows,
            row_count=disclosure.rows,
            remainder=contribution.remainder,
            clients=digest_clients(clients),
            cohort_is_certain=cohort_is_certain,
            preparation=query.preparation,
            split=job.split,
            held_out_rows=disclosure.held_out,
        )
        smallest_group = disclosure.rows
        if disclosure.peaks:
            smallest_group = int(disclosure.peaks.masses.min())
        return gate.Proposal(
            job, round, query, footprint, smallest_group, contribution.smallest_sum
        )

    def releases(self) -> list[Release]:
        """Return all that counts as released, pending submissions included."""
        return self._history.releases(lambda job_id: self.jobs[job_id].running)

    def spending(self) -> Spending:
        """Return what noisy rounds have cost, pending and aborted ones included."""
        return self._charges.spending(
            lambda job_id: job_id in self.jobs and self.jobs[job_id].running
        )

    def hold(self, draft: Draft, comparison: Comparison, now: datetime) -> Entry:
        """Ask the gate, and store the submission if it is admitted. Otherwise raise its refusal."""
        proposal = replace(draft.proposal, spending=self.spending())
        round = proposal.round
        self._check_unanswered(round)
        self._check_round_approved(proposal.job, round, proposal.query)
        history = comparison.related(proposal.footprint, self.releases())
        admitted = gate.decide(self._policy, history, proposal, comparison)
        if isinstance(admitted, Refusal):
            raise admitted
        if admitted != proposal.footprint:
            raise Refusal(Reason.OTHER_ROWS, "its gate would admit only other groups of its rows")

        job_id = round.job_id
        number = self._history.next_number
        pending = Pending(round=round, receivers=tuple(draft.parts), number=number)
        counts = self.jobs[job_id].answer_counts
        counts = counts | {proposal.query.name: counts.get(proposal.query.name, 0) + 1}
        accepted = self.jobs[job_id].but(
            pending=pending, answered=round.index, answer_counts=counts
        )
        writes = {f"part/{job_id}/{receiver}": part for receiver, part in draft.parts.items()}
        writes[f"job/{job_id}"] = accepted.pack()
        if draft.contribution.memory:
            writes[f"next-memory/{job_id}"] = draft.contribution.memory.pack()
        with self._store.writing_ahead(draft.parts.values()):
            entry = _ledger_entry(draft, now)
            if charge := gate.charge_for(proposal.job, round):
                writes[key_of("charge", number)] = charge.pack()
                entry = entry.but(cost=charge.cost)
            self._history.append(entry, draft.contribution.disclosure, admitted, writes)
        if charge:
            self._charges.note(charge)
        self.jobs[job_id] = accepted
        return entry

    def must_write_off(self, job_id: str) -> bool:
        """Return whether a growing job could go on here after `write_off`, and only then."""
        forgotten = self.forgotten.jobs.get(job_id)
        waits = forgotten is not None and forgotten.accepted and not forgotten.written_off
        return waits and not self.jobs[job_id].pending

    def write_off(self, job: Job, job_id: str, rows: RowSet, now: datetime) -> None:
        """Take these rows to be in the job's peaks, since any of them may be."""
        forgotten = self.forgotten.jobs[job_id].but(written_off=True)
        row_count = sum(mark.rows for mark in rows.marks.values())
        memory = JobMemory(released=self.memory(job_id).released | rows.marks)
        query = growing_query(job)
        assert query
        footprint = Footprint(
            job_id=job_id,
            exposure=Exposure.PEAKS,
            job_exposures=frozenset(one.exposure for one in job.queries),
            rows=rows,
            row_count=row_count,
            clients="",
            cohort_is_certain=False,
            preparation=query.preparation,
            cells_unknown=True,
        )
        writes = {f"memory/{job_id}": memory.pack(), **self.forgotten.writes_for(forgotten)}
        line = forgotten.ledger_line(now, row_count)
        self._history.note(line, writes, footprint if rows.marks else None)
        self.forgotten.jobs[job_id] = forgotten

    def submission(self, round: Round) -> dict[str, bytes] | None:
        """Return what is held for this round, by receiver, if anything is."""
        pending = self.jobs[round.job_id].pending
        if pending is None or pending.round != round:
            return None
        return {
            receiver: stored(self._store, f"part/{round.job_id}/{receiver}")
            for receiver in pending.receivers
        }

    def settle(self, notice: Notice) -> tuple[Round, Outcome] | None:
        """Take in a notice. If it ends a pending submission's round, return that and how."""
        accepted = self.jobs.get(notice.job_id)
        if accepted is None:
            return None
        server_is_behind = accepted.standing.is_ahead_of(notice.standing)
        updated = accepted
        if not server_is_behind:
            still_running = accepted.running and notice.state is JobState.RUNNING
            updated = accepted.but(heard=_heard_in(notice), running=still_running)

        pending = accepted.pending
        if pending is None or (pending.round == notice.round and not server_is_behind):
            if updated != accepted:
                self._save(notice.job_id, updated)
            return None
        outcome: Outcome = "not released"
        is_lost = pending.round.index <= notice.last_lost_round
        if server_is_behind or is_lost or notice.code is Reason.SERVER_RESTORED:
            outcome = "unknown"  # The round may have been released before the server forgot it.
        elif notice.counted >= pending.round.index:
            outcome = "released"
        self._end_pending(notice.job_id, updated, outcome)
        return pending.round, outcome

    def keep_only(self, job_ids: Collection[str]) -> None:
        """End the jobs that the server no longer knows. What was sent for them may be out."""
        for job_id in self.jobs.keys() - set(job_ids):
            accepted = self.jobs[job_id]
            if accepted.pending:
                self._end_pending(job_id, accepted.but(running=False), "unknown")
            elif accepted.running:
                self._save(job_id, accepted.but(running=False))

    def _answered(self, job_id: str) -> int:
        return self.jobs[job_id].answered if job_id in self.jobs else 0

    def _check_unanswered(self, round: Round) -> None:
        self.forgotten.check(round.job_id)
        accepted = self.jobs[round.job_id]
        if round.index <= accepted.answered:
            raise Refusal(Reason.OUT_OF_TURN, "it has already answered this round")
        if accepted.pending:
            raise Refusal(Reason.OUT_OF_TURN, "it has not heard how an earlier round ended")
        if not accepted.running:
            raise Refusal(Reason.OUT_OF_TURN, "it has heard that the job has ended")

    def _end_pending(self, job_id: str, accepted: AcceptedJob, outcome: Outcome) -> None:
        """In one commit: end the pending submission, and store the rest of `accepted`."""
        pending = accepted.pending
        assert pending
        accepted = accepted.but(pending=None)
        writes: dict[str, bytes | None] = {f"job/{job_id}": accepted.pack()}
        for receiver in pending.receivers:
            writes[f"part/{job_id}/{receiver}"] = None
        if next_memory := self._store.get(f"next-memory/{job_id}"):
            writes[f"next-memory/{job_id}"] = None
            if outcome != "not released":
                writes[f"memory/{job_id}"] = next_memory
        self._history.settle(pending.number, outcome, writes)
        self.jobs[job_id] = accepted

    def _save(self, job_id: str, accepted: AcceptedJob) -> None:
        self._store.commit({f"job/{job_id}": accepted.pack()})
        self.jobs[job_id] = accepted


def is_running(store: Store, job_id: str) -> bool:
    """Say whether a job is running, as far as a client's journal knows."""
    packed = store.get(f"job/{job_id}")
    return bool(packed and AcceptedJob.parse(packed, "the journal").running)


def read_accepted_jobs(store: Store) -> dict[str, AcceptedJob]:
    return {
        job_id: AcceptedJob.parse(stored(store, f"job/{job_id}"), "the journal")
        for job_id in store.keys("job/")
    }


def growing_query(job: Job) -> PeaksQuery | None:
    """Return the query with which a job follows growing data, if it does."""
    peaks = (query for query in job.queries if isinstance(query, PeaksQuery))
    return next((query for query in peaks if query.growing), None)


def _heard_in(notice: Notice) -> Standing:
    return notice.standing.but(opened=0)


def _ledger_entry(draft: Draft, now: datetime) -> Entry:
    round = draft.proposal.round
    disclosure = draft.contribution.disclosure
    return Entry(
        time=now,
        job_id=round.job_id,
        name=draft.proposal.job.name,
        round_id=round.id,
        index=round.index,
        kind=disclosure.kind,
        rows=disclosure.rows,
        withheld=disclosure.withheld,
        incomplete=disclosure.incomplete,
        peaks=len(disclosure.peaks or ()),
        bytes=sum(len(part) for part in draft.parts.values()),
        digests={receiver: digest(part) for receiver, part in draft.parts.items()},
    )
