import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import LinearRegression

from efdpc_client.training.prediction import predict_table
from efdpc_common.errors import InputError
from efdpc_common.tasks.job_files import parse_job
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.trained import Trained
from support.tables import write_csv
from support.training import train


def job_on(d, **settings):
    return FedAvgJob(task="fedavg", features=[f"f{j}" for j in range(d)], target="t", **settings)


def tables_of(folder, parts):
    header = [*(f"f{j}" for j in range(len(parts[0][0]) - 1)), "t"]
    return [write_csv(folder / f"{n}.csv", part, header) for n, part in enumerate(parts)]


def predictions(model, table):
    predict_table(table, model, out := io.BytesIO(), None)
    header, *lines = (line.split(",") for line in out.getvalue().decode().splitlines())
    assert header[:2] == ["row", "prediction"]
    return [line[1].strip('"') for line in lines]


def test_linear_regression_nears_least_squares_whatever_the_units(tmp_path):
    x, y = load_diabetes(return_X_y=True, scaled=False)
    x, y = x * np.logspace(-6, 9, 10), 1e7 * y + 1e12
    table = np.column_stack([x, y])
    tables = tables_of(tmp_path, [*np.split(table, [60, 200]), table])
    model = train(job_on(10, model="linear"), tables=tables[:3]).findings.good
    found = np.array(predictions(model, tables[3]), float)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    assert 1 - np.var(found - y) / np.var(y) > LinearRegression().fit(z, y).score(z, y) - 0.01
    assert abs(np.mean(found - y)) < 0.05 * y.std()


@pytest.mark.parametrize("algorithm", ["fedavg", "fedprox", "scaffold"])
def test_softmax_learns_though_each_site_lacks_a_class(tmp_path, algorithm):
    x, y = load_wine(return_X_y=True)
    kinds = ["=cmd()", "red, dry", "007"]
    rows = [[*row, kinds[kind]] for row, kind in zip(x.tolist(), y, strict=True)]
    site = (y + np.arange(len(y)) % 2) % 3
    tables = tables_of(
        tmp_path, [[r for r, s in zip(rows, site, strict=True) if s == n] for n in range(3)]
    )
    course = train(
        job_on(13, model="softmax", classes=kinds, algorithm=algorithm, rounds=10), tables=tables
    )
    scores = course.findings.scores
    assert scores[0].loss == pytest.approx(np.log(3)) and scores[0].rows == len(y)
    assert scores[-1].accuracy > 0.97 and scores[-1].trained == 10
    assert (
        "=cmd()" not in (found := predictions(course.findings.good, tables[0])) and "007" in found
    )


def test_numbered_classes_match_by_value_and_a_missing_target_is_never_filled(tmp_path):
    rows = [[n % 2 + 0.01 * n, n % 2] for n in range(20)]
    tables = tables_of(tmp_path, [rows, [[x, float(t)] for x, t in rows] + [[5, ""], ["", 1]]])
    job = job_on(1, model="softmax", classes=["0", "1"], missing="mean", rounds=5)
    assert train(job, tables=tables).findings.scores[-1].rows == 41
    write_csv(tables[0], [[1, 2]], append=True)
    with pytest.raises(InputError, match='"t": 2 is not among') as caught:
        train(job, tables=tables)
    assert "2" not in caught.value.loggable


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ('"model": "softmax", "features": ["a"], "target": "t"', "classes: list"),
        ('"model": "linear", "features": ["a"]', "target: name"),
        ('"model": "linear", "features": ["a"], "target": "a"', "cannot also be a feature"),
        ('"model": "custom"', "shapes: list"),
        ('"model": "custom", "shapes": [[100000, 100000]]', "over the limit"),
        ('"model": "custom", "shapes": [[1]], "target": "t"', "target does not apply"),
        ('"model": "custom", "shapes": [[1]], "mu": 1', "mu applies only"),
        ('"model": "custom", "shapes": [[1]], "local_steps": 1, "local_epochs": 1', "not both"),
        ('"model": "custom", "shapes": [[1]], "trainer": "os:system"', "trainer: no such setting"),
    ],
)
def test_a_mistake_in_a_training_job_is_named(fields, named):
    with pytest.raises(InputError, match=named):
        parse_job(f'{{"task": "fedavg", {fields}}}'.encode(), "the job")


@given(st.data())
def test_a_damaged_model_is_refused_or_still_predicts(data):
    job = job_on(2, model="softmax", classes=["a", "b"], scale="none")
    stored = bytearray(
        Trained.of(job, job.public_scaling(), np.ones(6), 1).model_dump_json().encode()
    )
    at = data.draw(st.integers(0, len(stored) - 1))
    stored[at : at + data.draw(st.integers(0, 4))] = data.draw(st.binary(max_size=3))
    try:
        model = Trained.parse(bytes(stored), "model.json")
    except InputError as error:
        assert "model.json" in str(error)
    else:
        assert model.outputs(np.zeros((3, 2))).shape == (3, 2)
