"""Studies and their approval, with real processes and the commands that people type."""

import json
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from efdpc import Consortium, Declined, JobFailed
from efdpc_client.privacy.policy import read_first_policy
from efdpc_common.reasons import Reason
from support.commands import efdpc_here
from support.consortium import PATIENCE, consortium
from support.models import with_centres
from support.studies import (
    ALL_TASKS,
    CLUSTERING_STEP,
    COLUMNS,
    DESCRIBE_STEP,
    EVALUATION_STEP,
    PROFILE_STEP,
    TRAINING,
    TRAINING_STEP,
    write_site_table,
)
from support.tables import clusters_in

SITES = 'clients = ["site-1", "site-2", "site-3"]\n'
HEAD = SITES + COLUMNS
STUDY = HEAD + DESCRIBE_STEP + CLUSTERING_STEP + PROFILE_STEP


class StudyFederation:
    """Three running sites, each with the policy that `efdpc init` writes."""

    def __init__(self, members, executor):
        self.members, self.directory, self.sites = members, members.folder, members.sites
        self._executor = executor
        for seed, site in enumerate(members.members.clients):
            write_site_table(members.data(site) / "rows.csv", seed)
            (self.directory / site / "policy.toml").write_text(read_first_policy())
        self.analyst = Consortium.connect(
            self.directory / "analyst", self.directory / "federation.json"
        )

    def start_members(self, policy=None):
        for site in self.members.members.clients if policy else ():
            (self.directory / site / "policy.toml").write_text(ALL_TASKS + policy)
        self.members.revive()

    def write_study(self, text, name="trial"):
        (self.directory / f"{name}.toml").write_text(text)
        return self.directory / f"{name}.toml"

    def submit_study(self, text, name="trial", *flags):
        """Submit and leave, once every site's operator could review the study."""
        since = len(self.members.log)
        self.members.efdpc("submit", self.write_study(text, name), "--detach", *flags)
        self.wait_for_verdicts(since, "pending")

    def wait_for_verdicts(self, since, verdict, sites=None):
        for site in sites or self.sites:
            self.members.wait("server", "verdict stored", since, client=site, verdict=verdict)

    def run_in_background(self, function, *arguments, **keywords):
        since = len(self.members.log)
        future = self._executor.submit(function, *arguments, **keywords)
        self.wait_for_verdicts(since, "pending")
        return future

    def run_at_site(self, *words, site="site-1", expect=0):
        return efdpc_here(*words, "--home", self.directory / site, expect=expect)

    def approve_study(self, name="trial", sites=None):
        for site in sites or self.sites:
            self.run_at_site("approve", name, site=site)

    def read_ledger(self, site="site-1"):
        return list(map(json.loads, self.run_at_site("ledger", "--json", site=site).splitlines()))


@pytest.fixture
def federation(tmp_path):
    executor = ThreadPoolExecutor(1)
    with consortium(tmp_path) as members:
        yield StudyFederation(members, executor)
        assert not [line for line in members.log if line["event"] in ("text", "internal error")]
    executor.shutdown(wait=False)


def test_nothing_leaves_without_approval_in_any_task(federation, tmp_path):
    federation.start_members()
    with_centres([[0.0, 0.0], [12.0, 0.0]], ("x", "y")).save(tmp_path / "model.json")
    texts = {
        "describe": HEAD + 'task = "describe"',
        "clustering": HEAD,
        "fedavg": HEAD + TRAINING,
        "profile": SITES + 'task = "profile"\nmodel = "model.json"',
        "publish": SITES + 'task = "publish"\nmodel = "model.json"',
        "evaluate": HEAD + TRAINING_STEP + EVALUATION_STEP,
    }
    for name, text in texts.items():
        federation.submit_study(text, name)
    jobs = federation.analyst.jobs()
    assert list(zip(jobs["name"], jobs["state"], strict=True)) == [
        (one, "running") for one in texts
    ]
    health = federation.members.efdpc("health", member="site-1")
    assert all(f"the study {name} awaits approval" in health for name in texts)
    assert federation.run_at_site("review").count("submitted by analyst") == len(texts)

    with pytest.raises(Declined) as caught:  # The default policy has no privacy budget.
        federation.analyst.describe(clients=federation.sites, features=["x"], epsilon=1)
    assert set(caught.value.sites.values()) == {Reason.POLICY}
    for site in federation.sites:
        assert federation.read_ledger(site) == [] and not (tmp_path / site / "results").exists()
    events = {(line["member"], line["event"]) for line in federation.members.log}
    assert not {("shuffler-1", "submission stored"), ("site-1", "submitted")} & events

    for name in texts:
        federation.analyst.cancel(name)
    federation.submit_study(HEAD, "last")
    assert federation.run_at_site("review").count("submitted by analyst") == 1


