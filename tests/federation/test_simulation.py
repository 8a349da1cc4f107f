"""The round rules of all three roles under a hostile schedule, with no sockets.

Messages are dropped, repeated and reordered, deadlines strike early, journals fail, parties
restart with nothing but their journals, and now and then the server asks for a second cohort.
In further schedules, one party's journal is put back to an earlier moment.
"""

import random
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from itertools import pairwise
from typing import ClassVar

import numpy as np
import pytest

from efdpc_client.privacy.comparison import Comparison
from efdpc_client.privacy.ledger import Disclosure
from efdpc_client.privacy.policy import Policy
from efdpc_client.queries.request import Contribution, JobMemory
from efdpc_client.rounds.outbox import Draft, Outbox
from efdpc_client.rounds.submission import make_submission
from efdpc_client.rows.marks import Mark
from efdpc_common.errors import Failure, Refusal
from efdpc_common.protocol.lanes import Lane
from efdpc_common.protocol.rounds import JobState, PeakForm, Problem, SumForm
from efdpc_common.reasons import Reason
from efdpc_common.tasks.job_files import JOBS
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Exposure, Query
from efdpc_server.plans.catalogue import PLANS
from efdpc_server.plans.plan import Delivery, Plan, Results, Step
from efdpc_server.rounds.cohort import propose
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.rounds.reconstruction import reconstruct
from efdpc_shuffler.inbox import Inbox
from efdpc_shuffler.mixing import add_share, empty_total, lane_through, mix
from support.members import FillableStore, Members

MEMBERS = Members(clients=3, shufflers=2)
FEDERATION, CLIENTS, SHUFFLERS = MEMBERS.federation, MEMBERS.clients, MEMBERS.shufflers
JOB, MIN_CLIENTS = "a" * 32, 2
POLICY = Policy(min_clients=MIN_CLIENTS, min_rows=1).but(tasks=("counting",))
NOT_TODAY = Problem(code=Reason.POLICY, text="not today")


class Counting(Query):
    """Each client says which of its rows it reports."""

    peaks: bool
    exposure: ClassVar = Exposure.NOTHING

    @property
    def form(self):
        return FORMS[self.peaks]


FORMS = [SumForm(size=72, modulus="words"), PeakForm(records=1, features=1, route="ring")]
QUERIES = (Counting(name="sum", peaks=False), Counting(name="peaks", peaks=True))


class CountingJob(Job):
    queries: ClassVar = QUERIES
    rounds: int


class CountingPlan(Plan):
    """A sum round, then a peak round."""

    def call(self, index):
        return self.ask(QUERIES[(index - 1) % 2]) if index <= self.job.rounds else None

    def start(self):
        return Step(Results(b"0"), self.call(1))

    def released(self, results, delivery):
        index = delivery.round.index
        return Step(Results(b"%d" % index), self.call(index + 1))

    def aborted(self, results, round):
        return self.call(round.index + 1)

    def finished_despite_abort(self, results):
        return True


def reported(outbox):
    marks = outbox.memory(JOB).released
    return marks["rows"].rows if marks else 0


def report(round, client, first, last):
    """(1, first, last) in the client's own slot of a vector, or as a record with its number."""
    if isinstance(round.form, PeakForm):
        return np.array([CLIENTS.index(client), first, last], "<u8").tobytes()
    vector = np.zeros((3, 3), "<u8")
    vector[CLIENTS.index(client)] = (1, first, last)
    return vector.tobytes()


def reports_in(round, items):
    table = np.frombuffer(b"".join(items), "<u8").reshape(-1, 3).tolist()
    if isinstance(round.form, PeakForm):
        return [(CLIENTS[number], first, last) for number, first, last in table]
    assert all(times <= 1 for times, _, _ in table), "a client was counted twice"
    return [(client, *row[1:]) for client, row in zip(CLIENTS, table, strict=True) if row[0]]


