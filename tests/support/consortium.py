"""A long-running federation of real `efdpc` processes, to be stopped, killed and restarted."""

import asyncio
import json
import os
import signal
import subprocess
import threading
from contextlib import ExitStack, aclosing, contextmanager
from functools import cache

from efdpc.analyst import Analyst
from efdpc.results import Clustering
from efdpc_common.tasks.clustering.job import ClusteringJob
from support.commands import EFDPC, efdpc
from support.forking import Forked
from support.members import Members
from support.rogue import Rogue
from support.tables import blobs, write_csv

PATIENCE = 60


@cache
def background_loop():
    """One for good: gRPC's asyncio API stumbles over loops that have closed."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return loop


class Consortium:
    """Four clients are members. The fourth has no process, so a test can play it."""

    def __init__(
        self, folder, stack, policy="release_again = true", environment=None, approval="automatic"
    ):
        self.folder = folder
        self.members = Members(clients=4, ports=stack)
        self.members.save(folder)
        self.sites = self.members.clients[:3]
        self.running = ["server", *self.members.shufflers, *self.sites]
        self.processes = {}
        self.log = []
        self._environment = os.environ | (environment or {})
        self._news = threading.Condition()
        self._stack = stack
        self._jobs = 0
        stack.callback(lambda: [self.kill(name) for name in list(self.processes)])
        for seed, name in enumerate(self.members.clients):
            (folder / name / "policy.toml").write_text(f'approval = "{approval}"\n{policy}')
            self.data(name).mkdir()
            write_csv(self.data(name) / "rows.csv", blobs(150, seed)[0])

    def data(self, site):
        return self.folder / site / "data"

    def labels(self, site, job, stem="rows"):
        return self.folder / site / "results" / job.name / "labels" / f"{stem}.csv"

    def options(self, name):
        return ["--home", self.folder / name, "--federation", self.folder / "federation.json"]

    def command(self, name):
        role = self.members.keys[name].card.role
        return [*EFDPC, role, *([self.data(name)] if role == "client" else []), *self.options(name)]

    def launch(self, name, command=None):
        words = list(map(str, command or self.command(name)))
        if words[: len(EFDPC)] == EFDPC:
            process = Forked(words[len(EFDPC) :], self._environment)
        else:
            streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            process = subprocess.Popen(words, env=self._environment, text=True, **streams)
        self.processes[name] = process
        threading.Thread(target=self._read, args=[name, process], daemon=True).start()

    def revive(self):
        """Everyone is running again, and present."""
        absent = [name for name in self.running if name not in self.processes]
        for process in self.processes.values():
            process.send_signal(signal.SIGCONT)
        since = len(self.log)
        for name in absent:
            self.launch(name)
        for name in absent:
            self.wait(name, "joined" if name in self.sites else "listening", since)

    def kill(self, name):
        process = self.processes.pop(name)
        process.kill()
        process.wait(PATIENCE)

    def pause(self, name):
        self.processes[name].send_signal(signal.SIGSTOP)

    def resume(self, name):
        self.processes[name].send_signal(signal.SIGCONT)

    def _read(self, name, process):
        with process.stdout:
            for line in process.stdout:
                try:
                    event = json.loads(line)
                except ValueError:
                    event = {"member": name, "event": "text", "text": line}
                with self._news:
                    self.log.append(event)
                    self._news.notify_all()

    def events(self, name, event, /, since=0, **fields):
        wanted = {"member": name, "event": event, **fields}.items()
        return [entry for entry in self.log[since:] if wanted <= entry.items()]

    def wait(self, name, event, /, since=0, times=1, **fields):
        def found():
            return self.events(name, event, since, **fields)[times - 1 :]

        with self._news:
            assert self._news.wait_for(found, PATIENCE), (name, event, self.log[since:][-20:])
        return found()[0]

    def job(self, **settings):
        self._jobs += 1
        usual = {"features": ("x", "y"), "clusters": 3, "peaks": 16, "deadline": PATIENCE}
        return ClusteringJob(
            **{"name": f"job-{self._jobs}", "clients": self.sites} | usual | settings
        )

    def ask(self, act):
        """Runs `act(analyst)` in the background."""

        async def connected():
            async with aclosing(Analyst(self.members["analyst"], PATIENCE)) as analyst:
                return await asyncio.wait_for(act(analyst), 3 * PATIENCE)

        future = asyncio.run_coroutine_threadsafe(connected(), background_loop())
        self._stack.callback(future.cancel)
        return future

    def efdpc(self, *arguments, member="analyst", expect=0):
        """All that a command prints when it runs as a member."""
        command, *rest = arguments
        done = efdpc(
            command, *self.options(member), *rest, scratch=self.folder / "tmp", expect=expect
        )
        return done.stdout + done.stderr

    def begin(self, job, approve_for=(), before_approval=lambda: None):
        """A future of the job's last status, and of its clustering if it has one.

        The server is sent an approval in the name of site-4 and of the clients in `approve_for`,
        so that the job starts although they do not answer. `before_approval` is called first.
        """

        async def ignore(status):
            pass

        async def follow(analyst):
            job_id, _ = await analyst.submit(job)
            stand_ins = {*approve_for, *{"site-4"}.difference(self.processes)}
            if stand_ins := stand_ins.intersection(job.invited(analyst.clients)):
                await analyst.follow(job_id, ignore, until=lambda one: one.phase or one.round)
                await asyncio.to_thread(before_approval)
                for client in stand_ins:
                    await asyncio.to_thread(Rogue(self.members, client).approve_study, job_id)
            status = await analyst.follow(job_id, ignore)
            if not status.round:
                return status, None
            result = await analyst.result(job_id)
            return status, Clustering.parse(result.broadcast, result.findings, result.figures)

        return self.ask(follow)

    def run(self, job, approve_for=()):
        return self.begin(job, approve_for).result()


@contextmanager
def consortium(folder, **options):
    with ExitStack() as stack:
        yield Consortium(folder, stack, **options)
