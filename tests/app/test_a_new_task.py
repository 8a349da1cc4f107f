"""tests/toy_task.py adds a task. It touches no proto, service or gate, and gets all of them."""

import json
import sys
from datetime import UTC, datetime

import numpy as np
import pytest

import toy_task
from efdpc_common.reasons import Reason
from support.commands import efdpc_here
from support.consortium import consortium
from support.refusals import refused
from support.sites import federation_of, names
from support.tables import blobs, write_csv
from toy_task import Tally, TallyJob

JOB = TallyJob(task="tally", name="tally", features=("x",))
TASKS = ("clustering", "tally")


@pytest.fixture(autouse=True)
def with_the_task(monkeypatch):
    for catalogue, key, value in toy_task.ENTRIES:
        monkeypatch.setitem(catalogue, key, value)


@pytest.fixture
def tables(tmp_path):
    return [write_csv(tmp_path / f"{n}.csv", blobs(150, n)[0]) for n in range(4)]


def check(findings, sites):
    x = np.concatenate([blobs(150, n)[0][:, 0] for n in range(sites)])
    tally = Tally.parse(findings, "the findings")
    assert (tally.mean, tally.above) == (pytest.approx(x.mean()), (x > x.mean()).sum())


def test_it_runs_in_one_process_and_the_gate_guards_it_like_any_other(tables):
    assert set(federation_of(tables).run(JOB).decline_codes.values()) == {Reason.POLICY}
    federation = federation_of(tables, tasks=TASKS)
    for _ in range(2):
        check(federation.results(federation.run(JOB).id).findings, sites=4)
    fewer = federation.run(JOB.but(clients=names(3)))
    assert fewer.decline_codes == dict.fromkeys(names(3), Reason.OTHER_CLIENTS)
    write_csv(tables[0], [[1, 2]], append=True)
    check(federation.results(federation.run(JOB).id).findings, sites=4)  # without the new row


def test_its_two_rounds_may_not_have_different_cohorts(tables):
    federation = federation_of(tables, tasks=TASKS)
    record = federation.run(JOB.but(min_clients=3))
    assert (record.released, set(record.decline_codes.values())) == (1, {Reason.OTHER_CLIENTS})


def test_a_round_is_bound_to_its_query(tables):
    federation = federation_of(tables, tasks=TASKS)
    notice = federation.coordinator.notice(federation.submit(JOB), "site-1")
    outbox = federation.outboxes["site-1"]
    assert (
        outbox.query_of(notice, outbox.accept(notice, datetime.now(UTC))).name
        == notice.query
        == "sum"
    )
    with refused(Reason.WRONG_ROUND, "another federation file, job or broadcast"):
        outbox.query_of(notice.but(query="above"), JOB)


def test_it_runs_over_grpc_past_shufflers_that_know_nothing_of_it(tmp_path):
    async def ignore(status):
        pass

    async def run(analyst):
        job_id, _ = await analyst.submit(JOB.but(clients=names(3)))
        (await analyst.follow(job_id, ignore)).raise_unless_finished()
        return await analyst.result(job_id)

    with consortium(tmp_path, policy=f"tasks = {list(TASKS)}") as federation:
        for name in ("server", *federation.sites):
            arguments = federation.command(name)[3:]
            federation.launch(name, [sys.executable, toy_task.__file__, *arguments])
        federation.revive()
        check(federation.ask(run).result().findings, sites=3)

        ledger = efdpc_here("ledger", "--json", "--home", tmp_path / "site-1").splitlines()
        assert [json.loads(line)["kind"] for line in ledger] == ["approved", "sum", "above"]
        (job_file := tmp_path / "tally.toml").write_text('task = "tally"\nfeatures = ["x"]')
        preview = ["client", federation.data("site-4"), *federation.options("site-4")]
        shown = efdpc_here(*preview, "--preview", job_file)
        assert "Sum round, over 150 rows" in shown and "Above round" in shown
