"""What the server's journal holds of each study.

study/ID              its `StudyRecord`
study-models/ID       its attached models, until it ends
verdict/ID/CLIENT     a client's `Verdict`
"""

from functools import cached_property

from pydantic import Field

from efdpc_common.protocol.rounds import Cohort, Id, JobState
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document
from efdpc_common.storage.store import Store, stored
from efdpc_common.study.approval import ApprovalTerms, SignedRequest, StudyRequest, Verdict
from efdpc_common.study.definition import ReclusterChoice, Study, StudyStep


class StudyRecord(Document):
    """The progress of one study. Times are in seconds since 1970."""

    signed_request: SignedRequest
    #: For each step, the invited clients.
    clients: tuple[Cohort, ...]
    #: By step name, the analyst's choice for a `recluster` step.
    choices: dict[str, ReclusterChoice] = Field(default_factory=dict)
    submitted_at: float
    #: The job id of each step that has started, or whose stored result is used.
    job_ids: tuple[Id, ...] = ()
    #: Set once the sites have been asked to approve.
    terms: ApprovalTerms | None = None
    is_approved: bool = False
    state: JobState = JobState.RUNNING
    #: Why the study ended early.
    code: Reason | None = None
    reason: str = ""
    #: Whether an analyst has had its results erased.
    deleted: bool = False

    @property
    def request(self) -> StudyRequest:
        return self.signed_request.request

    @property
    def id(self) -> str:
        return self.request.id

    @property
    def study(self) -> Study:
        return self.request.study

    @property
    def public_id(self) -> str:
        """The id by which analysts follow the study. A single job goes by its job id."""
        return self.request.get_job_id(self.study.steps[0]) if self.study.is_single_job else self.id

    @property
    def remaining_steps(self) -> tuple[StudyStep, ...]:
        return self.study.steps[len(self.job_ids) :]

    @cached_property
    def invited_clients(self) -> set[str]:
        """The clients that were asked to approve."""
        return set().union(*self.clients[self.terms.first_step :]) if self.terms else set()

    @property
    def needs_approval(self) -> bool:
        """A differentially private job needs none, because each site's budget limits it."""
        return not self.is_approved and not all(step.job.is_noisy for step in self.remaining_steps)

    @property
    def awaits_approval(self) -> bool:
        return self.state is JobState.RUNNING and self.terms is not None and not self.is_approved

    @property
    def lacks_choice(self) -> bool:
        """Whether the next step is a `recluster` for which the analyst has made no choice."""
        return any(
            step.task == "recluster" and step.name not in self.choices
            for step in self.remaining_steps[:1]
        )

    def get_source_job_id(self, step: StudyStep) -> str:
        """Return the id of the job whose model or pool `step` uses."""
        assert step.source
        return self.job_ids[self.study.get_step_index(step.source)]


def read_study_records(store: Store) -> list[StudyRecord]:
    """Return every study's record, in order of submission."""
    records = [
        StudyRecord.parse(stored(store, f"study/{study_id}"), "the journal")
        for study_id in store.keys("study/")
    ]
    return sorted(records, key=lambda record: record.submitted_at)


def read_verdicts(store: Store, study_id: str) -> dict[str, Verdict]:
    """Return the latest verdict of each client that has given one."""
    prefix = f"verdict/{study_id}/"
    return {
        client: Verdict.parse(stored(store, prefix + client), "the journal")
        for client in store.keys(prefix)
    }


def check_studies(store: Store) -> None:
    """Read every study in a server's journal. Damage raises an error."""
    for record in read_study_records(store):
        read_verdicts(store, record.id)
        if record.state is JobState.RUNNING:
            stored(store, f"study-models/{record.id}")
