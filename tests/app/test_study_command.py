"""`efdpc study`, and `run_study` on a local consortium."""

import json

import pandas as pd
import pytest

from browser import check_themes_keys_and_paper, chromium, visit  # noqa: F401
from efdpc import Consortium, Declined
from efdpc.study.summary import StudySummary
from efdpc_common.protocol.rounds import JobState
from support.commands import efdpc, efdpc_here
from support.reports import HOSTILE
from support.studies import (
    CLUSTERING_STEP,
    COLUMNS,
    DESCRIBE_STEP,
    EVALUATION_STEP,
    PROFILE_STEP,
    TRAINING_STEP,
    write_site_table,
)
from support.tables import clusters_in

SITES = ("north", "south", "east")


@pytest.fixture
def files(tmp_path):
    return [write_site_table(tmp_path / f"{site}.csv", seed) for seed, site in enumerate(SITES)]


def write_study(directory, text):
    (directory / "trial.toml").write_text(text)
    return directory / "trial.toml"


def test_rehearsal_applies_real_policy(tmp_path, files):
    path = write_study(tmp_path, COLUMNS + "max_rows = 999\n" + CLUSTERING_STEP + "min_rows = 2")
    sites = Consortium.local(dict(zip(SITES, files, strict=True)))
    with sites, pytest.raises(Declined) as caught:
        sites.run_study(path)
    assert set(caught.value.sites) <= set(SITES) and "min_rows" in str(caught.value)
    assert any("unusual" in note and "max_rows" in note for note in caught.value.partial.notes)

    (tmp_path / "policy.toml").write_text("min_rows = 2")
    efdpc_here(
        "study", path, *files, "--out", tmp_path / "out", "--policy", tmp_path / "policy.toml"
    )


def test_bad_cell_fails_its_step_with_file_and_line(tmp_path, files):
    with files[1].open("a") as table:
        table.write("1,1,oops,0,1150\n")
    path, out = write_study(tmp_path, COLUMNS + CLUSTERING_STEP + PROFILE_STEP), tmp_path / "out"
    output = efdpc_here("study", path, *files, "--out", out, expect=2)
    assert "south.csv" in output and "line 152" in output
    summary = StudySummary.load(out / "study.json")
    assert [step.state for step in summary.steps] == ["finished", "failed"]
    assert "south declined" in summary.reason and (out / "subtypes/labels/north.csv").exists()


def test_data_frames_and_dp_step(tmp_path, files):
    dp_step = DESCRIBE_STEP + 'epsilon = 20\nbounds = { "*" = [-5, 20] }\n'
    frames = dict(zip(SITES[:2], map(pd.read_csv, files), strict=False))
    with Consortium.local(frames) as sites:
        result = sites.run_study(write_study(tmp_path, COLUMNS + dp_step + CLUSTERING_STEP))
    assert result.table["state"] == ["finished"] * 2 and "subtypes" in repr(result)
    clustering = result["subtypes"]
    del result  # A step's result keeps the study's temporary directory.
    assert {site: len(labels["cluster"]) for site, labels in clustering.labels.items()} == {
        "north": 150,
        "south": 150,
    }


# Last in the module: the browser's event loop would break the in-process commands above.
def test_rehearsal_writes_every_step_and_one_report(tmp_path, files, visit):  # noqa: F811
    recluster = '[[steps]]\nname = "two"\ntask = "recluster"\nmodel = "subtypes"\nclusters = 2\n'
    steps = DESCRIBE_STEP + CLUSTERING_STEP + PROFILE_STEP + recluster + TRAINING_STEP
    head = f'id = "serial"\nclients = {list(SITES)}\n' + COLUMNS
    path, out = write_study(tmp_path, head + steps + EVALUATION_STEP), tmp_path / "out"
    efdpc("study", path, *files, "--out", out, scratch=tmp_path / "scratch")

    rows = pd.concat(map(pd.read_csv, files))
    labels = clusters_in(*(out / f"subtypes/labels/{site}.csv" for site in SITES))
    assert len(set(zip(rows["kind"], labels, strict=True))) == 3
    profile = pd.read_csv(out / "table/profile.csv").query("cluster != 'all'")
    assert list(profile["mean"]) == pytest.approx(list(rows["z"].groupby(labels).mean()))
    assert set(clusters_in(out / "two/labels/east.csv")) == {0, 1}
    assert set(json.loads((out / "risk/run.json").read_text())["clients"]) == set(SITES)
    efdpc_here("recluster", out / "subtypes", "--clusters", 2)
    assert set(clusters_in(out / "subtypes/labels/east.csv")) == {0, 1}

    page = visit(out / "report.html", 360)
    links = page.locator("#steps a").evaluate_all("links => links.map(link => link.href)")
    step_names = ("columns", "subtypes", "table", "two", "risk", "scores")
    assert links == [(out / name / "report.html").as_uri() for name in step_names]
    check_themes_keys_and_paper(page)

    summary = StudySummary.load(out / "study.json")
    failed = {"state": JobState.FAILED, "reason": HOSTILE[0], "rejected_by": {"north": HOSTILE[1]}}
    summary.but(is_rehearsal=False, **failed).write_files(tmp_path / "hostile")
    page = visit(tmp_path / "hostile/report.html")
    assert all(text in page.text_content("main") for text in HOSTILE)