def test_approved_study_runs_once_and_matches_pandas(federation, tmp_path):
    federation.start_members()
    text = STUDY + TRAINING_STEP + EVALUATION_STEP
    federation.submit_study(text)
    review = federation.run_at_site("review")
    assert len(review.splitlines()) <= 30 and "Nothing in it is unusual" in review
    assert "150 rows" in review and all(f'"{name}"' in review for name in ("x", "z", "kind"))
    assert "Peak round, over 150 rows" in federation.run_at_site("review", "trial", "--preview")

    since = len(federation.members.log)
    federation.approve_study(sites=federation.sites[:2])
    federation.wait_for_verdicts(since, "approved", federation.sites[:2])
    status = federation.members.efdpc("status", expect=1)
    assert "approved by site-1, site-2; awaiting the operator of site-3" in status
    assert [line["kind"] for line in federation.read_ledger()] == ["approved"]

    federation.approve_study(sites=["site-3"])
    federation.members.efdpc("fetch", "trial", "--out", tmp_path / "out")
    summary = json.loads((tmp_path / "out/study.json").read_text())
    assert summary["approved_by"] == federation.sites
    for step in summary["steps"]:
        assert step["state"] == "finished"
        assert f'href="{step["name"]}/report.html"' in (tmp_path / "out/report.html").read_text()
        assert (tmp_path / "out" / step["name"] / "report.html").exists()
    rows = pd.concat(pd.read_csv(tmp_path / site / "data/rows.csv") for site in federation.sites)
    labels = clusters_in(*sorted(tmp_path.glob("site-*/results/subtypes/labels/rows.csv")))
    profile = pd.read_csv(tmp_path / "out/table/profile.csv").query("cluster != 'all'")
    assert list(profile["mean"]) == pytest.approx(list(rows["z"].groupby(labels).mean()))

    ledger = federation.read_ledger()
    assert ledger[0]["decision"] == {
        "study_digest": summary["digest"],
        "analyst": "analyst",
        "decided_by": "operator",
        "reason": "",
    }
    result = federation.analyst.run_study(tmp_path / "trial.toml")
    assert list(result.steps) == [step["name"] for step in summary["steps"]]
    assert result["scores"].scores["rows"] == 450 and federation.read_ledger() == ledger
    assert (result.save(tmp_path / "copy") / "table/table.md").exists()

    # A further step needs approval by itself, and `--again` needs it for every step.
    federation.submit_study(text + '[[steps]]\nname = "more"\ntask = "describe"\n')
    review = federation.run_at_site("review")
    assert "- more:" in review and "- subtypes:" not in review and '"risk": "x", "y"' in review
    federation.analyst.cancel("trial")
    federation.submit_study(text, "trial", "--again")
    assert "- subtypes:" in federation.run_at_site("review")
    assert federation.read_ledger() == ledger


def test_rejection_and_expiry_reach_analyst(federation, tmp_path):
    federation.start_members()
    path = federation.write_study(STUDY)
    future = federation.run_in_background(federation.analyst.run_study, path, out=tmp_path / "out")
    reason = "No ethics vote <b>yet</b> \x1b[2J"
    federation.run_at_site("reject", "trial", "--reason", reason, site="site-2")
    with pytest.raises(Declined) as caught:
        future.result(PATIENCE)
    assert (caught.value.code, caught.value.sites) == ("rejected", {"site-2": "rejected"})
    assert reason in str(caught.value) and not caught.value.partial.steps
    assert "<b>yet" not in (tmp_path / "out/report.html").read_text()
    output = federation.members.efdpc("fetch", "trial", "--out", tmp_path / "out", expect=1)
    assert "No ethics vote" in output and "\x1b" not in output
    assert [line["kind"] for line in federation.read_ledger("site-2")] == ["rejected"]

    with pytest.raises(JobFailed) as caught:
        federation.analyst.cluster(clients=federation.sites, features=["x"], approval_timeout=2)
    assert caught.value.code is Reason.STUDY_EXPIRED and "site-1, site-2" in str(caught.value)
    assert "No study awaits" in federation.run_at_site("review")
    assert "submit it again" in federation.run_at_site("approve", "clustering", expect=2)
    assert "submit it again" in federation.run_at_site("approve", "trial", expect=2)
    assert federation.read_ledger() == []


