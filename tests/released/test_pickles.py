"""Pickles that earlier releases wrote. Each .npz has that release's output for the same object."""

import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import clone

PICKLES = Path(__file__).with_name("pickles")

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")


def parametrize_pickles(pattern):
    paths = sorted(PICKLES.glob(f"*/{pattern}.pickle"))
    assert len(paths) >= 2
    return pytest.mark.parametrize(
        "path", paths, ids=lambda path: f"{path.parent.name}/{path.stem}"
    )


def load_twice(path):
    """Return the stored object, and the same after a round trip through the current format."""
    loaded = pickle.loads(path.read_bytes())
    pickled_again = pickle.dumps(loaded)
    assert set(re.findall(rb"efdpc[a-z_.]*", pickled_again)) == {type(loaded).__module__.encode()}
    return loaded, pickle.loads(pickled_again)


@parametrize_pickles("estimator*")
def test_estimator_predicts_as_before(path):
    expected = np.load(path.with_suffix(".npz"))
    for estimator in load_twice(path):
        memberships = estimator.predict_proba(expected["rows"])
        np.testing.assert_allclose(memberships, expected["memberships"], rtol=1e-9)
        np.testing.assert_array_equal(estimator.predict_far(expected["rows"]), expected["far"])
        np.testing.assert_array_equal(estimator.labels_, expected["labels"])
        np.testing.assert_array_equal(estimator.cluster_centers_, expected["centers"])
        assert (estimator.noise_ is not None) == path.stem.endswith("dp")
        assert clone(estimator).distance == "euclidean"


@parametrize_pickles("micro-clusters")
def test_micro_clusters_continue_as_before(path):
    expected = np.load(path.with_suffix(".npz"))
    for summary in load_twice(path):
        summary.partial_fit(expected["rows"])
        np.testing.assert_array_equal(summary.counts_, expected["counts"])
        np.testing.assert_allclose(summary.means_, expected["means"], rtol=1e-9)
