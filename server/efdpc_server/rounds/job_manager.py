"""Keeps one driver running for each study and each job, and closes each round that has ended."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial

from efdpc_common.errors import InputError, Refusal
from efdpc_common.logs import log, warn
from efdpc_common.protocol.lanes import check_sizes
from efdpc_common.protocol.membership import Membership
from efdpc_common.protocol.rounds import CountedRound, JobState, Problem
from efdpc_common.protocol.standing import Standing
from efdpc_common.reasons import Reason
from efdpc_common.rpc.peers import Peer
from efdpc_common.rpc.waiting import Changes, cancel
from efdpc_common.storage.store import Store
from efdpc_common.study.approval import SignedRequest
from efdpc_common.study.definition import ReclusterChoice
from efdpc_common.tasks.clustering.query import PeaksQuery
from efdpc_server.rounds.closer import Closer
from efdpc_server.rounds.coordinator import Coordinator
from efdpc_server.rounds.driver import Driver
from efdpc_server.studies.coordinator import StudyCoordinator
from efdpc_server.studies.driver import StudyDriver


class JobManager:
    """All that the server's services share."""

    def __init__(
        self, me: Membership, store: Store, shufflers: dict[str, Peer], *, requires_approval: bool
    ) -> None:
        self.me = me
        self.coordinator = Coordinator(me.federation, store)
        self.studies = StudyCoordinator(
            me.federation, store, self.coordinator, requires_approval=requires_approval
        )
        self.shufflers = shufflers
        #: How many streams of notices each connected client has open.
        self.connected: Counter[str] = Counter()
        #: Signals what clients hear of: that a round, a job or a study began or ended.
        self.rounds = Changes()
        #: Signals a change in anything that a job's status shows.
        self.progress = Changes()
        self.drivers: dict[str, Driver] = {}
        self.study_drivers: dict[str, StudyDriver] = {}
        self._closer = Closer(self.coordinator, shufflers)
        #: The drivers' tasks, by job id.
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._study_tasks: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        """Resume what the journal holds, and go on until cancelled."""
        self._round_changed()
        try:
            await asyncio.Future()
        finally:
            await cancel([*self._tasks.values(), *self._study_tasks.values()])
            await self._closer.aclose()

    def submit_study(
        self, signed_request: SignedRequest, choices: Mapping[str, ReclusterChoice], models: bytes
    ) -> str:
        """Store a study with its concatenated `models`, and return the id to follow."""
        request = signed_request.request
        federation = self.me.federation
        try:
            for job in (step.job for step in request.study.steps):
                for query in job.queries:
                    if isinstance(query, PeaksQuery):
                        check_sizes(federation, query.form, len(job.invited(federation.clients)))
        except Refusal as error:  # The shufflers would refuse it, but it is the job's mistake.
            raise InputError("job_too_large", str(error)) from None
        public_id = self.studies.submit_study(signed_request, choices, models, time.time())
        log("study submitted", study=public_id, name=request.study.name, analyst=request.analyst)
        self._round_changed()
        return public_id

    async def cancel(self, public_id: str, analyst: str) -> None:
        """Cancel a study with the job that it has started, or a job by itself."""
        study = self.studies.find_study(public_id)
        is_study = study is not None and not study.study.is_single_job
        reason = f"{analyst} cancelled the {'study' if is_study else 'job'}"
        job_ids = [public_id]
        if study and (is_study or not study.job_ids):
            problem = Problem(code=Reason.CANCELLED, text=reason)
            self.studies.end_study(study.id, JobState.CANCELLED, problem)
            if task := self._study_tasks.get(study.id):
                task.cancel()
            jobs = self.coordinator.jobs
            job_ids = [
                one for one in self.coordinator.running_jobs() if jobs[one].study_id == study.id
            ]
        elif study:
            job_ids = list(study.job_ids)
        for job_id in job_ids:
            self.coordinator.record(job_id)  # This raises an error if there is no such job.
            await self._stop(job_id, partial(self.coordinator.cancel, job_id, reason, time.time()))
        self._round_changed()
        log("job cancelled", job=public_id, analyst=analyst)

    def delete(self, public_id: str, analyst: str) -> None:
        """Erase the results of a job, or those of all steps of a study."""
        if public_id in self.studies.records and public_id not in self.coordinator.jobs:
            self.studies.delete_study(public_id)
        else:
            self.coordinator.delete(public_id)
        log("job deleted", job=public_id, analyst=analyst)
        self._round_changed()

    async def compare_histories(self, client: str, heard: Mapping[str, Standing]) -> list[str]:
        """Stop each job of which a client has heard more than the journal holds. Return the ids."""
        coordinator = self.coordinator

        def stop_outdated(job_id: str) -> None:
            coordinator.stop_outdated(job_id, client, heard[job_id], time.time())

        outdated = coordinator.outdated_jobs(client, heard)
        for job_id in outdated:
            await self._stop(job_id, partial(stop_outdated, job_id))
            name = coordinator.jobs[job_id].job.name
            warn("journal is behind", job=job_id, name=name, client=client)
        lost = coordinator.lost.note(job_id for job_id in heard if job_id not in coordinator.jobs)
        for job_id in lost:
            warn("journal lacks a job", job=job_id, client=client)
        return outdated + lost

    def counted_rounds(self, client: str) -> list[CountedRound]:
        """Return the rounds that a client must remember, those that are in progress included."""
        under_way = [job_id for job_id, one in self.drivers.items() if one.has_heard_from(client)]
        return self.coordinator.counted_rounds(client, under_way)

    async def _stop(self, job_id: str, end_job: Callable[[], None]) -> None:
        """End a job from outside its driver."""
        driver = self.drivers.get(job_id)
        # Once the server holds a round's result, its clients must hear that it was released.
        await self.progress.until(lambda: not (driver and driver.concluding))
        end_job()
        if task := self._tasks.get(job_id):
            task.cancel()
        self._round_changed()

    def _round_changed(self) -> None:
        """Start whatever the coordinator's state now calls for, and wake those who wait on it."""
        self._tasks = {key: task for key, task in self._tasks.items() if not task.done()}
        running = self.coordinator.running_jobs()
        for job_id in self.drivers.keys() - running:
            del self.drivers[job_id]
        for job_id in running:
            if job_id not in self.drivers:
                self._start_driver(job_id)
        self._update_study_drivers()
        self._closer.close_ended_rounds()
        self.rounds.notify()
        self.progress.notify()

    def _update_study_drivers(self) -> None:
        self._study_tasks = {key: one for key, one in self._study_tasks.items() if not one.done()}
        for study_id in self.study_drivers.keys() - self.studies.running_ids:
            del self.study_drivers[study_id]
        for study_id in self.studies.running_ids:
            if study_id not in self.study_drivers:
                driver = self.study_drivers[study_id] = StudyDriver(
                    study_id,
                    self.studies,
                    self.coordinator,
                    self.connected,
                    self.progress,
                    self._round_changed,
                )
                self._study_tasks[study_id] = asyncio.create_task(driver.run())

    def _start_driver(self, job_id: str) -> None:
        driver = Driver(
            self.me,
            self.coordinator,
            self.shufflers,
            self._closer,
            job_id,
            self.progress,
            self._round_changed,
        )
        self.drivers[job_id] = driver
        self._tasks[job_id] = asyncio.create_task(driver.run())
