import numpy as np
import pytest

from efdpc_client.clustering.summary import summarise
from efdpc_common.errors import InputError
from efdpc_common.protocol.records import to_records
from efdpc_common.protocol.rounds import JobState, PeakForm, Problem, SumForm
from efdpc_common.reasons import Reason
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.moments import Moments
from efdpc_server.plans.plan import Delivery
from efdpc_server.rounds.cohort import explain_declines, propose
from efdpc_server.rounds.coordinator import Coordinator
from support.members import FillableStore, Members
from support.tables import blobs

MEMBERS = Members(clients=4)
A, B = "a" * 32, "b" * 32
THREE = ("site-1", "site-2", "site-3")


def job_of(**settings):
    return ClusteringJob(features=("x", "y"), **settings)


def late(text):
    return Problem(code=Reason.DEADLINE, text=text)


@pytest.fixture
def coordinator():
    return Coordinator(MEMBERS.federation, FillableStore())


def release(coordinator, cohort, rows):
    record = coordinator.jobs[A]
    job, round = record.job, record.current.round
    if isinstance(round.form, SumForm):
        (moments := Moments(2)).add(rows)
        items = [moments.encode()]
    else:
        items = to_records(summarise([rows], job.settings).peaks, round.form)
    coordinator.freeze(A, cohort, now=1)
    step = record.plan.released(
        coordinator.results(A), Delivery(round, record.query, cohort, items)
    )
    coordinator.release(A, step, [], delivered=2, now=3)
    return coordinator.jobs[A]


def test_the_first_peak_round_needs_exactly_the_scaling_rounds_cohort(coordinator):
    coordinator.submit(A, job_of(min_clients=2, rounds=3, interval=0, clusters=3), now=0)
    rows = blobs(200, 0)[0]
    first = release(coordinator, THREE, rows).current.round
    assert isinstance(first.form, PeakForm)
    assert (first.clients, first.min_clients) == (THREE, 3)
    coordinator.abort(A, late("one dropped out"), now=4)
    again = coordinator.jobs[A].current.round
    assert (again.clients, again.min_clients) == (THREE, 3) and again.hash != first.hash
    later = release(coordinator, THREE, rows).current.round
    assert (later.clients, later.min_clients) == (MEMBERS.federation.clients, 2)
    coordinator.abort(A, late("nothing new"), now=5)
    assert coordinator.jobs[A].state is JobState.FINISHED
    assert coordinator.notice(A, "site-1").counted == 3
    assert coordinator.notice(A, "site-4").counted == 0


def test_same_job_is_found_unless_it_failed(coordinator):
    clients = MEMBERS.federation.clients
    for _ in range(2):  # The second is a retry of the call.
        assert coordinator.submit(A, job_of(), now=0) == A
    assert list(coordinator.jobs) == [A] == [coordinator.find_same_job(job_of(), clients).id]
    assert coordinator.find_same_job(job_of(), THREE) is None
    coordinator.abort(A, late("nobody came"), now=2)
    assert coordinator.find_same_job(job_of(), clients) is None


def test_with_more_clusters_than_peaks_the_pool_is_still_kept(coordinator):
    coordinator.submit(A, job_of(clusters=50, scale="none"), now=0)
    record = release(coordinator, THREE, blobs(60, 0)[0])
    assert record.state is JobState.INVALID and "50" in record.reason
    assert record.counted == dict.fromkeys(THREE, 1)
    assert np.sum(Pool.parse(coordinator.results(A).findings, "").peaks.masses) > 50


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"clients": ["site-9"]}, "no client site-9"),
        ({"min_clients": 5}, "min_clients is 5, but the job has 4"),
        ({"shufflers": 2}, "the federation has 3"),
        ({"clusters": 9, "peaks": 2}, "at most 8 peaks"),
    ],
)
def test_a_job_that_cannot_fit_the_federation_is_refused_at_once(coordinator, settings, named):
    with pytest.raises(InputError, match=named):
        coordinator.submit(A, job_of(**settings), now=0)
    assert not coordinator.jobs


def test_the_cohort_is_those_who_reached_every_shuffler():
    round = MEMBERS.round(SumForm(size=8, modulus="words"), min_clients=3)
    heard = {"one": {*THREE, "site-4"}, "two": set(THREE)}
    assert propose(round, heard, {}, overdue=False) is None
    assert propose(round, heard, {}, overdue=True) == THREE
    assert propose(round, heard, {"site-4": late("no")}, overdue=False) == THREE
    heard["one"].remove("site-1"), heard["two"].remove("site-1")
    reason = propose(round, heard, {}, overdue=True).text
    assert "Nothing came from site-1. Only some shufflers heard from site-4." in reason
    declined = dict.fromkeys(["site-1", "site-4"], Problem(code=Reason.POLICY, text="its policy"))
    assert "its policy" not in propose(round, heard, declined, overdue=False).text
    assert explain_declines(declined) == "site-1, site-4 declined: its policy."


def test_codes_outlive_a_restart_and_clients_hear_only_that_of_the_abort():
    coordinator = Coordinator(MEMBERS.federation, store := FillableStore())
    coordinator.submit(A, job_of(), now=0)
    round = coordinator.jobs[A].current.round
    coordinator.decline(A, round.hash, "site-1", Problem(code=Reason.POLICY, text="no"))
    coordinator = Coordinator(MEMBERS.federation, store)
    why = propose(round, {}, coordinator.declined[A], overdue=False)
    coordinator.abort(A, why, now=1)
    coordinator = Coordinator(MEMBERS.federation, store)
    assert coordinator.jobs[A].decline_codes == {"site-1": Reason.POLICY}
    notice = coordinator.notice(A, "site-2")
    assert notice.code is Reason.TOO_FEW_CLIENTS and b"policy" not in notice.pack()
