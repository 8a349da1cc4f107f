"""The memory of each role's own command, connected and waiting for a job."""

import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np

from benchmarks.speed.crowds import enrol
from benchmarks.speed.processes import peak_mib, running
from benchmarks.speed.table import Table
from benchmarks.speed.timing import Bench
from efdpc_common.protocol.identity import Role


def measure(bench: Bench) -> Iterator[Table]:
    folder, log, processes = bench.scratch, bench.scratch / "log", {}
    np.save(table := folder / "rows.npy", np.zeros((10, 2)))
    with ExitStack() as stack:
        federation = enrol(folder, 1, stack).federation
        for card in (card for card in federation.members if card.role is not Role.ANALYST):
            command = [sys.executable, "-m", "efdpc", card.role, "--home", folder / card.name]
            command += ["--federation", folder / "federation.json"]
            command += [table] * (card.role is Role.CLIENT)
            processes[card.role] = stack.enter_context(running(command, log))
        deadline = time.monotonic() + 120
        while (text := log.read_text()).count('"listening"') < 4 or '"joined"' not in text:
            if time.monotonic() > deadline:
                raise TimeoutError(text)
            time.sleep(0.2)
        lines = [(role, f"{peak_mib(one):.0f} MiB") for role, one in sorted(processes.items())]
    yield Table("Idle services", ("Role", "Peak memory"), lines)
