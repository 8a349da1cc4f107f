"""The server's rules for jobs and rounds, for every task. No sockets and no clock.

How it works
------------
A job is a chain of rounds, and at most one of them is in progress. These are all the transitions:

    submit ──▶ open ──▶ freeze ──▶ release ──▶ open the next round, or end the job
                 │         │
                 └─────────┴─────▶ abort ────▶ likewise
    at any point ────────────────▶ cancel ───▶ end the job
    once it has ended ───────────▶ resume ───▶ open the next round
                       └─────────▶ delete

- **Submit** asks the task's plan for its first round.
- **Open** gives the round a random id and tells clients of it, through `notice`. If the plan asks
  for a delay, the round opens only when the driver calls `open_next`.
- **Freeze** fixes the cohort: the clients whose submissions reached every receiver.
- **Release** stores what the plan made of the cohort's answers, and notes who was counted.
- **Abort** ends a round without its answers. The plan says whether another round follows.
- **Cancel** aborts the round in progress, and ends the job whatever the plan says. The same
  happens if a client knows more of the job than the journal does (`restores.py`).
- **Resume** gives a growing job further rounds.
- **Delete** erases a job's results. Its record stays, for clients to compare their journals with.

Whoever drives the coordinator (`driver.py` over gRPC, or the in-process runner) supplies the time,
collects the submissions, and has the plan conclude each round, since that may take long.

Why it is built so
------------------
Each transition is one commit to the journal, and is made before anyone hears of it. So after a
crash the journal alone says what to do next, and no member has been told anything that the server
has forgotten. That matters most for the cohort: if a restarted server proposed a second one, the
two totals would differ by a site. Who has submitted is not stored, because the shufflers can say
it again.

A notice states where a job stands, and not what has changed. A client that was away therefore
needs only the latest one.
"""

import heapq
import secrets
from collections.abc import Iterable, Mapping

from efdpc_common.errors import InputError, Refusal
from efdpc_common.limits import MAX_REASON
from efdpc_common.protocol.figures import RunFigures
from efdpc_common.protocol.rounds import (
    AskedCost,
    Cohort,
    CountedRound,
    JobState,
    Notice,
    PlainForm,
    Problem,
    Roster,
    Round,
    name_some,
)
from efdpc_common.protocol.standing import MOST_JOBS_COMPARED, Standing
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import digest
from efdpc_common.storage.store import Store, Writes, stored
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_common.tasks.jobs import Job
from efdpc_server.migrations.journal import migrate_journal
from efdpc_server.plans.catalogue import plan_for
from efdpc_server.plans.plan import Results, Step
from efdpc_server.rounds.asked_costs import asked_of, with_round_asked
from efdpc_server.rounds.cohort import explain_declines
from efdpc_server.rounds.costs import Transfer, add_costs
from efdpc_server.rounds.departures import ended_by_removal, is_refused_for_good, without_removed
from efdpc_server.rounds.job_index import JobIndex
from efdpc_server.rounds.job_records import (
    CurrentRound,
    Finish,
    JobRecord,
    read_declines,
    read_finishes,
    read_records,
    read_texts,
)
from efdpc_server.rounds.restores import LOST, LostJobs, stopped_as_outdated
from efdpc_server.rounds.resuming import check_resumable

#: An id that a caller made up is quoted in a message up to this length.
_LONGEST_QUOTED_ID = 64


