"""Decides from the sites' verdicts whether a study starts, ends, or keeps waiting."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from efdpc_common.protocol.rounds import Cohort, Problem, name_some
from efdpc_common.reasons import Reason
from efdpc_common.study.approval import Verdict, VerdictKind
from efdpc_common.study.definition import StudyStep
from efdpc_server.rounds.cohort import explain_declines
from efdpc_server.studies.records import StudyRecord


def evaluate_verdicts(
    record: StudyRecord, verdicts: Mapping[str, Verdict], connected: Collection[str], now: float
) -> bool | Problem:
    """Return True if the study can start, False to keep waiting, or the reason why it ends.

    A study waits for every site, with one exception. If `min_clients` lets every step run with the
    sites that have approved, it does not wait for a client that has never answered and is not
    `connected`, nor for any client after it expires.
    """
    assert record.terms
    approved = filter_clients(verdicts, VerdictKind.APPROVED)
    rejected = filter_clients(verdicts, VerdictKind.REJECTED)
    has_quorum = True
    steps = list(zip(record.study.steps, record.clients, strict=True))
    for step, clients in steps[record.terms.first_step :]:
        quorum = _get_quorum(step, clients)
        if len(set(clients) - rejected) < quorum:
            return _describe_rejection(verdicts)
        has_quorum &= len(approved.intersection(clients)) >= quorum

    undecided = record.invited_clients - approved - rejected
    if now < record.terms.expires_at:
        is_awaited = (client in verdicts or client in connected for client in undecided)
        return has_quorum and not any(is_awaited)
    if has_quorum and approved:
        return True
    expiry = datetime.fromtimestamp(record.terms.expires_at, UTC)
    text = f"it expired on {expiry:%Y-%m-%d %H:%M} UTC with no decision by {name_some(undecided)}."
    return Problem(code=Reason.STUDY_EXPIRED, text=text)


def filter_clients(verdicts: Mapping[str, Verdict], kind: VerdictKind) -> set[str]:
    return {client for client, verdict in verdicts.items() if verdict.kind is kind}


def list_rejections(verdicts: Mapping[str, Verdict]) -> dict[str, Problem]:
    """Return the reason of each client that has rejected the study."""
    return {
        client: Problem(code=verdict.code or Reason.UNKNOWN, text=verdict.reason)
        for client, verdict in verdicts.items()
        if verdict.kind is VerdictKind.REJECTED
    }


def _get_quorum(step: StudyStep, clients: Cohort) -> int:
    """Return how many clients must approve `step`. Publishing a model needs no answers."""
    return (step.job.min_clients or len(clients)) if step.job.queries else 0


def _describe_rejection(verdicts: Mapping[str, Verdict]) -> Problem:
    rejections = list_rejections(verdicts)
    codes = {problem.code for problem in rejections.values()}
    candidates = (Reason.REJECTED, Reason.UNUSUAL, Reason.MEMBER_REMOVED)
    code = next((code for code in candidates if code in codes), Reason.TOO_FEW_CLIENTS)
    return Problem(code=code, text=f"it was not approved. {explain_declines(rejections)}")
