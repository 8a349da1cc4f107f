import numpy as np
import pytest

from efdpc import load_weights
from efdpc_common.errors import InputError
from efdpc_common.tasks.training.trained import Trained


def large(seed):
    weights = np.random.default_rng(seed).normal(size=300_002)
    return Trained(model="custom", rounds=1, shapes=((1000, 300), (2,)), weights=weights)


def test_a_large_model_keeps_its_weights_beside_its_file(tmp_path):
    large(0).save(tmp_path / "model.json")
    assert (tmp_path / "model.json").stat().st_size < 1000
    arrays = load_weights(tmp_path / "model.json")
    assert [array.shape for array in arrays] == [(1000, 300), (2,)]
    assert np.array_equal(np.concatenate(arrays, axis=None), large(0).weights)


def test_weights_that_are_missing_or_another_models_are_refused(tmp_path):
    large(0).save(tmp_path / "model.json")
    large(1).save(tmp_path / "other.json")
    (tmp_path / "other.npy").replace(tmp_path / "model.npy")
    with pytest.raises(InputError, match=r"model\.npy does not hold the weights"):
        load_weights(tmp_path / "model.json")
    with pytest.raises(InputError, match=r"other\.npy, which is missing"):
        load_weights(tmp_path / "other.json")
