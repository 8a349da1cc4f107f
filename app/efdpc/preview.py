"""What a job would take from a site. Nothing is sent, and nothing is recorded.

The job runs in this process with this site alone, on the code that would really answer it and
through the site's own gate. It starts from the site's real history, but writes only to a copy.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from efdpc.in_process import InProcessFederation
from efdpc_client.privacy.budget import describe_budget
from efdpc_client.privacy.footprint import Footprint
from efdpc_client.privacy.gate import check_job
from efdpc_client.privacy.ledger import Disclosure, key_of, numbers_of
from efdpc_client.privacy.policy import Policy
from efdpc_client.queries.noisy import read_question
from efdpc_client.queries.request import Contribution, JobMemory
from efdpc_client.rounds.outbox import Outbox, read_accepted_jobs
from efdpc_client.site import Observer, Site
from efdpc_common.diagnostics import Diagnostic
from efdpc_common.errors import InputError, Refusal
from efdpc_common.protocol.noise import largest_cost
from efdpc_common.protocol.rounds import Cohort, JobState, Roster
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Versioned, is_unset
from efdpc_common.storage.store import MemoryStore, Store, stored
from efdpc_common.study.definition import StudyBundle, StudyStep
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.clustering.model import Model
from efdpc_common.tasks.jobs import Job
from efdpc_common.tasks.model_files import AnyModel
from efdpc_common.tasks.model_jobs import JobWithModel
from efdpc_common.tasks.queries import Query, TotalsQuery
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings, TrainingState
from efdpc_common.tasks.training.updates import UpdateQuery
from efdpc_server.plans.clustering import ClusteringPlan
from efdpc_server.plans.plan import Step
from efdpc_server.plans.training import TrainingPlan
from efdpc_server.studies.models import read_result_model


class Preview(Versioned):
    disclosures: tuple[Disclosure, ...]
    #: False if the peaks or the update rest on the site's own scaling, not the federation's.
    exact: bool
    #: For a noisy job, what it would cost, and what is left of the site's budget, in words.
    budget: str | None = Field(default=None, exclude_if=is_unset)


def preview(job: Job, client: str, roster: Roster, site: Site, journal: Store) -> Preview:
    """Answer a job's rounds up to its first peaks or its first update. Raise what the client would.

    Of a growing job that is already running here, it answers the next round. Of a job with a
    holdout, it also answers the rounds that would follow training. Of a noisy job it answers the
    first round, since the later questions depend on the noise.
    """
    clients = job.invited(roster.clients)
    job.check_clients(clients)
    if client not in clients:
        raise Refusal(Reason.NOT_ALLOWED, "it is not among the job's clients")

    if not job.queries:
        check_job(site.policy, job)
        return Preview(disclosures=(), exact=True)

    store = MemoryStore(base=journal)
    outbox = Outbox(roster, site.policy, store)
    running_id = None if job.is_noisy else _running_id(job, outbox)
    resumed = _resumed_step(job, clients, site) if running_id else None
    if running_id:
        _rewind(running_id, outbox, store, from_the_start=resumed is None)
    quiet_site = replace(site, out=None, observer=_WithoutProblems(site.observer))
    steer = _AsIfAllAnswer(clients, resumed)
    federation = InProcessFederation(
        {client: quiet_site},
        roster=roster,
        stores={client: store},
        steer=steer,
    )

    job_id = federation.submit(job, running_id)
    disclosures = []
    while True:
        contribution = federation.ask(job_id, client)
        if contribution is None:
            raise federation.errors[job_id][client]
        query = federation.record(job_id).query
        if job.budget:
            first = _in_natural_units(contribution, job, federation.results(job_id).broadcast)
            return Preview(
                disclosures=(first,), exact=True, budget=_cost_in_words(job, site, outbox)
            )
        disclosures.append(_in_full(contribution, query, len(clients)))
        if isinstance(job, FedAvgJob) and job.holdout and isinstance(query, UpdateQuery):
            broadcast = federation.results(job_id).broadcast
            steer.next_step = _as_if_trained(job, clients, broadcast, disclosures[-1])
        elif not isinstance(query, TotalsQuery):
            break  # Only totals lead to rounds that one site can work out by itself.
        federation.release(job_id, (client,))
        record = federation.record(job_id)
        if record.reason:
            raise InputError("invalid_job", record.reason)
        if record.current is None:
            break
    return Preview(disclosures=tuple(disclosures), exact=_is_exact(job, disclosures))


class StudyPreviewer:
    """Previews the steps of one study, each by itself against the site's real history.

    The model of an earlier step does not exist yet, so one made from this site's rows stands in.
    """

    def __init__(
        self, bundle: StudyBundle, client: str, roster: Roster, site: Site, journal: Store
    ) -> None:
        self._bundle = bundle
        self._client = client
        self._roster = roster
        self._site = site
        self._journal = journal
        #: By the name of a source step, its stand-in model.
        self._models: dict[str, AnyModel] = {}

    def preview_step(self, step: StudyStep) -> Preview:
        """Return what `step` would take from the site, or raise what the client would."""
        job, journal = step.job, self._journal
        if step.source and job.queries:
            assert isinstance(job, JobWithModel)
            job = job.with_model(self._get_stand_in_model(step.source))
        elif step.attached_model_size and job.queries:
            if step.name not in self._bundle.packed_models:
                raise InputError(
                    "model_not_at_site",
                    t'The model of step "{step.name}" is not stored at this site. Ask the analyst '
                    t"for the files, and use `efdpc client --preview`.",
                )
            job = job.with_packed_model(self._bundle.packed_models[step.name])
        elif step.resumption and (
            accepted := read_accepted_jobs(journal).get(step.resumption.job_id)
        ):
            journal = MemoryStore(base=journal)
            journal.commit({f"job/{step.resumption.job_id}": accepted.but(running=True).pack()})
        return preview(job, self._client, self._roster, self._site, journal)

    def _get_stand_in_model(self, step_name: str) -> AnyModel:
        study = self._bundle.study
        step = study.steps[study.get_step_index(step_name)]
        if step.source:
            return self._get_stand_in_model(step.source)
        if step_name not in self._models:
            self._models[step_name] = self._fit_locally(step.job)
        return self._models[step_name]

    def _fit_locally(self, job: Job) -> AnyModel:
        """Run one exact round of a clustering or training job on this site's rows alone."""
        assert isinstance(job, ClusteringJob | FedAvgJob)
        overrides = {"clients", "min_clients", "shufflers", "epsilon", "delta", "bounds"}
        settings = job.model_dump(
            exclude_defaults=True, exclude={*overrides, "holdout", "fraction"}
        )
        job = job.checked(**settings | {"rounds": 1, "missing": job.model_columns.missing})
        observer = _WithoutProblems(self._site.observer)
        site = replace(self._site, out=None, policy=Policy.allowing_all(), observer=observer)
        federation = InProcessFederation({self._client: site})
        record = federation.run(job)
        for error in federation.errors[record.id].values():
            raise error
        if record.state is not JobState.FINISHED:
            raise Refusal(Reason.TOO_FEW_ROWS, f"its rows alone give no model: {record.reason}")
        model = read_result_model(job, federation.results(record.id))
        assert model
        return model


