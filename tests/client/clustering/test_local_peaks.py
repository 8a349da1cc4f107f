import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_client.clustering.summary import summarise
from efdpc_common.tasks.clustering.settings import Settings


@given(
    st.integers(0, 400),
    st.sampled_from([1, 2, 40]),
    st.sampled_from([1, 3, 128]),
    st.sampled_from([1, 2, 5, 30]),
    st.sampled_from(["normal", "wild", "duplicates", "identical"]),
)
def test_every_row_is_counted_once_and_no_peak_is_small(n, d, peaks, min_rows, kind):
    random = np.random.default_rng(n)
    rows = {
        "normal": random.normal(size=(n, d)),
        "wild": random.standard_cauchy((n, d)) ** 3,
        "duplicates": random.integers(3, size=(n, d)) / 10,
        "identical": np.full((n, d), 0.1),
    }[kind]
    summary = summarise([rows], Settings(peaks=peaks, min_rows=min_rows))
    masses = summary.peaks.masses
    assert len(masses) <= peaks and (masses >= min_rows).all() and (masses % 1 == 0).all()
    assert summary.rows == n == masses.sum() + summary.withheld and summary.withheld >= 0
    if min_rows == 1 or (kind == "identical" and n >= min_rows):
        assert summary.withheld == 0
    if not summary.withheld and n:
        slack = 1e-5 * n * abs(rows).max()
        np.testing.assert_allclose(masses @ summary.peaks.means, rows.sum(axis=0), atol=slack)


def test_the_peaks_do_not_depend_on_how_the_table_was_read():
    rows = np.random.default_rng(0).normal(size=(9000, 3))
    chunks = np.split(np.asfortranarray(rows), [1, 1, 50, 4096, 8999])
    assert summarise(chunks, Settings()).peaks.pack() == summarise([rows], Settings()).peaks.pack()


@pytest.mark.parametrize(("n", "wild"), [(60, 1), (300, 4), (300, 12), (30_000, 6), (30_000, 900)])
@pytest.mark.parametrize("size", [1e2, 1e12])
def test_wild_rows_are_withheld_and_show_through_no_peak(n, wild, size):
    random = np.random.default_rng(0)
    rows = random.normal(size=(n, 6))
    rows[random.choice(n, wild, replace=False)] *= size
    summary = summarise([rows], Settings())
    assert wild <= summary.withheld <= wild + 0.02 * n
    assert abs(summary.peaks.means).max() < 5 and summary.peaks.radii.max() < 4
    assert len(summary.peaks) >= min(n / 8, 100)


def test_a_sparse_cluster_beside_a_dense_one_is_not_withheld():
    random = np.random.default_rng(0)
    rows = np.vstack([random.normal(0, 0.01, (500, 2)), random.normal(8, 1, (60, 2))])
    assert summarise([rows], Settings()).withheld < 10


def test_no_peak_lies_astride_two_clusters_that_each_have_rows_enough():
    random = np.random.default_rng(0)
    rows = random.uniform(-10, 10, (20, 50))[np.arange(760) % 20] + random.normal(size=(760, 50))
    assert summarise([rows], Settings()).peaks.radii.max() < 9  # a cluster's own is about 7


def test_seeds_add_no_mass_and_leave_no_peak_of_their_own():
    rows = np.random.default_rng(0).normal(size=(600, 2))
    summary = summarise([rows], Settings(min_rows=1), seeds=np.array([[0.0, 0.0], [99.0, 99.0]]))
    assert summary.peaks.masses.sum() == 600 and summary.peaks.means.max() < 5
