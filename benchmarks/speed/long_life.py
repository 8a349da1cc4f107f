"""Whether a federation slows down with age: the CPU time of its last jobs against its first.

The old federation's journals are filled by the in-process runner, which has the same rules and
takes a fraction of the time. The steps that are timed run on real services, started on those.
"""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, aclosing, closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.speed.crowds import enrol
from benchmarks.speed.processes import cpu_seconds, running
from benchmarks.speed.table import Table
from benchmarks.speed.timing import Bench
from efdpc.analyst import Analyst
from efdpc.in_process import InProcessFederation
from efdpc_client.privacy.policy import Policy
from efdpc_client.site import Site
from efdpc_common.protocol.identity import Role
from efdpc_common.protocol.membership import JOURNAL_FOLDER
from efdpc_common.protocol.rounds import JobState
from efdpc_common.storage.journal import Journal
from efdpc_common.tasks.clustering.job import ClusteringJob
from efdpc_common.tasks.description.job import DescribeJob
from efdpc_common.tasks.jobs import Job
from efdpc_server.rounds.coordinator import Coordinator

AGE = 1000
#: The young and the old federation each do this many steps in a turn.
_STEPS_IN_A_TURN = 10
#: Each first does this many, so that it has loaded all of its code.
_WARM_UP = 3
_SITES = 3
_PATIENCE = 600
#: These jobs are as cheap as any, so that their own work does not hide what age adds.
_CLUSTERING = {"features": ("x0", "x1"), "clusters": 3, "peaks": 4, "labels": "peaks"}


class Habit(NamedTuple):
    """How a federation is used, step after step."""

    policy: str
    #: Gives the job of a step, by the step's number.
    job: Callable[[int], Job]
    has_new_rows: bool = False
    #: Whether each step is one more round of the same job.
    resumes: bool = False


HABITS = {
    "Clusterings of the same rows": Habit(
        "release_again = true", lambda step: ClusteringJob(name=f"job-{step}", **_CLUSTERING)
    ),
    "Descriptions of the same rows": Habit(
        'tasks = ["describe"]',
        lambda step: DescribeJob(task="describe", name=f"job-{step}", features=("x0", "x1")),
    ),
    "Clusterings, each of a new file": Habit(
        "", lambda step: ClusteringJob(name=f"job-{step}", **_CLUSTERING), has_new_rows=True
    ),
    "Rounds of one growing job, each of a new file": Habit(
        "",
        lambda step: ClusteringJob(rounds=2, interval=0, forget=0.3, scale="none", **_CLUSTERING),
        has_new_rows=True,
        resumes=True,
    ),
}