class _WithoutProblems(Observer):
    """Passes on progress and notes. A mistake is raised to the caller, who reports it."""

    def __init__(self, observer: Observer) -> None:
        self._observer = observer

    def progress(self, phase: str, fraction: float) -> None:
        self._observer.progress(phase, fraction)

    def note(self, table: Path, note: Diagnostic) -> None:
        self._observer.note(table, note)


class _AsIfAllAnswer:
    """Steers the job to the rounds that it would have if every client took part in each."""

    def __init__(self, clients: Cohort, first_step: Step | None) -> None:
        self._clients = clients
        #: If this is set, it takes the place of the plan's next step.
        self.next_step = first_step
        self._has_started = False

    def __call__(self, step: Step) -> Step:
        is_first = not self._has_started
        self._has_started = True
        step, self.next_step = self.next_step or step, None
        if step.next is None:
            return step
        # After a round with this site alone, a plan may ask for only that cohort. The first round
        # has the job's own `min_clients`, which the gate must judge.
        min_clients = step.next.min_clients if is_first else len(self._clients)
        return replace(step, next=step.next.but(clients=self._clients, min_clients=min_clients))


def _running_id(job: Job, outbox: Outbox) -> str | None:
    """Return the id under which this very job is running at the site, if it is."""
    for job_id, accepted in outbox.jobs.items():
        if accepted.running and accepted.digest == job.settings_digest:
            return job_id
    return None


