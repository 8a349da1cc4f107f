"""The fixed point: accurate within the job's bounds, and refusing, never clipping, beyond them."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_common.errors import Failure, Refusal
from efdpc_common.protocol.rounds import Round
from efdpc_common.reasons import Reason
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings
from efdpc_common.tasks.training.updates import Sums
from efdpc_server.plans.plan import Delivery
from efdpc_server.plans.training import TrainingPlan
from support.sites import federation_of
from support.training import Fixed, bowls_job, names, train


def job_of(size, **settings):
    return FedAvgJob(task="fedavg", model="custom", shapes=[[size]], **{"rounds": 1} | settings)


def average(counts, updates, **settings):
    trainers = [Fixed(*pair) for pair in zip(counts, updates, strict=True)]
    return train(job_of(len(updates[0]), **settings), trainers=trainers).stage.weights


def test_nothing_is_clipped():
    assert average([1, 2, 3, 4, 5], [[20], [40], [60], [80], [100]]) == pytest.approx(
        [220 / 3], abs=1e-7
    )


@pytest.mark.parametrize("counts", [[1] * 100, [10**7] * 100, [10**7] + [1] * 99, [1, 2, 3]])
def test_the_defaults_hold_at_their_limits(counts):
    updates = np.random.default_rng(0).uniform(-1e3, 1e3, (len(counts), 40))
    updates[:, :3] = [1e3, -1e3, 1e-9]
    exact = np.average(updates, axis=0, weights=counts)
    assert np.abs(average(counts, updates) - exact).max() < 1e-7


@given(st.lists(st.tuples(st.integers(1, 10**7), st.floats(-1e3, 1e3)), min_size=1, max_size=12))
def test_the_private_average_is_the_float64_one(sites):
    counts, updates = zip(*sites, strict=True)
    found = average(counts, [[update] for update in updates])
    assert found == pytest.approx([np.average(updates, weights=counts)], abs=1e-7, rel=0)


@pytest.mark.parametrize(
    ("rows", "update", "setting", "enough"),
    [
        (10**7 + 1, 1.0, "max_rows", 10**8),
        (3, 1000.001, "max_update", 1e4),
        (3, -1e20, "max_update", 1e20),
    ],
)
def test_beyond_the_bounds_it_names_the_setting_and_then_works(rows, update, setting, enough):
    with pytest.raises(Refusal, match=f"raise {setting}"):
        average([rows, 1], [[update], [0]])
    found = average([rows, 1], [[update], [0]], **{setting: enough})
    assert found == pytest.approx([update * rows / (rows + 1)], rel=1e-9)


def test_bounds_so_wide_that_precision_would_go_are_refused_too():
    course = train(job_of(1, max_rows=10**15), trainers=[Fixed(1, [1]), Fixed(1, [2])])
    assert "lower max_rows" in str(course.error) and course.findings.good is None


@pytest.mark.parametrize("mode", ["private", "plain"])
@pytest.mark.parametrize(
    ("trainer", "named"),
    [
        (Fixed(3, [np.nan, 0]), "not finite"),
        (Fixed(3, [np.inf, 0]), "not finite"),
        (Fixed(3, [1]), "wrong shape"),
        (Fixed(3, [[1, 2]]), "wrong shape"),
        (Fixed(-3, [1, 2]), "negative count"),
        (Fixed(0, [1, 2]), "count of rows is zero"),
        (Fixed(2.5, [1, 2]), "not a whole number"),
    ],
)
def test_a_client_refuses_by_name_to_send_what_would_spoil_the_sum(mode, trainer, named):
    with pytest.raises(Refusal, match=named):
        train(job_of(2, mode=mode), trainers=[Fixed(3, [1, 2]), trainer])


def test_a_correcting_algorithm_needs_a_trainer_that_applies_it():
    with pytest.raises(Refusal, match=r"lesson\.step"):
        train(job_of(1, algorithm="scaffold"), trainers=[Fixed(3, [1])])


def release(job, vector):
    plan = TrainingPlan(job, names(3))
    round = Round.model_construct(clients=names(3))
    return plan.released(
        plan.start().results, Delivery(round, job.update_query, names(1), [vector])
    )


@pytest.mark.parametrize(("count", "named"), [(0, "total count of rows is zero"), (-4, "negative")])
def test_the_server_names_a_total_that_no_honest_cohort_gives(count, named):
    vector = (job := job_of(2)).update_query.encode(Sums(1, 1, 0, 0, 1.0, 0.0, np.zeros(2)), 3)
    with pytest.raises(Failure, match=named):
        release(job, np.array([count, count], "<i8").tobytes() + vector[16:])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(st.binary(min_size=96, max_size=96), st.sampled_from(["private", "plain"]))
def test_arbitrary_bytes_give_a_named_failure_or_a_model_within_the_bounds(vector, mode):
    try:
        step = release(job_of(2, mode=mode), vector)
    except Failure as error:
        assert str(error)
    else:
        assert b"NaN" not in step.results.broadcast and step.next is not None


def test_the_servers_zeros_never_pass_for_a_custom_models_first_weights():
    vector = (job := job_of(2)).update_query.encode(Sums(1, 1, 0, 0, 1.0, 0.0, np.ones(2)), 3)
    assert Findings.parse(release(job, vector).results.findings, "the plan").good is None


def test_a_site_trains_on_no_fewer_rows_than_its_policy_allows():
    with pytest.raises(Refusal, match="min_rows"):
        train(job_of(1), trainers=[Fixed(4, [1])], min_rows=5)


def test_plain_mode_needs_each_sites_consent():
    federation = federation_of([Path()] * 3)
    record = federation.run(bowls_job(count=3, mode="plain"))
    assert set(record.decline_codes.values()) == {Reason.POLICY}
    assert 'its policy does not allow mode = "plain"' in record.declines
    assert Findings.parse(federation.results(record.id).findings, "").good is None


def test_a_site_without_a_trainer_says_so():
    record = federation_of([Path()] * 3).run(job_of(2))
    assert set(record.decline_codes.values()) == {Reason.TRAINER_FAILED}
    assert "it has no trainer" in record.declines
