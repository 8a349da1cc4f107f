import doctest
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from efdpc import estimator
from efdpc.estimator import FederatedDPC
from efdpc_common.errors import InputError


def blobs(sizes=(200, 200, 200), d=2, gap=12, seed=0):
    random = np.random.default_rng(seed)
    classes = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    rows = random.normal(size=(len(classes), d))
    rows[:, 0] += gap * classes
    return rows, classes


def fitted(rows, *arguments, sites=None, **settings):
    sites = np.arange(len(rows)) % 3 if sites is None else sites
    return FederatedDPC(*arguments, **settings).fit(rows, sites=sites)


def test_it_keeps_scikit_learns_contract():
    results = check_estimator(FederatedDPC(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 40


def test_the_example_runs():
    assert doctest.testmod(estimator) == (0, 3)


def test_data_frames_work_in_a_pipeline():
    rows, classes = blobs()
    frame = pd.DataFrame(rows, columns=["a", "b"])
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), FederatedDPC(3))
    pipeline.fit(frame, federateddpc__sites=pd.Series(["north", "south"] * 300))
    assert adjusted_rand_score(classes, pipeline.predict(frame)) > 0.98
    with pytest.raises(ValueError, match="feature names"):
        pipeline[-1].predict(frame[["b", "a"]])


def test_predicting_never_changes_the_model():
    rows, _ = blobs()
    model = fitted(rows, scale="standard")
    before = pickle.dumps(model)
    assert (model.predict(rows) == model.labels_).all()
    model.predict_proba(rows * 9), model.predict_far(rows * 9)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("labels", ["auto", "peaks", "graph"])
def test_membership_is_low_between_clusters_and_only_far_rows_are_far(labels):
    rows, _ = blobs((300, 300))
    model = fitted(rows, 2, labels=labels)
    inside, between = model.predict_proba([[0, 0], [6, 0]]).max(axis=1)
    assert inside > 0.98 and between < 0.75
    assert model.predict_far([[0, 1], [0, 9], [-40, 0]]).tolist() == [False, True, True]
    assert model.predict_far(rows).mean() < 0.01