class World:
    ROUNDS = 2
    #: In steps. A round takes about 30 of them once the storm is over.
    DEADLINE = 100

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.stores = {name: FillableStore() for name in ["server", *SHUFFLERS, *CLIENTS]}
        self.parties, self.notices, self.network = {}, {}, []
        self.rows = dict.fromkeys(CLIENTS, 1)
        self.released = dict.fromkeys(CLIENTS, 0)  # rows that the server has seen
        self.given_up = {}  # (shuffler, round) to the cohort for which it let shares go
        self.outcomes, self.stormy, self.clock = Counter(), True, 0
        for name in self.stores:
            self.restart(name)
        job = CountingJob(
            task="counting", min_clients=MIN_CLIENTS, rounds=self.ROUNDS, deadline=self.DEADLINE
        )
        self.server.submit(JOB, job, now=0)

    @property
    def server(self):
        return self.parties["server"]

    def chance(self, probability):
        return self.stormy and self.random.random() < probability

    def restart(self, name):
        store = self.stores[name]
        if name == "server":
            self.parties[name], self.known = Coordinator(FEDERATION, store), {}
        elif name in SHUFFLERS:
            self.parties[name] = Inbox(FEDERATION, name, store, MIN_CLIENTS)
        else:
            self.parties[name] = Outbox(FEDERATION, POLICY, store, requires_approval=False)
            self.notices[name] = (self.clock, None)  # its stream starts afresh

    def send(self, action, *arguments):
        self.network.append(lambda: action(*arguments))

    def step(self):
        self.clock += 1
        name = self.random.choice(["server", *self.stores])
        self.stores[name].full = self.chance(0.03)
        if self.chance(0.02):
            self.restart(name)
        with suppress(Failure, Refusal):
            if name == "server":
                self.server_acts()
            elif name in CLIENTS:
                self.client_acts(name)
        while self.network and not self.chance(0.3):
            message = self.network.pop(self.random.randrange(len(self.network)))
            if self.chance(0.1):
                self.network.append(message)
            if not self.chance(0.15):
                with suppress(Failure, Refusal):
                    message()
        self.stores[name].full = False

    def memory_of(self, round):
        """What the server's process knows of a round beyond its journal."""
        return self.known.setdefault(round.hash, ({name: set() for name in SHUFFLERS}, {}))

    def server_acts(self):
        client, shuffler = self.random.choice(CLIENTS), self.random.choice(SHUFFLERS)
        self.tell(client)
        for round_hash, reason in self.server.rounds_to_erase().items():
            self.send(lambda *close: self.parties[shuffler].close(*close), round_hash, reason)
        if (current := self.server.jobs[JOB].current) is None:
            return
        # A shuffler that froze another cohort holds the round up until its deadline.
        round = current.round
        overdue = self.chance(0.03) or self.frozen_otherwise(round, current.cohort)
        heard, delivered = self.memory_of(round)
        if self.chance(0.01):  # a curious server tries another cohort
            other = tuple(self.random.sample(CLIENTS, self.random.randint(1, 3)))
            self.send(self.on_fetch, round, other, self.random.randrange(2), False)
        if current.cohort is None:
            self.send(self.on_open, shuffler, round)
            proposal = propose(round, heard, self.server.declined[JOB], overdue=overdue)
            if isinstance(proposal, Problem):
                self.abort(proposal)
            elif proposal:
                self.server.freeze(JOB, proposal, self.clock)
        elif len(delivered) == len(SHUFFLERS):
            self.release(round, current.cohort, [delivered[n] for n in range(len(SHUFFLERS))])
        elif overdue:
            self.abort(Problem(code=Reason.DEADLINE, text="the shufflers did not deliver"))
        else:
            missing = [n for n in range(len(SHUFFLERS)) if n not in delivered]
            self.send(self.on_fetch, round, current.cohort, self.random.choice(missing), True)

    def tell(self, client):
        self.send(self.on_notice, client, self.clock, self.server.notice(JOB, client))

    def frozen_otherwise(self, round, cohort):
        held = [self.parties[name].rounds.get(round.hash) for name in SHUFFLERS]
        return any(one and one.promise.cohort not in (None, cohort) for one in held)

    def abort(self, reason):
        self.server.abort(JOB, reason, self.clock)
        self.outcomes["aborted"] += 1

    def release(self, round, cohort, delivered):
        reports = reports_in(round, reconstruct(MEMBERS["server"], round, delivered))
        assert sorted(client for client, _, _ in reports) == list(cohort)
        assert len(cohort) >= MIN_CLIENTS
        record = self.server.jobs[JOB]
        step = record.plan.released(Results(), Delivery(round, record.query, cohort, []))
        self.server.release(JOB, step, [], self.clock, self.clock)
        self.outcomes[f"released with {len(cohort)}"] += 1
        for client, first, last in reports:
            assert first == self.released[client], "rows were repeated or skipped"
            self.released[client] = last

    def on_open(self, shuffler, round):
        submitted = set(self.parties[shuffler].open(round, self.clock).submitted)
        self.send(lambda: self.memory_of(round)[0][shuffler].update(submitted))

    def on_fetch(self, round, cohort, number, wanted):
        for name in SHUFFLERS:
            if not self.chance(0.1):
                self.parties[name].freeze(round.hash, cohort)
        first, payload = SHUFFLERS[number], None
        if isinstance(round.form, SumForm):
            total = empty_total(round)
            for client in self.give_up(first, round, cohort):
                sent = self.parties[first].share(round.hash, client)
                add_share(MEMBERS[first], round, total, client, sent)
            payload = total.value
        else:
            hops = [card.name for card in Lane.of(FEDERATION, round.form, number).hops]
            for name, asker in pairwise(hops):
                clients = self.give_up(name, round, cohort)
                lane, hop = lane_through(MEMBERS[name], round, number, asker)
                if hop == 0:
                    payload = b"".join(self.parties[name].share(round.hash, c) for c in clients)
                payload = mix(MEMBERS[name], round, lane, hop, payload)
        if wanted:
            self.send(lambda: self.memory_of(round)[1].update({number: payload}))

    def give_up(self, shuffler, round, cohort):
        self.parties[shuffler].frozen(round.hash, cohort)
        assert len(set(cohort)) >= MIN_CLIENTS, "shares left for too small a cohort"
        assert self.given_up.setdefault((shuffler, round.hash), set(cohort)) == set(cohort)
        return cohort

    def on_notice(self, client, sent, notice):
        if sent > self.notices[client][0]:  # a stream may lose its tail, but keeps its order
            self.parties[client].settle(notice)
            self.parties[client].accept(notice, datetime.now(UTC))
            self.notices[client] = (sent, notice)

    def client_acts(self, client):
        self.rows[client] += self.random.randrange(2)
        outbox, notice = self.parties[client], self.notices[client][1]
        if notice is None or (round := notice.round) is None:
            return
        if self.chance(0.02):
            self.send(lambda: self.server.decline(JOB, round.hash, client, NOT_TODAY))
        if (parts := outbox.submission(round)) is None:
            job = outbox.accept(notice, datetime.now(UTC))
            query = outbox.query_of(notice, job)
            first, last = reported(outbox), self.rows[client]
            items = [report(round, client, first, last)]
            parts = make_submission(FEDERATION, round, client, items)
            memory = JobMemory(released={"rows": Mark(rows=last, digest="")})
            made = Contribution(items, Disclosure(kind="rows", rows=last), None, memory=memory)
            draft = Draft(outbox.propose(job, round, query, made), made, parts)
            outbox.hold(draft, Comparison(), datetime.now(UTC))
        for to, part in parts.items():
            self.send(lambda to, part: self.parties[to].submit(round.hash, client, part), to, part)

    def at_rest(self):
        return (
            self.server.jobs[JOB].state is not JobState.RUNNING
            and not any(self.parties[name].rounds for name in SHUFFLERS)
            and not any(job.running for c in CLIENTS for job in self.parties[c].jobs.values())
        )


