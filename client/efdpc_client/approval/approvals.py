"""A site's decisions on studies, and what each approval covers. No sockets and no clock.

An approval covers one signed request with the terms that came with it. That fixes:

- the analyst and every setting, through the signature;
- each step's job id, so that no step runs twice (`StudyRequest.get_job_id`);
- each step's clients, and the most rounds of each of its queries.

The journal holds, by the request's id:

    study/ID              its `StudyNotice`, as it first arrived
    study-status/ID       its `StudyStatus`
    study-models/ID       its attached models, for the preview, until it closes
    awaiting/ID           an `AwaitingStudy`, while the operator has yet to decide

An automatic rejection ends the study before an operator can see it. So approving such a study
stores `standing-approval/DIGEST`, which admits one later request with the same study and terms.
"""

from collections.abc import Collection
from datetime import datetime
from typing import Literal

from efdpc_client.approval.mailbox import AWAITING_PREFIX, AwaitingStudy
from efdpc_client.privacy.history import History
from efdpc_client.privacy.ledger import Decision, Entry
from efdpc_client.privacy.policy import Policy
from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.rounds import Notice, Roster, Round
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document, digest
from efdpc_common.storage.store import Store, Writes, stored
from efdpc_common.study.approval import StudyNotice, Verdict, VerdictKind
from efdpc_common.study.definition import DEFAULT_APPROVAL_TIMEOUT, StudyStep
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.queries import Query

#: The seconds for which a standing approval waits for the analyst to submit the study again.
STANDING_APPROVAL_TIMEOUT = DEFAULT_APPROVAL_TIMEOUT
_REJECTED_TEXT = "its operator rejected the study"
_MOVED_VERDICT = Verdict.from_rejection(Reason.NOT_APPROVED, "its approval went to a later request")


class _StandingApproval(Document):
    #: The id of the request that the operator approved.
    study_id: str
    expires_at: float


class StudyStatus(Document):
    """Where one study stands at this site."""

    name: str
    #: The name of this site's client.
    client: str
    received_at: datetime
    #: When the study expires if it is undecided, in seconds since 1970.
    expires_at: float
    verdict: Verdict
    #: Whether the verdict is a decision in the ledger. Any other is reassessed at each connection.
    is_decided: bool = False
    #: Whether the server still announces the study.
    is_open: bool = True

    def is_awaiting(self, now: datetime) -> bool:
        """Return whether the study awaits the operator's decision."""
        is_pending = self.verdict.kind is VerdictKind.PENDING
        return is_pending and self.is_open and now.timestamp() < self.expires_at

    def is_admissible(self, now: datetime) -> bool:
        """Return whether the policy rejected it as unusual, and the operator may overrule that."""
        return self.verdict.code is Reason.UNUSUAL and now.timestamp() < self.expires_at


def needs_approval(policy: Policy, job: Job) -> bool:
    """Return whether `job` needs approval at a site with this `policy`.

    The privacy budget limits a differentially private job. A published model takes no answer, and
    a site with a budget does not even report whether it could use one.
    """
    return not job.is_noisy and (bool(job.queries) or policy.epsilon is None)


