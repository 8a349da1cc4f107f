"""Which job's result lies in each of a site's folders.

Jobs of one name share a folder. The end of an older one can reach the site after a newer one's:
when the site was away, when its disk was full, or when the server was restored. The newer result
must stay all the same.
"""

import asyncio
from collections import defaultdict

from efdpc_common.protocol.rounds import JobState, Notice
from efdpc_common.storage.store import Store
from efdpc_common.storage.write_alarm import WriteAlarm


class ResultFolders:
    def __init__(self, store: Store, alarm: WriteAlarm) -> None:
        self._store = store
        self._alarm = alarm
        #: By name, whose turn it is to write. They take turns in the order in which they ask.
        self.turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        #: By name, when the job began whose result is there. It is ahead of a journal that is full.
        self._began: dict[str, float] = {}
        #: The ids of the jobs whose results could not be written.
        self._unwritten: set[str] = set()

    def holds_a_newer_result(self, name: str, notice: Notice) -> bool:
        """Return whether an ended job's result would replace that of a job which began later."""
        if notice.state is JobState.RUNNING:
            return False
        return self._began.get(name, self._stored_beginning(name)) > notice.began

    def note_written(self, name: str, notice: Notice) -> None:
        # A job that has released no more than its scaling totals has written nothing.
        if notice.state is not JobState.FINISHED and notice.released <= 1:
            return
        self._began[name] = notice.began
        if self._stored_beginning(name) != notice.began:
            self._store.commit({f"result/{name}": repr(notice.began).encode()})

    def note_trouble(self, job_id: str, trouble: str) -> None:
        """Say why a job's result could not be written, or with an empty text that all is well."""
        if trouble:
            self._unwritten.add(job_id)
            self._alarm.turn_on(trouble)
            return
        self._unwritten.discard(job_id)
        if not self._unwritten:
            self._alarm.turn_off()

    def _stored_beginning(self, name: str) -> float:
        return float(self._store.get(f"result/{name}") or 0)
