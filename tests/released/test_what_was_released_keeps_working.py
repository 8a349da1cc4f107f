"""Never edit what these tests read. `make freeze` adds to it."""

import json
import shutil
from contextlib import ExitStack, closing

import pytest

from efdpc import load_weights
from efdpc.in_process import InProcessFederation
from efdpc.results import Clustering, Training
from efdpc_client.privacy.comparison import compare
from efdpc_client.privacy.ledger import read_disclosure, read_ledger
from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds.outbox import Outbox
from efdpc_client.rows.passes import Passes
from efdpc_client.rows.site_files import SiteFiles
from efdpc_client.site import Site
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.identity import Card
from efdpc_common.protocol.membership import Membership, load_keys
from efdpc_common.reasons import Reason
from efdpc_common.storage.journal import Journal
from efdpc_common.storage.store import MemoryStore
from efdpc_common.tasks.clustering.broadcast import Broadcast
from efdpc_common.tasks.job_files import load_job
from efdpc_common.tasks.training.state import History
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_shuffler.inbox import Inbox
from released.comparing import check_same_lines
from released.freeze import SAMPLES, SURFACE
from released.surface import surface
from support.commands import efdpc_here
from support.tables import CENTRES, clusters_in

SITES = ("site-1", "site-2", "site-3")


def test_no_public_name_flag_or_setting_has_gone_or_changed():
    assert not set(SURFACE.read_text().splitlines()) - surface()


class Sample(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.federation = folder, Federation.load(folder / "federation.json")
        self.server = Coordinator(self.federation, self.journal("server"))
        self.jobs = {record.job.name: record for record in self.server.jobs.values()}

    @property
    def open_round(self):
        """The round that was open when the members were killed, as a client stored it."""
        with closing(Journal(self.folder / "site-3" / "journal", read_only=True)) as journal:
            outbox = Outbox(self.federation, Policy(), MemoryStore(base=journal))
        return outbox.jobs[self.jobs["interrupted"].id].pending.round

    def journal(self, name):
        return self.enter_context(closing(Journal(self.folder / name / "journal")))

    def member(self, name):
        return Membership(load_keys(self.folder / name), self.federation)


@pytest.fixture(params=sorted(SAMPLES.iterdir()), ids=lambda path: path.name)
def sample(request, tmp_path):
    with Sample(shutil.copytree(request.param, tmp_path / "sample")) as opened:
        yield opened


def test_a_federation_keeps_its_fingerprint_and_its_jobs_their_checksums(sample):
    round = sample.open_round
    assert sample.federation.fingerprint == round.federation
    assert load_job(sample.folder / "interrupted.toml").checksum() == round.job_digest
    card = Card.load(sample.folder / "server.card.json")
    assert card.checksum() == sample.member("server").card.checksum()
    for name, record in sample.jobs.items():
        assert load_job(sample.folder / f"{name}.toml").checksum() == record.job.checksum()
    assert Policy.load(sample.folder / "site-1" / "policy.toml").release_again


def test_a_clustering_labels_as_it_did_and_can_be_cut_again(sample, tmp_path):
    result, site = sample.folder / "clusters", sample.folder / "site-1"
    (tmp_path / "now.csv").write_text(efdpc_here("predict", result, site / "data" / "rows.csv"))
    then = clusters_in(site / "results" / "clusters" / "labels" / "rows.csv")
    assert clusters_in(tmp_path / "now.csv").tolist() == then.tolist()
    efdpc_here("recluster", result, "--clusters", 2)
    assert len(json.loads((result / "model.json").read_text())["clusters"]) == 2


def test_a_trained_model_predicts_as_it_did(sample):
    result, table = sample.folder / "classes", sample.folder / "site-1" / "data" / "rows.csv"
    then = (sample.folder / "predicted.csv").read_text()
    now = efdpc_here("predict", result, table).splitlines()
    check_same_lines(now, then.splitlines())
    assert [array.shape for array in load_weights(result / "model.json")] == [(2, 3), (3,)]
    assert len(History.load(result / "history.json").scores) == 4
    assert RunFigures.load(result / "run.json").clients == SITES


def test_the_server_still_has_its_finished_jobs(sample):
    clusters, classes = sample.jobs["clusters"], sample.jobs["classes"]
    results, figures = sample.server.results(clusters.id), sample.server.figures(clusters.id)
    assert len(Clustering.parse(results.broadcast, results.findings, figures).pool.peaks) > 3
    findings = sample.server.results(classes.id).findings
    assert Training.parse(classes.job, findings, figures, "").model.rounds == 3


def test_a_client_still_knows_what_it_sent(sample):
    journal = sample.journal("site-1")
    outbox, ledger = Outbox(sample.federation, Policy(), journal), read_ledger(journal)
    assert [entry.outcome for entry in ledger.values()] == ["released"] * 7 + ["pending"]
    assert all(read_disclosure(journal, number).rows == 60 for number in ledger)
    memory = outbox.memory(sample.jobs["clusters"].id)
    files = SiteFiles(sample.folder / "site-1" / "data", lambda _: None)
    again = outbox.releases()[0].footprint.but(job_id="another", rows=memory.rows)
    assert compare(again, outbox.releases(), files, set(), most_places=0).overlapping
    new_rows = Passes(files, memory.rows.filter, after=memory.released, growing=True)
    assert not sum(len(chunk) for chunks in new_rows.run(list) for chunk in chunks)
    assert len(outbox.memory(sample.jobs["classes"].id).control) == 9


def test_open_round_is_aborted_and_its_rows_can_be_clustered_again(sample):
    record, round = sample.jobs["interrupted"], sample.open_round
    assert (record.state, record.code, record.aborted) == ("failed", Reason.NOT_APPROVED, 1)
    assert round.hash in sample.server.rounds_to_erase()
    for name in sample.federation.shuffler_names:
        inbox = Inbox(sample.federation, name, sample.journal(name), 3)
        assert inbox.share(round.hash, "site-1")

    sites = {
        name: Site(sample.folder / name / "data", None, Policy(release_again=True))
        for name in SITES
    }
    stores = {name: sample.journal(name) for name in SITES}
    runner = InProcessFederation(sites, roster=sample.federation, stores=stores)
    for name, outbox in runner.outboxes.items():
        assert outbox.settle(sample.server.notice(record.id, name)) == (round, "not released")
        assert record.id not in {release.footprint.job_id for release in outbox.releases()}
    results = runner.results(runner.run(record.job.but(clients=SITES)).id)
    model = Broadcast.parse(results.broadcast, "the plan").model
    assert sorted(model.assign(CENTRES).cluster) == [0, 1, 2]


def test_a_round_that_was_pending_at_the_upgrade_stays_the_latest_release(sample):
    journal = sample.journal("site-1")
    for _ in range(2):  # the second start finds the journal upgraded
        releases = Outbox(sample.federation, Policy(), journal).releases()
        assert [release.pending for release in releases] == [False] * 4 + [True]
        assert releases[-1].footprint.job_id == sample.jobs["interrupted"].id
