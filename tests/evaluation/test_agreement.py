"""The federation's scores are scikit-learn's on the pooled predictions, or an honest blank."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.calibration import calibration_curve

from efdpc.report.scores import score_notes, verdict
from efdpc_common.errors import Failure, InputError
from efdpc_common.tasks.evaluation.bins import FIRST_BINS, PARTS, TIE_BITS, Ranges
from efdpc_server.evaluation import ranking
from efdpc_server.evaluation.totals import classifier_scores
from efdpc_server.plans import scoring as plan
from support.scoring import evaluating, labelled_rows, model_of, scoring_of


def check_auc(model, rows, targets):
    """Returns the scoring, and the largest error of any class's AUC."""
    scoring = scoring_of(model, rows, targets)
    card, probabilities = scoring.scorecard, model.outputs(rows)
    ranked = [1] if len(model.classes) == 2 else np.unique(targets)
    exact = [metrics.roc_auc_score(targets == n, probabilities[:, n]) for n in ranked]
    error = max(abs(card.classes[n].auc - area) for n, area in zip(ranked, exact, strict=True))
    assert error <= card.auc_error + 1e-12 and card.auc_error < 0.005
    assert card.auc == pytest.approx(np.mean(exact), abs=card.auc_error + 1e-12)
    return scoring, error


def hard_case(name, seed=0):
    classes = {"ten classes": 10, "a hundred classes": 100}.get(name, 2)
    shift = -7.0 if name == "a rare class" else 0.0
    rows, targets, coefficients, intercepts = labelled_rows(6000, classes, seed, shift)
    targets[:classes] = np.arange(classes)
    if name == "ties":
        rows = np.sign(rows)
    elif name == "a wild row":
        rows[0] *= 1e12
    elif name == "tight clumps":  # All that tells the classes apart lies within each clump.
        rows = rows * 1e-10 + np.arange(len(rows))[:, None] % 50 / 25
    elif name == "far from even odds":
        intercepts = intercepts + np.array([500, 0])
    factor = {"overconfident": 1e3, "timid": 1e-12, "untrained": 0}.get(name, 1)
    return model_of(coefficients * factor, intercepts), rows, targets


#: Each with the most rounds that it may take.
HARD_CASES = {
    "ordinary": 2,
    "overconfident": 2,
    "timid": 6,
    "untrained": 2,
    "ties": 2,
    "a rare class": 2,
    "a wild row": 2,
    "tight clumps": 12,
    "far from even odds": 3,
    "ten classes": 2,
    "a hundred classes": 2,
}


@pytest.mark.parametrize(("name", "most_rounds"), HARD_CASES.items())
def test_auc_is_within_its_stated_error(name, most_rounds):
    scoring, _ = check_auc(*hard_case(name))
    assert 1 + scoring.rounds_of_ranks <= most_rounds


@given(
    st.integers(0, 999), st.integers(6, 200), st.integers(2, 5), st.integers(-15, 6), st.booleans()
)
def test_so_it_is_on_small_tables_at_any_scale(seed, count, classes, exponent, with_ties):
    rows, targets, coefficients, intercepts = labelled_rows(count, classes, seed)
    targets[:2] = 0, 1
    model = model_of(coefficients * 10.0**exponent, intercepts)
    check_auc(model, np.sign(rows) if with_ties else rows, targets)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_other_scores_of_a_classifier_are_exact(classes):
    rows, targets, *weights = labelled_rows(15_000, classes)  # Each site has several batches.
    model = model_of(*weights)
    card = scoring_of(model, rows, targets).scorecard
    probabilities = model.outputs(rows)
    predicted = probabilities.argmax(axis=1)
    assert (card.rows, card.sites, card.left_out, card.holdout) == (15_000, 3, 0, None)
    assert card.accuracy == metrics.accuracy_score(targets, predicted)
    assert card.baseline == np.bincount(targets).max() / len(rows)
    assert np.array_equal(card.confusion, metrics.confusion_matrix(targets, predicted))
    precision, recall, *_ = metrics.precision_recall_fscore_support(targets, predicted)
    assert [one.precision for one in card.classes] == pytest.approx(precision)
    assert [one.recall for one in card.classes] == pytest.approx(recall)

    if classes == 2:
        observed, expected = calibration_curve(targets, probabilities[:, 1], n_bins=10)
    else:
        observed, expected = calibration_curve(
            targets == predicted, probabilities.max(1), n_bins=10
        )
    bands = [band for band in card.calibration if band.rows]
    assert [band.observed for band in bands] == pytest.approx(observed)
    assert [band.predicted for band in bands] == pytest.approx(expected, abs=5e-5)
    curve = card.classes[1].roc
    area = metrics.auc(curve.false_positive_rate, curve.true_positive_rate)
    assert area == pytest.approx(card.classes[1].auc, abs=0.002)


