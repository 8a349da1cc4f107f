"""Runs jobs on a local federation whose members write down all they see, and gathers that.

`recording_federation` starts the members through `recorder`. Each call of `record` then runs one
job and returns a `Recording`, which has every member's keys and transcript.
"""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from efdpc.analyst import JobStatus
from efdpc.local.federation import LocalFederation, client_names, local_federation
from efdpc.local.tables import with_site_names
from efdpc_client.privacy.policy import Policy
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Keys
from efdpc_common.protocol.membership import load_keys
from efdpc_common.protocol.rounds import Round
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.jobs import Job
from efdpc_lab.audit.transcripts import WEAKNESS_FILE, TranscriptEntry, Weakness, collect


@dataclass(frozen=True)
class MemberView:
    """All that one member could use in an attack: its own keys, and what it saw of one job."""

    keys: Keys
    #: The member's transcript, oldest entry first.
    sights: Sequence[TranscriptEntry]

    def saw(self, kind: str, round: Round | None = None) -> list[TranscriptEntry]:
        """Return the entries of one kind, from one round or else from the whole job."""
        return [
            sight
            for sight in self.sights
            if sight.kind == kind and (round is None or sight.round_hash == round.hash)
        ]


@dataclass(frozen=True)
class Recording:
    """What every member saw of one job."""

    federation: Federation
    #: Each member's view, by the member's name.
    views: Mapping[str, MemberView]

    @property
    def server(self) -> MemberView:
        return self.views[self.federation.server.name]

    @property
    def rounds(self) -> list[Round]:
        """The rounds that were delivered to the server, in order."""
        return [sight.round for sight in self.server.saw("delivered") if sight.round]

    def sent(self, client: str, round: Round) -> dict[bytes, bytes]:
        """Return a client's peak records by share ID, without the dummies, which are all zeros.

        This is the secret that attacks look for. Use it to score an attack, never to make one.
        """
        view = self.views[client]
        (ids,) = view.saw("ids", round)
        (made,) = view.saw("made", round)
        pairs = zip(ids.data, made.data, strict=True)
        return {share_id: record for share_id, record in pairs if any(record)}


class RecordingFederation:
    """A running local federation that records its jobs. `recording_federation` starts one."""

    def __init__(self, local: LocalFederation, site_of_client: Mapping[str, str]) -> None:
        self._local = local
        #: Clients are numbered, but an error should name a site as the user knows it.
        self._site_of_client = site_of_client

    async def record(self, job: Job, weakness: Weakness = Weakness.NONE) -> Recording:
        """Run one job to its end, while the members act out `weakness`."""
        local = self._local
        (local.folder / WEAKNESS_FILE).write_text(weakness)
        job_id, _ = await local.guard(local.analyst.submit(job, again=True))
        status = await local.guard(local.analyst.follow(job_id, _ignore_progress))

        views = {}
        for name in local.processes:
            home = local.folder / name
            views[name] = MemberView(load_keys(home), collect(home))
        recording = Recording(local.federation, views)

        # A training job may fail once it has delivered a round. Only its first totals are
        # attacked, and training on made-up classes may well diverge.
        if isinstance(job, ClusteringJob) or not recording.rounds:
            reason = with_site_names(status.reason, self._site_of_client)
            replace(status, reason=reason).raise_unless_finished()
        return recording


async def _ignore_progress(status: JobStatus) -> None: ...


@asynccontextmanager
async def recording_federation(
    tables: Mapping[str, Path], shufflers: int
) -> AsyncIterator[RecordingFederation]:
    """Start a federation with one client for each of `tables`, which are keyed by site name."""
    # Whoever audits holds every file, so the sites allow all that the audit will ask of them.
    policy = Policy.allowing_all()
    launcher = "efdpc_lab.audit.recorder"
    async with local_federation(
        list(tables.values()), shufflers, policy, lambda member, event: None, launcher=launcher
    ) as local:
        site_of_client = dict(zip(client_names(len(tables)), tables, strict=True))
        yield RecordingFederation(local, site_of_client)
