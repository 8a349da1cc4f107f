"""Runs one job on the federation for each setting, for as long as some page is watching it.

A run keeps a growing list of events: first the landscape, then a frame for each round, and last how
it ended. A page reads that list from the start, so pages with the same setting can share one job,
and a recent run can be shown again without training. When the last page leaves an unfinished run,
its job is cancelled.
"""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from efdpc.analyst import Analyst, JobStatus
from efdpc_common.errors import Failure, InputError, Refusal
from efdpc_common.logs import log_bug
from efdpc_common.protocol.rounds import JobState
from efdpc_common.reasons import Reason
from efdpc_common.rpc.waiting import Changes, cancel
from efdpc_common.tasks.training.job import FedAvgJob
from efdpc_common.tasks.training.state import Findings
from efdpc_lab.drift.scene import Json, Scene

#: This many jobs run on the federation at once. More would only slow each other down.
MAX_RUNNING = 3
#: This many runs may be running or waiting their turn. A page that asks for one more is refused.
MAX_UNFINISHED = 32
#: This many ended runs are kept to be shown again. More would take more memory.
_MAX_KEPT = 64
#: A run fails after this many seconds, which include its wait for a turn.
_TIME_LIMIT = 300.0


class _Run:
    """One job, and the events that it has produced so far."""

    def __init__(self, job: FedAvgJob) -> None:
        self.job = job
        self.scene = Scene(job)
        #: Event n has the frame of round n. Once the run has ended, one more event says how.
        self.events: list[Json] = [
            {"landscape": self.scene.landscape(), "frame": self.scene.first_frame()}
        ]
        #: This is notified whenever events are added.
        self.changes = Changes()
        #: How many pages are reading the events.
        self.watchers = 0
        self.ended = False

    def add_frames(self, findings: Findings) -> None:
        """Add an event for each round in `findings` that has none yet."""
        frames = self.scene.frames(findings.scores, first=len(self.events))
        self.events += [{"frame": frame} for frame in frames]
        self.changes.notify()

    def end(self, how: str, reason: str = "") -> None:
        """Add the last event. `how` is "finished", "diverged" or "failed"."""
        self.events.append({"end": how, "reason": reason})
        self.ended = True
        self.changes.notify()


class Runs:
    """All the runs that pages have asked for."""

    def __init__(self, analyst: Analyst) -> None:
        self._analyst = analyst
        #: The runs by their jobs' checksums. The one that was asked for most recently comes last.
        self._runs: dict[str, _Run] = {}
        #: The task that drives each unfinished run.
        self._tasks: dict[_Run, asyncio.Task[None]] = {}
        self._turns = asyncio.Semaphore(MAX_RUNNING)

    async def events(self, job: FedAvgJob) -> AsyncGenerator[Json]:
        """Yield a job's events from the first, as they happen. Close the generator to leave."""
        key = job.checksum()
        if key in self._runs:
            run = self._runs.pop(key)  # It is put back below, as the most recent.
        elif len(self._tasks) < MAX_UNFINISHED:
            run = self._start(job)
        else:
            yield {"end": "failed", "reason": "Too many pages are waiting for the federation."}
            return
        self._runs[key] = run

        run.watchers += 1
        try:
            sent = 0
            while sent < len(run.events) or not run.ended:
                if sent < len(run.events):
                    yield run.events[sent]
                    sent += 1
                else:
                    await run.changes.after(run.changes.count)
        finally:
            run.watchers -= 1
            if not run.watchers and not run.ended:
                del self._runs[key]
                self._tasks[run].cancel()
            self._forget_oldest()

    async def aclose(self) -> None:
        """Tell every waiting page that the command was stopped, and stop following the jobs."""
        for run in self._runs.values():
            if not run.ended:
                run.end("failed", "efdpc drift was stopped.")
        await cancel(self._tasks.values())

    def _forget_oldest(self) -> None:
        ended = [key for key, run in self._runs.items() if run.ended]
        for key in ended[:-_MAX_KEPT]:
            del self._runs[key]

    def _start(self, job: FedAvgJob) -> _Run:
        run = _Run(job)
        task = asyncio.create_task(self._run_to_end(run))
        self._tasks[run] = task
        task.add_done_callback(lambda _: self._tasks.pop(run))
        return run

    async def _run_to_end(self, run: _Run) -> None:
        """Wait for a turn, train, and add the event that says how the run ended."""
        try:
            async with asyncio.timeout(_TIME_LIMIT), self._turns:
                status = await self._train(run)
        except (Failure, InputError, Refusal, TimeoutError) as error:
            # Only the timeout has no message of its own.
            self._fail(run, str(error) or f"The job took over {_TIME_LIMIT:.0f} s.")
            return
        except Exception as error:  # Otherwise the run's pages would wait for ever.
            self._fail(run, f"The page met an {log_bug(error)}.")
            return
        if status.state is JobState.FINISHED:
            run.end("finished")
        elif Reason.DIVERGED in (status.code, *status.client_codes.values()):
            # The server says so of a runaway loss, and a client of too large an update.
            run.end("diverged", status.reason)
        else:
            self._fail(run, f"The job failed: {status.reason}")

    def _fail(self, run: _Run, reason: str) -> None:
        """End a run and forget it, so that the next page with its setting tries again."""
        run.end("failed", reason)
        self._runs = {key: other for key, other in self._runs.items() if other is not run}

    async def _train(self, run: _Run) -> JobStatus:
        """Submit the run's job, and add frames as its rounds are released."""
        analyst = self._analyst
        # The first round only scores the starting model, whose frame the run already has.
        rounds_seen = 1

        async def on_status(status: JobStatus) -> None:
            nonlocal rounds_seen
            if status.released > rounds_seen:
                result = await analyst.result(status.id)
                findings = Findings.parse(result.findings, "the findings")
                rounds_seen = len(findings.scores)
                run.add_frames(findings)

        # Submitting goes on even if this task is cancelled, since cancelling the job needs its id.
        submission = asyncio.ensure_future(analyst.submit(run.job, again=True))
        try:
            job_id, _ = await asyncio.shield(submission)
            return await analyst.follow(job_id, on_status)
        except asyncio.CancelledError:
            if run.ended:
                # `aclose` ended it, so the federation is about to stop, with all of its jobs.
                await cancel([submission])
            else:
                with suppress(Failure, InputError, Refusal):
                    job_id, _ = await submission
                    await analyst.cancel(job_id)
            raise
