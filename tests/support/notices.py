"""A server's notice of an open round, and the parts of a client that take it in."""

from types import SimpleNamespace
from unittest.mock import Mock

from efdpc_client.privacy.policy import Policy
from efdpc_client.rounds.follower import ClientContext
from efdpc_client.rounds.outbox import Outbox
from efdpc_client.rounds.result_folders import ResultFolders
from efdpc_common.protocol.rounds import Notice
from efdpc_common.storage.documents import digest
from efdpc_common.storage.store import MemoryStore
from efdpc_common.tasks.clustering.job import ClusteringJob
from support.members import Members

MEMBERS = Members()


def notice_of(job_id="a" * 32, min_clients=3, **settings):
    job = ClusteringJob(features=("x",), **settings)
    round = MEMBERS.round(
        job.peak_form,
        job_id=job_id,
        job_digest=job.digest_with(job.peaks_query),
        min_clients=min_clients,
    )
    return Notice(
        job_id=job_id,
        job=job.pack().decode(),
        state="running",
        reason="",
        round=round,
        query=job.peaks_query.name,
        counted=0,
        opened=1,
        broadcast=digest(b""),
    )


def outbox_on(store, **policy):
    return Outbox(MEMBERS.federation, Policy(**policy), store, requires_approval=False)


def context_of(site):
    """What a follower needs, with an empty journal and no connections."""
    store = MemoryStore()
    return ClientContext(
        MEMBERS["site-1"],
        site,
        Outbox(MEMBERS.federation, site.policy, store, requires_approval=False),
        ResultFolders(store, alarm=Mock()),
        server=SimpleNamespace(name="server"),
        shufflers={},
    )
