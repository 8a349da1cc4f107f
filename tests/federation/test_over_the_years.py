"""Backups, restores, departures and expiry, on real processes with the default policy."""

import json
import shutil
from datetime import UTC, datetime, timedelta

import pytest
from cryptography.hazmat.primitives import serialization

from efdpc_common.protocol.expiry import WHAT_TO_DO
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import _self_signed_certificate
from support.commands import efdpc_here
from support.consortium import consortium
from support.tables import blobs, write_csv

pytestmark = pytest.mark.slow

ROWS = 150
GROWING = """
name = "growing"
clients = {clients}
features = ["x", "y"]
clusters = 3
peaks = 16
scale = "none"
rounds = 2
interval = 0
"""


class Years:
    """A federation with one growing job, which gets one round at a time by being resumed."""

    def __init__(self, federation):
        self.federation, self.folder, self.files = federation, federation.folder, 0
        self.out = self.folder / "out"

    def efdpc(self, command, *words, member="analyst", expect=0):
        options = self.federation.options(member)
        options = options[:2] if command in ("backup", "check", "ledger") else options
        return efdpc_here(command, *options, *words, expect=expect)

    def submit(self, expect=0):
        job = self.folder / "growing.toml"
        job.write_text(GROWING.format(clients=json.dumps(self.federation.sites)))
        return self.efdpc("submit", job, "--out", self.out, expect=expect)

    def preview(self, site, expect):
        words = [self.federation.data(site), "--preview", self.folder / "growing.toml"]
        return self.efdpc("client", *words, member=site, expect=expect)

    def add_rows(self):
        for site in self.federation.sites:
            self.files += 1
            rows = blobs(ROWS, 100 + self.files)[0]
            write_csv(self.federation.data(site) / f"{self.files}.csv", rows)

    def next_round(self, *flags, expect=0):
        self.efdpc("resume", "growing", "--rounds", 1, *flags)
        return self.efdpc("fetch", "growing", "--out", self.out, expect=expect)

    def files_in_pool(self):
        """A site may withhold a few rows, so this is rounded."""
        masses = json.loads((self.out / "pool.json").read_text())["peaks"]["masses"]
        return round(sum(masses) / ROWS, 1)

    def model_at(self, site):
        return (self.folder / site / "results/growing/model.json").read_bytes()

    def restore(self, member, backup):
        """Return where in the log the member's next life begins."""
        self.federation.kill(member)
        shutil.rmtree(self.folder / member / "journal")
        if backup:
            shutil.copytree(backup / "journal", self.folder / member / "journal")
        since = len(self.federation.log)
        self.federation.revive()
        return since

    def restart_with(self, cards):
        for name in list(self.federation.processes):
            self.federation.kill(name)
        self.federation.members.federation = Federation(members=cards)
        self.federation.members.save(self.folder)
        self.federation.revive()


@pytest.fixture
def years(tmp_path):
    with consortium(tmp_path, policy='tasks = ["clustering", "describe"]') as federation:
        yield Years(federation)
        assert not [e for e in federation.log if e["event"] in ("text", "internal error")]


def describe(years, expect=0):
    job = years.folder / "look.toml"
    clients = json.dumps(years.federation.sites)
    job.write_text(f'task = "describe"\nfeatures = ["x", "y"]\nclients = {clients}')
    return years.efdpc("submit", job, "--again", "--out", years.folder / "look", expect=expect)


def test_a_restored_server_is_noticed_and_a_job_can_be_resumed_and_deleted(years):
    federation, backup = years.federation, years.folder / "backup"
    federation.revive()
    years.submit()
    years.efdpc("backup", "--out", backup, member="server")
    describe(years)
    years.add_rows()
    years.next_round()
    assert years.files_in_pool() == 2 * 3
    newer = years.model_at("site-1")

    since = years.restore("server", backup)
    assert federation.wait("server", "journal is behind", since)["name"] == "growing"
    for site in federation.sites:
        for name in ("growing", "look"):
            lost = federation.wait(site, "server is behind", since, name=name)["job"]
    status = years.efdpc("status", expect=1)  # The fourth client never runs.
    assert 'lost part of "growing"' in status and "the server has lost this job" in status
    assert "stays as it is" in years.efdpc("fetch", "growing", "--out", years.out, expect=1)
    assert "has lost" in years.efdpc("fetch", "growing", "--out", years.folder / "look", expect=2)
    assert years.model_at("site-1") == newer and years.files_in_pool() == 2 * 3

    assert "--accept-loss" in years.efdpc("resume", "growing", expect=2)
    years.add_rows()
    years.next_round("--accept-loss")
    assert years.model_at("site-1") != newer and years.files_in_pool() == 2 * 3

    assert "--yes" in years.efdpc("delete", "growing", expect=2)
    journal = years.folder / "server" / "journal"
    assert any(b'"masses"' in path.read_bytes() for path in journal.iterdir())
    for job in ("growing", lost[:8]):
        years.efdpc("delete", job, "--yes")
    assert not any(b'"masses"' in path.read_bytes() for path in journal.iterdir())
    status = years.efdpc("status", expect=1)
    assert "its results were deleted" in status and lost[:8] not in status
    assert "were deleted" in years.efdpc("fetch", "growing", "--out", years.out, expect=2)
    assert "is whole: 1 job" in years.efdpc("check", member="server")

    ledger = years.efdpc("ledger", "--json", member="site-1")
    years.efdpc("delete", "growing", "--yes", member="site-1")
    assert not (years.folder / "site-1/results/growing").exists()
    assert years.efdpc("ledger", "--json", member="site-1") == ledger
    assert "its rows were released" in years.preview("site-1", expect=2)