def _rewind(job_id: str, outbox: Outbox, copy: MemoryStore, *, from_the_start: bool) -> None:
    """Change the copy of the journal so that a running job can be answered anew.

    The job goes on from the rows that it has reached or, `from_the_start`, with those that it began
    with. Either way the gate must not hold the job's own answers against their repetition.
    """
    accepted = outbox.jobs[job_id]
    # The preview numbers its rounds from 1, and a client answers no round twice.
    copy.commit({f"job/{job_id}": accepted.but(answered=0, pending=None, heard=None).pack()})
    if accepted.pending:
        copy.commit({key_of("footprint", accepted.pending.number): None})
    if not from_the_start:
        return
    memory = outbox.memory(job_id)
    first_rows = JobMemory(rows=memory.rows)
    copy.commit({f"memory/{job_id}": first_rows.pack()})
    for number in numbers_of("footprint", copy):
        key = key_of("footprint", number)
        if Footprint.parse(stored(copy, key), "the journal").job_id == job_id:
            copy.commit({key: None})


def _resumed_step(job: Job, clients: Cohort, site: Site) -> Step | None:
    """Return the next step of a growing job, from the model that the site has kept of it."""
    if not isinstance(job, ClusteringJob) or site.out is None:
        return None
    kept = site.out / job.name / "model.json"
    return ClusteringPlan(job, clients).start_from(Model.load(kept)) if kept.exists() else None


def _as_if_trained(job: FedAvgJob, clients: Cohort, broadcast: bytes, first: Disclosure) -> Step:
    """Return the step that would follow training, if the site's first update were all of it."""
    assert first.update is not None
    state = TrainingState.parse(broadcast, "the broadcast")
    state = state.but(weights=state.weights + first.update, trained=job.rounds, finished=True)
    return TrainingPlan(job, clients).to_held_out_rows(state, Findings(), clients)


def _in_full(contribution: Contribution, query: Query, client_count: int) -> Disclosure:
    """Add the update itself, which the ledger leaves out, as the server would read it."""
    if not isinstance(query, UpdateQuery):
        return contribution.disclosure
    sums = query.decode(contribution.items[0], client_count)
    return contribution.disclosure.but(update=sums.update / sums.weight)


def _in_natural_units(contribution: Contribution, job: Job, broadcast: bytes) -> Disclosure:
    """Add a noisy round's vector, which the ledger leaves out, as it is before any noise."""
    question = read_question(job, broadcast)
    words = np.frombuffer(contribution.items[0], "<i8")
    parts = question.in_natural_units(words)
    return contribution.disclosure.but(update=np.concatenate([part.ravel() for part in parts]))


def _cost_in_words(job: Job, site: Site, outbox: Outbox) -> str:
    assert job.budget
    epsilon, delta = job.budget
    cost = largest_cost(epsilon, delta)
    return (
        f"The job costs epsilon {epsilon:g} at delta {delta:g} (rho {cost:.4g}). "
        f"Without it: {describe_budget(site.policy, outbox.spending())}"
    )


def _is_exact(job: Job, disclosures: list[Disclosure]) -> bool:
    if len(disclosures) == 1:
        return True  # No round came before it, so nothing was worked out from this site alone.
    # Without standard scaling, the totals serve only to fill missing cells.
    unscaled = isinstance(job, ClusteringJob) and job.scale == "none"
    return unscaled and not disclosures[-1].incomplete