def test_review_shows_unusual_first_and_escapes_analyst_text(federation):
    hostile = "a\\u001b[2J\\nNothing in it is unusual.\\u202e"
    with (federation.members.data("site-1") / "rows.csv").open("a") as table:
        table.write("1,oops,3,0,150\n")
    federation.start_members()
    step = f'{DESCRIBE_STEP}features = ["{hostile}"]\nmissing_value = ["7{hostile}"]\n'
    linear = '[[steps]]\nname = "fit"\ntask = "fedavg"\nmodel = "linear"\ntarget = "serial"\n'
    federation.submit_study(HEAD + step + linear)
    for flags in ((), ("--preview",)):
        review = federation.run_at_site("review", *flags)
        assert all(line.isprintable() for line in review.split("\n"))
        assert "\nNothing in it" not in review
    review = " ".join(federation.run_at_site("review").split())
    assert review.index("UNUSUAL") < review.index('"serial", which looks like an id')
    assert review.index("looks like an id") < review.index("Rows:")
    assert "rows.csv" in review and "line 152" in review


def test_study_cannot_be_swapped_after_review(federation):
    federation.start_members()
    federation.submit_study(HEAD)
    federation.run_at_site("review")
    federation.analyst.cancel("trial")
    federation.submit_study(HEAD + "clusters = 7")
    assert "different study" in federation.run_at_site("approve", "trial", expect=2)
    assert federation.read_ledger() == []
    federation.run_at_site("review")
    federation.run_at_site("approve", "trial")

    federation.submit_study(HEAD + "clusters = 8")
    assert "Give one of their ids" in federation.run_at_site(
        "approve", "trial", site="site-2", expect=2
    )


def test_automatic_rejection_can_be_overruled_for_one_run(federation):
    federation.start_members('approval = "automatic"\nrelease_again = true')
    settings = {"clients": federation.sites, "features": ["x"], "missing_value": ["x=1017"]}

    def check_rejected(**more_settings):
        since = len(federation.members.log)
        with pytest.raises(Declined) as caught:
            federation.analyst.describe(**settings, **more_settings)
        assert caught.value.code is Reason.UNUSUAL and '"1017"' in str(caught.value)
        for site in federation.sites:
            federation.members.wait(site, "study rejected", since)

    check_rejected()
    assert "can still approve" in federation.run_at_site("review")
    federation.approve_study("describe")
    check_rejected(deadline=99)
    assert federation.analyst.describe(**settings).table["count"] == [450]
    check_rejected(again=True)


def test_recluster_choice_needs_no_second_approval(federation, tmp_path):
    federation.start_members()
    recluster = '[[steps]]\nname = "final"\ntask = "recluster"\nmodel = "subtypes"\n'
    profile = PROFILE_STEP.replace("subtypes", "final")
    federation.submit_study(HEAD + CLUSTERING_STEP + recluster + profile)
    federation.approve_study()
    assert "waits for your choice" in federation.members.efdpc(
        "fetch", "trial", "--out", tmp_path / "out"
    )
    assert (tmp_path / "out/subtypes/pool.json").exists() and not (tmp_path / "out/final").exists()

    choice = 'clusters = 2\nignore = ["y"]\n'
    path = federation.write_study(HEAD + CLUSTERING_STEP + recluster + choice + profile)
    result = federation.analyst.run_study(path, out=tmp_path / "out")
    expected = federation.analyst.recluster(result["subtypes"], clusters=2, ignore=["y"])
    site_model = (tmp_path / "site-1/results/final/model.json").read_text()
    assert site_model == (expected.folder / "model.json").read_text()
    assert result.table["result"][-1] == "2 clusters in 450 rows"
    assert [line["kind"] for line in federation.read_ledger()].count("approved") == 1

    # The choice is free once. Another one, after the profile, is another run.
    federation.submit_study(HEAD + CLUSTERING_STEP + recluster + "clusters = 4\n" + profile)


def test_server_tells_reclustered_model_from_edited_one(federation, tmp_path):
    federation.start_members('approval = "automatic"')
    analyst, settings = federation.analyst, {"clients": federation.sites}
    clustering = analyst.cluster(features=["x", "y"], **settings)
    reclustered = analyst.recluster(clustering, clusters=2, labels="peaks", out=tmp_path / "two")
    assert all(analyst.publish(reclustered)["labelled"])
    analyst.profile(reclustered, features=["z"], **settings)

    model = json.loads((tmp_path / "two/model.json").read_text())
    model["global_peaks"][0][0] += 1e-4
    (tmp_path / "two/model.json").write_text(json.dumps(model))
    with pytest.raises(Declined) as caught:
        analyst.profile(tmp_path / "two", features=["z"], **settings)
    assert caught.value.code is Reason.UNUSUAL


def test_failed_step_keeps_earlier_results_and_is_retried_alone(federation, tmp_path):
    table = federation.members.data("site-2") / "rows.csv"
    original = table.read_text()
    table.write_text(original.replace(",z,", ",zed,"))
    federation.start_members('approval = "automatic"')
    path = federation.write_study(STUDY + TRAINING_STEP)
    with pytest.raises(JobFailed) as caught:
        federation.analyst.run_study(path, out=tmp_path / "out")
    assert caught.value.sites == {"site-2": Reason.BAD_INPUT}
    assert caught.value.partial.table["state"] == ["finished", "finished", "failed", "not run"]
    assert (tmp_path / "out/subtypes/model.json").exists()

    table.write_text(original)
    result = federation.analyst.run_study(path, out=tmp_path / "out")
    assert set(result.table["state"]) == {"finished"}
    assert [line["kind"] for line in federation.read_ledger()].count("peaks") == 1


