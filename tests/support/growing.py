"""A growing job over three sites' folders, in one process, with journals that can be put back."""

from datetime import UTC, datetime
from types import SimpleNamespace

from efdpc.in_process import InProcessFederation
from efdpc_client.privacy.ledger import read_ledger
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.storage.documents import digest
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.pool import Pool
from support.sites import names
from support.tables import blobs, write_csv

ROWS = 60
TASKS = ("clustering", "describe")


def clustering(**settings):
    usual = {"features": ("x", "y"), "clusters": 3, "peaks": 8, "interval": 0, "scale": "none"}
    return ClusteringJob(**usual | settings)


class Growing:
    def __init__(self, folder, *, sites=3, policy=None, **settings):
        self.folder, self.sites, self._files = folder, names(sites), 0
        self.roster = SimpleNamespace(
            clients=self.sites, shuffler_names=(), fingerprint=digest(b"")
        )
        policy = Policy(tasks=TASKS, **policy or {})
        places = {name: Site(folder / name, folder / "out" / name, policy) for name in self.sites}
        self.federation = InProcessFederation(places, roster=self.roster)
        for name in self.sites:
            (folder / name).mkdir()
        self.job = clustering(**{"name": "growing", "rounds": 50} | settings)
        self.id = self.federation.submit(self.job)

    @property
    def server(self):
        return self.federation.coordinator

    @property
    def record(self):
        return self.server.jobs[self.id]

    def add_rows(self):
        for name in self.sites:
            self._files += 1
            write_csv(self.folder / name / f"{self._files}.csv", blobs(ROWS, self._files)[0])

    def grow(self, rounds=1):
        """Add rows and run a round, so many times."""
        for _ in range(rounds):
            self.add_rows()
            self.federation.run_round(self.id)

    def tell_all(self):
        for name in self.sites:
            self.federation.tell(self.id, name)

    def rows_in_pool(self):
        return round(Pool.parse(self.server.results(self.id).findings, "").peaks.masses.sum())

    def model_at(self, site):
        return (self.folder / "out" / site / self.job.name / "model.json").read_bytes()

    def ledger(self, site):
        return list(read_ledger(self.federation.stores[site]).values())

    def back_up(self, member):
        store = self._store(member)
        return {key: store.get(key) for key in store.keys("")}

    def restore(self, member, backup):
        store = self._store(member)
        store.commit(dict.fromkeys(store.keys("")) | backup)
        if member == "server":
            self.federation.restart_server()
        else:
            self.federation.restart(member)

    def join(self, site):
        """What the two do when a client connects."""
        outbox = self.federation.outboxes[site]
        heard = outbox.standings()
        for job_id in self.server.outdated_jobs(site, heard):
            self.server.stop_outdated(job_id, site, heard[job_id], now=0)
        outbox.joined(self.server.counted_rounds(site), self.server.asked_costs(site))

    def accept_loss(self, site):
        self.federation.outboxes[site].accept_loss(datetime.now(UTC))
        self.federation.restart(site)

    def remove(self, site):
        self.roster.clients = tuple(name for name in self.sites if name != site)
        self.federation.restart_server()

    def _store(self, member):
        return (
            self.federation._server_store if member == "server" else self.federation.stores[member]
        )
