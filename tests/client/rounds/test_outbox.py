from datetime import UTC, datetime

import pytest

from efdpc_client.privacy.comparison import Comparison
from efdpc_client.privacy.ledger import Disclosure, read_disclosure, read_ledger
from efdpc_client.queries.request import Contribution, JobMemory
from efdpc_client.rounds.outbox import Draft
from efdpc_client.rows.marks import Mark
from efdpc_client.rows.row_sets import RowFilter, RowSet
from efdpc_common.protocol.rounds import SumForm
from efdpc_common.reasons import Reason
from support.members import FillableStore
from support.notices import notice_of, outbox_on
from support.refusals import refused

MARKS = {"a.csv": Mark(rows=9, digest="nine rows")}
NINE_ROWS = JobMemory(released=MARKS)


def holding(store, notice, rows=9, **policy):
    outbox = outbox_on(store, **policy)
    job = outbox.accept(notice, datetime.now(UTC))
    query = outbox.query_of(notice, job)
    row_set = RowSet(filter=RowFilter(columns=job.columns), marks=MARKS)
    made = Contribution([], Disclosure(kind="peaks", rows=rows), row_set, memory=NINE_ROWS)
    draft = Draft(outbox.propose(job, notice.round, query, made), made, {"shuffler-1": b"share"})
    outbox.hold(draft, Comparison(), datetime.now(UTC))
    return outbox_on(store, **policy)  # as after a restart


@pytest.mark.parametrize(
    ("asked", "policy", "named"),
    [
        ({"min_rows": 4}, {}, "min_rows of at least 5, not 4"),
        ({"min_clients": 2}, {}, "min_clients of at least 3, not 2"),
        ({"peaks": 257}, {}, "at most 256 peaks"),
        ({"route": "direct"}, {}, 'route = "direct"'),
        ({}, {"labels": ["peaks"]}, 'labels = "auto"'),
        ({}, {"tasks": []}, 'task = "clustering"'),
    ],
)
def test_a_job_that_asks_for_more_than_the_policy_is_refused_with_the_reason(asked, policy, named):
    outbox, notice = outbox_on(FillableStore(), **policy), notice_of(**asked)
    with refused(Reason.POLICY, named):
        outbox.query_of(notice, outbox.accept(notice, datetime.now(UTC)))


@pytest.mark.parametrize("field", ["federation", "job_digest", "previous"])
def test_a_round_that_is_not_bound_to_what_the_client_knows_is_refused(field):
    outbox, notice = outbox_on(FillableStore()), notice_of()
    job = outbox.accept(notice, datetime.now(UTC))
    assert outbox.query_of(notice, job) == job.peaks_query
    with refused(Reason.WRONG_ROUND, "another federation file, job or broadcast"):
        outbox.query_of(notice.but(round=notice.round.but(**{field: "0" * 64})), job)


def test_a_query_that_the_job_does_not_have_is_refused():
    outbox, notice = outbox_on(FillableStore()), notice_of(scale="none")
    job = outbox.accept(notice, datetime.now(UTC))
    for form in job.moments_query.form, SumForm(size=8, modulus="words"):
        with refused(Reason.WRONG_ROUND, "not one that the job calls for"):
            outbox.query_of(notice.but(round=notice.round.but(form=form)), job)


def test_a_job_of_a_later_release_is_declined_with_what_this_one_lacks():
    notice = notice_of().but(job='{"features": ["x"], "novelty": 1}')
    with refused(Reason.MALFORMED, "novelty: no such setting"):
        outbox_on(FillableStore()).accept(notice, datetime.now(UTC))


@pytest.mark.parametrize(("counted", "outcome"), [(1, "released"), (0, "not released")])
def test_rows_count_as_reported_only_once_a_released_cohort_held_them(counted, outcome):
    store, notice = FillableStore(), notice_of()
    outbox = holding(store, notice)
    assert outbox.settle(notice) is None
    assert outbox.submission(notice.round) == {"shuffler-1": b"share"}
    outbox.settle(notice.but(round=None, counted=counted))
    assert outbox.memory(notice.job_id) == (NINE_ROWS if counted else JobMemory())
    assert len(outbox.releases()) == len(outbox_on(store).releases()) == counted
    assert [entry.outcome for entry in read_ledger(store).values()] == [outcome]
    assert b"share" not in store.entries.values()
    with refused(Reason.OUT_OF_TURN, "already answered"):
        outbox.query_of(notice, outbox.accept(notice.but(counted=counted), datetime.now(UTC)))


def test_if_the_server_forgets_a_job_its_rows_are_taken_to_be_out():
    store, notice = FillableStore(), notice_of()
    outbox = holding(store, notice)
    outbox.keep_only([])
    assert outbox.memory(notice.job_id) == NINE_ROWS
    assert [one.footprint.rows.marks for one in outbox.releases()] == [MARKS]
    assert [entry.outcome for entry in read_ledger(store).values()] == ["unknown"]


def test_two_jobs_cannot_both_take_the_same_rows():
    store, first, second = FillableStore(), notice_of(), notice_of("b" * 32)
    holding(store, first)
    with refused(Reason.ROWS_IN_USE, "job aaaaaaaa is using its rows"):
        holding(store, second)
    assert len(read_ledger(store)) == 1
    assert holding(store, second, release_again=True).submission(second.round)


def test_a_server_that_uses_a_rounds_id_again_overwrites_no_line_of_the_ledger():
    store, first, second = FillableStore(), notice_of(), notice_of("b" * 32)
    second = second.but(round=second.round.but(id=first.round.id))
    holding(store, first, rows=9).settle(first.but(round=None, counted=1))
    holding(store, second, rows=7, release_again=True).settle(second.but(round=None))
    ledger = read_ledger(store)
    assert [(e.rows, e.outcome) for e in ledger.values()] == [(9, "released"), (7, "not released")]
    assert [read_disclosure(store, number).rows for number in ledger] == [9, 7]
