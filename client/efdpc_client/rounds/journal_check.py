"""Reading a client's whole journal for its operator, without taking part in anything."""

from typing import NamedTuple

from efdpc_client.approval.approvals import StudyStatus
from efdpc_client.privacy.budget import Charges
from efdpc_client.privacy.history import History
from efdpc_client.privacy.ledger import key_of, numbers_of, read_disclosure, read_ledger
from efdpc_client.queries.request import JobMemory
from efdpc_client.rounds.outbox import read_accepted_jobs
from efdpc_common.errors import Failure
from efdpc_common.reasons import Reason
from efdpc_common.storage.store import Store, stored
from efdpc_common.study.approval import StudyNotice


class NamedJob(NamedTuple):
    id: str
    name: str
    running: bool


def check_journal(store: Store) -> int:
    """Return how many lines the ledger has. Whatever is missing or unreadable raises an error."""
    history = History(store)
    ledger = read_ledger(store)
    Charges(store)
    for number, entry in ledger.items():
        read_disclosure(store, number)
        if entry.cost and store.get(key_of("charge", number)) is None:
            problem = f"the journal is damaged: it lacks the charge for line {number} of its ledger"
            raise Failure(Reason.STORAGE, problem)
    # The site numbers its history without gaps, and never erases any of it.
    numbers = {*ledger, *numbers_of("footprint", store)}
    if gaps := set(range(1, history.next_number)) - numbers:
        raise Failure(Reason.STORAGE, f"the journal is damaged: its ledger lacks line {min(gaps)}")

    for job_id, accepted in read_accepted_jobs(store).items():
        for receiver in accepted.pending.receivers if accepted.pending else ():
            stored(store, f"part/{job_id}/{receiver}")
    for study_id in store.keys("study-status/"):
        StudyStatus.parse(stored(store, f"study-status/{study_id}"), "the journal")
        StudyNotice.parse(stored(store, f"study/{study_id}"), "the journal")
    for prefix in ("memory/", "next-memory/"):
        for job_id in store.keys(prefix):
            JobMemory.parse(stored(store, prefix + job_id), "the journal")
    return len(ledger)


def named_jobs(store: Store) -> list[NamedJob]:
    """List the jobs that the site has accepted."""
    jobs = read_accepted_jobs(store).items()
    return [NamedJob(job_id, job.name, job.running) for job_id, job in jobs if job.name]
