"""Finding jobs without looking at all of them, so that the thousandth costs what the first did."""

from collections import defaultdict
from collections.abc import Iterable

from efdpc_common.protocol.rounds import JobState
from efdpc_server.rounds.job_records import JobRecord

#: Two jobs begin at least this many seconds apart, even if the clock is set back between them.
_TICK = 0.001


class JobIndex:
    """It lives in memory, and is made anew from the journal. A dict of None is an ordered set."""

    def __init__(self) -> None:
        #: The ids of the running jobs, oldest first.
        self.running: dict[str, None] = {}
        #: By the digest of their settings, the ids of all jobs, oldest first.
        self.by_settings: defaultdict[str, list[str]] = defaultdict(list)
        #: The family of tasks that has each name.
        self.family_of: dict[str, str] = {}
        #: The id of the latest job of each name.
        self.latest_by_name: dict[str, str] = {}
        #: By client, the ids of the jobs that it is still to be told of, oldest first.
        self.unfinished: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._latest_beginning = 0.0

    def add(self, record: JobRecord) -> None:
        """Take in a job that is new, or that was just read from the journal."""
        job = record.job
        self.by_settings[job.settings_digest].append(record.id)
        self.family_of[job.name] = job.family
        self.latest_by_name[job.name] = record.id
        self.update(record)

    def update(self, record: JobRecord) -> None:
        self._latest_beginning = max(self._latest_beginning, record.began)
        if record.state is JobState.RUNNING:
            self.running[record.id] = None
        else:
            self.running.pop(record.id, None)

    def tell(self, clients: Iterable[str], job_id: str) -> None:
        """Note that these clients are to be told of a job until they have finished it."""
        for client in clients:
            self.unfinished[client][job_id] = None

    def next_beginning(self, now: float) -> float:
        """Return the `began` of a job that begins now. It is later than any other's."""
        return max(now, self._latest_beginning + _TICK)
