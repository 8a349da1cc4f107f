"""Random jobs overlap at four sites, while files grow and rotate and members restart.

The test notes for itself which values went into each sum, by watching the arithmetic.
Whatever the server then gets, no sum or difference of it may single out a few values, or one site.
"""

import random
from collections import Counter, defaultdict
from dataclasses import dataclass
from itertools import combinations, permutations

import numpy as np
import pytest

from efdpc.in_process import InProcessFederation
from efdpc_client.privacy import gate
from efdpc_client.privacy.policy import Policy
from efdpc_client.queries import peaks
from efdpc_client.site import Site
from efdpc_common.protocol.rounds import JobState
from efdpc_common.storage.store import MemoryStore
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.description.job import DescribeJob, ProfileJob
from efdpc_common.tasks.moments import Moments
from efdpc_common.tasks.training.job import FedAvgJob
from support.models import split_at
from support.sites import names

SITES, MIN_ROWS, SEEDS = names(4), 5, range(24)
TASKS = ("clustering", "fedavg", "describe", "profile")
FIRST_TASKS = list(permutations(TASKS, 2))  # so that each task meets each other
HEADER = ("x", "y", "w", "target")  # x is never missing, and no two cells are the same


class AppendOnlyHistory(MemoryStore):
    def commit(self, changes):
        for key, value in changes.items():
            if key.startswith(("history/", "contents/", "footprint/", "outcome/")):
                assert value is not None and self.get(key) is None, f"{key} was rewritten"
        super().commit(changes)


@dataclass
class Sums:
    job_id: str
    kind: str
    #: By column, the values in each group. All of a site's peaks count as one group.
    groups: dict
    cohort: tuple = ()

    @property
    def values(self):
        return frozenset().union(*(group for groups in self.groups.values() for group in groups))