@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1e9, 1), (0, 1e-30), (-1e60, 1e55)])
def test_a_regression_is_exact_at_any_offset_and_unit(offset, unit):
    random = np.random.default_rng(0)
    rows = random.normal(size=(15_000, 2))
    targets = offset + unit * (rows @ [2, -1] + random.normal(size=len(rows)))
    model = model_of([[1.9 * unit], [-unit]], [offset + 0.3 * unit])
    card = scoring_of(model, rows, targets).scorecard
    predicted = model.outputs(rows)[:, 0]
    exact = metrics.root_mean_squared_error(targets, predicted)
    assert card.rmse / exact == pytest.approx(1, rel=1e-9)
    assert card.r2 == pytest.approx(metrics.r2_score(targets, predicted), rel=1e-9)
    assert card.mean_error / np.mean(predicted - targets) == pytest.approx(1, rel=1e-9)
    assert card.baseline_rmse / targets.std() == pytest.approx(1, rel=1e-9)


def test_what_the_rows_do_not_determine_is_null():
    rows, targets, *weights = labelled_rows(90, 3)
    model = model_of(*weights)
    one_class = scoring_of(model, rows, np.ones(90, int)).scorecard
    saved = json.loads(one_class.model_dump_json())
    assert (saved["auc"], saved["baseline"], saved["classes"][0]["recall"]) == (None, 1, None)
    assert "at least two classes" in score_notes(one_class)[0] and "one class" in verdict(one_class)

    two_of_three = check_auc(model, rows, targets % 2)[0].scorecard
    assert (
        two_of_three.classes[2].auc is None
        and 'No scored row has "c2"' in score_notes(two_of_three)[-1]
    )

    constant = scoring_of(model_of(np.zeros((3, 1)), [0]), rows, np.full(90, 0.1)).scorecard
    assert (constant.r2, constant.rmse) == (None, pytest.approx(0.1))
    assert "no R²" in verdict(constant)
    hopeless = scoring_of(model_of(np.zeros((3, 1)), [1e99]), rows, 1e-99 * rows[:, 0]).scorecard
    assert hopeless.r2 is None


def test_an_auc_that_is_still_in_doubt_is_left_blank(monkeypatch):
    monkeypatch.setattr(plan.RanksQuery, "MAX_ROUNDS", 1)
    card = scoring_of(*hard_case("timid")).scorecard
    assert card.auc is None and "within 0.005" in score_notes(card)[0]


def test_an_output_that_overflows_is_an_error_and_not_a_row_left_out():
    rows, targets, coefficients, intercepts = labelled_rows(30)
    rows[7] = 1e100
    with pytest.raises(InputError, match="units that the model was trained on"):
        scoring_of(model_of(1e300 * abs(coefficients), intercepts), rows, targets)


def test_a_row_that_rounding_moves_between_passes_counts_once():
    counts = np.zeros((FIRST_BINS, 2), int)
    counts[100] = 10, 10
    first = ranking.first_ranking(counts)
    parts = np.zeros((PARTS, 2), int)
    parts[0], parts[5] = (11, 0), (0, 9)
    after = ranking.refined(first, ranking.ranges_to_count(first), parts, np.ones((1, TIE_BITS)))
    assert (after.own.sum(), after.others.sum(), ranking.auc(after)) == pytest.approx((10, 10, 1))


@pytest.mark.parametrize(
    ("low", "high"), [([5], [5]), ([-1], [3]), ([0, 2], [3, 4]), ([0], [2**62])]
)
def test_ranges_that_make_no_sense_are_refused(low, high):
    with pytest.raises(InputError, match="rising order"):
        Ranges.checked(low=low, high=high)


@pytest.mark.parametrize("count", [-1, 0, 1])
def test_totals_that_no_honest_sites_send_end_the_job(count):
    query = evaluating(model_of(np.ones((1, 2)), [0, 0])).queries[0]
    totals = query.layout.decode(bytes(query.layout.size))
    totals["confusion"][0, 0] = count
    with pytest.raises(Failure, match=r"negative|do not add up"):
        classifier_scores(query, totals, 3)