class Federation:
    """Real services, and an analyst who keeps to one habit."""

    def __init__(self, habit: Habit, scratch: Path, stack: ExitStack, age: int) -> None:
        self._habit = habit
        self._folder = Path(stack.enter_context(TemporaryDirectory(dir=scratch)))
        self._me = enrol(self._folder, _SITES, stack)
        self._random = np.random.default_rng(0)
        self._steps = 0
        self._job_id = ""
        self._processes: dict[Role, psutil.Process] = {}
        self._renew_files()
        for client in self._me.federation.clients:
            (self._folder / client / "policy.toml").write_text(
                f'approval = "automatic"\n{habit.policy}'
            )
        self._grow_old(age)
        for card in self._me.federation.members:
            if card.role is Role.ANALYST:
                continue
            home = self._folder / card.name
            command = [sys.executable, "-m", "efdpc", card.role, "--home", home]
            command += ["--federation", self._folder / "federation.json"]
            if card.role is Role.CLIENT:
                command.append(home / "data")
            self._processes[card.role] = stack.enter_context(running(command, home / "log"))

    def _grow_old(self, steps: int) -> None:
        """Leave the server's and the clients' journals as they are after so many steps."""
        roster = self._me.federation
        homes = {name: self._folder / name for name in roster.clients}
        sites = {
            name: Site(home / "data", None, Policy.of(home, None)) for name, home in homes.items()
        }
        with ExitStack() as stack:
            journals = {
                name: stack.enter_context(closing(Journal(self._folder / name / JOURNAL_FOLDER)))
                for name in (*sites, roster.server.name)
            }
            servers_journal = journals.pop(roster.server.name)
            runner = InProcessFederation(sites, roster=roster, stores=journals)
            runner.coordinator = Coordinator(roster, servers_journal)
            for _ in range(steps):
                self._step_in_process(runner)

    def _step_in_process(self, runner: InProcessFederation) -> None:
        server = runner.coordinator
        self._begin_step()
        if self._habit.resumes and self._job_id:
            server.resume(self._job_id, 1, time.time(), accept_loss=False)
        else:
            self._job_id = runner.submit(self._habit.job(self._steps))
        while runner.record(self._job_id).state is JobState.RUNNING:
            runner.run_round(self._job_id)
        record = runner.record(self._job_id)
        assert record.state is JobState.FINISHED and (self._steps == 1 or not record.reason), record
        for client in record.clients:
            server.finish(self._job_id, client, None, time.time())
        for round_hash in server.rounds_to_erase():
            server.mark_erased(round_hash)

    def _begin_step(self) -> None:
        self._steps += 1
        if self._habit.has_new_rows:
            self._renew_files()

    async def take(self, steps: int) -> np.ndarray:
        """Return the CPU time for each step, of one client and of the server."""
        before = self._cpu()
        async with aclosing(Analyst(self._me, _PATIENCE)) as analyst:
            for _ in range(steps):
                async with asyncio.timeout(_PATIENCE):
                    await self._step(analyst)
        return (self._cpu() - before) / steps

    async def _step(self, analyst: Analyst) -> None:
        self._begin_step()
        if self._habit.resumes and self._job_id:
            await analyst.resume(self._job_id, rounds=1)
        else:
            self._job_id, _ = await analyst.submit(self._habit.job(self._steps))
        status = await analyst.follow(self._job_id, lambda _: asyncio.sleep(0))
        status.raise_unless_finished()
        assert not status.problems and (self._steps == 1 or not status.reason), status

    def _renew_files(self) -> None:
        """Give each site one file of 100 to 199 new rows, in place of the one that it had."""
        for client in self._me.federation.clients:
            data = self._folder / client / "data"
            data.mkdir(exist_ok=True)
            for file in data.iterdir():
                file.unlink()
            count = self._random.integers(100, 200)
            centres = 12 * self._random.integers(3, size=(count, 1))
            np.save(data / f"{self._steps}.npy", centres + self._random.uniform(-2, 2, (count, 2)))

    def _cpu(self) -> np.ndarray:
        return np.array([cpu_seconds(self._processes[role]) for role in (Role.CLIENT, Role.SERVER)])


async def compare(habit: Habit, bench: Bench, age: int) -> list[str]:
    """An old federation and a young one take turns, so that the machine's load hits both alike."""
    with ExitStack() as stack:
        old = Federation(habit, bench.scratch, stack, age)
        young = Federation(habit, bench.scratch, stack, 0)
        for federation in (old, young):
            await federation.take(_WARM_UP)
        turns = [
            (await young.take(_STEPS_IN_A_TURN), await old.take(_STEPS_IN_A_TURN))
            for _ in range(bench.repeats)
        ]
    early, late = np.mean(turns, axis=0)
    return [
        f"{1000 * first:.0f} ms, {1000 * last:.0f} ms: {last / first:.2f}×"
        for first, last in zip(early, late, strict=True)
    ]


def measure(bench: Bench) -> Iterator[Table]:
    async def all_lines() -> list[list[str]]:
        return [[name, *await compare(habit, bench, AGE)] for name, habit in HABITS.items()]

    title = f"CPU time for one step, in a young federation and after {AGE:,} steps"
    yield Table(title, ("Steps", "A client", "The server"), asyncio.run(all_lines()))
