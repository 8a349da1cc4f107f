"""Transforms and the cosine distance, from a job's settings to the rows that they refuse."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_common.errors import InputError
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.warp import Warp

FUNCTIONS = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "asinh": np.arcsinh}


def job_of(**settings):
    features = {"features": ("ward", "x", "y"), "categories": {"ward": ("a", "b")}}
    return ClusteringJob.checked(**features | settings)


@given(st.sampled_from(sorted(FUNCTIONS)), st.floats(1e-90, 1e90))
def test_a_transform_changes_its_own_column_and_is_undone(function, cell):
    scaling = job_of(transform={"y": function}, scale="none").public_scaling()
    row = np.array([[1, 0, cell, cell]])
    assert scaling.apply(row).tolist() == [[1, 0, cell, FUNCTIONS[function](cell)]]
    assert scaling.undo(scaling.apply(row)) == pytest.approx(row, rel=1e-12, abs=0)


@given(st.floats(1e-200, 1e99))
def test_the_cosine_sees_only_a_rows_direction(length):
    scaling = job_of(distance="cosine").public_scaling()
    row = np.array([[0, 0, 3.0, -4.0]])
    assert scaling.apply(length * row) == pytest.approx(row / 5)


@pytest.mark.parametrize(("function", "cell"), [("log", 0), ("log1p", -1), ("sqrt", -1e-9)])
def test_a_cell_outside_a_functions_domain_is_refused_but_a_gap_is_kept(function, cell):
    preparation = job_of(transform={"x": function}).preparation
    with pytest.raises(InputError, match=f'column "x" has no {function},'):
        preparation.apply(np.array([[1, 0, cell, 1]]))
    assert np.isnan(preparation.apply(np.array([[1, 0, np.nan, 1]]))[0, 2])


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"transform": {"z": "log"}}, "not among the features"),
        ({"transform": {"ward": "log"}}, "holds categories"),
        ({"transform": {"x": "ln"}}, "'log', 'log1p', 'sqrt' or 'asinh'"),
        ({"distance": "cosine", "missing": "mean"}, 'missing = "drop"'),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, words):
    with pytest.raises(InputError, match=words):
        job_of(**settings)


def test_a_job_without_the_new_settings_sends_none_of_their_fields():
    job = job_of(scale="none")
    sent = job.as_json() + job.public_scaling().model_dump_json()
    assert not any(word in sent for word in ("transform", "distance", "preparation"))


@given(st.integers(0, 99))
def test_a_warp_keeps_each_columns_order_and_is_undone(seed):
    warp = Warp(bent=[1], middle=[0.3], knee=[0.2], gain=[0.5, 2, 1])
    points = np.sort(np.random.default_rng(seed).standard_cauchy((20, 3)), axis=0)
    assert (np.diff(warp.apply(points), axis=0) > 0).all()
    assert warp.undo(warp.apply(points)) == pytest.approx(points)


@pytest.mark.parametrize("change", [{"bent": [3]}, {"knee": [0]}, {"gain": [9, 1, 1]}])
def test_a_damaged_warp_is_refused(change):
    with pytest.raises(InputError):
        Warp.checked(**{"bent": [1], "middle": [0], "knee": [1], "gain": [1, 1, 1]} | change)
