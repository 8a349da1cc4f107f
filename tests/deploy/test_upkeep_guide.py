"""The operators of the deployment guide follow docs/upkeep.md."""

import json

import pytest

from deploy.guide import Guide
from deploy.image import CHECKOUT
from deploy.test_guide import HOSPITALS, set_up

pytestmark = pytest.mark.slow

#: Each hospital's table grows by this many rows at a time.
ROWS = 50
WEEKLY = """
features = ["age_years", "bmi_kg_m2"]
scale = "none"
min_rows = 10
rounds = 2
interval = 0
"""


def let_tables_have(guide, weeks):
    for hospital in HOSPITALS:
        lines = (CHECKOUT / f"deploy/data/{hospital}.csv").read_text().splitlines(keepends=True)
        (guide.at(hospital) / "patients.csv").write_text("".join(lines[: 1 + weeks * ROWS]))


def weeks_in_pool(guide):
    """A site may withhold a few rows, so this is rounded."""
    pool = json.loads((guide.at("hub") / "weekly/pool.json").read_text())
    return round(sum(pool["peaks"]["masses"]) / (ROWS * len(HOSPITALS)), 1)


def resume_job(guide):
    resume, fetch = guide.list_commands("Resume a job", "hub")
    guide.run("hub", resume)
    for hospital in HOSPITALS:
        guide.wait_for_study(hospital)
    guide.follow("Resume a job", only=HOSPITALS)
    guide.run("hub", fetch)


def restore_north(guide):
    client = "efdpc client patients.csv --home client"
    guide.stop(("north", "client"))
    guide.follow("Restore a client")
    guide.start("north", client)
    guide.wait("north", "client", "journal is behind")
    assert "weekly" in guide.run("north", "efdpc check --home client", status=1)
    guide.stop(("north", "client"))
    guide.follow("Accept a client's loss")
    guide.start("north", client)
    guide.wait("north", "client", "joined")
    guide.run("north", "efdpc health --home client")
    resume_job(guide)
    guide.wait("north", "client", "rows written off")


def restore_the_server(guide):
    guide.stop(("hub", "server"))
    guide.follow("Restore the server")
    guide.start("hub", "efdpc server --home server")
    for hospital in HOSPITALS:
        guide.wait(hospital, "client", "server is behind")
    assert 'the server has lost part of "weekly"' in guide.run("hub", "efdpc status --home analyst")


@pytest.mark.timeout(480)
def test_operators_can_follow_the_page_on_upkeep(tmp_path):
    with Guide(tmp_path, "upkeep.md") as guide:
        set_up(guide)
        let_tables_have(guide, weeks=1)
        guide.follow("Start the members")
        guide.settle()
        (guide.at("hub") / "weekly.toml").write_text(WEEKLY)
        guide.run("hub", "efdpc submit weekly.toml --home analyst --detach")
        guide.approve_study("weekly", HOSPITALS)
        guide.run("hub", "efdpc fetch weekly --home analyst --out weekly")
        guide.follow("Back up a member")
        assert guide.follow("Check a journal")["north"].count("is whole") == 2

        let_tables_have(guide, weeks=2)
        resume_job(guide)
        assert weeks_in_pool(guide) == 2

        restore_north(guide)
        restore_the_server(guide)
        let_tables_have(guide, weeks=3)
        guide.follow("Accept the server's loss")
        guide.approve_study("weekly", HOSPITALS)
        guide.run("hub", "efdpc fetch weekly --home analyst --out weekly")
        assert weeks_in_pool(guide) == 2  # The second week was lost, and none came twice.

        guide.follow("Delete results")
        assert not (guide.at("north") / "client/results/weekly").exists()
        guide.stop()
        assert not guide.unvisited
