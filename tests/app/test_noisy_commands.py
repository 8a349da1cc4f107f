"""A whole study with `--epsilon`, as its user runs it, with real processes and real noise."""

import json

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from browser import check_themes_keys_and_paper, chromium, visit  # noqa: F401
from support.commands import efdpc, efdpc_here
from support.tables import blobs, clusters_in, read_csv, write_csv

HOSTILE = "<img src=x onerror=alert(1)>"
#: No noisy figure is likely to equal these by chance, so finding one shows a leak.
ROWS = {"north": 2713, "south": 3119, "east": 2957}
NOISE = ["--epsilon", "4", "--bounds", "*=-5:20"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, files, truth = tmp_path_factory.mktemp("noisy"), [], []
    for seed, (site, count) in enumerate(ROWS.items()):
        rows, kinds = blobs(count, seed)
        lines = [
            [*row, "yes" if kind else "no"] for row, kind in zip(rows.tolist(), kinds, strict=True)
        ]
        lines[0][0] = 1e6  # It is clipped, of which only the terminal may tell.
        files.append(write_csv(folder / f"{site}.csv", lines, ("x", HOSTILE, "ill")))
        truth += list(kinds)
    steps = {
        "columns": ["describe", *files, "--epsilon", "4"],
        "clusters": ["run", *files, "--ignore", "ill", "--clusters", "3", *NOISE],
        "table": ["profile", folder / "clusters/model.json", *files, *NOISE],
        "risk": ["fedavg", *files, "--target", "ill", "--rounds", "10", "--holdout", "0.3", *NOISE],
        "scores": ["evaluate", folder / "risk/model.json", *files, "--epsilon", "4"],
    }
    said = {
        out: efdpc(*words, "--out", folder / out, scratch=folder / "tmp").stdout
        for out, words in steps.items()
    }
    return folder, said, truth


STEPS = ["columns", "clusters", "table", "risk", "scores"]


def test_the_study_finds_what_is_there(study):
    folder, _, truth = study
    labels = clusters_in(*(folder / f"clusters/labels/{site}.csv" for site in ROWS))
    assert adjusted_rand_score(truth, labels) > 0.95
    counts = [
        int(line["count"])
        for line in read_csv(folder / "table/profile.csv")
        if line["value"] == "no"
    ]
    assert sorted(counts) == pytest.approx([0, 0, truth.count(0)], abs=200)
    for step in ("risk", "scores"):
        assert json.loads((folder / step / "evaluation.json").read_text())["auc"] > 0.9


@pytest.mark.parametrize("step", STEPS)
def test_each_step_gives_its_budget_and_its_margins(study, step):
    assert "differentially private, with ε = 4 and δ = 1e-06" in study[1][step]
    assert "±" in study[1][step]


def test_the_files_have_margins_and_found_bounds_come_with_their_cost(study):
    folder, said, _ = study
    for name in ("columns/describe.csv", "table/profile.csv", "clusters/profile.csv"):
        first = read_csv(folder / name)[0]
        assert float(first["mean_margin"]) > 0 < float(first["count_margin"])
    assert "of the budget was spent on finding the bounds" in said["columns"]
    assert "finding the bounds" not in said["clusters"]


@pytest.mark.parametrize("step", STEPS)
def test_what_comes_from_the_rows_is_said_and_never_written(study, step):
    folder, said, _ = study
    if step != "scores":  # Scoring clips no feature.
        assert "north: Cells clipped to their bounds" in said[step]
    figures = json.loads((folder / step / "run.json").read_text())
    assert figures["notes"] == []
    assert not any(site["rows"] or site["far"] or site.get("sizes") for site in figures["sites"])
    assert not (folder / step / "by-site").exists()
    page = (folder / step / "report.html").read_text().partition("</main>")[0]
    assert "Cells clipped" not in page and "Cluster by site" not in page


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.slow
def test_each_page_suits_both_themes_a_phone_the_keyboard_and_paper(study, visit, step):  # noqa: F811
    page = visit(study[0] / step / "report.html", 360)
    text = page.text_content("main")
    assert "ε = 4" in page.text_content("#privacy") and "±" in text
    assert "not differential" not in text and page.locator("main img").count() == 0
    check_themes_keys_and_paper(page)


def test_a_noisy_pool_is_cut_again_for_nothing_and_stays_noisy(study):
    folder = study[0]
    said = efdpc_here("recluster", folder / "clusters", "--clusters", "2", "--out", folder / "two")
    assert "differentially private" in said
    assert len(np.unique(clusters_in(folder / "two/labels/north.csv"))) == 2
    sites = json.loads((folder / "two/run.json").read_text())["sites"]
    assert not any(site.get("sizes") for site in sites)


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        *((f"--epsilon {bad}", "epsilon: must be a number") for bad in ("0", "-1", "inf", "nan")),
        *((f"--epsilon 1 --delta {bad}", "delta: must be a number") for bad in ("0", "1", "nan")),
        ("--epsilon 1 --bounds x=5:1", 'bounds of "x": 5 must be below 1'),
        ("--epsilon 1 --bounds x=5", "--bounds takes COLUMN=LOW:HIGH"),
        ("--epsilon 1 --bounds z=0:1", 'bounds lists "z"'),
        ("--bounds x=0:1", "give epsilon too"),
        ("--epsilon 1 --min-rows 9", "min_rows does not go with epsilon"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, flags, problem):
    table = write_csv(tmp_path / "a.csv", blobs(50, 0)[0])
    words = ["run", table, "--out", tmp_path / "out", *flags.split()]
    assert problem in efdpc(*words, scratch=tmp_path / "tmp", expect=2).stderr


def test_a_column_of_text_is_refused_rather_than_taken_for_missing(tmp_path):
    table = write_csv(tmp_path / "a.csv", [[n, "ab"[n % 2]] for n in range(50)], ("x", "ward"))
    words = ["run", table, "--epsilon", "1", "--out", tmp_path / "out"]
    said = efdpc(*words, scratch=tmp_path / "tmp", expect=2).stderr
    assert '"ward" holds text' in said and "--ignore ward" in said and "--one-hot ward" in said


def test_a_count_that_changes_with_the_bounds_is_said_to_be_a_later_one(tmp_path):
    files = []
    for seed, site in enumerate(ROWS):
        rows = blobs(2000, seed)[0]
        rows[0, 0], rows[1, 1] = 1e6, 900  # Only bounds narrower than those given clip the second.
        files.append(write_csv(tmp_path / f"{site}.csv", rows.tolist(), ("x", "y")))
    flags = ["--epsilon", "4", "--bounds", "*=-1000:1000", "--out", tmp_path / "result"]
    said = efdpc("run", *files, *flags, scratch=tmp_path / "tmp").stdout
    assert said.count('north: Cells clipped to their bounds: 1 in "x".') == 1
    assert "north: Cells clipped to their bounds, in a later round: " in said