@pytest.mark.parametrize("victim", ["server", "shuffler-1", "site-1"])
def test_study_resumes_after_crashes(federation, tmp_path, victim):
    federation.start_members()
    members = federation.members
    federation.submit_study(STUDY)
    federation.approve_study(sites=["site-2"])
    members.kill(victim)
    federation.approve_study(sites=["site-1"])  # Its client, or the server, may be down.
    members.revive()
    since = len(members.log)
    federation.approve_study(sites=["site-3"])
    for step_number in (1, 2):
        members.wait("server", "job submitted", since, times=step_number)
        members.kill(victim)
        members.revive()
    result = federation.analyst.fetch("trial")
    assert result.table["state"] == ["finished"] * 3
    assert sorted(result["subtypes"].table["cluster"]) == [0, 1, 2]
    kinds = [line["kind"] for line in federation.read_ledger()]
    assert kinds == [
        "approved",
        "moments",
        "histograms",
        "scaling",
        "peaks",
        "moments",
        "histograms",
    ]


def test_resume_needs_new_approval(federation):
    federation.start_members()
    members = federation.members
    federation.submit_study(HEAD + "clusters = 3\nrounds = 2\ninterval = 0", "growing")
    federation.approve_study("growing")
    federation.analyst.fetch("growing")
    for seed, site in enumerate(federation.sites):
        write_site_table(members.data(site) / "more.csv", seed + 10)
    ledger = federation.read_ledger()

    since = len(members.log)
    members.efdpc("resume", "growing", "--rounds", "1")
    federation.wait_for_verdicts(since, "pending")
    assert "1 further round" in " ".join(federation.run_at_site("review").split())
    assert federation.read_ledger() == ledger
    federation.run_at_site("reject", "growing", "--reason", "not now")
    assert any("not now" in note for note in federation.analyst.fetch("growing").notes)

    since = len(members.log)
    members.efdpc("resume", "growing", "--rounds", "1")
    federation.wait_for_verdicts(since, "pending")
    federation.approve_study("growing")
    assert sum(federation.analyst.fetch("growing").table["rows"]) == 900


def test_absent_site_gets_model_after_it_approves(federation, tmp_path):
    federation.start_members()
    members = federation.members
    federation.submit_study(COLUMNS + "clusters = 3\nmin_clients = 3\ndeadline = 4")
    federation.approve_study()
    federation.analyst.fetch("trial")

    since = len(members.log)
    members.launch("site-4")
    members.wait("site-4", "job ended", since)
    assert federation.read_ledger("site-4") == [] and not (tmp_path / "site-4/results").exists()
    federation.approve_study(sites=["site-4"])
    members.wait("site-4", "job ended", since, times=2)
    assert len(clusters_in(tmp_path / "site-4/results/trial/labels/rows.csv")) == 150


def test_dp_study_needs_no_approval(federation):
    federation.start_members("epsilon = 10")
    text = HEAD + 'epsilon = 2\nbounds = { "*" = [-5, 20] }\n' + DESCRIBE_STEP
    result = federation.analyst.run_study(federation.write_study(text))
    assert result.table["state"] == ["finished"]
    assert {line["kind"] for line in federation.read_ledger()}.isdisjoint({"approved"})
    assert all(line["cost"] for line in federation.read_ledger())


def test_rejection_stops_delivery_in_progress(federation):
    members = federation.members
    federation.start_members()
    federation.submit_study(HEAD)
    since = len(members.log)
    federation.approve_study(sites=["site-2", "site-3"])
    members.kill("shuffler-3")
    federation.approve_study(sites=["site-1"])
    members.wait("site-1", "submission stored", since)
    federation.run_at_site("reject", "trial")
    assert members.wait("site-1", "round declined", since)["code"] == "rejected"
    assert not [entry for entry in members.log[since:] if entry["event"] == "submitted"]


def test_edited_study_replaces_unapproved_one(federation, tmp_path):
    federation.start_members()
    federation.submit_study(STUDY)
    federation.submit_study(STUDY.replace("clusters = 3", "clusters = 2"))
    federation.approve_study()
    result = federation.analyst.fetch("trial", out=tmp_path / "out")
    assert len(result["subtypes"].table) == 2
    steps = json.loads((result.folder / "study.json").read_text())["steps"]
    assert [tuple(step["notes"]) for step in steps] == [one.notes for one in result.steps.values()]
