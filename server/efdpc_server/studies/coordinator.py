"""The server's rules for studies. No sockets and no clock.

A study runs its steps in order, and each step is an ordinary job of the job `Coordinator`:

    submit ──▶ next step ──▶ has a stored result ──────────────────────────────▶ next step
                    └──────▶ request approval ──▶ approved ──▶ start its job ──▶ next step
                             (once per study)        └──▶ rejected or expired

The study ends after its last step, or at the first step that does not finish. Approval is requested
at the first step that has no stored result, so submitting a finished study again asks nobody.

Each transition is one commit. Starting a step takes two, one for the job and one for the study. A
step's job id follows from the request, so repeating that transition after a crash starts nothing.
"""

from collections.abc import Collection, Mapping

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_REASON, MAX_WAITING_STUDIES
from efdpc_common.protocol.rounds import JobState, Problem, Roster
from efdpc_common.reasons import Reason
from efdpc_common.storage.store import Store, Writes, stored
from efdpc_common.study.approval import ApprovalTerms, SignedRequest, StudyNotice, Verdict
from efdpc_common.study.definition import ReclusterChoice, StudyStep, split_models
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.studies.models import PreparedStep
from efdpc_server.studies.quorum import evaluate_verdicts
from efdpc_server.studies.records import StudyRecord, read_study_records, read_verdicts

_REMOVED_VERDICT = Verdict.from_rejection(
    Reason.MEMBER_REMOVED, "it was removed from the federation"
)


