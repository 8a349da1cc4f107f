"""A federation in one process, which carries queries and answers by plain calls.

It has the server's own coordinator and plans, and each client's own outbox, answers and gate. Only
the way between them differs: there are no sockets, shares or shufflers, so nothing is hidden from
whoever runs it, and no job waits for approval. A noisy round's total gets the noise that the
shufflers would add. The estimator, the preview, the audit and most tests use it.

`run` takes a job from start to end. `submit`, `ask` and `end_round` take single steps, with which
a caller can make jobs overlap, leave clients out, and restart members.
"""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from efdpc_client.privacy.policy import Policy
from efdpc_client.queries.catalogue import ANSWERS
from efdpc_client.queries.request import Answer, Contribution
from efdpc_client.rounds.outbox import Outbox
from efdpc_client.rounds.participation import Participation
from efdpc_client.rounds.problems import explain
from efdpc_client.rows.in_memory import RowsInMemory
from efdpc_client.site import Site
from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.noise import draw_dose
from efdpc_common.protocol.records import record_size
from efdpc_common.protocol.rounds import (
    AddedForm,
    Cohort,
    JobState,
    NoisyForm,
    PeakForm,
    Problem,
    Roster,
    Round,
)
from efdpc_common.protocol.shares import add
from efdpc_common.storage.documents import digest
from efdpc_common.storage.store import MemoryStore, Store
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Query
from efdpc_server.plans.catalogue import plan_for
from efdpc_server.plans.plan import Delivery, Results, Step
from efdpc_server.rounds.cohort import propose
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.rounds.job_records import JobRecord

#: A submission here has one part, for this receiver.
_SERVER = "server"
#: Takes each step of a plan, and returns the step that the server takes in its place.
Steer = Callable[[Step], Step]


@dataclass(frozen=True)
class _Roster:
    clients: Cohort
    shuffler_names: tuple[str, ...] = ()
    fingerprint: str = digest(b"in this process")


def sites_in_memory(parts: Sequence[RowsInMemory]) -> dict[str, Site]:
    """Return a site for each part, named in their order. Their policies allow everything."""
    width = len(str(len(parts)))
    names = [f"site-{number:0{width}}" for number in range(1, len(parts) + 1)]
    return {
        name: Site(Path(name), None, Policy.allowing_all(), rows_in_memory=rows)
        for name, rows in zip(names, parts, strict=True)
    }


def with_whoever_answers(step: Step) -> Step:
    """Steer a job so that each round goes on with any clients that answer it."""
    if step.next is None:
        return step
    return replace(step, next=step.next.but(min_clients=1))


