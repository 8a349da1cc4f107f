"""Gives the verdict on a study that the server has announced. It reads no row."""

from datetime import datetime

from efdpc_client.approval.approvals import needs_approval
from efdpc_client.approval.risks import Risk, filter_current_releases, find_risks
from efdpc_client.privacy import gate
from efdpc_client.rounds.outbox import Outbox
from efdpc_client.site import Site
from efdpc_common.errors import Refusal
from efdpc_common.reasons import Reason
from efdpc_common.study.approval import StudyNotice, Verdict, VerdictKind

_APPROVED = Verdict(kind=VerdictKind.APPROVED)
#: An automatic rejection names this many findings.
_MAX_RISKS_NAMED = 3


def assess_study(
    notice: StudyNotice,
    joined_models: bytes,
    client: str,
    site: Site,
    outbox: Outbox,
    now: datetime,
) -> Verdict:
    """Store a study whose signature has been verified, and return the site's verdict on it.

    A stored decision stands. Otherwise the policy may forbid the study or decide it, and failing
    that the verdict is pending until the operator decides.
    """
    approvals = outbox.approvals
    notice = approvals.store_study(notice, joined_models, client, now)
    study_id = notice.request.id
    if not approvals.statuses[study_id].is_decided:
        _apply_policy(study_id, site, outbox, now)
    return approvals.statuses[study_id].verdict


def find_study_risks(study_id: str, site: Site, outbox: Outbox) -> list[Risk]:
    """Return what is unusual about a stored study, after all that the site has approved."""
    approvals, all_releases = outbox.approvals, outbox.releases()
    released_job_ids = {release.footprint.job_id for release in all_releases}
    queued_steps = [
        (step, clients)
        for other_id in approvals.list_open_approved_ids()
        if other_id != study_id
        for step, clients in approvals.list_steps(other_id)
        if approvals.get_notice(other_id).request.get_job_id(step) not in released_job_ids
    ]
    return find_risks(
        approvals.list_steps(study_id),
        approvals.get_notice(study_id).terms.model_origins,
        site.policy,
        site.id_column,
        filter_current_releases(all_releases, site.data, site.policy),
        queued_steps,
    )


def _apply_policy(study_id: str, site: Site, outbox: Outbox, now: datetime) -> None:
    approvals, policy = outbox.approvals, site.policy
    steps = approvals.list_steps(study_id)
    try:
        for step, clients in steps:
            gate.check_job(policy, step.job)
            if step.job.queries:
                gate.check_cohort_size(policy, step.job.get_min_cohort_size(len(clients)))
    except Refusal as refusal:
        verdict = Verdict.from_rejection(refusal.code, str(refusal))
        approvals.set_provisional_verdict(study_id, verdict)
        return
    if not any(needs_approval(policy, step.job) for step, _ in steps):
        approvals.set_provisional_verdict(study_id, _APPROVED)
    elif approvals.take_standing_approval(study_id, now):
        return
    elif policy.approval == "automatic":
        verdict = _decide_automatically(find_study_risks(study_id, site, outbox))
        approvals.record_decision(study_id, verdict, "policy", now)
    else:
        approvals.set_provisional_verdict(study_id, Verdict(kind=VerdictKind.PENDING))


def _decide_automatically(risks: list[Risk]) -> Verdict:
    findings = [f'"{one.step_name}" {one.description}' for one in risks if not one.is_allowed]
    if not findings:
        return _APPROVED
    reason = "it approves no unusual study automatically: " + ". ".join(findings[:_MAX_RISKS_NAMED])
    return Verdict.from_rejection(Reason.UNUSUAL, reason)