class Coordinator:
    def __init__(self, roster: Roster, store: Store) -> None:
        migrate_journal(store)
        self._roster = roster
        self._store = store
        #: The latest results of running jobs, to spare reading them back in every round.
        self._latest: dict[str, Results] = {}
        #: All jobs by id, in order of submission. Clients hear of them in that order too.
        self.jobs = {record.id: record for record in read_records(store)}
        #: For each job, the clients that have declined its round in progress.
        self.declined = {job_id: read_declines(store, job_id) for job_id in self.jobs}
        #: For each job, the clients that have dealt with its end.
        self.finished = {job_id: read_finishes(store, job_id) for job_id in self.jobs}
        #: By job id, the clients whose shares of the round in progress have reached some shuffler.
        self._senders: dict[str, set[str]] = {}
        self.lost = LostJobs(store)
        self._index = JobIndex()
        for record in self.jobs.values():
            self._index.add(record)
            self._index.tell(self.yet_to_finish(record.id), record.id)

    # What analysts do

    def submit(
        self,
        job_id: str,
        job: Job,
        now: float,
        *,
        start: Step | None = None,
        clients: Cohort = (),
        study_id: str = "",
        figures: RunFigures | None = None,
    ) -> str:
        """Start a job, and return its id. Repeating the call starts nothing.

        `start` replaces the plan's own first step. `clients` replaces the job's default, which is
        all of the federation's clients. `figures` are those of the job whose pool it reclusters.
        """
        if job_id in self.jobs:
            if self.jobs[job_id].job.settings_digest != job.settings_digest:
                raise Refusal(Reason.CONFLICT, f"the id {job_id} belongs to a different job")
            return job_id
        clients = self.resolve_clients(job.but(clients=clients or job.clients))
        self.check_name(job)

        step = start or plan_for(job, clients).start()
        record = JobRecord.checked(
            id=job_id,
            text=job.as_json(),
            clients=clients,
            submitted=now,
            began=self._index.next_beginning(now),
            changed=now,
            broadcast=digest(step.results.broadcast),
            next=step.next,
            study_id=study_id,
        )
        writes = _result_writes(job_id, step.results, figures or self._first_figures(job_id, job))
        self._commit(self._advanced(record, now), writes)
        self._index.add(self.jobs[job_id])
        self._index.tell(clients, job_id)
        return job_id

    def cancel(self, job_id: str, reason: str, now: float) -> None:
        """End a job if it is running. What it has released stays."""
        record = self.record(job_id)
        if record.state is JobState.RUNNING:
            record = record.with_problem(Reason.CANCELLED, reason)
            self._end_round(record.but(state=JobState.CANCELLED, next=None), reason, now, {})

    def prepare_resume(self, job_id: str, rounds: int | None, accept_loss: bool) -> JobRecord:
        """Return the record with which an ended job would go on, or raise why it cannot."""
        record = self.record(job_id)
        results = self.results(job_id)
        following, usual_rounds = record.plan.resumed(results)
        record = record.but(removed=self._removed_from(record))
        check_resumable(record, rounds, accept_loss=accept_loss)
        record = record.with_problem(None, "").but(
            state=JobState.RUNNING,
            next=following,
            last_round=record.opened + (rounds or usual_rounds),
        )
        record = without_removed(record, results)
        if record.state is not JobState.RUNNING:
            raise InputError("job_cannot_continue", t"The job cannot go on: {record.reason}")
        return record

    def resume(
        self, job_id: str, rounds: int | None, now: float, *, accept_loss: bool, study_id: str = ""
    ) -> None:
        """Give a job that has ended so many more rounds, or else as many as it began with."""
        if self.record(job_id).state is JobState.RUNNING:  # The call was repeated.
            return
        record = self.prepare_resume(job_id, rounds, accept_loss)
        record = record.but(began=self._index.next_beginning(now), changed=now, study_id=study_id)
        finishes = {f"finished/{job_id}/{client}": None for client in self.finished[job_id]}
        self._commit(self._advanced(record, now), finishes)
        self.finished[job_id] = {}
        self._index.tell(record.clients, job_id)

    def delete(self, job_id: str) -> None:
        """Erase the results of a job that has ended, or stop listing one that is lost."""
        if job_id not in self.jobs and self.lost.is_known(job_id):
            self.lost.dismiss(job_id)
            return
        record = self.record(job_id)
        if record.state is JobState.RUNNING:
            raise InputError(
                "job_running", t'The job "{record.job.name}" is still running. Cancel it first.'
            )
        erased = {f"{part}/{job_id}": None for part in ("broadcast", "findings")}
        self._commit(record.but(deleted=True, broadcast=digest(b"")), erased)

    def resolve_clients(self, job: Job) -> Cohort:
        """Return the job's clients, after checking that the job fits the federation."""
        clients = job.invited(self._roster.clients)
        if strangers := set(clients).difference(self._roster.clients):
            raise InputError(
                "unknown_clients", t"clients: the federation has no client {name_some(strangers)}."
            )
        job.check_clients(clients)
        shufflers = len(self._roster.shuffler_names)
        # A federation in one process lists none, and stands in for any number.
        if shufflers and job.shufflers not in (None, shufflers):
            raise InputError(
                "shuffler_count_mismatch",
                t"shufflers is {job.shufflers}, but the federation has {shufflers}.",
            )
        return clients

    def find_same_job(self, job: Job, clients: Cohort) -> JobRecord | None:
        """Return the latest identical job that is running or has finished, if there is one."""
        for job_id in reversed(self._index.by_settings.get(job.settings_digest, [])):
            if not job.queries and job_id != self._index.latest_by_name[job.name]:
                return None  # A later job has replaced the model that this one gave the sites.
            record = self.jobs[job_id]
            usable = record.state in (JobState.RUNNING, JobState.FINISHED) and not record.deleted
            if usable and record.clients == clients:
                return record
        return None

    def check_name(self, job: Job) -> None:
        """Sites keep their results by the job's name, so one job must not spoil another's."""
        if self._index.family_of.get(job.name, job.family) != job.family:
            raise InputError(
                "job_name_in_use",
                t'A job of another task has the name "{job.name}", and sites keep their '
                t"results by name. Give this job another `name`.",
            )
        for running in (self.jobs[job_id].job for job_id in self.running_jobs()):
            if running.name == job.name and running.task != job.task:
                raise InputError(
                    "job_running",
                    t'The job "{job.name}" is still running, and its next model would replace this '
                    t"one. Wait for it to end, or cancel it.",
                )

    def _first_figures(self, job_id: str, job: Job) -> RunFigures:
        routes = [query.route for query in job.queries if isinstance(query, PeaksQuery)]
        return RunFigures(
            job=job_id,
            route=routes[0] if routes else None,
            shufflers=self._roster.shuffler_names,
            clients=(),
            rounds=0,
            phases=(),
            links=(),
            dropped=0,
        )

    # What clients do

    def unfinished_jobs(self, client: str) -> list[str]:
        """Return the ids of the jobs that the client has yet to finish, oldest first."""
        return list(self._index.unfinished[client])

    def counted_rounds(self, client: str, under_way: Iterable[str] = ()) -> list[CountedRound]:
        """Return the client's last counted round in each of its latest jobs.

        In the jobs that are `under_way`, it has submitted in the round that is in progress.
        """
        records = (record for record in self.jobs.values() if record.last_to_remember(client))
        latest = heapq.nlargest(MOST_JOBS_COMPARED, records, key=lambda record: record.changed)
        indices = {record.id: record.last_to_remember(client) for record in latest}
        indices |= {job_id: self.jobs[job_id].opened for job_id in under_way}
        return [
            CountedRound(job_id=job_id, name=self.jobs[job_id].job.name, index=index)
            for job_id, index in indices.items()
        ]

    def asked_costs(self, client: str) -> list[AskedCost]:
        """Return what each noisy job has asked of the client, its round in progress included."""
        return asked_of(client, map(self._with_round_asked, self.jobs.values()))

    def outdated_jobs(self, client: str, heard: Mapping[str, Standing]) -> list[str]:
        """Return the ids of the jobs that the journal has, and of which a client has heard more."""
        records = [self.jobs[job_id] for job_id in heard if job_id in self.jobs]
        return [
            record.id
            for record in records
            if client in record.clients and heard[record.id].is_ahead_of(record.standing(client))
        ]

    def stop_outdated(self, job_id: str, client: str, heard: Standing, now: float) -> None:
        """End one of the `outdated_jobs`, or say why it has ended."""
        record = stopped_as_outdated(self.jobs[job_id], client, heard)
        self._end_round(record, record.reason, now, {})

    def notice(self, job_id: str, client: str) -> Notice:
        """Return what the client is told of a job. It holds no other client's reasons."""
        record = self.jobs[job_id]
        current = record.current
        return Notice(
            job_id=job_id,
            job=record.text,
            state=record.state,
            reason=record.reason,
            code=record.code,
            round=current.round if current else None,
            query=current.query if current else "",
            counted=record.counted.get(client, 0),
            broadcast=record.broadcast,
            began=record.began,
            opened=record.opened,
            released=record.released,
            keep_nothing=record.outdated or record.deleted,
            last_lost_round=record.last_lost_round,
            study_id=record.study_id,
        )

    def decline(self, job_id: str, round_hash: str, client: str, why: Problem) -> None:
        """Note that a client stays out of a round. A decline that comes too late is ignored."""
        current = self.record(job_id).current
        if current is None or current.round.hash != round_hash or current.cohort is not None:
            return
        if client not in current.round.seats:
            raise Refusal(Reason.NOT_ALLOWED, f"{client} is not invited to the round")
        why = why.but(text=why.text[:MAX_REASON])
        self._store.commit(
            {
                f"declined/{job_id}/{client}": why.text.encode(),
                f"decline-code/{job_id}/{client}": why.code.encode(),
            }
        )
        self.declined[job_id][client] = why

    def plain_round(self, job_id: str, round_hash: str, client: str) -> tuple[Round, int]:
        """Return the round and the size of its vectors, if the client may send the server one."""
        current = self.record(job_id).current
        if current is None or current.round.hash != round_hash:
            raise Refusal(Reason.OUT_OF_TURN, "the round is over")
        round = current.round
        if not isinstance(round.form, PlainForm) or client not in round.seats:
            raise Refusal(Reason.NOT_ALLOWED, f"{client} is not invited to a plain round")
        return round, round.form.size

    def take_plain(self, job_id: str, round_hash: str, client: str, vector: bytes) -> None:
        """Store a client's vector in a plain round. The same bytes may come again."""
        _, size = self.plain_round(job_id, round_hash, client)
        if len(vector) != size:
            problem = f"the submission has {len(vector):,} bytes, not {size:,}"
            raise Refusal(Reason.MALFORMED, problem)
        key = f"plain/{job_id}/{client}"
        earlier = self._store.get(key)
        if earlier is None:
            self._store.commit({key: vector})
        elif earlier != vector:
            problem = f"{client} has already made a different submission in this round"
            raise Refusal(Reason.CONFLICT, problem)

    def finish(self, job_id: str, client: str, problem: Problem | None, now: float) -> None:
        """Note that a client has dealt with the end of a job, which then leaves its roster."""
        record = self.record(job_id)
        if record.state is JobState.RUNNING or client not in record.clients:
            raise Refusal(Reason.NOT_ALLOWED, f"{client} has no such job to finish")
        earlier = self.finished[job_id].get(client)
        if earlier and not earlier.is_provisional:
            return
        finish = Finish(time=now, problem="")
        if problem:
            finish = finish.but(problem=problem.text[:MAX_REASON], code=problem.code)
        self._store.commit({f"finished/{job_id}/{client}": finish.pack()})
        self.finished[job_id][client] = finish
        if not finish.is_provisional:
            del self._index.unfinished[client][job_id]

    # What the driver does

    def note_removals(self, job_id: str, now: float) -> None:
        """Fit a running job to the federation file, which may have changed since the last start."""
        record = self.jobs[job_id]
        if record.removed == self._removed_from(record):
            return
        record = self._without_removed(record)
        self._commit(record if record.state is JobState.RUNNING else record.but(changed=now), {})

    def open_next(self, job_id: str, now: float) -> None:
        """Open the round that was put off, now that its delay is over."""
        self._commit(self._opened(self.jobs[job_id], now), {})

    def note_senders(self, job_id: str, clients: Iterable[str]) -> None:
        """Note that a shuffler has these clients' shares of the round in progress."""
        self._senders.setdefault(job_id, set()).update(clients)

    def freeze(self, job_id: str, cohort: Cohort, now: float) -> None:
        """Fix the cohort. Call this before any shuffler hears of it."""
        record = self.jobs[job_id]
        assert record.current and record.current.cohort is None
        self._commit(record.but(current=record.current.but(cohort=cohort, frozen=now)), {})

    def release(
        self, job_id: str, step: Step, transfers: Iterable[Transfer], delivered: float, now: float
    ) -> None:
        """End the frozen round with the plan's `step`. The answers came at the time `delivered`."""
        record = self.jobs[job_id]
        current = record.current
        assert current and current.cohort and current.frozen is not None
        seconds = [
            (current.phases.submitting, current.frozen - current.opened),
            (current.phases.delivering, delivered - current.frozen),
            (current.phases.concluding, now - delivered),
        ]
        figures = add_costs(self.figures(job_id), seconds, transfers)
        figures = figures.but(
            clients=tuple(sorted({*figures.clients, *current.cohort})),
            rounds=record.released + 1,
            dropped=figures.dropped + step.dropped,
        )
        record = record.with_problem(None, "").but(
            outdated=False,
            released=record.released + 1,
            counted=record.counted | dict.fromkeys(current.cohort, current.round.index),
            closing=current.phases.broadcasting,
            next=step.next,
        )
        if step.error:
            state = JobState.INVALID if isinstance(step.error, InputError) else JobState.FAILED
            record = record.with_problem(step.error.code, str(step.error)).but(state=state)
        record = self._without_removed(record, step.results)
        writes = _result_writes(job_id, step.results, figures)
        with self._store.writing_ahead([step.results.broadcast, step.results.findings]):
            self._end_round(record.but(broadcast=digest(step.results.broadcast)), "", now, writes)
        if self.jobs[job_id].state is JobState.RUNNING:
            self._latest[job_id] = step.results

    def abort(self, job_id: str, why: Problem, now: float) -> None:
        """End the round in progress without its answers. The plan says whether the job goes on."""
        record = self.jobs[job_id]
        assert record.current
        results = self.results(job_id)
        round = record.current.round
        following = record.plan.aborted(results, round)
        if following is None and not record.plan.finished_despite_abort(results):
            record = record.but(state=JobState.FAILED)
        declined = self.declined[job_id]
        record = record.with_problem(why.code, why.text).but(next=following)
        record = self._without_removed(record, results)
        if record.removed and is_refused_for_good(round, why, declined):
            cause = why.text.rstrip(".")
            record = ended_by_removal(record, f"the others may not go on alone: {cause}")
        record = record.but(
            declines=explain_declines(declined)[:MAX_REASON],
            decline_codes={client: problem.code for client, problem in declined.items()},
        )
        self._end_round(record, record.reason, now, {})

    def rounds_to_erase(self) -> dict[str, str]:
        """Return the hash of each ended round that shufflers may hold, and why it was aborted.

        The reason is empty for a round that was released.
        """
        return read_texts(self._store, "unclosed/")

    def mark_erased(self, round_hash: str) -> None:
        """Note that the shufflers have been told to erase a round."""
        self._store.commit({f"unclosed/{round_hash}": None})

    # What anyone may look up

    def record(self, job_id: str) -> JobRecord:
        if job_id not in self.jobs:
            if self.lost.is_known(job_id):
                raise Refusal(Reason.SERVER_RESTORED, LOST)
            quoted = job_id[:_LONGEST_QUOTED_ID]
            raise InputError(
                "unknown_job", t'There is no job "{quoted}". `efdpc status` lists them.'
            )
        return self.jobs[job_id]

    def running_jobs(self) -> list[str]:
        """Return the ids of the jobs that are running, oldest first."""
        return list(self._index.running)

    def yet_to_finish(self, job_id: str) -> list[str]:
        """Return the job's clients that have not dealt with its end, or could not write."""
        done = {client for client, one in self.finished[job_id].items() if not one.is_provisional}
        return [client for client in self.jobs[job_id].clients if client not in done]

    def broadcast(self, job_id: str) -> bytes:
        if latest := self._latest.get(job_id):
            return latest.broadcast
        if self.jobs[job_id].deleted:
            return b""
        return stored(self._store, f"broadcast/{job_id}")

    def results(self, job_id: str) -> Results:
        if latest := self._latest.get(job_id):
            return latest
        if self.jobs[job_id].deleted:
            raise InputError("results_deleted", t"The results of job {job_id[:8]} were deleted.")
        return Results(self.broadcast(job_id), stored(self._store, f"findings/{job_id}"))

    def figures(self, job_id: str) -> RunFigures:
        return RunFigures.parse(stored(self._store, f"figures/{job_id}"), "the journal")

    def plain_senders(self, job_id: str) -> set[str]:
        return set(self._store.keys(f"plain/{job_id}/"))

    def plain_vector(self, job_id: str, client: str) -> bytes:
        return stored(self._store, f"plain/{job_id}/{client}")

    # The steps that transitions share

    def _end_round(self, record: JobRecord, aborted_for: str, now: float, results: Writes) -> None:
        """In one commit: forget the round's submissions, store the results, and move on."""
        writes = dict(results)
        for client in self.declined[record.id]:
            writes[f"declined/{record.id}/{client}"] = None
            writes[f"decline-code/{record.id}/{client}"] = None
        for client in self.plain_senders(record.id):
            writes[f"plain/{record.id}/{client}"] = None
        if record.current and not isinstance(record.current.round.form, PlainForm):
            writes[f"unclosed/{record.current.round.hash}"] = aborted_for.encode()
        between_rounds = self._with_round_asked(record).but(current=None, changed=now)
        self._commit(self._advanced(between_rounds, now), writes)
        self.declined[record.id] = {}
        self._senders.pop(record.id, None)

    def _with_round_asked(self, record: JobRecord) -> JobRecord:
        return with_round_asked(record, self._senders.get(record.id, ()), self.declined[record.id])

    def _removed_from(self, record: JobRecord) -> Cohort:
        return tuple(sorted(set(record.clients).difference(self._roster.clients)))

    def _without_removed(self, record: JobRecord, results: Results | None = None) -> JobRecord:
        """Note who has left the federation, and adapt the next round or end the job."""
        record = record.but(removed=self._removed_from(record))
        if not record.removed:
            return record
        return without_removed(record, results or self.results(record.id))

    def _advanced(self, record: JobRecord, now: float) -> JobRecord:
        """Between rounds, end the job or open its next round, unless that has a delay."""
        if record.next:
            return record if record.next.delay else self._opened(record, now)
        if record.state is JobState.RUNNING:
            return record.but(state=JobState.FINISHED)
        return record

    def _opened(self, record: JobRecord, now: float) -> JobRecord:
        wanted = record.next
        assert wanted
        query = record.job.find_query(wanted.query, wanted.form)
        round = Round(
            federation=self._roster.fingerprint,
            job_id=record.id,
            job_digest=record.job.digest_with(query),
            id=secrets.token_hex(16),
            index=record.opened + 1,
            previous=record.broadcast,
            clients=wanted.clients,
            min_clients=wanted.min_clients,
            deadline=record.job.deadline,
            form=wanted.form,
        )
        current = CurrentRound(round=round, query=query.name, phases=wanted.phases, opened=now)
        return record.but(current=current, next=None, opened=round.index)

    def _commit(self, record: JobRecord, writes: Writes) -> None:
        self._store.commit({f"job/{record.id}": record.pack(), **writes})
        self.jobs[record.id] = record
        self._index.update(record)
        if record.state is not JobState.RUNNING:
            self._latest.pop(record.id, None)
        self.declined.setdefault(record.id, {})
        self.finished.setdefault(record.id, {})


def _result_writes(job_id: str, results: Results, figures: RunFigures) -> Writes:
    return {
        f"broadcast/{job_id}": results.broadcast,
        f"findings/{job_id}": results.findings,
        f"figures/{job_id}": figures.pack(),
    }