class InProcessFederation:
    def __init__(
        self,
        sites: Mapping[str, Site],
        *,
        roster: Roster | None = None,
        stores: Mapping[str, Store] | None = None,
        answers: Mapping[type[Query], Answer] = ANSWERS,
        steer: Steer = lambda step: step,
    ) -> None:
        """`sites` and `stores` are by client. A `roster` may list further clients, who are away."""
        self._sites = sites
        self._roster = roster or _Roster(tuple(sorted(sites)))
        self._answers = answers
        self._steer = steer
        self._server_store = MemoryStore()
        self.stores = {name: MemoryStore() for name in sites} | dict(stores or {})
        self.coordinator = Coordinator(self._roster, self._server_store)
        self.outboxes: dict[str, Outbox] = {}
        #: By client, and then by job id.
        self._participations: dict[str, dict[str, Participation]] = {}
        #: By job id, what each client that declined the job's latest round raised.
        self.errors: dict[str, dict[str, Refusal | InputError]] = {}
        for client in sites:
            self.restart(client)

    def run(self, job: Job) -> JobRecord:
        """Take a job through all of its rounds, with every client, and return how it ended."""
        job_id = self.submit(job)
        if not job.queries:
            for client in self._sites:
                self._join(job_id, client)
                self.tell(job_id, client)
        while self.record(job_id).state is JobState.RUNNING:
            self.run_round(job_id)
        return self.record(job_id)

    def run_round(self, job_id: str, present: Iterable[str] | None = None) -> Delivery | None:
        """Ask every client, or only those `present`, and end the round."""
        for client in self._sites if present is None else present:
            self.ask(job_id, client)
        delivery = self.end_round(job_id)
        for client in self._sites:
            self.tell(job_id, client)
        return delivery

    def submit(self, job: Job, job_id: str | None = None) -> str:
        """Start a job, even if the same one has run before, and return its id."""
        clients = job.invited(self._roster.clients)
        start = self._steer(plan_for(job, clients).start())
        job_id = job_id or secrets.token_hex(16)
        return self.coordinator.submit(job_id, job, time.time(), start=start)

    def ask(self, job_id: str, client: str) -> Contribution | None:
        """Put the job's open round to a client. Return its answer.

        There is none if the client is not invited, declines, or has answered already.
        """
        round = self._ensure_open_round(job_id)
        declined = self.coordinator.declined[job_id]
        if client not in round.seats or client in declined:
            return None
        if not declined:
            self.errors[job_id] = {}  # What is there is from an earlier round.
        try:
            return self._answer(job_id, client, round)
        except (Refusal, InputError) as error:
            self.errors[job_id][client] = error
            problem = explain(error, self._sites[client], round)
            self.coordinator.decline(job_id, round.hash, client, problem)
            return None

    def end_round(self, job_id: str) -> Delivery | None:
        """Let the deadline pass. Return what the server got, or None if the round is aborted."""
        round = self._ensure_open_round(job_id)
        submissions = self._submissions(round)
        self.coordinator.note_senders(job_id, submissions)
        declined = self.coordinator.declined[job_id]
        cohort = propose(round, {_SERVER: submissions.keys()}, declined, overdue=True)
        if isinstance(cohort, Problem):
            self.coordinator.abort(job_id, cohort, time.time())
            return None
        assert cohort
        return self.release(job_id, cohort)

    def release(self, job_id: str, cohort: Cohort) -> Delivery:
        """End the round with the answers of a cohort, however small."""
        record = self.record(job_id)
        round = self._ensure_open_round(job_id)
        submissions = self._submissions(round)
        self.coordinator.freeze(job_id, cohort, time.time())
        items = _deliver(round, [submissions[client] for client in cohort])
        shufflers = len(self._roster.shuffler_names) or record.job.shufflers_to_start
        if isinstance(round.form, NoisyForm):
            items = [add([*items, *self._doses(round.form, shufflers)], round.form.modulus)]
        delivery = Delivery(round, record.query, cohort, items, shufflers=shufflers)
        delivered = time.time()
        step = self._steer(record.plan.conclude(self.results(job_id), delivery))
        self.coordinator.release(job_id, step, [], delivered, time.time())
        return delivery

    def tell(self, job_id: str, client: str) -> None:
        """Give a client the job's latest notice, so that it settles and keeps its result."""
        notice = self.coordinator.notice(job_id, client)
        self.outboxes[client].settle(notice)
        final = notice.state is not JobState.RUNNING
        participation = self._participations[client].get(job_id)
        if participation and participation.wants_broadcast(notice):
            watch = self._sites[client].observer.progress
            memory = self.outboxes[client].memory(job_id)
            participation.keep_result(self.coordinator.broadcast(job_id), memory, watch)
        if participation and final:
            participation.kept_rows.close()
            del self._participations[client][job_id]

    def restart(self, client: str) -> None:
        """Make a client forget all that is not in its journal."""
        policy = self._sites[client].policy
        self.outboxes[client] = Outbox(
            self._roster, policy, self.stores[client], requires_approval=False
        )
        self._participations[client] = {}

    def restart_server(self) -> None:
        self.coordinator = Coordinator(self._roster, self._server_store)

    def record(self, job_id: str) -> JobRecord:
        return self.coordinator.record(job_id)

    def results(self, job_id: str) -> Results:
        return self.coordinator.results(job_id)

    def _doses(self, form: NoisyForm, shufflers: int) -> list[bytes]:
        """Return the noise that the shufflers would add."""
        return [draw_dose(form) for _ in range(shufflers)]

    def _ensure_open_round(self, job_id: str) -> Round:
        """Return the job's round in progress. If the next has a delay, it opens at once."""
        if self.record(job_id).current is None:
            self.coordinator.open_next(job_id, time.time())
        current = self.record(job_id).current
        assert current
        return current.round

    def _join(self, job_id: str, client: str) -> Participation:
        """Give a client the job's latest notice, and return its part in the job if it accepts."""
        site = self._sites[client]
        outbox = self.outboxes[client]
        notice = self.coordinator.notice(job_id, client)
        outbox.settle(notice)
        job = outbox.accept(notice, datetime.now(UTC))
        participations = self._participations[client]
        if job_id not in participations:
            participations[job_id] = Participation(client, site, outbox, job, self._answers)
        return participations[job_id]

    def _answer(self, job_id: str, client: str, round: Round) -> Contribution | None:
        site = self._sites[client]
        outbox = self.outboxes[client]
        participation = self._join(job_id, client)
        if outbox.submission(round):
            return None
        if participation.must_write_off(job_id):
            rows = participation.all_rows(site.observer.progress)
            outbox.write_off(participation.job, job_id, rows, datetime.now(UTC))
        notice = self.coordinator.notice(job_id, client)
        query, request = participation.request(notice, self.coordinator.broadcast(job_id))
        draft = participation.draft(query, request, _unsealed, site.observer.progress)
        draft, comparison = participation.adapt(
            draft, request, outbox.releases(), _unsealed, site.observer.progress
        )
        outbox.hold(draft, comparison, datetime.now(UTC))
        return draft.contribution

    def _submissions(self, round: Round) -> dict[str, bytes]:
        submissions = {}
        for client, outbox in self.outboxes.items():
            if round.job_id in outbox.jobs and (parts := outbox.submission(round)):
                submissions[client] = parts[_SERVER]
        return submissions


def _unsealed(round: Round, items: list[bytes]) -> dict[str, bytes]:
    return {_SERVER: b"".join(items)}


def _deliver(round: Round, submissions: list[bytes]) -> list[bytes]:
    """Return what the shufflers would deliver of a cohort's submissions."""
    if isinstance(round.form, AddedForm):
        return [add(submissions, round.form.modulus)]
    if isinstance(round.form, PeakForm):
        size = record_size(round.form)
        return [one[at : at + size] for one in submissions for at in range(0, len(one), size)]
    return submissions
