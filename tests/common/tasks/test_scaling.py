import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_common.errors import Failure, InputError
from efdpc_common.limits import MAX_CLIENTS, MAX_MAGNITUDE
from efdpc_common.tasks.moments import Moments, moments_layout
from efdpc_common.tasks.scaling import RARE, Scaling


def encoded(rows):
    moments = Moments(rows.shape[1])
    for batch in np.array_split(rows, 3):
        moments.add(batch)
    assert moments.rows == len(rows)
    assert len(moments.encode()) == moments_layout(rows.shape[1]).size
    return int.from_bytes(moments.encode(), "little")


def pooled(rows, sites=3, copies=1, standardise=True):
    d = rows.shape[1]
    total = copies * sum(map(encoded, np.array_split(rows, sites)))
    return Scaling.from_total(
        total.to_bytes(moments_layout(d).size, "little"), d, standardise=standardise
    )


@given(st.integers(0, 999), st.integers(1, 7), st.sampled_from([1e-60, 1e-9, 1, 1e12, 1e98]))
def test_the_total_gives_the_pooled_mean_and_deviation(seed, sites, size):
    rows = np.random.default_rng(seed).normal([-3, 0, 5], 1, (50, 3)) * size
    scaling = pooled(rows, sites)
    np.testing.assert_allclose(scaling.centre, rows.mean(axis=0), atol=1e-13 * size)
    np.testing.assert_allclose(scaling.spread, rows.std(axis=0), rtol=1e-12)
    np.testing.assert_allclose(scaling.undo(scaling.apply(rows)), rows, atol=1e-13 * size)


def test_an_offset_costs_no_precision():
    rows = np.random.default_rng(0).normal(1e9, 1e-3, (500, 1))
    assert pooled(rows).spread[0] == pytest.approx((rows - 1e9).std(), rel=1e-9)


def test_the_largest_federation_does_not_overflow():
    rows = np.array([[1, -1, 1], [1, -1, -1]] * 3) * MAX_MAGNITUDE
    scaling = pooled(rows, copies=MAX_CLIENTS * 2**40)
    np.testing.assert_allclose(scaling.apply(rows[:2]), [[0, 0, 1], [0, 0, -1]])


def test_constant_columns_scale_to_zero_and_are_named():
    rows = np.tile([[0.1, 1e12, 0, 0.3], [0.1, 1e12, 0, 0.1 + 0.2]], (20, 1))
    scaling = pooled(rows)
    assert abs(scaling.apply(rows)).max() < 1e-15
    assert '"a", "b", "c", "d"' in scaling.notes("abcd")[0]


@pytest.mark.parametrize("usual", [0, 1])
def test_a_rare_value_does_not_outweigh_the_other_columns(usual):
    rows = np.column_stack([np.full(10_000, float(usual)), np.arange(10_000) % 2])
    rows[:3, 0] = 1 - usual
    scaling = pooled(rows)
    assert abs(scaling.apply(rows)).max() == pytest.approx(RARE**-0.5, rel=0.01)
    assert scaling.spread[1] == pytest.approx(0.5)
    assert '"flag"' in scaling.notes(["flag", "sex"])[0]


def test_in_a_sparse_table_no_column_outweighs_a_balanced_one_by_much():
    rows = (np.arange(1000)[:, None] < [*range(1, 20), 100, 500]).astype(float)
    assert abs(pooled(rows).apply(rows)).max() < 1.5


def test_missing_cells_take_the_federations_mean():
    rows = np.array([[np.nan, 1], [np.nan, 2], [2, 3], [4, np.nan]])
    scaling = pooled(rows, sites=2, standardise=False)
    assert scaling.apply(rows).tolist() == [[3, 1], [3, 2], [2, 3], [4, 2]]


def test_a_column_with_no_values_is_refused():
    with pytest.raises(InputError, match="Column 2 has no values"):
        pooled(np.array([[1, np.nan]] * 6))


@pytest.mark.parametrize("cell", [np.inf, -1e101])
def test_a_cell_past_the_limit_is_refused(cell):
    with pytest.raises(InputError, match="infinite or over"):
        Moments(2).add(np.array([[np.nan, cell]]))


def test_a_spoiled_total_fails_the_round():
    with pytest.raises(Failure, match="not a sum of moments"):
        Scaling.from_total(
            np.random.default_rng(0).bytes(moments_layout(9).size), 9, standardise=True
        )


def test_the_preview_shows_what_is_encoded():
    moments = Moments(1)
    moments.add(np.array([[0], [4], [np.nan]]))
    shown = json.loads(json.dumps(moments.describe()))
    assert shown == {"count": [2], "nonzero": [1], "mean": [2], "variance": [4]}