class WorldWithARestore(World):
    """Clients join before they are told anything, and then the two compare their histories."""

    ROUNDS = 6

    def __init__(self, seed, victim):
        self.joined, self.victim = set(), victim
        #: For each client, the most released rounds behind any broadcast that it has kept.
        self.kept = dict.fromkeys(CLIENTS, 0)
        super().__init__(seed)

    def restart(self, name):
        super().restart(name)
        self.joined -= set(CLIENTS) if name == "server" else {name}

    def step(self):
        """Only their deadlines end the rounds that a restore has left behind."""
        super().step()
        current = self.server.jobs[JOB].current
        if not self.stormy and current and self.clock > current.opened + self.DEADLINE:
            self.abort(Problem(code=Reason.DEADLINE, text="it is too late"))
        for inbox in (self.parties[name] for name in SHUFFLERS if not self.stormy):
            for round_hash in inbox.expired(self.clock):
                inbox.close(round_hash, "it has expired")

    def back_up(self):
        self.backup = dict(self.stores[self.victim].entries), dict(self.released)

    def restore(self):
        self.stores[self.victim].entries, released = self.backup
        self.network.clear()  # A restore takes longer than any message.
        self.restart(self.victim)
        if self.victim == "server":
            self.released = released

    def tell(self, client):
        if client not in self.joined:
            self.notices[client] = (self.clock - 0.5, None)
            outbox, current = self.parties[client], self.server.jobs[JOB].current
            heard = outbox.standings()
            for job_id in self.server.outdated_jobs(client, heard):
                self.server.stop_outdated(job_id, client, heard[job_id], self.clock)
                current = None
            held = [
                self.parties[one].rounds.get(current and current.round.hash) for one in SHUFFLERS
            ]
            under_way = [JOB for one in held if one and client in one.submitted]
            outbox.joined(self.server.counted_rounds(client, under_way), asked=())
            self.joined.add(client)
        super().tell(client)

    def on_notice(self, client, sent, notice):
        super().on_notice(client, sent, notice)
        if self.notices[client][1] is notice and not notice.keep_nothing:
            assert notice.released >= self.kept[client], "a model was rolled back"
            self.kept[client] = notice.released


