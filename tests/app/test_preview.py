"""tests/deploy checks a clustering job's preview against what the ledger then holds."""

import json

import pytest

from efdpc.preview import preview as preview_of
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.training.job import FedAvgJob
from support.commands import efdpc_here
from support.members import Members
from support.sites import OneSite
from support.tables import blobs, write_csv

JOB = """
task = "fedavg"
model = "linear"
features = ["x"]
target = "y"
local_steps = 1
learning_rate = 0.5
"""
CONSTANTS = "[constants]\nx = { centre = 0, spread = 1 }\ny = { centre = 0, spread = 1 }\n"


@pytest.fixture
def preview(tmp_path):
    Members().save(tmp_path)
    table = write_csv(tmp_path / "rows.csv", [[x, 2 * x] for x in (-2, -1, 0, 1, 2)])

    def run(job, *flags, expect=0):
        (tmp_path / "job.toml").write_text(job)
        member = ["--home", tmp_path / "site-1", "--federation", tmp_path / "federation.json"]
        shown = ["--preview", tmp_path / "job.toml", *flags]
        return efdpc_here("client", table, *member, *shown, expect=expect)

    return run


def test_a_training_job_shows_its_first_update(preview):
    said = preview(JOB + CONSTANTS, "--json")
    shown = json.loads(said[said.index('{"version"') :])
    (told,) = shown["disclosures"]
    assert shown["exact"] and told["rows"] == 5
    assert told["update"] == pytest.approx([0.5 * 4, 0], abs=1e-7)
    said = preview(JOB)
    assert "Scaling round" in said and "a change to 2 weights" in said and "will differ" in said


def test_it_says_why_the_site_would_decline(preview):
    assert 'does not allow mode = "plain"' in preview(JOB + 'mode = "plain"', expect=2)
    assert '"z"' in preview(JOB.replace('"y"', '"z"'), expect=2)
    assert "must stand above [constants]" in preview(JOB + CONSTANTS + "rounds = 4", expect=2)


@pytest.mark.parametrize(
    "job",
    [
        FedAvgJob(task="fedavg", model="linear", features=("x",), target="y"),
        ClusteringJob(features=("x", "y"), clusters=1, rounds=3),
    ],
    ids=lambda job: job.task,
)
def test_a_running_job_is_shown_on_the_rows_that_it_began_with(tmp_path, job):
    members, table = Members(clients=1), write_csv(tmp_path / "a.csv", blobs(60, 0)[0])
    site = OneSite(table)
    site.begin(job)
    site.next()
    write_csv(table, blobs(3, 1)[0], append=True)
    journal = site.federation.stores["site-1"]
    before = journal.keys("")
    shown = preview_of(
        job, "site-1", members.federation, Site(table, None, Policy(min_clients=1)), journal
    )
    assert [disclosure.rows for disclosure in shown.disclosures] == [60, 60]
    assert journal.keys("") == before
