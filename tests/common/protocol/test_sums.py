"""Adding the sites' bytes adds their numbers, and nothing wraps."""

import doctest

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from efdpc_common.protocol import sums
from efdpc_common.protocol.shares import add
from efdpc_common.protocol.sums import Count, FixedPoint, Real, SumLayout, WideIntegers
from efdpc_common.reasons import Reason
from support.refusals import refused

BOUND, CLIENTS = 1e3, 6
LAYOUT = SumLayout(
    Count("n"), Real("r"), FixedPoint("a", 2, sums.finest_scale(BOUND, CLIENTS), CLIENTS)
)
bounded = st.floats(-BOUND, BOUND)
site = st.tuples(st.integers(-(10**15), 10**15), st.floats(-1e20, 1e20), bounded, bounded)


def total(layout, sites):
    return layout.decode(add([layout.encode(**one) for one in sites], layout.form.modulus))


def test_the_example_runs():
    assert doctest.testmod(sums) == (0, 5)


@given(st.lists(site, min_size=1, max_size=CLIENTS))
def test_words_of_either_sign_add_up(sites):
    found = total(LAYOUT, [{"n": n, "r": r, "a": np.array(a)} for n, r, *a in sites])
    counts, reals, *arrays = zip(*sites, strict=True)
    assert found["n"] == sum(counts)
    assert found["r"] == pytest.approx(sum(reals), abs=1e-9 + 1e-15 * max(map(abs, reals)))
    assert found["a"] == pytest.approx(np.sum(arrays, axis=1), abs=1e-9)


@given(st.lists(st.lists(st.integers(0, 2**100), min_size=2, max_size=2), min_size=1, max_size=9))
def test_wide_integers_add_up_exactly(sites):
    layout = SumLayout(WideIntegers("w", 1, (14, 20)))
    expected = [sum(column) for column in zip(*sites, strict=True)]
    assert total(layout, [{"w": [line]} for line in sites]) == {"w": [expected]}


@pytest.mark.parametrize(
    "bad", [{"r": np.nan}, {"r": -1e27}, {"a": [0, np.nan]}, {"a": [1.001 * BOUND, 0]}]
)
def test_what_could_overflow_the_total_is_refused(bad):
    values = {"n": 1, "r": 0.0, "a": [0, 0]} | bad
    with refused(Reason.OVER_LIMIT):
        LAYOUT.encode(**values | {"a": np.array(values["a"], float)})


def test_a_value_of_the_wrong_length_is_not_sent():
    with pytest.raises(ValueError, match="length"):
        LAYOUT.encode(n=1, r=0.0, a=np.zeros(3))