class World:
    def __init__(self, seed, folder, monkeypatch):
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.tables = {site: folder / f"{seed}-{site}" for site in SITES}
        self.rows = {site: {} for site in SITES}
        self.in_log = {site: [] for site in SITES}  # the rows in each site's log.npy
        self.first_tasks = iter(FIRST_TASKS[seed % len(FIRST_TASKS)])
        self.gaps = self.random.choice([0, 0, 1, 8])
        for site in SITES:
            self.tables[site].mkdir()
            self.add_rows(site, 40, first=True)
        policy = Policy(tasks=TASKS, min_clients=2, min_rows=MIN_ROWS)
        self.federation = InProcessFederation(
            {site: Site(table, None, policy) for site, table in self.tables.items()},
            stores={site: AppendOnlyHistory() for site in SITES},
        )
        self.running, self.answers, self.released = [], {}, defaultdict(list)
        self.seen, self.encoded, self.declines, self.changed = [], [], Counter(), Counter()
        self.spy(monkeypatch)

    def spy(self, monkeypatch):
        """`encoded` has each group's values by column, and `seen` the x of the latest peaks."""
        add, merge, raw = Moments.add, Moments.merge, Moments.raw
        absorb, summarise = peaks._absorb_partition, peaks._summarise
        self.offered = []  # the same as `seen`, with the rows that made up the remainder

        def spy_on_add(moments, batch):
            moments.batches = [*getattr(moments, "batches", []), batch.copy()]
            add(moments, batch)

        def spy_on_merge(moments, other):
            moments.batches = getattr(moments, "batches", []) + getattr(other, "batches", [])
            merge(moments, other)

        def spy_on_raw(moments):
            lines = raw(moments)
            table = np.vstack([np.zeros((0, len(lines))), *getattr(moments, "batches", [])])
            self.encoded.append([frozenset(one[~np.isnan(one)].tolist()) for one in table.T])
            return lines

        def spy_on_absorb(settings, scaling, seeds, chunks):
            chunks = list(chunks)
            self.seen = [x for chunk in chunks for x in chunk[:, 0].tolist()]
            return absorb(settings, scaling, seeds, chunks)

        def spy_on_summarise(passes, *rest, **skipping):
            summary = summarise(passes, *rest, **skipping)
            self.offered = self.offered if "skip" in skipping else self.seen
            return summary

        monkeypatch.setattr(peaks, "_summarise", spy_on_summarise)
        monkeypatch.setattr(Moments, "add", spy_on_add)
        monkeypatch.setattr(Moments, "merge", spy_on_merge)
        monkeypatch.setattr(Moments, "raw", spy_on_raw)
        monkeypatch.setattr(peaks, "_absorb_partition", spy_on_absorb)

    def add_rows(self, site, count, first=False):
        rows = self.numbers.uniform(0, 1, (count, 4))
        if first and site == SITES[0]:
            rows[7, 1:3] += self.random.choice([0, 0, 1.8, 4321])  # in no peak, or in no total
            rows[10 : 10 + self.gaps, self.random.choice([1, 3])] = np.nan
        self.rows[site] |= {row[0]: dict(zip(HEADER, row, strict=True)) for row in rows.tolist()}
        self.in_log[site] += map(tuple, rows.tolist())
        table = np.array(self.in_log[site], [(name, float) for name in HEADER])
        np.save(self.tables[site] / "log.npy", table)

    def rotate(self, site, step):
        (self.tables[site] / "log.npy").rename(self.tables[site] / f"old-{step}.npy")
        self.in_log[site] = []

    def random_job(self):
        choice = self.random.choice
        task = next(self.first_tasks, None) or choice([*TASKS, "profile"])
        settings = {
            "task": task,
            "name": task,
            "features": choice([("x", "y", "w"), ("x", "y", "w"), ("x", "w")]),
            "clients": choice([()] * 6 + [SITES[:3]]),
            "min_clients": choice([None] * 6 + [3]),
        }
        if task == "describe":
            return DescribeJob(**settings | {"features": choice([HEADER, ("y", "target")])})
        missing = choice(["mean", "drop"]) if self.gaps else "stop"
        if task == "profile":
            # Borders that lie close together cut few rows off each other.
            model = split_at(choice(HEADER[:2]), choice([0.05, 0.5, 0.52, 0.55, 0.8]), missing)
            return ProfileJob(**settings | {"features": HEADER}).with_model(model)
        if task == "fedavg":
            return FedAvgJob(model="linear", target="target", rounds=1, missing=missing, **settings)
        scale, rounds = choice(["standard", "none"]), choice([1, 1, 3])
        return ClusteringJob(
            clusters=1, peaks=4, scale=scale, rounds=rounds, missing=missing, **settings
        )

    def run(self):
        for step in range(45):
            action = self.random.random()
            if step < 2 or not self.running or action < 0.08:
                self.running.append(self.federation.submit(self.random_job()))
                continue
            job_id, site = self.random.choice(self.running), self.random.choice(SITES)
            if action < 0.14:
                self.add_rows(SITES[0], self.random.choice([1, 1, 6]))
            elif action < 0.17:
                for site in SITES:
                    if self.random.random() < 0.4:
                        self.rotate(site, step)
                    self.add_rows(site, 6)
            elif action < 0.25:
                self.federation.restart(site)
                self.federation.restart_server()
            elif action < 0.28:
                self.federation.coordinator.cancel(job_id, "no reason", now=0)
            elif action < 0.6:
                self.ask(job_id, SITES)
            else:
                self.ask(job_id, SITES if self.random.random() < 0.85 else SITES[:3])
                self.end_round(job_id)
            if self.federation.record(job_id).state is not JobState.RUNNING:
                self.running.remove(job_id)
            for site in SITES:
                if site in self.federation.record(job_id).clients and self.random.random() < 0.8:
                    self.federation.tell(job_id, site)

    def ask(self, job_id, sites):
        for site in sites:
            if contribution := self.federation.ask(job_id, site):
                self.answers[job_id, site] = self.sum_behind(job_id, site, contribution.disclosure)

    def sum_behind(self, job_id, site, disclosure):
        job = self.federation.record(job_id).job
        self.changed[disclosure.kind] += bool(disclosure.withheld)
        if disclosure.kind in ("scaling", "moments"):
            columns = disclosure.columns if disclosure.kind == "scaling" else job.features
            groups = self.encoded[-2:] if job.task == "profile" else self.encoded[-1:]
            return Sums(
                job_id, job.task, dict(zip(columns, zip(*groups, strict=True), strict=True))
            )
        if disclosure.kind != "peaks":
            return None
        # The rows that reached the micro-clusters but are in no peak are among the most extreme.
        mass, total = (
            disclosure.peaks.masses.sum(),
            disclosure.peaks.masses @ disclosure.peaks.means,
        )
        extreme_first = sorted(self.seen, key=lambda x: -self.rows[site][x]["w"])
        missing = sum(self.seen) - total[0]
        withheld = next(
            some
            for some in combinations(extreme_first, len(self.seen) - int(mass))
            if abs(missing - sum(some)) < 1e-9
        )
        # In a column with gaps, a peak or the remainder may have enough rows and yet few values.
        groups = {}
        for column in disclosure.columns:
            rows = self.offered if self.gaps and column == "y" else set(self.seen) - set(withheld)
            values = (self.rows[site][x][column] for x in rows)
            groups[column] = [frozenset(value for value in values if not np.isnan(value))]
        return Sums(job_id, "peaks", groups)

    def end_round(self, job_id):
        self.declines.update(error.code for error in self.federation.errors[job_id].values())
        delivery = self.federation.end_round(job_id)
        for site in delivery.cohort if delivery else ():
            if one := self.answers[job_id, site]:
                one.cohort = delivery.cohort
                self.released[site].append(one)

    def rows_of(self, sums):
        values = sums.values
        return {x for x, row in self.rows[SITES[0]].items() if not values.isdisjoint(row.values())}

    def leaks(self):
        for sums in self.released.values():
            for one, other in combinations(sums, 2):
                if one.values & other.values and one.cohort != other.cohort:
                    yield "a site's own totals"
                if one.values & other.values and one.kind == other.kind == "peaks":
                    yield "a row in two pools"
            for column in HEADER:
                groups = [group for one in sums for group in one.groups.get(column, ())]
                if smallest_cell(groups) < MIN_ROWS:
                    yield "a few values"
                pools = [one.groups.get(column, ()) for one in sums if one.kind == "peaks"]
                for (pool,) in filter(None, pools):
                    if any(pool & group and not pool <= group for group in groups):
                        yield "a cut through peaks"


