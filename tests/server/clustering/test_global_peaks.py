import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score
from threadpoolctl import threadpool_limits

from efdpc_common.errors import InputError
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_common.tasks.clustering.settings import Settings
from efdpc_common.tasks.columns import Columns
from efdpc_common.tasks.scaling import Scaling
from efdpc_server.clustering import evolve, find_clusters, layout, recluster
from efdpc_server.clustering.condensing import WORKING_PEAKS


def blobs(places, each=40, d=2, seed=0):
    means = np.random.default_rng(seed).normal(size=(len(places) * each, d))
    means[:, 0] += np.repeat(places, each)
    return Peaks(masses=np.full(len(means), 6.0), means=means, radii=np.full(len(means), 0.4))


def found(peaks, **settings):
    d = peaks.means.shape[1]
    columns = Columns(features=tuple(map(str, range(d))))
    return find_clusters(peaks, Settings(**settings), columns, Scaling.identity(d))


@given(
    st.integers(1, 30),
    st.sampled_from([1, 2, 6, 50]),
    st.sampled_from(["auto", 1, 2, 5, 30]),
    st.sampled_from(["auto", "auto", "peaks", "graph"]),
    st.sampled_from([1e-40, 1, 1e40]),
    st.sampled_from([0, 1]),
)
def test_any_pool_gives_a_sound_model_whatever_its_order(n, d, k, labels, size, radius):
    random = np.random.default_rng(n)
    means = random.standard_cauchy((n, d)) * size
    peaks = Peaks(masses=random.integers(1, 99, n), means=means, radii=np.full(n, radius * size))
    k = k if k == "auto" else min(k, n)
    with np.errstate(all="raise", under="ignore"):
        model, pool = found(peaks, clusters=k, labels=labels)
    again = found(peaks.take(random.permutation(n)), clusters=k, labels=labels)
    assert (model.pack(), pool.pack()) == (again[0].pack(), again[1].pack())
    assert Model.parse(model.pack(), "").clusters.tolist() == pool.clusters.tolist()
    assert len(model.clusters) == (pool.candidates[0].clusters if k == "auto" else k)
    assert (model.prototypes is None) == (labels == "peaks")
    assert (model.assign(model.global_peaks).cluster == model.clusters).all()
    assert layout(Pool.parse(pool.pack(), "")).shape == (n, 2)


@pytest.mark.parametrize("labels", ["auto", "peaks", "graph"])
def test_the_decision_graph_is_the_one_that_chose_the_peaks(labels):
    model, pool = found(blobs([0, 12, 24]), clusters=3, labels=labels)
    assert set(np.argsort(-pool.rho * pool.delta)[:3]) == set(pool.centres)
    assert (model.global_peaks == pool.peaks.means[pool.centres]).all()


def test_the_model_does_not_depend_on_the_number_of_threads():
    peaks = blobs([0, 3, 6], each=90, d=60)
    with threadpool_limits(2):
        threaded = found(peaks, clusters=3)[0]
    assert threaded.pack() == found(peaks, clusters=3)[0].pack()


def test_too_few_peaks_is_an_error_that_names_both_numbers():
    with pytest.raises(InputError, match=r"7 clusters.*only 4 peak.*fewer clusters"):
        found(blobs([0], each=4), clusters=7)
    with pytest.raises(InputError, match="0 peaks"):
        found(blobs([0], each=0))


def test_a_stored_pool_is_cut_again():
    model, pool = found(blobs([0, 12, 24, 36]))
    assert len(model.clusters) == 4 and len(pool.candidates) > 1
    two = recluster(pool, 2, "peaks")
    assert len(two[0].clusters) == 2 and two[0].prototypes is None
    assert recluster(two[1], "auto", "auto")[0].pack() == model.pack()
    with pytest.raises(InputError, match="whole number"):
        recluster(pool, 0)


def test_a_large_pool_is_condensed_and_keeps_its_small_cluster():
    model, pool = found(Peaks.join([blobs([0, 12], each=5000), blobs([30], each=20)]), clusters=3)
    assert len(model.prototypes) <= WORKING_PEAKS and len(pool.peaks) == 10_020
    assert adjusted_rand_score(np.digitize(pool.peaks.means[:, 0], [6, 20]), pool.labels) == 1


@pytest.mark.parametrize("d", [2, 8])
def test_one_absurd_peak_does_not_make_the_rest_look_alike(d):
    peaks = blobs([0, 15, 30], d=d)
    absurd = Peaks(masses=[5.0], means=np.resize([1e103, -1e103], (1, d)), radii=[1e103])
    model, _ = found(Peaks.join([peaks, absurd]), clusters=3)
    assert adjusted_rand_score(np.arange(120) // 40, model.assign(peaks.means).cluster) == 1


def test_the_picture_keeps_clusters_apart():
    _, pool = found(blobs([0, 15, 30], d=10), clusters=3)
    points = layout(pool)
    nearest = np.linalg.norm(points[:, None] - points, axis=2).argsort(axis=1)[:, 1]
    assert (pool.labels[nearest] == pool.labels).all()


@pytest.mark.parametrize("forget", [0.6, 0.95])
def test_on_a_drifting_stream_clusters_appear_fade_and_keep_their_ids(forget):
    def ids(*places):
        return model.assign(np.array([[place, 0.0] for place in places])).cluster.tolist()

    model, pool = found(blobs([0, 20, 40]))
    steady, drifting, fading = ids(0, 20, 40)
    for step in range(1, 6):
        model, pool = evolve(pool, blobs([0, 20 + step, 60], seed=step), forget=forget)
        pool, model = Pool.parse(pool.pack(), ""), Model.parse(model.pack(), "")
        assert ids(0, 20 + step, 60) == [steady, drifting, 3]
        assert (fading in model.clusters) == (forget < 0.9 and step < 3)
    model, pool = evolve(pool, blobs([0, 25, 40, 60], seed=9), forget=forget)
    assert ids(40) == [4]


def test_without_forgetting_the_pool_stays_bounded_and_keeps_all_mass():
    _, pool = found(blobs([0, 20]), clusters=2, labels="peaks")
    for step in range(2):
        _, pool = evolve(pool, blobs([0, 20], each=600, seed=step + 1), forget=0)
    assert len(pool.peaks) <= WORKING_PEAKS and pool.peaks.masses.sum() == 6 * 2480


def test_in_a_large_pool_peaks_that_join_two_clusters_do_not_become_one():
    """Most sites had too few peaks, and joined the first two clusters."""
    centres = 12 * np.eye(6, 8)
    places = np.vstack([centres, centres[:2].mean(axis=0)])
    means = np.repeat(places, [60, 60, 400, 400, 400, 400, 700], axis=0)
    joined = np.arange(len(means)) >= 1720
    means += np.random.default_rng(0).normal(0, 0.25, means.shape)
    peaks = Peaks(masses=20.0 + 20 * joined, means=means, radii=np.sqrt(8 + 72 * joined))
    model, _ = found(peaks)
    assert sorted(model.assign(centres).cluster) == model.clusters.tolist() == list(range(6))


@pytest.mark.parametrize("labels", ["auto", "peaks"])
@pytest.mark.parametrize("seed", range(3))
def test_clusters_of_equal_size_are_numbered_along_the_first_column(labels, seed):
    model, _ = found(blobs([40, 0, 60, 20], seed=seed), clusters=4, labels=labels, seed=seed)
    assert model.label(np.array([[0.0, 0], [20, 0], [40, 0], [60, 0]])).tolist() == [0, 1, 2, 3]
