"""A quick, seeded guard on the clusters' quality. docs/benchmarks.md has the full tables."""

import inspect
import os
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.quality.__main__ import main
from benchmarks.quality.ablations import ABLATIONS, moved, step_modules
from benchmarks.quality.baselines import BASELINES
from benchmarks.quality.datasets import split
from benchmarks.quality.generated import FAMILIES
from benchmarks.quality.scoring import score
from benchmarks.quality.trials import Results, Trial, measure

DATA = Path(os.environ.get("EFDPC_DATA", ""))


def ari(name, method="defaults", seeds=1, **conditions):
    trials = (Trial(name, method, seed=seed, **conditions) for seed in range(seeds))
    return np.mean([measure(trial, DATA)["ari"] for trial in trials])


@pytest.mark.parametrize(
    ("name", "method", "conditions", "floor"),
    [
        ("digits", "defaults", {}, 72),
        ("digits", "auto k", {"standard": True}, 58),
        ("breast_cancer", "defaults", {"sites": 10}, 65),
        ("wine", "defaults", {"standard": True, "sort": True}, 80),
        ("iris", "defaults", {"alpha": 0.1}, 68),
        ("wine", "eFDPC-G", {}, 60),
    ],
)
def test_bundled_real_data_is_clustered_well(name, method, conditions, floor):
    assert ari(name, method, seeds=2, **conditions) > floor


@pytest.mark.slow
def test_generated_problems_are_clustered_well_without_being_told_k():
    ours, theirs = (np.mean([ari(name, m) for name in FAMILIES]) for m in ("auto k", "k-FED"))
    assert ours > 88 and ours > theirs + 15


@pytest.mark.skipif(not (DATA / "aggregation.csv").exists(), reason="needs EFDPC_DATA")
def test_the_defaults_beat_the_published_setting_on_aggregation():
    assert ari("aggregation", seeds=3) > max(90, ari("aggregation", "eFDPC-G", seeds=3) + 10)


@pytest.mark.parametrize("method", BASELINES)
def test_each_baseline_does_far_better_than_chance(method):
    assert ari("iris", method, seeds=3) > 30


def test_published_scoring_forgives_a_split_class_and_standard_scoring_does_not():
    scores = score(np.array([0, 1, 1, 1, 1, 2, 2, 2, 2]), np.array([2, 0, 0, 1, 1, 2, 2, 2, 2]))
    assert (scores["acc"], scores["acc_majority"], scores["ari_majority"]) == (75, 100, 100)


def test_a_split_deals_every_row_once():
    parts = split(np.arange(200) % 4, sites=5, alpha=0.1, seed=0)
    assert sorted(np.concatenate(parts)) == list(range(200)) and min(map(len, parts)) >= 10


def test_a_run_resumes_from_its_file(tmp_path):
    path = tmp_path / "trials.jsonl"
    first = list(Results(path, DATA).scores(Trial("iris"), 2))
    assert list(Results(path, DATA).scores(Trial("iris"), 3))[:2] == first  # seconds and all
    assert len(path.read_text().splitlines()) == 3


def test_every_tuned_constant_of_the_servers_step_has_an_ablation():
    constants = {
        f"{name}.{constant}"
        for name, module in step_modules().items()
        for constant in re.findall(r"(?m)^([A-Z][A-Z_]*) = [\d.]", inspect.getsource(module))
    }
    # The ablations run exact jobs, on which the constants for noisy pools have no bearing.
    constants = {name for name in constants if "noisy" not in name.lower()}
    assert constants - {"counting.MOST_CLUSTERS"} == set(ABLATIONS)  # That one is a limit.
    modules = step_modules()
    with moved("space.FLAT", 9):
        assert modules["space"].FLAT == modules["search"].FLAT == 9
    assert modules["search"].FLAT == 4


@pytest.mark.skipif(not (DATA / "tables").exists(), reason="needs EFDPC_DATA")
@pytest.mark.parametrize(("name", "floor"), [("australian", 35), ("newthyroid", 60)])
def test_skewed_and_coded_tables_are_clustered_well_and_steadily(name, floor):
    scores = measure(Trial(name), DATA)
    assert scores["ari"] > floor and scores["steadiness"] > 80


def test_missing_data_is_named(tmp_path, capsys):
    with pytest.raises(SystemExit):
        main([str(tmp_path), "--out", str(tmp_path / "out")])
    assert "lacks aggregation.csv" in capsys.readouterr().err
