"""`FederatedDPC(epsilon=...)`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from efdpc import estimator
from efdpc.estimator import FederatedDPC
from efdpc_common.errors import InputError
from support.noise import SeededNoise

ROWS, CLASSES = make_blobs(4000, centers=[[0, 0], [10, 0], [0, 10]], random_state=0)


@pytest.fixture
def seeded(monkeypatch):
    monkeypatch.setattr(estimator, "InProcessFederation", SeededNoise)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_noise_ignores_the_seed_and_hides_the_count():
    model = FederatedDPC(3, epsilon=1, bounds=(-5, 15), random_state=0)
    first, second = (clone(model).fit(ROWS) for _ in range(2))
    assert len({len(ROWS), first.noise_.rows, second.noise_.rows}) == 3
    assert not np.array_equal(first.cluster_centers_, second.cluster_centers_)
    assert (first.noise_.epsilon, first.noise_.delta, first.noise_.doses) == (1, 1e-6, 3)


@pytest.mark.parametrize(
    ("bounds", "found"),
    [
        ((-5, 15), ()),
        (np.array([[-5, -5], [15, 15]]), ()),
        (([-5, np.float32(-5)], 15), ()),
        ({"a": (-5, 15), 1: [-5, 15]}, ()),
        ({"a": (-5, 15)}, ("b",)),
    ],
)
def test_each_way_to_give_bounds(seeded, bounds, found):
    frame = pd.DataFrame(ROWS, columns=["a", "b"])
    model = FederatedDPC(epsilon=np.float32(2), bounds=bounds).fit(frame, sites=CLASSES)
    assert adjusted_rand_score(CLASSES, model.labels_) > 0.95
    assert (model.noise_.bounds["a"], model.noise_.found) == ((-5, 15), found)
    assert (pickle.loads(pickle.dumps(model)).predict(frame) == model.labels_).all()


def test_a_site_may_have_a_single_row(seeded):
    model = FederatedDPC(3, epsilon=1, bounds=(-5, 15)).fit(ROWS, sites=np.arange(4000) == 0)
    assert model.n_clusters_ == 3


def test_an_exact_fit_has_no_noise():
    assert FederatedDPC(3).fit(ROWS).noise_ is None


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        *(({"epsilon": bad}, "epsilon") for bad in (0, -1, np.inf, np.nan, True, "much")),
        *(({"epsilon": 1, "delta": bad}, "delta") for bad in (0, 1, 2, np.nan, None)),
        ({"epsilon": 1, "bounds": (1, 0)}, "bounds: 1 must be below 0"),
        ({"epsilon": 1, "bounds": ([0, 5], [1, 5])}, 'bounds of "x1": 5 must be below 5'),
        ({"epsilon": 1, "bounds": (0, np.inf)}, "bounds must be finite numbers, not inf"),
        ({"epsilon": 1, "bounds": ("0", "1")}, "bounds must be finite numbers"),
        ({"epsilon": 1, "bounds": 1}, r"bounds must be \(low, high\)"),
        ({"epsilon": 1, "bounds": ([0, 0, 0], 1)}, "one number, or 2"),
        ({"epsilon": 1, "bounds": {"age": (0, 1)}}, 'bounds lists "age"'),
        ({"bounds": (0, 1)}, "give epsilon too"),
        ({"delta": 1e-5}, "give epsilon too"),
        ({"epsilon": 1, "n_peaks": 10}, "n_peaks does not go with epsilon"),
        ({"epsilon": 1, "min_rows": 10}, "min_rows does not go with epsilon"),
    ],
)
def test_a_bad_setting_is_named(settings, cause):
    with pytest.raises(InputError, match=cause):
        FederatedDPC(**settings).fit(ROWS)


def test_too_few_rows_give_a_warning_or_an_error(seeded):
    with pytest.warns(UserWarning) as warned:
        FederatedDPC(15, epsilon=1, bounds=(-5, 15)).fit(ROWS[:600])
    assert "too few rows for this epsilon" in str(warned[0].message)
    with pytest.raises(InputError, match="too few rows to find clusters"):
        FederatedDPC(epsilon=1, bounds=(-5, 15)).fit(ROWS[:5])
    with pytest.raises(InputError, match="`bounds`"):
        FederatedDPC(epsilon=1).fit(ROWS[:5])
