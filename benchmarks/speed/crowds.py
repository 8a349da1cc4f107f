"""One `ring` round with many clients: real services, and the clients in two processes."""

import asyncio
import sys
import time
from contextlib import ExitStack, aclosing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import psutil
from sklearn.metrics import adjusted_rand_score

from benchmarks.speed.mixture import CLUSTERS, FEATURES, mixture
from benchmarks.speed.processes import cpu_seconds, peak_mib, running
from benchmarks.speed.timing import Sample
from efdpc.analyst import Analyst
from efdpc.local.ports import reserve_address
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Role, make_keys
from efdpc_common.protocol.membership import KEYS_FILE, Membership
from efdpc_common.tasks.clustering.job import ClusteringJob

_HOSTS = 2
_DEADLINE = 3600
_NAMES = {Role.CLIENT: "all clients", Role.SHUFFLER: "three shufflers", Role.SERVER: "server"}


class Outcome(NamedTuple):
    seconds: float  # from submitting the job until every client has its labels
    cpu: dict[Role, float]  # in that time, of all the role's processes
    idle: dict[Role, float]  # MiB of the largest process, before the job
    peak: dict[Role, float]
    broadcast: int  # bytes
    lanes: int  # bytes that reached the server
    ari: float


def enrol(folder: Path, clients: int, stack: ExitStack) -> Membership:
    """The analyst of a new federation, whose other members get homes in `folder`."""
    roles = {"server": Role.SERVER} | {f"shuffler-{n}": Role.SHUFFLER for n in range(3)}
    members = [make_keys(name, role, reserve_address(stack)) for name, role in roles.items()]
    members += [make_keys(f"site-{n}", Role.CLIENT) for n in range(clients)]
    analyst = make_keys("analyst", Role.ANALYST)
    federation = Federation(members=[keys.card for keys in (analyst, *members)])
    federation.save(folder / "federation.json")
    for keys in members:
        (folder / keys.card.name).mkdir()
        keys.save(folder / keys.card.name / KEYS_FILE, mode=0o600)
    return Membership(analyst, federation)


def crowd_round(scratch: Path, clients: int, peaks: int, rows: int) -> Outcome:
    """Each client has `rows` rows of the mixture."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=scratch)))
        me, listing = enrol(folder, clients, stack), folder / "federation.json"
        federation = me.federation
        homes, data = [folder / name for name in federation.clients], mixture(clients * rows)
        for home, part in zip(homes, np.split(data.rows, clients), strict=True):
            np.save(home / "rows.npy", part)

        commands = [
            (c.role, ["-m", "efdpc", c.role, "--home", folder / c.name, "--federation", listing])
            for c in (federation.server, *federation.shufflers)
        ]
        host = Path(__file__).parent / "programs" / "many_clients.py"
        commands += [(Role.CLIENT, [host, listing, *homes[n::_HOSTS]]) for n in range(_HOSTS)]
        processes: dict[Role, list[psutil.Process]] = {role: [] for role, _ in commands}
        for role, command in commands:
            started = running([sys.executable, *command], folder / "log")
            processes[role].append(stack.enter_context(started))

        features = [f"x{j}" for j in range(FEATURES)]
        job = ClusteringJob(
            features=features, clusters=CLUSTERS, peaks=peaks, scale="none", deadline=_DEADLINE
        )
        outcome = asyncio.run(_follow(me, job, processes))
        files = (home / "out" / job.name / "labels" / "rows.csv" for home in homes)
        labels = [np.loadtxt(file, delimiter=",", skiprows=1, usecols=1) for file in files]
        return outcome._replace(ari=adjusted_rand_score(data.classes, np.concatenate(labels)))


async def _follow(
    me: Membership, job: ClusteringJob, processes: dict[Role, list[psutil.Process]]
) -> Outcome:
    def cpu() -> dict[Role, float]:
        return {role: sum(map(cpu_seconds, some)) for role, some in processes.items()}

    def memory() -> dict[Role, float]:
        return {role: max(map(peak_mib, some)) for role, some in processes.items()}

    async with aclosing(Analyst(me, patience=300)) as analyst, asyncio.timeout(_DEADLINE):
        while any((await analyst.status())[0].values()):
            await asyncio.sleep(0.5)
        idle, before, began = memory(), cpu(), time.perf_counter()
        job_id, _ = await analyst.submit(job)
        status = await analyst.follow(job_id, lambda _: asyncio.sleep(0))
        status.raise_unless_finished()
        seconds = time.perf_counter() - began
        spent = {role: after - before[role] for role, after in cpu().items()}
        result = await analyst.result(job_id)
    lanes = sum(link.bytes for link in result.figures.links if link.receiver == "server")
    return Outcome(seconds, spent, idle, memory(), len(result.broadcast), lanes, np.nan)


def described(outcomes: list[Outcome]) -> dict[str, object]:
    """A table's column, by its lines' names."""
    lines: dict[str, object] = {"Wall time": Sample(one.seconds for one in outcomes)}
    for role, name in _NAMES.items():
        lines[f"CPU time, {name}"] = Sample(one.cpu[role] for one in outcomes)
    for role in Role.SERVER, Role.SHUFFLER:
        lines[f"Memory before the job, {role}"] = Sample((o.idle[role] for o in outcomes), "MiB")
        lines[f"Peak memory, {role}"] = Sample((one.peak[role] for one in outcomes), "MiB")
    lines["Lanes, at the server"] = f"{outcomes[0].lanes / 2**20:,.2f} MiB"
    lines["Broadcast"] = f"{outcomes[0].broadcast / 2**10:,.0f} KiB"
    return lines | {"ARI × 100": f"{100 * np.median([one.ari for one in outcomes]):.1f}"}
