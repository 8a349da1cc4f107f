"""Sites with files, gates and journals, in a federation that has no sockets."""

from types import SimpleNamespace

from efdpc.in_process import InProcessFederation
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.protocol.rounds import JobState
from efdpc_common.storage.documents import digest


def names(count):
    return tuple(f"site-{n}" for n in range(1, count + 1))


def federation_of(tables, **policy):
    """One site for each table. They keep no results."""
    sites = (Site(table, None, Policy(**policy)) for table in tables)
    return InProcessFederation(dict(zip(names(len(tables)), sites, strict=True)))


class OneSite:
    """A site by itself. The other `clients` are invited to its rounds, and play no part."""

    def __init__(self, data, *, out=None, clients=1, policy=None, **site):
        self._site = Site(data, out, policy or Policy(min_clients=1), **site)
        self._roster = SimpleNamespace(
            clients=names(clients), shuffler_names=(), fingerprint=digest(b"")
        )
        self.federation = InProcessFederation({"site-1": self._site}, roster=self._roster)

    def with_policy(self, **changes):
        """The same site and journal, restarted under another policy."""
        other = OneSite(self._site.data, clients=len(self._roster.clients))
        site = Site(**vars(self._site) | {"policy": self._site.policy.but(**changes)})
        other._site = site
        other.federation = InProcessFederation(
            {"site-1": site}, roster=self._roster, stores=self.federation.stores
        )
        return other

    def begin(self, job):
        """Answers a job's first round, which is released. The job stays running."""
        self.job_id = self.federation.submit(job)
        return self.next()

    def next(self):
        """Answers the latest job's next round, which is released, or raises why it declines."""
        contribution = self.answer()
        self.release()
        return contribution

    def answer(self):
        contribution = self.federation.ask(self.job_id, "site-1")
        if contribution is None:
            self.federation.end_round(self.job_id)
            self.federation.tell(self.job_id, "site-1")
            raise self.federation.errors[self.job_id]["site-1"]
        return contribution

    def release(self):
        self.federation.release(self.job_id, ("site-1",))
        self.federation.tell(self.job_id, "site-1")

    def once(self, job):
        """Answers a job's first round, after which the job is cancelled."""
        contribution = self.begin(job)
        if self.federation.record(self.job_id).state is JobState.RUNNING:
            self.federation.coordinator.cancel(self.job_id, "enough", now=0)
            self.federation.tell(self.job_id, "site-1")
        return contribution