@pytest.mark.parametrize("scale", ["none", "standard"])
class TestAwkwardTables:
    def test_identical_rows_are_one_cluster(self, scale):
        model = fitted(np.full((90, 3), 0.1), scale=scale)
        assert model.n_clusters_ == 1 and (model.cluster_centers_ == 0.1).all()
        assert model.predict_far([[0.1] * 3, [0.2] * 3]).tolist() == [False, True]

    @pytest.mark.parametrize("k", ["auto", 3])
    def test_three_distinct_rows(self, scale, k):
        _, classes = blobs()
        rows = np.array([[0, 0.1], [1, 0.7], [0.3, 5]])[classes]
        assert adjusted_rand_score(classes, fitted(rows, k, scale=scale).labels_) == 1

    def test_many_duplicates(self, scale):
        rows, classes = (np.repeat(part, 25, axis=0) for part in blobs((60, 60, 60)))
        assert adjusted_rand_score(classes, fitted(rows, 3, scale=scale).labels_) > 0.98

    @pytest.mark.parametrize("k", ["auto", 3])
    def test_one_feature(self, scale, k):
        rows, classes = blobs(d=1)
        assert adjusted_rand_score(classes, fitted(rows, k, scale=scale).labels_) == 1

    @pytest.mark.parametrize("k", ["auto", 3])
    def test_more_features_than_rows(self, scale, k):
        rows, classes = blobs((40, 40, 40), d=500, gap=0)
        rows += np.random.default_rng(1).normal(size=(3, 500))[classes]
        assert adjusted_rand_score(classes, fitted(rows, k, scale=scale).labels_) == 1

    def test_an_offset_of_1e9(self, scale):
        rows, classes = blobs()
        assert adjusted_rand_score(classes, fitted(rows + 1e9, scale=scale).labels_) == 1

    @pytest.mark.parametrize("k", ["auto", 3])
    @pytest.mark.parametrize("size", [1e3, 1e9])
    def test_a_few_wild_outliers(self, scale, k, size):
        rows, classes = blobs()
        rows[:4] = np.array([[1, 1], [-2, 0], [0, 3], [1, -2]]) * size
        model = fitted(rows, k, scale=scale)
        assert adjusted_rand_score(classes[4:], model.labels_[4:]) == 1
        assert model.predict_far(rows[:4]).all()

    def test_one_site_holds_nearly_all_rows(self, scale):
        rows, classes = blobs((1000, 1000, 1000))
        sites = np.minimum(np.arange(3000) // 15, 2)
        assert adjusted_rand_score(classes, fitted(rows, sites=sites, scale=scale).labels_) == 1

    @pytest.mark.parametrize("k", ["auto", 3])
    @pytest.mark.parametrize(("d", "few"), [(2, 8), (2, 30), (8, 30)])
    def test_a_small_cluster_that_one_site_has(self, scale, k, d, few):
        rows, classes = blobs((2000, 2000, few), d=d, gap=0)
        rows += np.array([0, 10, -12])[classes, None]
        sites = np.where(classes == 2, 0, np.arange(len(rows)) % 3)
        assert adjusted_rand_score(classes, fitted(rows, k, sites=sites, scale=scale).labels_) == 1


@pytest.mark.parametrize("d", [2, 10])
def test_one_cloud_is_one_cluster(d):
    assert fitted(blobs((900,), d=d)[0]).n_clusters_ == 1


@pytest.mark.parametrize("each", [18, 30])
def test_a_small_table_shows_its_clusters(each):
    rows, classes = blobs((each,) * 3)
    assert adjusted_rand_score(classes, FederatedDPC().fit_predict(rows)) == 1


@pytest.mark.parametrize(
    ("k", "d", "rows"), [(2, 50, 90), (5, 2, 90), (5, 10, 90), (20, 2, 1500), (12, 50, 1500)]
)
def test_well_separated_blobs_are_counted_even_at_sites_of_30_rows(k, d, rows):
    random = np.random.default_rng(0)
    grid = np.column_stack(np.divmod(np.arange(k), 4))
    centres = 12 * grid if d == 2 else random.uniform(-10, 10, (k, d))
    classes = random.permutation(rows) % k
    model = fitted(centres[classes] + random.normal(size=(rows, d)))
    assert model.n_clusters_ == k and adjusted_rand_score(classes, model.labels_) == 1


def test_a_yes_or_no_column_splits_the_rows_only_if_nothing_else_does():
    rows, classes = blobs((300, 300), d=6, gap=0)
    rows[:, 0] = 12 * (np.arange(600) % 2)
    assert adjusted_rand_score(rows[:, 0], fitted(rows, 2).labels_) == 1
    rows[:, 1:] += 3 * classes[:, None]
    assert adjusted_rand_score(classes, fitted(rows, 2).labels_) > 0.95


def test_a_column_crushed_by_a_wild_cell_is_named():
    rows, _ = blobs()
    rows[0, 1] = 1e9  # with min_rows = 1 it is not withheld
    assert '"x1"' in fitted(rows, scale="standard", min_rows=1)._pool.notes[0]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sites": [0, 1]}, "one site for each of 600 rows"),
        ({"sites": ["a"] * 597 + ["b"] * 3}, "Site b has 3 rows"),
        ({"n_clusters": 500}, "(?s)500 clusters.*raise n_peaks"),
        ({"n_clusters": 0}, "^n_clusters: .*whole number"),
        ({"n_peaks": 0, "random_state": -1}, "^n_peaks: .*; random_state: "),
        ({"scale": "minmax"}, "scale must be"),
    ],
)
def test_mistakes_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        fitted(blobs()[0], **settings)
