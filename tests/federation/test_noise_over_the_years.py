"""Noisy jobs beside backups, restores and deletions, on real processes."""

import json
import shutil

import pytest

from efdpc.analyst import JobStatus
from efdpc.job_lookup import choose_to_fetch
from efdpc_common.protocol.rounds import JobState
from federation.test_noise import ROWS, CheatingServer, ledger, refusal
from support.commands import efdpc_here
from support.consortium import consortium
from support.tables import blobs, write_csv

JOB = """
clusters = 3
features = ["x", "y"]
clients = {clients}
epsilon = 3
bounds = {{ "*" = [-5, 20] }}
"""


@pytest.fixture(scope="module")
def standing(tmp_path_factory):
    """Only site-1 runs out of budget. A round ends at the first site to decline it, so the others
    must have no reason to, or site-1 might never get to give its own.
    """
    with consortium(tmp_path_factory.mktemp("noise"), policy="epsilon = 20") as made:
        (made.folder / "site-1" / "policy.toml").write_text("epsilon = 4")
        for seed, site in enumerate(made.sites):
            write_csv(made.data(site) / "rows.csv", blobs(ROWS, seed)[0])
        yield made


@pytest.fixture
def members(standing):
    standing.revive()
    return standing


def put_back(members, name, copy):
    """Replace a member's journal by a copy, or by nothing."""
    members.kill(name)
    shutil.rmtree(members.folder / name / "journal")
    if copy:
        shutil.copytree(copy, members.folder / name / "journal")
    members.revive()


@pytest.mark.parametrize("closed", [False, True])
def test_a_restored_shuffler_gives_no_second_total_of_the_same_shares(members, tmp_path, closed):
    """The copy is taken by hand when it has all the shares, as `efdpc backup` never would."""
    server = CheatingServer(members)
    server.submit_all()
    members.pause("shuffler-1")
    copy = shutil.copytree(members.folder / "shuffler-1" / "journal", tmp_path / "copy")
    members.resume("shuffler-1")
    server.total("shuffler-1")
    if closed:
        server.close("shuffler-1")
    put_back(members, "shuffler-1", copy)
    for _ in range(2):
        assert "journal was restored" in refusal(server.total, "shuffler-1")
    for shuffler in members.members.shufflers:
        server.close(shuffler)


def test_a_spent_budget_stays_spent_through_deleting_and_an_emptied_journal(members, tmp_path):
    def efdpc(*words, member="analyst", expect=0):
        options = members.options(member)
        options = options[:2] if words[0] in ("check", "ledger") else options
        return efdpc_here(*words, *options, expect=expect)

    def spent():
        return sum(line.get("cost", 0) for line in ledger(members))

    job = tmp_path / "look.toml"
    job.write_text(JOB.format(clients=json.dumps(members.sites)))
    submit = ["submit", job, "--out", tmp_path / "out"]
    efdpc(*submit)
    before = spent()
    assert "A noisy job cannot be resumed" in efdpc("resume", "look", expect=2)
    for member in ("analyst", "site-1"):
        efdpc("delete", "look", "--yes", member=member)
    assert spent() == before > 0

    since = len(members.log)
    put_back(members, "site-1", None)
    members.wait("site-1", "journal is behind", since)
    assert "Privacy budget: unknown" in efdpc("ledger", member="site-1")
    assert f"{before:.4g}" in efdpc("check", member="site-1", expect=1)
    efdpc(*submit, expect=1)
    members.wait("site-1", "round declined", since, code="client_restored")

    members.kill("site-1")
    efdpc("check", "--accept-loss", member="site-1")
    members.revive()
    assert spent() == pytest.approx(before, rel=1e-12)
    since = len(members.log)
    assert "site-1 declined: its privacy budget has room for" in efdpc(*submit, expect=1)
    members.wait("site-1", "round declined", since, code="budget")


def test_fetch_passes_over_a_noisy_job_that_stopped_half_way():
    finished, failed = (
        JobStatus(digit * 32, "look", state, "", "", 3, 3, (), {}, "", noisy=True)
        for digit, state in (("a", JobState.FINISHED), ("b", JobState.FAILED))
    )
    assert choose_to_fetch("look", [finished, failed]) == (finished, [failed])
