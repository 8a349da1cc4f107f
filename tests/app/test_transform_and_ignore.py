"""`--transform`, `--distance` and `recluster --ignore`, as a user meets them."""

import json

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_lab.audit.subject import load_subject
from support.commands import efdpc_here
from support.members import Members
from support.reports import words
from support.tables import blobs, clusters_in, write_csv

HEADER = ("income", "y", "<b>noise")


def write_site(folder, seed):
    points, truth = blobs(150, seed)
    noise = np.random.default_rng(seed).random(150)
    rows = np.column_stack([1000 * np.exp(points[:, 0] / 3), points[:, 1], noise])
    return write_csv(folder / f"site{seed}.csv", rows.tolist(), HEADER), rows, truth


def test_a_transformed_run_is_told_in_the_users_units_and_can_be_cut_again(tmp_path, efdpc_locally):
    files, rows, truth = zip(*(write_site(tmp_path, seed) for seed in range(3)), strict=True)
    rows, truth, out = np.vstack(rows), np.concatenate(truth), tmp_path / "out"
    said = efdpc_locally("run", *files, "--transform", "income=log", "--out", out)
    page = words(out / "report.html")
    for told in ("log(income)", "The data has clusters"):
        assert told in page and told in said
    labels = clusters_in(*sorted((out / "labels").iterdir()))
    assert adjusted_rand_score(truth, labels) == 1 and "stability" in said
    incomes = np.array(json.loads((out / "model.json").read_text())["global_peaks"])[:, 0]
    assert rows[:, 0].min() < incomes.min() < 10_000 < incomes.max() < rows[:, 0].max()

    said = efdpc_here("recluster", out, "--ignore", HEADER[2])
    assert "Left out when the pool was cut again" in said
    assert "<b>noise" not in (out / "report.html").read_text().partition("<script")[0]
    new = write_csv(tmp_path / "new.csv", rows[:3, :2].tolist(), HEADER[:2])
    predicted = [line.split(",")[1] for line in efdpc_here("predict", out, new).splitlines()[1:]]
    assert list(map(int, predicted)) == list(map(int, clusters_in(out / "labels/site0.csv")[:3]))
    write_csv(new, [[-5, 0]], append=True)
    assert 'line 5, column "income": "-5" has no log' in efdpc_here("predict", out, new, expect=2)
    assert "give --clusters, --ignore" in efdpc_here("recluster", out, expect=2)


@pytest.mark.parametrize(
    ("flags", "told"),
    [
        (["--transform", "log"], "COLUMN=FUNCTION"),
        (["--transform", "y=log", "--transform", "y=sqrt"], "two functions"),
        (["--distance", "cosine", "--missing", "mean"], 'missing = "drop"'),
    ],
)
def test_a_wrong_flag_stops_before_any_member_starts(tmp_path, no_members, flags, told):
    table = write_site(tmp_path, 0)[0]
    assert told in efdpc_here("run", table, *flags, "--out", tmp_path / "out", expect=2)


def test_the_preview_shows_what_is_summed(tmp_path):
    Members().save(tmp_path)
    job = tmp_path / "job.toml"
    job.write_text('features = ["income", "y"]\ntransform = { income = "log" }\n')
    member = ["--home", tmp_path / "site-1", "--federation", tmp_path / "federation.json"]
    said = efdpc_here("client", write_site(tmp_path, 0)[0], *member, "--preview", job)
    assert said.count("log(income)") == 2 and "geometric mean" in said


def test_the_audit_attacks_the_rows_as_they_are_prepared(tmp_path):
    table, rows, _ = write_site(tmp_path, 0)
    job = ClusteringJob(features=HEADER, transform={"income": "log"}, distance="cosine")
    subject = load_subject({"a": table}, job, truth=None, sample=999)
    assert subject.rows == pytest.approx(job.public_scaling().apply(rows))
    assert subject.job.public_scaling().changes_nothing and "log(income)" in subject.notes[0]