def test_restored_and_emptied_clients_send_nothing_until_their_operators_decide(years):
    federation, backup = years.federation, years.folder / "backup"
    federation.revive()
    years.submit()
    years.efdpc("backup", "--out", backup, member="site-1")
    years.add_rows()
    years.next_round()

    for site, copy in (("site-1", backup), ("site-2", None)):
        since = years.restore(site, copy)
        assert federation.wait(site, "journal is behind", since)["name"] == "growing"
        assert "efdpc check" in years.efdpc("health", member=site, expect=1)
        assert "growing" in years.efdpc("check", member=site, expect=1)
        assert "its journal lacks" in years.preview(site, expect=2)
    assert "its journal lacks submissions" in describe(years, expect=1)
    assert "Stop it" in years.efdpc("check", "--accept-loss", member="site-1", expect=2)

    since = len(federation.log)
    for site in ("site-1", "site-2"):
        federation.kill(site)
        years.efdpc("check", "--accept-loss", member=site)
    federation.revive()
    years.next_round()
    for site in ("site-1", "site-2"):
        federation.wait(site, "rows written off", since)
        years.efdpc("health", member=site)
        assert "forgotten" in years.efdpc("ledger", member=site)
    years.add_rows()
    years.next_round()
    assert years.files_in_pool() == 3 * 3


def test_a_job_goes_on_without_a_removed_client_until_too_few_are_left(years):
    federation = years.federation
    federation.running.append("site-4")
    federation.sites.append("site-4")
    federation.revive()
    years.submit()

    def remove_the_last_site():
        gone = federation.sites.pop()
        federation.running.remove(gone)
        cards = federation.members.federation.members
        years.restart_with([card for card in cards if card.name != gone])
        years.add_rows()

    remove_the_last_site()
    years.next_round()
    assert years.files_in_pool() == 4 + 3
    status = years.efdpc("status")
    assert "note: growing: site-4 was removed from the federation" in status
    assert "finished  3      1" in status  # Of its three rounds, one was aborted.

    since = len(federation.log)
    years.efdpc("resume", "growing", "--rounds", 1000)
    federation.wait("server", "round open", since)
    remove_the_last_site()
    output = years.efdpc("fetch", "growing", "--out", years.out, expect=1)
    assert "site-3, site-4 were removed from the federation, and the others may not" in output


def expiring(keys, within):
    """The same keys, with a certificate that ends after this time."""
    key = serialization.load_pem_private_key(keys.tls_key.encode(), None)
    certificate = _self_signed_certificate(key, datetime.now(UTC) + within - timedelta(days=99), 99)
    pem = certificate.public_bytes(serialization.Encoding.PEM).decode()
    return keys.but(card=keys.card.but(certificate=pem))


def test_expiry_is_announced_and_named_and_results_stay_reachable(years):
    federation, keys = years.federation, years.federation.members.keys
    keys["site-2"] = expiring(keys["site-2"], timedelta(days=59))
    keys["site-3"] = expiring(keys["site-3"], timedelta(days=61))
    years.restart_with([one.card for one in keys.values()])
    years.submit()
    soon = "the certificate of site-2 expires on"
    for member in ("server", "site-2"):
        assert soon in federation.wait(member, "certificate expiry")["reason"]
        assert soon in years.efdpc("health", member=member)
    status = years.efdpc("status", expect=1)
    assert soon in status and "of site-3" not in status

    since = len(federation.log)
    keys["shuffler-2"] = expiring(keys["shuffler-2"], timedelta(seconds=5))
    federation.running.remove("shuffler-2")  # On a slow machine it could not start in time.
    years.restart_with([one.card for one in keys.values()])
    day = keys["shuffler-2"].card.parsed.not_valid_after_utc.date()
    expired = f"the certificate of shuffler-2 expired on {day}"
    federation.wait("site-1", "certificate expiry", since, reason=f"{expired}. {WHAT_TO_DO}.")
    assert f"shuffler-2  {expired}" in years.efdpc("status", expect=1)
    assert expired in years.efdpc("health", member="site-1", expect=1)
    assert expired in describe(years, expect=1)
    years.efdpc("fetch", "growing", "--out", years.folder / "again")
    assert (years.folder / "again" / "pool.json").exists()