def smallest_cell(sets):
    cells = Counter(tuple(row in one for one in sets) for row in frozenset().union(*sets))
    return min(cells.values(), default=MIN_ROWS)


def worlds(folder):
    for seed in SEEDS:
        with pytest.MonkeyPatch.context() as monkeypatch:
            world = World(seed, folder, monkeypatch)
            world.run()
        yield world


@pytest.mark.slow
def test_no_sum_or_difference_singles_out_a_few_values_or_a_site(tmp_path):
    declines, changed, pairs = Counter(), Counter(), Counter()
    for seed, world in enumerate(worlds(tmp_path)):
        assert not list(world.leaks()), f"world {seed}"
        declines += world.declines
        changed += world.changed
        for one, other in combinations(world.released[SITES[0]], 2):
            # A profile leaves out the columns that are in peaks, and sums the same rows' others.
            if one.job_id != other.job_id and world.rows_of(one) & world.rows_of(other):
                pairs[frozenset((one.kind, other.kind))] += 1
    # The gate was not safe merely by declining all, and each of its reasons came up.
    assert not [two for two in combinations(TASKS, 2) if not pairs[frozenset(two)]]
    assert pairs[frozenset(["peaks", "fedavg"])] and pairs[frozenset(["peaks", "profile"])]
    assert pairs[frozenset(["profile"])] > 10
    assert changed["scaling"] and changed["moments"] and changed["peaks"]
    assert {"other_rows", "other_clients", "rows_in_use", "rows_already_released"} <= set(declines)


def leaks_until(wanted, folder):
    found = set()
    for world in worlds(folder):
        found.update(world.leaks())
        if wanted <= found:
            break
    return found


def test_with_the_gate_off_every_kind_of_leak_is_found(tmp_path, monkeypatch):
    monkeypatch.setattr(gate, "decide", lambda policy, history, proposal, _: proposal.footprint)
    kinds = {"a site's own totals", "a row in two pools", "a few values", "a cut through peaks"}
    assert leaks_until(kinds, tmp_path) == kinds


def test_a_gate_that_overlooks_pending_submissions_leaks(tmp_path, monkeypatch):
    decide = gate.decide

    def blind_to_pending(policy, history, *rest):
        return decide(policy, [release for release in history if not release.pending], *rest)

    monkeypatch.setattr(gate, "decide", blind_to_pending)
    assert any(any(world.leaks()) for world in worlds(tmp_path))
