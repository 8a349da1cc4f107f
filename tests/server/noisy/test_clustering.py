"""Noisy clustering finds what is there, does not find what is not, and says how sure it is."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from efdpc.in_process import sites_in_memory
from efdpc.report.evidence import evidence
from efdpc_client.rows.in_memory import RowsInMemory
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.noise import largest_cost
from efdpc_common.protocol.rounds import JobState
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.pool import Pool
from efdpc_server.clustering import find_clusters, recluster
from efdpc_server.noisy.clustering import survey
from support.noise import SeededNoise, noisy_results


def blobs(rows=3000, d=2, k=3, seed=0):
    """Unit Gaussians, at least 10 apart and within -10 to 30."""
    random = np.random.default_rng(seed)
    classes = random.integers(k, size=rows)
    centres = 10.0 * np.arange(k)[:, None] * np.ones(d) / np.sqrt(d)
    if d > 1:
        centres[1::2, 1] += 8
    return centres[classes] + random.normal(size=(rows, d)), classes


def job_for(d, **settings):
    usual = {"features": tuple(f"x{j}" for j in range(d)), "epsilon": 1, "bounds": {"*": (-6, 26)}}
    return ClusteringJob(**usual | settings)


def clustered(rows, draw=0, **settings):
    results = noisy_results(job_for(rows.shape[1], **settings), rows, draw)
    return Broadcast.parse(results.broadcast, "").model, Pool.parse(results.findings, "")


def agreement(model, rows, classes):
    return adjusted_rand_score(classes, model.assign(rows).cluster)


def forms_of(job, rows):
    """Run a job, and return the form of each round and how it ended."""
    federation = SeededNoise(sites_in_memory([RowsInMemory(rows, np.arange(len(rows)))]))
    job_id = federation.submit(job)
    forms = []
    while federation.record(job_id).state is JobState.RUNNING:
        forms.append(federation.run_round(job_id).round.form)
    return forms, federation.record(job_id)


@pytest.mark.parametrize("d", [1, 2, 3, 4, 12])
@pytest.mark.parametrize("clusters", [3, "auto"])
def test_it_finds_clusters_that_lie_apart(d, clusters):
    rows, classes = blobs(d=d)
    model, pool = clustered(rows, clusters=clusters, scale="none")
    assert agreement(model, rows, classes) > 0.95
    assert pool.verdict == "clusters"
    assert not pool.noise.too_few_rows
    assert abs(pool.noise.rows - len(rows)) < 2 * pool.noise.rows_margin


@pytest.mark.parametrize("d", [2, 3])
def test_most_draws_spend_no_cluster_on_a_speck_of_noise(d):
    """With the first cut alone, at most one of these draws finds the three clusters."""
    rows, classes = blobs(500, d)
    models = [clustered(rows, draw, clusters=3, scale="none")[0] for draw in range(8)]
    assert sum(agreement(model, rows, classes) > 0.95 for model in models) > len(models) / 2


def test_a_small_cluster_that_stands_clear_of_the_noise_is_kept():
    rows, classes = blobs(9000)
    is_used = (classes != 2) | (np.arange(len(rows)) % 15 == 0)
    model, pool = clustered(rows[is_used], clusters=3, scale="none")
    assert agreement(model, rows, classes) > 0.95
    assert "noise" not in evidence(pool).doubt


def test_light_islands_stay_clusters_where_clouds_would_be_cut_up_for_them():
    pool = clustered(blobs()[0], clusters=5, scale="none")[1]
    square = np.indices((8, 8)).reshape(2, -1).T + np.random.default_rng(0).normal(0, 0.1, (64, 2))
    means = np.vstack([square, square + 30, square[:12] - 30, square[:12] - 60, square[:12] + 60])
    masses = np.repeat([20.0, 1.0], [128, 36])
    peaks = Peaks(masses=masses, means=means, radii=np.full(len(means), 0.4))
    noise = pool.noise.but(peaks=pool.noise.peaks.but(mass=5))
    _, found = find_clusters(peaks, pool.settings, pool.columns, pool.scaling, noise=noise)
    assert np.bincount(found.labels, found.peaks.masses).tolist() == [1280, 1280, 12, 12, 12]


def test_a_cluster_under_its_margin_is_named_however_stable():
    pool = clustered(blobs()[0], clusters=3)[1]
    masses = np.where(pool.labels == 2, 0.01, pool.peaks.masses)
    faint = pool.but(peaks=pool.peaks.but(masses=masses), stability=np.ones(3))
    assert evidence(faint).doubt.startswith("Cluster 2 is smaller than the margin")


def test_with_too_few_rows_the_verdict_is_not_sure():
    pool = clustered(blobs()[0], clusters=3)[1]
    assert evidence(pool).verdict.startswith("The data has clusters")
    few = pool.but(noise=pool.noise.but(too_few_rows=True))
    assert evidence(few).verdict.startswith("The data may have clusters")


def test_a_wide_table_needs_only_short_answers():
    rows, classes = blobs(6000, d=200)
    settings = {"clusters": 3, "epsilon": 4, "bounds": {"*": (-4, 12)}}
    assert agreement(clustered(rows, **settings)[0], rows, classes) > 0.95
    forms, _ = forms_of(job_for(200, **settings), rows)
    assert max(form.words for form in forms) < 200 * 200 / 4


def test_a_grid_follows_a_ring():
    random = np.random.default_rng(0)
    classes, angles = random.integers(2, size=6000), random.uniform(0, 2 * np.pi, 6000)
    rows = 10 + (3 + 9 * classes)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    rows += random.normal(0, 0.4, rows.shape)
    assert agreement(clustered(rows, clusters=2)[0], rows, classes) > 0.95


@pytest.mark.parametrize("d", [1, 2, 3, 5, 20])
@pytest.mark.parametrize("count", [600, 3000])
def test_noise_does_not_make_clusters_of_a_cloud(d, count):
    random = np.random.default_rng(d)
    for draw, rows in enumerate(
        [random.normal(size=(count, d)), random.uniform(-4, 4, (count, d))]
    ):
        model, pool = clustered(rows, draw, bounds={"*": (-4, 4)})
        assert (len(model.clusters), pool.verdict) == (1, "one cloud")
        assert any("stand clear of the noise" in note for note in pool.notes)
        assert recluster(pool, 2)[1].verdict == "one cloud"
        assert len(recluster(pool, "auto", labels="graph")[0].clusters) == 1


@pytest.mark.parametrize("d", [2, 6])
@pytest.mark.parametrize("clusters", [2, "auto"])
def test_cutting_the_stored_pool_again_gives_the_jobs_result(d, clusters):
    model, pool = clustered(blobs(d=d)[0], clusters=clusters)
    again, pool_again = recluster(pool, clusters)
    assert (again.pack(), pool_again.pack()) == (model.pack(), pool.pack())
    assert recluster(pool, clusters, ignore=["x1"])[1].noise == pool.noise


def test_modes_in_a_column_that_is_left_out_no_longer_count():
    random = np.random.default_rng(0)
    rows = np.column_stack([blobs(20_000, d=1)[0], random.uniform(-6, 26, 20_000)])
    _, pool = clustered(rows, epsilon=4)
    assert len(pool.clusters) == 3
    assert recluster(pool, "auto", ignore=["x0"])[1].verdict == "one cloud"


def test_a_noisy_pool_with_too_few_peaks_says_what_helps():
    _, pool = clustered(blobs(600, d=6)[0])
    with pytest.raises(ValueError, match="add rows, or raise epsilon"):
        recluster(pool, 50)


@pytest.mark.parametrize("d", [2, 6])
def test_more_rows_or_less_noise_buy_more_cells(d):
    def words(count, epsilon):
        return forms_of(job_for(d, epsilon=epsilon), blobs(count, d)[0])[0][-1].words

    assert words(2000, 1) < min(words(8000, 1), words(2000, 4))


@pytest.mark.parametrize("d", [2, 6])
@pytest.mark.parametrize("bounds", [{"*": (-6, 26)}, {"*": (-900, 900)}, {}])
def test_it_spends_the_whole_budget_and_no_more(d, bounds):
    forms, record = forms_of(job_for(d, bounds=bounds), blobs(d=d)[0])
    assert record.state is JobState.FINISHED
    assert 0.999 < sum(form.rho for form in forms) / largest_cost(1, 1e-6) <= 1


def test_with_rows_to_spare_it_takes_four_rounds(monkeypatch):
    monkeypatch.setattr(survey, "_MANY_ROWS", 1000)
    rows, classes = blobs(20_000, d=8)
    assert len(forms_of(job_for(8, epsilon=10), rows)[0]) == 4
    assert agreement(clustered(rows, epsilon=10)[0], rows, classes) > 0.95


@pytest.mark.parametrize("d", [2, 6])
def test_loose_bounds_do_little_harm(d):
    rows, classes = blobs(6000, d)
    model, pool = clustered(rows, clusters=3, bounds={"*": (-200, 300)})
    assert agreement(model, rows, classes) > 0.95
    assert pool.noise.bounds["x0"] == (-200, 300)


@pytest.mark.parametrize("d", [2, 5])
def test_it_finds_the_bounds_of_columns_in_unlike_units(d):
    rows, classes = blobs(6000, d)
    rows = rows * np.geomspace(0.001, 10_000, d) + np.eye(d)[1] * 2000
    model, pool = clustered(rows, clusters=3, bounds={}, epsilon=2)
    assert agreement(model, rows, classes) > 0.95
    assert 0.1 < pool.noise.spent_on_bounds <= 0.2
    low, high = np.array([pool.noise.bounds[name] for name in pool.noise.found]).T
    assert np.mean((rows >= low) & (rows <= high)) > 0.97


def test_no_column_among_hundreds_gets_an_absurd_range():
    rows = np.random.default_rng(0).random((5000, 400))
    _, pool = clustered(rows, bounds={}, epsilon=16)
    assert np.abs(list(pool.noise.bounds.values())).max() < 4


def test_the_scale_setting_is_followed():
    rows, _ = blobs(20_000)
    assert (clustered(rows, scale="none")[0].scaling.spread == 1).all()
    assert clustered(rows)[0].scaling.spread == pytest.approx(rows.std(axis=0), rel=0.15)
    constants = {name: {"centre": 1, "spread": 5} for name in ("x0", "x1")}
    assert (clustered(rows, constants=constants)[0].scaling.spread == 5).all()


def test_categories_gaps_and_transforms_go_together():
    numbers, classes = blobs(6000)
    random = np.random.default_rng(1)
    numbers[:, 0] = np.exp(numbers[:, 0])
    numbers[random.random(6000) < 0.03, 1] = np.nan
    rows = np.hstack([numbers, np.eye(2)[(classes == 0).astype(int)]])
    model, pool = clustered(
        rows,
        clusters=3,
        features=("dose", "age", "ward"),
        categories={"ward": ("a", "b")},
        transform={"dose": "log"},
        missing="mean",
        bounds={"dose": (0.01, 1e8), "age": (-5, 20)},
    )
    assert agreement(model, rows, classes) > 0.9
    assert model.scaling.fill[1] == pytest.approx(np.nanmean(numbers[:, 1]), abs=0.5)
    assert set(pool.noise.bounds) == {"dose", "age"}


@pytest.mark.parametrize("d", [2, 6])
def test_dropped_rows_do_not_count(d):
    rows, classes = blobs(6000, d)
    rows[::3, 0] = np.nan
    model, pool = clustered(rows, clusters=3, missing="drop")
    assert abs(pool.noise.rows - 4000) < 2 * pool.noise.rows_margin
    assert agreement(model, rows[1::3], classes[1::3]) > 0.95


@pytest.mark.parametrize("d", [3, 40])
def test_the_cosine_goes_by_direction(d):
    random = np.random.default_rng(0)
    classes = random.integers(3, size=4000)
    rows = np.eye(d)[classes] + random.normal(0, 0.3 / np.sqrt(d), (4000, d))
    rows *= np.exp(random.normal(0, 3, (4000, 1)))
    model, _ = clustered(rows, clusters=3, distance="cosine", bounds={})
    assert agreement(model, rows, classes) > 0.95


@pytest.mark.parametrize("d", [1, 2, 6])
@pytest.mark.parametrize("bounds", [{"*": (0, 1)}, {}])
def test_equal_rows_are_one_cloud(d, bounds):
    model, _ = clustered(np.zeros((5000, d)), bounds=bounds)
    assert len(model.clusters) == 1


def test_few_rows_are_flagged_and_hardly_any_are_refused():
    assert clustered(blobs(500, d=20)[0], clusters=3)[1].noise.too_few_rows
    for count, clusters in (10, 2), (1000, 500):
        _, record = forms_of(job_for(2, clusters=clusters), blobs(count)[0])
        assert record.state is not JobState.FINISHED
        assert "too few rows" in record.reason


@pytest.mark.parametrize("d", [2, 6])
def test_the_margins_of_sizes_and_means_hold(d):
    rows, _ = blobs(4000, d)
    sizes, means = [], []
    for draw in range(8):
        model, pool = clustered(rows, draw, clusters=3)
        labels, margins = model.assign(rows).cluster, pool.margins()
        for cluster in pool.clusters:
            peaks, own = pool.peaks.take(pool.labels == cluster), rows[labels == cluster]
            found = np.average(peaks.means, axis=0, weights=peaks.masses)
            error = found - pool.scaling.apply(own).mean(axis=0)
            sizes.append(abs(peaks.masses.sum() - len(own)) / margins.sizes[cluster])
            means.extend(abs(error) / margins.means[cluster])
    for errors in sizes, means:
        assert np.mean(np.array(errors) <= 1) >= 0.85
        assert np.median(errors) > 0.05  # A margin that is far too wide would say nothing.
    assert pool.but(noise=None).margins() is None
