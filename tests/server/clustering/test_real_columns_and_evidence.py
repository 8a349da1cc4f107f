"""Skewed and yes-or-no columns, and what the pool says of how far to trust its clusters."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from efdpc_client.clustering.summary import summarise
from efdpc_common.errors import InputError
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.moments import Moments
from efdpc_server.clustering import evolve, find_clusters, layout, recluster
from efdpc_server.clustering.columns import two_valued_columns

CORNERS = np.array([[0, 0], [8, 0], [4, 7]])


def cluster(rows, **settings):
    """Three sites share the rows, with standard scaling."""
    job = ClusteringJob(features=tuple(f"x{j}" for j in range(rows.shape[1])), **settings)
    moments = Moments(rows.shape[1])
    moments.add(rows)
    scaling = job.scaling_from(moments.encode())
    sites = np.array_split(scaling.apply(rows), 3)
    peaks = Peaks.join([summarise([site], job.settings).peaks for site in sites])
    return find_clusters(peaks, job.settings, job.columns, scaling)


def three_clusters(seed=0, rows=600):
    random = np.random.default_rng(seed)
    truth = random.integers(3, size=rows)
    return CORNERS[truth] + random.normal(size=(rows, 2)), truth, random


@pytest.mark.parametrize(("answers", "clusters"), [(1, 3), (2, 3), (2, "auto"), (5, 3)])
def test_unrelated_yes_or_no_columns_do_not_make_the_clusters(answers, clusters):
    points, truth, random = three_clusters(rows=900)
    rows = np.hstack([points, random.random((900, answers)) < 0.4])
    model, pool = cluster(rows, clusters=clusters)
    assert adjusted_rand_score(truth, model.assign(rows).cluster) > 0.97
    assert any("few distinct values" in note and '"x2"' in note for note in pool.notes)


@pytest.mark.parametrize("width", [1, 3, 12])
def test_long_tails_are_drawn_in_and_results_keep_their_units(width):
    random = np.random.default_rng(width)
    truth = random.random(600) < 0.3
    rows = 1000 * np.exp(random.normal(size=(600, width)) + 5 / width**0.5 * truth[:, None])
    model, pool = cluster(rows, clusters=2)
    stored = Model.parse(model.model_dump_json().encode(), "")
    assert stored.version == 2 and pool.notes[0].startswith("Skewed")
    assert adjusted_rand_score(truth, stored.assign(rows).cluster) > 0.8
    assert (stored.global_peaks > rows.min()).all() and (stored.global_peaks < rows.max()).all()
    assert stored.assign(np.full((1, width), 1e99)).far.all()
    assert recluster(pool, 2)[0].pack() == model.pack()


CLOUDS = {
    "correlated": lambda random, shape: random.normal(size=shape) + random.normal(size=(900, 1)),
    "lognormal": lambda random, shape: random.lognormal(size=shape),
    "heavy-tailed": lambda random, shape: random.standard_t(3, shape),
    "uniform": lambda random, shape: random.random(shape),
    "counts": lambda random, shape: random.poisson(2, shape).astype(float),
}


def test_nine_clouds_in_ten_are_one_cluster():
    random = np.random.default_rng(0)
    pools = [cluster(make(random, (900, d)))[1] for make in CLOUDS.values() for d in (2, 3, 5, 8)]
    assert np.mean([len(pool.clusters) == 1 for pool in pools]) >= 0.9


def test_many_clusters_that_overlap_are_not_one_cloud():
    random = np.random.default_rng(0)
    centres = 1.3 * random.normal(size=(25, 8))
    rows = centres[random.integers(25, size=3000)] + random.normal(size=(3000, 8))
    _, pool = cluster(rows)
    assert pool.verdict == "clusters"


def test_a_measure_that_is_often_at_its_limits_is_not_called_two_valued():
    random = np.random.default_rng(0)
    percentages = random.normal(50, 45, 400).clip(0, 100)
    answers = random.integers(2, size=400)
    assert two_valued_columns(np.column_stack([percentages, answers])).tolist() == [False, True]


def test_one_cloud_is_still_offered_its_best_splits():
    _, pool = cluster(CLOUDS["lognormal"](np.random.default_rng(0), (900, 4)))
    assert len(pool.clusters) == 1 and pool.verdict == "one cloud" and pool.stability is None
    _, split = recluster(pool, pool.candidates[1].clusters)
    assert split.verdict == "one cloud" and len(split.stability) == len(split.clusters) > 1


def test_real_clusters_are_stable_and_pieces_of_a_round_cloud_are_not():
    points, _, random = three_clusters()
    _, real = cluster(points, clusters=3)
    _, pieces = cluster(random.normal(size=(600, 6)), clusters=3)
    assert real.verdict == "clusters" and real.stability.min() > 0.98
    assert pieces.stability.max() < 0.8


def test_stability_follows_its_cluster_when_ids_are_inherited():
    _, pool = cluster(three_clusters()[0], clusters=4)
    fresh = pool.peaks.take(pool.labels == 3)
    _, later = evolve(pool, fresh.but(masses=9 * fresh.masses), forget=0)
    _, renumbered = recluster(later, 4)
    assert (later.labels != renumbered.labels).any()
    assert (later.stability[later.labels] == renumbered.stability[renumbered.labels]).all()


def test_the_published_labels_get_no_warp_and_no_evidence():
    rows = np.random.default_rng(0).lognormal(size=(300, 2))
    model, pool = cluster(rows, preset="published", clusters=3)
    assert (model.warp, pool.verdict) == (None, None)
    assert b"stability" not in pool.pack()


def test_an_ignored_column_leaves_the_model_and_stays_in_the_pool():
    points, truth, random = three_clusters()
    batch = 50 * random.integers(3, size=(600, 1)) + random.normal(size=(600, 1))
    _, pool = cluster(np.hstack([batch, points]), clusters=3)
    model, narrow = recluster(pool, 3, ignore=["x0"])
    narrow = Pool.parse(narrow.pack(), "")
    assert model.columns.features == ("x1", "x2") and narrow.ignored == ("x0",)
    assert adjusted_rand_score(truth, model.assign(points).cluster) > 0.97
    peaks = narrow.scaling.undo(narrow.peaks.means)
    assert (peaks[narrow.centres, 1:] == model.global_peaks).all()
    assert layout(narrow).shape == (len(peaks), 2)
    assert recluster(narrow, 3)[1].pack() == pool.pack()
    with pytest.raises(InputError, match=r'no feature "z".*"x0"'):
        recluster(pool, 3, ignore=["z"])
    with pytest.raises(InputError, match="leaves no feature"):
        recluster(pool, 3, ignore=pool.columns.features)