@pytest.fixture(autouse=True)
def counting_task(monkeypatch):
    monkeypatch.setitem(JOBS, "counting", CountingJob)
    monkeypatch.setitem(PLANS, "counting", CountingPlan)


@pytest.mark.parametrize("victim", ["server", "site-1"])
def test_a_restore_never_repeats_or_skips_rows_or_rolls_a_model_back(victim):
    """`release` and `on_notice` assert that. A restore is either noticed, or has lost nothing."""
    noticed = Counter()
    for seed in range(60):
        world = WorldWithARestore(seed, victim)
        backed_up = world.random.randrange(150)
        restored = backed_up + world.random.randrange(1, 100)
        for step in range(3000):
            world.stormy = step < 250
            if step == backed_up:
                world.back_up()
            if step == restored:
                world.restore()
            world.step()
            if step >= restored and world.joined == set(CLIENTS) and world.at_rest():
                break
        assert world.at_rest(), f"schedule {seed} hangs"
        stopped = world.server.jobs[JOB].code is Reason.SERVER_RESTORED
        halted = {name for name in CLIENTS if world.parties[name].forgotten.undecided}
        assert {*halted, *["server"] * stopped} <= {victim}, f"schedule {seed} has a false alarm"
        if not stopped and not halted:
            assert {c: reported(world.parties[c]) for c in CLIENTS} == world.released, seed
        noticed[stopped or bool(halted)] += 1
    assert noticed[True] > 15 and noticed[False] > 5


@pytest.mark.parametrize(
    "batch", [0, 1, *(pytest.param(batch, marks=pytest.mark.slow) for batch in (2, 3))]
)
def test_no_client_counts_twice_and_nothing_leaves_below_min_clients(batch):
    outcomes = Counter()
    for seed in range(250 * batch, 250 * (batch + 1)):
        world = World(seed)
        for step in range(3000):
            world.stormy = step < 200
            world.step()
            if world.at_rest():
                break
        assert world.at_rest(), f"schedule {seed} hangs"
        for client in CLIENTS:
            assert reported(world.parties[client]) == world.released[client], seed
        kept = [key for store in world.stores.values() for key in store.entries]
        assert not [key for key in kept if key.startswith(("share/", "part/"))], seed
        outcomes += world.outcomes
    assert min(outcomes[kind] for kind in ("aborted", "released with 2", "released with 3")) > 20
