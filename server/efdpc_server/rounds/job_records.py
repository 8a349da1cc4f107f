"""What the server's journal holds of each job."""

from fractions import Fraction
from typing import Any, Self

from pydantic import Field

from efdpc_common.errors import Failure
from efdpc_common.limits import MAX_REASON
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.rounds import Cohort, Id, JobState, Problem, Round
from efdpc_common.protocol.standing import Standing
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document, digest
from efdpc_common.storage.store import Store, stored
from efdpc_common.tasks.job_files import parse_job
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Query
from efdpc_server.plans.catalogue import plan_for
from efdpc_server.plans.plan import NextRound, Phases, Plan


class CurrentRound(Document):
    """The round in progress. It is open until it has a cohort, and frozen from then on."""

    round: Round
    #: The name of its query.
    query: str
    phases: Phases
    #: When the round was opened.
    opened: float
    cohort: Cohort | None = None
    #: When its cohort was frozen.
    frozen: float | None = None


class JobRecord(Document):
    """Where a job stands. Times are in seconds since 1970."""

    id: Id
    #: The job, as JSON.
    text: str
    clients: Cohort
    #: When the job was submitted.
    submitted: float
    #: The digest of its latest broadcast.
    broadcast: str
    state: JobState = JobState.RUNNING
    #: Why the job ended early or, while it runs, why its last round was aborted.
    reason: str = ""
    code: Reason | None = None
    #: Who declined that round and why. Analysts hear this with the reason, and clients do not.
    declines: str = ""
    decline_codes: dict[str, Reason] = Field(default_factory=dict)
    current: CurrentRound | None = None
    #: The round that opens once its delay is over.
    next: NextRound | None = None
    #: When the last round, or the job, ended.
    changed: float
    #: How many rounds have been opened, and how many of those were released.
    opened: int = 0
    released: int = 0
    #: The name of the phase in which clients use the last broadcast.
    closing: str = ""
    #: For each client, the index of the last released round whose cohort included it.
    counted: dict[str, int] = Field(default_factory=dict)
    #: The id of the study under which the job was started or last resumed.
    study_id: str = ""
    #: When the job was submitted or last resumed. No two jobs have the same.
    began: float
    #: If the job was resumed, the index of its last round. Otherwise its settings say.
    last_round: int | None = None
    #: Those of its clients that were not in the federation file when it last ran.
    removed: Cohort = ()
    #: Whether the server has lost rounds of it in a restore, and has released none since.
    outdated: bool = False
    #: The index of the last round that it is known to have lost. A resumed job keeps this.
    last_lost_round: int = 0
    #: Whether an analyst has had its results erased.
    deleted: bool = False
    #: For each client, the rho that the job's ended rounds have asked of it (`asked_costs.py`).
    asked: dict[str, Fraction] = Field(default_factory=dict)
    #: And the index of the last of those for which it is known to have charged its budget.
    charged: dict[str, int] = Field(default_factory=dict)

    @property
    def aborted(self) -> int:
        """How many rounds ended without being released."""
        return self.opened - self.released - (1 if self.current else 0)

    def last_to_remember(self, client: str) -> int:
        """Return the index of the last ended round that a client's journal must have, or 0."""
        return max(self.counted.get(client, 0), self.charged.get(client, 0))

    def standing(self, client: str) -> Standing:
        return Standing(
            began=self.began,
            ended=self.state is not JobState.RUNNING,
            opened=self.opened,
            released=self.released,
            counted=self.counted.get(client, 0),
        )

    def with_problem(self, code: Reason | None, text: str) -> Self:
        """Replace what the record says of why its last round ended."""
        return self.but(reason=text[:MAX_REASON], code=code, declines="", decline_codes={})

    @property
    def job(self) -> Job:
        return parse_job(self.text.encode(), "the journal")

    @property
    def plan(self) -> Plan[Any]:
        return plan_for(self.job, self.clients, self.last_round)

    @property
    def query(self) -> Query:
        """The query of the round in progress."""
        assert self.current
        return self.job.find_query(self.current.query, self.current.round.form)


class Finish(Document):
    """A client's word that it has dealt with the end of a job."""

    time: float
    #: Why the client could not use the result. It is empty if the client could.
    problem: str
    code: Reason | None = None

    @property
    def is_provisional(self) -> bool:
        """Whether the client could not write or awaits its operator, and so will try again."""
        return self.code in (Reason.STORAGE, Reason.AWAITING_APPROVAL)


def read_records(store: Store) -> list[JobRecord]:
    """Return every job's record, in order of submission."""
    records = [
        JobRecord.parse(stored(store, f"job/{job_id}"), "the journal")
        for job_id in store.keys("job/")
    ]
    return sorted(records, key=lambda record: record.submitted)


def read_declines(store: Store, job_id: str) -> dict[str, Problem]:
    codes = read_texts(store, f"decline-code/{job_id}/")
    return {
        client: Problem(code=Reason(codes.get(client, "")), text=text)
        for client, text in read_texts(store, f"declined/{job_id}/").items()
    }


def read_finishes(store: Store, job_id: str) -> dict[str, Finish]:
    texts = read_texts(store, f"finished/{job_id}/")
    return {client: Finish.parse(texts[client].encode(), "the journal") for client in texts}


def read_texts(store: Store, prefix: str) -> dict[str, str]:
    """Return each value under a prefix as text, by the rest of its key."""
    return {key: stored(store, prefix + key).decode() for key in store.keys(prefix)}


def check_journal(store: Store) -> list[JobRecord]:
    """Read all that a server's journal holds, and return its jobs. Damage raises an error."""
    records = read_records(store)
    for record in records:
        read_declines(store, record.id)
        read_finishes(store, record.id)
        RunFigures.parse(stored(store, f"figures/{record.id}"), "the journal")
        name = record.job.name
        if record.deleted:
            continue
        stored(store, f"findings/{record.id}")
        if digest(stored(store, f"broadcast/{record.id}")) != record.broadcast:
            raise Failure(
                Reason.STORAGE, f'the journal is damaged: the result of "{name}" has changed'
            )
    return records