class StudyCoordinator:
    def __init__(
        self, roster: Roster, store: Store, jobs: Coordinator, *, requires_approval: bool = True
    ) -> None:
        """`requires_approval` is False in a local federation, whose clients ask for none."""
        self._requires_approval = requires_approval
        self._roster = roster
        self._store = store
        self._jobs = jobs
        #: All studies by id, in order of submission.
        self.records: dict[str, StudyRecord] = {}
        #: The ids of the running studies, oldest first. A dict of None is an ordered set.
        self.running_ids: dict[str, None] = {}
        #: By analyst and study digest, the id of the latest such study.
        self._latest_ids: dict[tuple[str, str], str] = {}
        #: By job id, the id of the latest single-job study that starts or resumes the job.
        self._single_job_studies: dict[str, str] = {}
        #: By study id, the verdicts of the running studies.
        self._verdicts: dict[str, dict[str, Verdict]] = {}
        for record in read_study_records(store):
            self._index_record(record)

    # What analysts do

    def submit_study(
        self,
        signed_request: SignedRequest,
        choices: Mapping[str, ReclusterChoice],
        joined_models: bytes,
        now: float,
    ) -> str:
        """Store a study, and return the id to follow.

        Unless the request has `again`, that is the id of an identical earlier study or job if one
        is running or has finished. Choices for its steps that have not started are updated.
        """
        request = signed_request.request
        study = request.study
        split_models(study, joined_models)
        recluster_steps = {step.name for step in study.steps if step.task == "recluster"}
        if unexpected := choices.keys() - recluster_steps:
            raise InputError(
                "unknown_recluster_step",
                t'The study has no recluster step "{min(unexpected)[:64]}".',
            )
        if earlier := self.records.get(request.id):  # The analyst's call was repeated.
            if earlier.signed_request.request_text != signed_request.request_text:
                raise Refusal(Reason.CONFLICT, f"the id {request.id} belongs to another study")
            return earlier.public_id
        if request.id in self._jobs.jobs:
            raise Refusal(Reason.CONFLICT, f"the id {request.id} belongs to a different job")

        record = StudyRecord(
            signed_request=signed_request,
            clients=tuple(map(self._resolve_clients, study.steps)),
            choices=dict(choices),
            submitted_at=now,
            is_approved=not self._requires_approval,
        )
        if not request.again and (earlier_id := self._reuse_earlier_study(record)):
            return earlier_id
        for step in study.steps:
            self._jobs.check_name(step.job)
        self._cancel_replaced_studies(record)
        self._check_waiting_limit(request.analyst)
        self._commit_record(record, {f"study-models/{record.id}": joined_models})
        return record.public_id

    def end_study(self, study_id: str, state: JobState, problem: Problem | None = None) -> None:
        """End a running study. The results of its steps are kept."""
        record = self.records[study_id]
        if record.state is JobState.RUNNING:
            if problem:
                record = record.but(code=problem.code, reason=problem.text[: 2 * MAX_REASON])
            self._commit_record(record.but(state=state), {f"study-models/{study_id}": None})

    def delete_study(self, study_id: str) -> None:
        """Erase the results of all steps of a study that has ended."""
        record = self.records[study_id]
        if record.state is JobState.RUNNING:
            raise InputError(
                "study_running",
                t'The study "{record.study.name}" is still running. Cancel it first.',
            )
        for job_id in record.job_ids:
            self._jobs.delete(job_id)
        self._commit_record(record.but(deleted=True), {})

    # What clients do

    def list_open_studies(self, client: str) -> list[str]:
        """Return the ids of the studies that `client` must know of, to decide or to answer."""
        unfinished = (self._jobs.jobs[job_id] for job_id in self._jobs.unfinished_jobs(client))
        study_ids = dict.fromkeys([*(job.study_id for job in unfinished), *self.running_ids])
        return [
            study_id
            for study_id in study_ids
            if study_id and client in self.records[study_id].invited_clients
        ]

    def build_notice(self, study_id: str) -> StudyNotice:
        record = self.records[study_id]
        assert record.terms
        return StudyNotice(signed_request=record.signed_request, terms=record.terms)

    def record_verdict(self, study_id: str, client: str, verdict: Verdict) -> bool:
        """Store a client's verdict, and return whether it is new. A late one is ignored."""
        record = self.records.get(study_id)
        if record is None or record.state is not JobState.RUNNING:
            return False
        if client not in record.invited_clients:
            raise Refusal(Reason.NOT_ALLOWED, f"{client} is not invited to the study")
        if self._verdicts[study_id].get(client) == verdict:
            return False
        self._store.commit({f"verdict/{study_id}/{client}": verdict.pack()})
        self._verdicts[study_id][client] = verdict
        return True

    # What the driver does

    def reuse_stored_job(self, study_id: str, prepared: PreparedStep) -> bool:
        """If an identical job is running or has finished, make it the next step and return True."""
        record = self.records[study_id]
        if record.request.again or record.remaining_steps[0].resumption:
            return False
        job = self._jobs.find_same_job(prepared.job, record.clients[len(record.job_ids)])
        if job:
            self._commit_record(record.but(job_ids=(*record.job_ids, job.id)), {})
        return job is not None

    def request_approval(self, study_id: str, model_origins: dict[str, str], now: float) -> None:
        """Announce the remaining steps to their clients."""
        record = self.records[study_id]
        terms = ApprovalTerms(
            clients=record.clients,
            first_step=len(record.job_ids),
            model_origins=model_origins,
            expires_at=now + record.study.approval_timeout,
        )
        self._commit_record(record.but(terms=terms), {})

    def apply_verdicts(self, study_id: str, connected: Collection[str], now: float) -> bool:
        """Approve or end a waiting study if its verdicts allow. Return whether it still waits."""
        record = self.records[study_id]
        outcome = evaluate_verdicts(record, self.get_verdicts(study_id), connected, now)
        if isinstance(outcome, Problem):
            self.end_study(study_id, JobState.FAILED, outcome)
        elif outcome:
            self._commit_record(record.but(is_approved=True), {})
        return outcome is False

    def start_step(self, study_id: str, prepared: PreparedStep, now: float) -> None:
        """Start or resume the job of the next step."""
        record = self.records[study_id]
        step = record.remaining_steps[0]
        job_id = record.request.get_job_id(step)
        if resumption := step.resumption:
            if self._jobs.record(job_id).study_id != study_id:
                rounds, accept_loss = resumption.rounds, resumption.accept_loss
                self._jobs.resume(job_id, rounds, now, accept_loss=accept_loss, study_id=study_id)
        else:
            is_recluster = step.task == "recluster"
            self._jobs.submit(
                job_id,
                prepared.job,
                now,
                start=prepared.start,
                clients=record.clients[len(record.job_ids)],
                study_id=study_id,
                figures=self._jobs.figures(record.get_source_job_id(step))
                if is_recluster
                else None,
            )
        self._commit_record(record.but(job_ids=(*record.job_ids, job_id)), {})

    # What anyone may look up

    def find_study(self, public_id: str) -> StudyRecord | None:
        """Return the study with this id or, for a job's id, its latest single-job study."""
        return self.records.get(self._single_job_studies.get(public_id, public_id))

    def get_verdicts(self, study_id: str) -> dict[str, Verdict]:
        """Return the verdicts by client. A client that has left the federation has rejected."""
        record = self.records[study_id]
        if record.state is not JobState.RUNNING:
            return read_verdicts(self._store, study_id)
        removed_clients = record.invited_clients.difference(self._roster.clients)
        return self._verdicts[study_id] | dict.fromkeys(removed_clients, _REMOVED_VERDICT)

    def read_joined_models(self, study_id: str) -> bytes:
        """Return the attached models of a running study, concatenated."""
        return stored(self._store, f"study-models/{study_id}")

    # The steps that transitions share

    def _resolve_clients(self, step: StudyStep) -> tuple[str, ...]:
        """Return the clients of `step`, after checking that it fits the federation."""
        if resumption := step.resumption:
            job = self._jobs.record(resumption.job_id)
            if job.job.settings_digest != step.job.settings_digest:
                raise Refusal(Reason.CONFLICT, f"job {job.id[:8]} has other settings")
            if job.state is not JobState.RUNNING:
                self._jobs.prepare_resume(job.id, resumption.rounds, resumption.accept_loss)
            return tuple(client for client in job.clients if client in self._roster.clients)
        return self._jobs.resolve_clients(step.job)

    def _cancel_replaced_studies(self, record: StudyRecord) -> None:
        """Cancel the analyst's unapproved studies of the same name, so no site approves those."""
        key = (record.request.analyst, record.study.name)
        for other in [self.records[study_id] for study_id in self.running_ids]:
            is_replaceable = not (other.is_approved or other.study.is_single_job)
            if is_replaceable and (other.request.analyst, other.study.name) == key:
                problem = Problem(code=Reason.CANCELLED, text=f"study {record.id[:8]} replaced it")
                self.end_study(other.id, JobState.CANCELLED, problem)

    def _reuse_earlier_study(self, record: StudyRecord) -> str | None:
        """Return the id of an earlier study or job that makes `record` unnecessary."""
        study = record.study
        if resumption := study.steps[0].resumption:
            if self._jobs.record(resumption.job_id).state is JobState.RUNNING:
                return resumption.job_id
        elif study.is_single_job and (
            job := self._jobs.find_same_job(study.steps[0].job, record.clients[0])
        ):
            return job.id

        earlier = self.records.get(self._latest_ids.get((record.request.analyst, study.digest), ""))
        if earlier is None or earlier.clients != record.clients:
            return None
        if study.is_single_job and earlier.job_ids:  # Its job has ended, or was found above.
            return None
        started_steps = [step.name for step in study.steps[: len(earlier.job_ids)]]
        if any(earlier.choices.get(name) != record.choices.get(name) for name in started_steps):
            return None
        if earlier.state is JobState.RUNNING:
            if earlier.choices != record.choices:
                self._commit_record(earlier.but(choices=record.choices), {})
            return earlier.public_id
        has_results = not any(self._jobs.jobs[job_id].deleted for job_id in earlier.job_ids)
        is_reusable = earlier.state is JobState.FINISHED and has_results
        return earlier.id if is_reusable and not study.is_single_job else None

    def _check_waiting_limit(self, analyst: str) -> None:
        running = (self.records[study_id] for study_id in self.running_ids)
        waiting_count = sum(
            one.awaits_approval for one in running if one.request.analyst == analyst
        )
        if waiting_count >= MAX_WAITING_STUDIES:
            raise InputError(
                "too_many_waiting_studies",
                t"{waiting_count} studies of {analyst} await approval, which is the limit. "
                t"Cancel some first.",
            )

    def _commit_record(self, record: StudyRecord, writes: Writes) -> None:
        self._store.commit({f"study/{record.id}": record.pack(), **writes})
        self._index_record(record)

    def _index_record(self, record: StudyRecord) -> None:
        if record.id not in self.records:
            self._latest_ids[record.request.analyst, record.study.digest] = record.id
            if record.study.is_single_job:
                self._single_job_studies[record.public_id] = record.id
        self.records[record.id] = record
        if record.state is not JobState.RUNNING:
            self.running_ids.pop(record.id, None)
            self._verdicts.pop(record.id, None)
        elif record.id not in self.running_ids:
            self.running_ids[record.id] = None
            self._verdicts[record.id] = read_verdicts(self._store, record.id)
