"""Held-out rows are never trained on, are scored as scikit-learn would, and are split one way."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from efdpc_common.errors import InputError
from efdpc_common.reasons import Reason
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.evaluation.holdout import Holdout
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings, TrainingState
from support.refusals import refused
from support.scoring import evaluating, labelled_rows, scoring_in
from support.sites import federation_of, names
from support.tables import write_csv

HEADER = ("x0", "x1", "x2", "y")
ROWS, TARGETS, *_ = labelled_rows(300)
TABLE = np.column_stack([ROWS, TARGETS])
TASKS = ("fedavg", "evaluate")
SETTINGS = {"task": "fedavg", "features": HEADER[:3], "target": "y", "rounds": 2}
LINEAR = FedAvgJob(model="linear", holdout=0.2, **SETTINGS)
SOFTMAX = FedAvgJob(model="softmax", classes=("0", "1"), holdout=0.2, **SETTINGS)
HELD = np.tile(SOFTMAX.split.holds(100), 3)


def sites(folder, table=TABLE, **policy):
    parts = np.array_split(table, 3)
    tables = [write_csv(folder / f"{n}.csv", part, HEADER) for n, part in enumerate(parts)]
    return federation_of(tables, **{"tasks": TASKS} | policy)


def findings_of(federation, job):
    record = federation.run(job)
    if errors := federation.errors[record.id]:
        raise next(iter(errors.values()))
    assert record.state == "finished", record.reason
    return Findings.parse(federation.results(record.id).findings, "the result")


@given(st.floats(1e-3, 1 - 1e-3), st.integers(0, 2**32 - 1), st.integers(0, 3000))
def test_a_site_holds_out_its_share_and_more_rows_change_no_earlier_one(share, seed, rows):
    holdout = Holdout(share=share, seed=seed)
    held = holdout.holds(rows)
    assert abs(held.sum() - share * rows) <= 1 + 1e-9
    assert np.array_equal(holdout.holds(rows + 77)[:rows], held)


def test_the_choice_follows_no_period_and_never_changes():
    held = Holdout(share=0.2, seed=0).holds(50_000)
    assert held.reshape(-1, 10).mean(axis=0) == pytest.approx(0.2, abs=0.02)
    assert (held & Holdout(share=0.2, seed=1).holds(50_000)).mean() == pytest.approx(0.04, abs=0.01)
    # Sites' histories name a split by its share and seed alone.
    assert np.flatnonzero(held[:40]).tolist() == [0, 5, 12, 19, 21, 29, 30, 39]


@pytest.mark.parametrize("job", [SOFTMAX, LINEAR], ids=["softmax", "linear"])
def test_the_model_is_that_of_the_other_rows_and_is_scored_on_these(tmp_path, job):
    job = job.but(scale="none", learning_rate=0.01)
    found = findings_of(sites(tmp_path), job)
    without = findings_of(sites(tmp_path, TABLE[~HELD]), job.but(holdout=0.0))
    assert np.array_equal(found.good.weights, without.good.weights)
    assert found.scores == without.scores and without.held_out is None

    card, outputs = found.held_out.scorecard, found.good.outputs(ROWS[HELD])
    assert (card.rows, card.holdout) == (60, Holdout(share=0.2, seed=0))
    if job.classes:
        assert card.accuracy == metrics.accuracy_score(TARGETS[HELD], outputs.argmax(axis=1))
        exact = metrics.roc_auc_score(TARGETS[HELD], outputs[:, 1])
        assert card.auc == pytest.approx(exact, abs=0.004)
    else:
        assert card.r2 == pytest.approx(metrics.r2_score(TARGETS[HELD], outputs))


def test_an_extreme_value_that_training_hides_is_scored_as_it_is(tmp_path):
    table = np.column_stack([ROWS, ROWS.sum(axis=1)])
    first, second = np.flatnonzero(HELD)[:2]
    table[first, 0] = table[second, 3] = 1e4
    found = findings_of(sites(tmp_path, table), LINEAR)
    assert found.good.scaling.spread.max() < 10
    exact = metrics.root_mean_squared_error(table[HELD, 3], found.good.outputs(table[HELD, :3]))
    card = found.held_out.scorecard
    assert (card.rows, card.rmse) == (60, pytest.approx(exact))


def test_restarts_further_files_and_appended_rows_change_nothing(tmp_path):
    job = SOFTMAX.but(learning_rate=1e-4, missing="drop")  # This needs a round of ranks.
    undisturbed = findings_of(sites(tmp_path), job)
    folder = tmp_path / "parts"
    folder.mkdir()
    write_csv(folder / "a.csv", [*TABLE[:33].tolist(), [1, "", 1, 1]], HEADER)
    write_csv(folder / "b.csv", TABLE[33:100], HEADER)
    federation = federation_of([folder, tmp_path / "1.csv", tmp_path / "2.csv"], tasks=TASKS)
    job_id = federation.submit(job)
    while federation.record(job_id).state == "running":
        federation.run_round(job_id)
        write_csv(folder / "a.csv", TABLE[:3], append=True)
        federation.restart("site-1")
        federation.restart_server()
    found = Findings.parse(federation.results(job_id).findings, "")
    assert found.held_out.rounds_of_ranks and found.held_out == undisturbed.held_out


def test_files_that_change_their_order_stop_the_job(tmp_path):
    write_csv(tmp_path / "a.csv", TABLE[:50], HEADER)
    write_csv(tmp_path / "b.csv", TABLE[50:], HEADER)
    federation = federation_of([tmp_path], tasks=TASKS, min_clients=1)
    job_id = federation.submit(LINEAR)
    for _ in range(4):
        federation.run_round(job_id)
    (tmp_path / "a.csv").rename(tmp_path / "c.csv")
    assert federation.run_round(job_id) is None
    assert "another order" in str(federation.errors[job_id]["site-1"])
    assert TrainingState.parse(federation.results(job_id).broadcast, "").finished


def test_a_site_that_drops_out_is_not_waited_for(tmp_path):
    federation = sites(tmp_path, min_clients=2)
    job_id = federation.submit(SOFTMAX.but(min_clients=2))
    federation.run_round(job_id)
    while federation.record(job_id).state == "running":
        federation.run_round(job_id, present=names(2))
    card = Findings.parse(federation.results(job_id).findings, "").held_out.scorecard
    assert (card.rows, card.sites) == (40, 2)


def test_a_holdout_with_one_class_has_no_auc(tmp_path):
    table = np.column_stack([ROWS, np.where(HELD, 0, TARGETS)])
    card = findings_of(sites(tmp_path, table), SOFTMAX).held_out.scorecard
    assert (card.auc, card.baseline) == (None, 1)


@pytest.mark.parametrize(
    ("holdout", "said"),
    [(1e-5, "holds out none"), (0.03, "hold out fewer rows"), (0.99999, "no row to train on")],
)
def test_too_few_rows_on_either_side_are_declined_before_any_update(tmp_path, holdout, said):
    federation = sites(tmp_path)
    with refused(Reason.TOO_FEW_ROWS, said):
        findings_of(federation, SOFTMAX.but(holdout=holdout))
    assert [record.released for record in federation.coordinator.jobs.values()] == [1]
    assert findings_of(federation, SOFTMAX).held_out  # That job fixed no split.


def test_the_default_policy_allows_no_holdout(tmp_path):
    with refused(Reason.POLICY, 'holdout needs "evaluate"'):
        findings_of(sites(tmp_path, tasks=("clustering", "fedavg")), SOFTMAX)


@pytest.mark.parametrize("scale", ["standard", "none"])
def test_a_site_keeps_to_one_split(tmp_path, scale):
    job = SOFTMAX.but(scale=scale)
    federation = sites(tmp_path)
    findings_of(federation, job)
    federation.restart("site-1")
    assert findings_of(federation, job.but(learning_rate=0.01, features=("x0",)))
    for other in ({"holdout": 0.205}, {"seed": 1}, {"holdout": 0.0}):
        with refused(Reason.OTHER_HOLDOUT, "holdout = 0.2 and seed = 0"):
            findings_of(federation, job.but(**other))

    federation = sites(tmp_path)
    assert all(findings_of(federation, job.but(holdout=0.0, seed=seed)) for seed in (0, 1))
    with refused(Reason.OTHER_HOLDOUT, "no holdout"):
        findings_of(federation, job)
    federation = sites(tmp_path, release_again=True)
    assert all(findings_of(federation, job.but(seed=seed)) for seed in (0, 1))


def test_a_holdout_and_an_evaluation_follow_a_clustering_with_an_outlier(tmp_path):
    table = TABLE.copy()
    table[5, 0] = 1e4
    federation = sites(tmp_path, table, tasks=("clustering", *TASKS))
    clustering = ClusteringJob(name="clusters", features=HEADER[:3], clusters=2)
    assert federation.run(clustering).state == "finished"
    found = findings_of(federation, SOFTMAX)
    assert found.held_out.scorecard.rows == 60
    assert scoring_in(federation, evaluating(found.good, name="scores")).scorecard.rows == 300


def test_a_site_keeps_to_one_split_when_two_jobs_have_both_been_scaled(tmp_path):
    federation = sites(tmp_path)
    first, second = (federation.submit(SOFTMAX.but(seed=seed)) for seed in (0, 1))
    assert federation.run_round(first) and federation.run_round(second)
    assert federation.ask(first, "site-1") and not federation.ask(second, "site-1")
    assert federation.errors[second]["site-1"].code is Reason.OTHER_HOLDOUT


def test_each_query_has_its_own_round_digest():
    assert len({SOFTMAX.digest_with(query) for query in SOFTMAX.queries}) == 5


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"model": "custom", "shapes": ((1,),), "holdout": 0.2}, "does not apply"),
        *(
            ({"model": "linear", "holdout": share, **SETTINGS}, "such as 0.2")
            for share in (20, 1, -1)
        ),
    ],
)
def test_a_holdout_that_cannot_be_is_refused(settings, said):
    with pytest.raises(InputError, match=said):
        FedAvgJob.checked(**{"task": "fedavg"} | settings)
