"""Builds the status of a job or a study, as analysts see it."""

from efdpc_common.protocol.rounds import JobState, Problem
from efdpc_common.reasons import Reason
from efdpc_common.rpc.messages import JOB_STATES
from efdpc_common.study.approval import APPROVAL_PHASE, CHOICE_PHASE, VerdictKind
from efdpc_proto.v1 import job_pb2 as pb
from efdpc_server.rounds.departures import say_removed
from efdpc_server.rounds.job_manager import JobManager
from efdpc_server.rounds.job_records import JobRecord
from efdpc_server.rounds.restores import LOST
from efdpc_server.studies.quorum import filter_clients, list_rejections
from efdpc_server.studies.records import StudyRecord


def build_status(manager: JobManager, public_id: str) -> pb.JobStatus:
    """Return the status for the id of a job or a study. An unknown id raises an `InputError`.

    A single job has the status of its study until it starts, or until it is resumed.
    """
    study = manager.studies.find_study(public_id)
    if study and not study.study.is_single_job:
        return _build_study_status(manager, study, public_id)
    if study is None or study.job_ids:
        job_id = study.job_ids[0] if study else public_id
        return _build_job_status(manager, manager.coordinator.record(job_id))
    job = manager.coordinator.jobs.get(public_id)
    if job is None:
        return _build_study_status(manager, study, public_id)
    if study.state is JobState.RUNNING:
        status = _build_study_status(manager, study, public_id)
        status.round, status.released, status.aborted = job.opened, job.released, job.aborted
        return status
    status = _build_job_status(manager, job)
    status.notes.append(f"It was not resumed: {study.reason}")
    return status


def list_statuses(manager: JobManager, ended_limit: int | None) -> list[pb.JobStatus]:
    """List all running jobs and studies and the latest `ended_limit` others, oldest first."""
    jobs, studies = manager.coordinator.jobs, manager.studies
    submission_times = {job_id: record.submitted for job_id, record in jobs.items()}
    running_ids = set(manager.coordinator.running_jobs())
    for record in studies.records.values():
        public_id = record.public_id
        if not (record.study.is_single_job and record.job_ids):
            submission_times.setdefault(public_id, record.submitted_at)
        if record.state is JobState.RUNNING:
            running_ids.add(public_id)
    public_ids = sorted(submission_times, key=submission_times.__getitem__)
    ended_ids = [public_id for public_id in public_ids if public_id not in running_ids]
    hidden_ids = set(ended_ids[:-ended_limit] if ended_limit else ())
    statuses = [build_status(manager, one) for one in public_ids if one not in hidden_ids]
    lost_ids = sorted(manager.coordinator.lost.ids - submission_times.keys())
    return statuses + [_build_lost_status(job_id) for job_id in lost_ids]


def _build_study_status(manager: JobManager, record: StudyRecord, public_id: str) -> pb.JobStatus:
    study = record.study
    verdicts = manager.studies.get_verdicts(record.id)
    rejections = list_rejections(verdicts)
    status = pb.JobStatus(
        job_id=public_id,
        name=study.name,
        task=study.steps[0].task if study.is_single_job else "study",
        analyst=record.request.analyst,
        state=JOB_STATES[record.state],
        reason=record.reason,
        code=record.code or "",
        problems={client: problem.text for client, problem in rejections.items()},
        client_codes={client: problem.code for client, problem in rejections.items()},
        step_job_ids=record.job_ids,
        deleted=record.deleted,
    )
    if record.terms:
        approval = status.approval
        approval.approved_by.extend(sorted(filter_clients(verdicts, VerdictKind.APPROVED)))
        approval.pending_at.extend(sorted(filter_clients(verdicts, VerdictKind.PENDING)))
        approval.no_answer_from.extend(sorted(record.invited_clients - verdicts.keys()))
        approval.expires_at = record.terms.expires_at
    if record.state is not JobState.RUNNING:
        return status

    if driver := manager.study_drivers.get(record.id):
        status.trouble = driver.storage_error and f"{manager.me.name}: {driver.storage_error}"
    latest_job = manager.coordinator.jobs[record.job_ids[-1]] if record.job_ids else None
    if record.awaits_approval:
        status.phase = APPROVAL_PHASE
        status.waiting_for.extend(
            sorted([*status.approval.pending_at, *status.approval.no_answer_from])
        )
    elif latest_job and latest_job.state is not JobState.FINISHED:
        status.phase = f"step {latest_job.job.name}"
    elif record.lacks_choice:
        status.phase = CHOICE_PHASE
    return status


def _build_job_status(manager: JobManager, record: JobRecord) -> pb.JobStatus:
    finished = manager.coordinator.finished[record.id]
    problems = dict(manager.coordinator.declined[record.id])
    for client, finish in finished.items():
        if finish.problem:
            problems[client] = Problem(code=finish.code or Reason.UNKNOWN, text=finish.problem)
    codes = {client: problem.code for client, problem in problems.items()}
    study = manager.studies.records.get(record.study_id)
    is_step = study is not None and not study.study.is_single_job
    status = pb.JobStatus(
        job_id=record.id,
        name=record.job.name,
        task="recluster" if is_step and record.job.task == "publish" else record.job.task,
        finished_by=sorted(finished),
        state=JOB_STATES[record.state],
        reason=f"{record.reason} {record.declines}".strip(),
        round=record.opened,
        released=record.released,
        problems={client: problem.text for client, problem in problems.items()},
        code=record.code or "",
        client_codes=record.decline_codes | codes,
        aborted=record.aborted,
        notes=_list_notes(record),
        deleted=record.deleted,
        noisy=record.job.is_noisy,
    )
    if record.state is not JobState.RUNNING:
        status.unfinished_by.extend(manager.coordinator.yet_to_finish(record.id))
    if record.state is JobState.RUNNING and (driver := manager.drivers.get(record.id)):
        status.phase, status.trouble = driver.phase, driver.trouble
        status.waiting_for.extend(driver.waiting_for)
    elif record.state is JobState.FINISHED:
        present = (client for client in record.clients if manager.connected[client])
        status.waiting_for.extend(client for client in present if client not in finished)
        status.phase = record.closing if status.waiting_for else ""
    return status


def _build_lost_status(job_id: str) -> pb.JobStatus:
    return pb.JobStatus(
        job_id=job_id, state=pb.JOB_STATE_FAILED, reason=LOST, code=Reason.SERVER_RESTORED
    )


def _list_notes(record: JobRecord) -> list[str]:
    """Say what bears on a job and is not already its reason."""
    notes = []
    if record.removed and record.code is not Reason.MEMBER_REMOVED:
        running = record.state is JobState.RUNNING
        what_follows = (
            "The job goes on with the other sites if their policies allow it, and otherwise ends"
            if running
            else "The job has no rows from there since then"
        )
        notes.append(f"{say_removed(record)}. {what_follows}.")
    if record.outdated and record.code is not Reason.SERVER_RESTORED:
        notes.append("The server lost rounds of it in a restore, so sites may have a later model.")
    return notes