class Approvals:
    def __init__(self, roster: Roster, store: Store, history: History) -> None:
        self._roster = roster
        self._store = store
        self._history = history
        #: By study id.
        self.statuses = {
            study_id: StudyStatus.parse(stored(store, f"study-status/{study_id}"), "the journal")
            for study_id in store.keys("study-status/")
        }
        #: The notices of open studies that have been read, by study id.
        self._notices: dict[str, StudyNotice] = {}
        self._open_ids = {study_id for study_id, one in self.statuses.items() if one.is_open}

    def get_notice(self, study_id: str) -> StudyNotice:
        notice = self._notices.get(study_id)
        if notice is None:
            notice = StudyNotice.parse(stored(self._store, f"study/{study_id}"), "the journal")
            if study_id in self._open_ids:
                self._notices[study_id] = notice
        return notice

    def list_steps(self, study_id: str) -> list[tuple[StudyStep, tuple[str, ...]]]:
        """Return the steps that will run at this site, each with its clients in the federation."""
        steps = self.get_notice(study_id).list_steps(self.statuses[study_id].client)
        members = set(self._roster.clients)
        return [(step, tuple(filter(members.__contains__, clients))) for step, clients in steps]

    def list_open_approved_ids(self) -> list[str]:
        return [
            study_id
            for study_id, status in self.statuses.items()
            if status.is_open and status.verdict.kind is VerdictKind.APPROVED
        ]

    def read_joined_models(self, study_id: str) -> bytes:
        """Return the study's attached models, or no bytes if the server did not send them."""
        return self._store.get(f"study-models/{study_id}") or b""

    # What the server causes

    def store_study(
        self, notice: StudyNotice, joined_models: bytes, client: str, now: datetime
    ) -> StudyNotice:
        """Store a study whose signature is valid, and return its notice as it first arrived."""
        study_id = notice.request.id
        if status := self.statuses.get(study_id):
            first_notice = self.get_notice(study_id)
            if first_notice.signed_request.request_text != notice.signed_request.request_text:
                raise Refusal(Reason.CONFLICT, "it knows a different study by this id")
            if not status.is_open:
                # A restored server can reopen a study, which then uses up any standing approval.
                writes: Writes = {self.get_standing_key(study_id): None}
                self._commit_status(study_id, status.but(is_open=True), writes)
            return first_notice
        status = StudyStatus(
            name=notice.request.study.name,
            client=client,
            received_at=now,
            expires_at=notice.terms.expires_at,
            verdict=Verdict(kind=VerdictKind.PENDING),
        )
        self._notices[study_id] = notice
        writes = {f"study/{study_id}": notice.pack(), f"study-models/{study_id}": joined_models}
        self._commit_status(study_id, status, writes)
        return notice

    def close_studies(self, study_ids: Collection[str]) -> None:
        for study_id in self._open_ids.intersection(study_ids):
            status = self.statuses[study_id].but(is_open=False)
            keeps_models = status.verdict.code is Reason.UNUSUAL  # The operator may still review.
            writes = {} if keeps_models else {f"study-models/{study_id}": None}
            self._commit_status(study_id, status, writes)

    def close_other_studies(self, open_ids: Collection[str]) -> None:
        self.close_studies(self._open_ids.difference(open_ids))

    # Decisions

    def set_provisional_verdict(self, study_id: str, verdict: Verdict) -> None:
        """Store a verdict that is no decision, such as that the policy forbids the study."""
        self._commit_status(study_id, self.statuses[study_id].but(verdict=verdict))

    def record_decision(
        self,
        study_id: str,
        verdict: Verdict,
        decided_by: Literal["operator", "policy"],
        now: datetime,
        writes: Writes | None = None,
    ) -> None:
        """Store a decision and its ledger line in one commit."""
        request = self.get_notice(study_id).request
        decision = Decision(
            study_digest=request.study.digest,
            analyst=request.analyst,
            decided_by=decided_by,
            reason=verdict.reason,
        )
        entry = Entry.of_nothing(study_id, request.study.name, verdict.kind.value, now)
        status = self.statuses[study_id].but(verdict=verdict, is_decided=True)
        writes = {**self._make_status_writes(study_id, status), **(writes or {})}
        self._history.note(entry.but(decision=decision), writes)
        self._cache_status(study_id, status)

    def check_decidable(self, study_id: str, approve: bool, now: datetime) -> None:
        """Raise an `InputError` unless the operator can make this decision now."""
        status = self.statuses[study_id]
        label = f'The study "{status.name}" ({study_id[:8]})'
        if status.is_admissible(now):
            return
        if not status.is_open:
            # The server can reopen a study, so its approval must stay revocable.
            if approve or status.verdict.kind is not VerdictKind.APPROVED:
                raise InputError(
                    "study_ended", t"{label} has ended. The analyst can submit it again."
                )
        elif approve and status.verdict.kind is VerdictKind.REJECTED and not status.is_decided:
            raise InputError(
                "study_forbidden", t"{label} cannot be approved: {status.verdict.reason}."
            )
        elif approve and now.timestamp() >= status.expires_at:
            raise InputError(
                "study_expired", t"{label} has expired. The analyst can submit it again."
            )

    def apply_operator_decision(
        self, study_id: str, approve: bool, reason: str, now: datetime
    ) -> None:
        """Approve or reject a study. Rejecting an approved one revokes the approval."""
        verdict = Verdict(kind=VerdictKind.APPROVED)
        if not approve:
            text = f"{_REJECTED_TEXT}: {reason}" if reason else _REJECTED_TEXT
            verdict = Verdict.from_rejection(Reason.REJECTED, text)
        status = self.statuses[study_id]
        if status.is_decided and status.verdict == verdict:
            return
        self.check_decidable(study_id, approve, now)
        is_standing = approve and not status.is_open
        expires_at = now.timestamp() + STANDING_APPROVAL_TIMEOUT
        standing = _StandingApproval(study_id=study_id, expires_at=expires_at)
        writes = {self.get_standing_key(study_id): standing.pack() if is_standing else None}
        self.record_decision(study_id, verdict, "operator", now, writes)

    def take_standing_approval(self, study_id: str, now: datetime) -> bool:
        """Move a matching standing approval to this study, and return whether there was one."""
        key = self.get_standing_key(study_id)
        packed = self._store.get(key)
        standing = _StandingApproval.parse(packed, "the journal") if packed else None
        if standing is None or standing.expires_at < now.timestamp():
            return False
        approved_id = standing.study_id
        # The approval moves, so the earlier request cannot run as well.
        earlier = self.statuses[approved_id].but(verdict=_MOVED_VERDICT)
        writes = {key: None, **self._make_status_writes(approved_id, earlier)}
        self.record_decision(study_id, Verdict(kind=VerdictKind.APPROVED), "operator", now, writes)
        self._cache_status(approved_id, earlier)
        return True

    # What the outbox asks

    def check_not_rejected(self, study_id: str) -> None:
        """Refuse any step of a study that the operator rejected, even if it needs no approval."""
        status = self.statuses.get(study_id)
        if status and status.verdict.code is Reason.REJECTED:
            raise Refusal(Reason.REJECTED, status.verdict.reason)

    def check_job(self, notice: Notice, job: Job, now: datetime) -> None:
        """Raise a `Refusal` unless the notice's job is a step of an approved study."""
        status = self.statuses.get(notice.study_id)
        if status and status.is_awaiting(now):
            raise Refusal(Reason.AWAITING_APPROVAL, "its operator has yet to approve the study")
        step, _ = self._find_approved_step(notice.study_id, notice.job_id)
        if not step.covers_job(job):
            raise Refusal(Reason.NOT_APPROVED, "the job differs from the step that it approved")

    def check_round(self, study_id: str, round: Round, query: Query, answer_count: int) -> None:
        """Raise a `Refusal` unless the approval covers `round`, after `answer_count` of `query`."""
        step, clients = self._find_approved_step(study_id, round.job_id)
        if answer_count >= (limit := step.get_round_limit(query)):
            problem = (
                f'its approval covers {limit:,} "{query.name}" round(s), which it has answered'
            )
            raise Refusal(Reason.NOT_APPROVED, problem)
        min_cohort_size = step.job.get_min_cohort_size(len(clients))
        is_subset = set(clients).issuperset(round.clients)
        if not is_subset or query.fewest_clients(round) < min_cohort_size:
            raise Refusal(Reason.NOT_APPROVED, "the round has other clients than it approved")

    def _find_approved_step(self, study_id: str, job_id: str) -> tuple[StudyStep, tuple[str, ...]]:
        """Return the approved step that has this job id, with its clients."""
        status = self.statuses.get(study_id)
        if status and status.verdict.kind is VerdictKind.REJECTED:
            raise Refusal(status.verdict.code or Reason.NOT_APPROVED, status.verdict.reason)
        if status and status.is_decided and status.is_open:
            request = self.get_notice(study_id).request
            for step, clients in self.list_steps(study_id):
                if request.get_job_id(step) == job_id:
                    return step, clients
        raise Refusal(Reason.NOT_APPROVED, "it has not approved this job")

    # Storage

    def get_standing_key(self, study_id: str) -> str:
        """Return the journal key that all requests with the same analyst, study and terms share."""
        notice = self.get_notice(study_id)
        request, terms = notice.request, notice.terms.but(expires_at=0.0)
        identity = f"{request.analyst} {request.study.digest} {terms.checksum()}"
        return f"standing-approval/{digest(identity.encode())}"

    def _make_status_writes(self, study_id: str, status: StudyStatus) -> Writes:
        awaiting = AwaitingStudy(name=status.name, expires_at=status.expires_at)
        is_pending = status.is_open and status.verdict.kind is VerdictKind.PENDING
        return {
            f"study-status/{study_id}": status.pack(),
            AWAITING_PREFIX + study_id: awaiting.pack() if is_pending else None,
        }

    def _commit_status(
        self, study_id: str, status: StudyStatus, writes: Writes | None = None
    ) -> None:
        if status != self.statuses.get(study_id):
            self._store.commit({**self._make_status_writes(study_id, status), **(writes or {})})
            self._cache_status(study_id, status)

    def _cache_status(self, study_id: str, status: StudyStatus) -> None:
        self.statuses[study_id] = status
        if status.is_open:
            self._open_ids.add(study_id)
        else:
            self._open_ids.discard(study_id)
            self._notices.pop(study_id, None)
