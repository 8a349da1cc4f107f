"""One training run of five sites, under efdpc or under Flower, timed by the sites' own trainers."""

import os
import shutil
import socket
import sys
import time
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import psutil

from benchmarks.speed.processes import running
from efdpc.local.ports import reserve_address

SITES = 5
_PROGRAMS = Path(__file__).parent / "programs"
_PATIENCE = 1800.0
_QUIET = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "no_proxy": "127.0.0.1"}
_FLOWER_PROJECT = """
[project]
name = "nudge"
version = "1.0.0"
[tool.flwr.app]
publisher = "efdpc"
[tool.flwr.app.components]
serverapp = "flower_secagg:server"
clientapp = "flower_secagg:client"
[tool.flwr.app.config]
rounds = {rounds}
sites = {sites}
data = "{data}"
"""


class Run:
    """Each way of running gives `self`, with the times at which the rounds began."""

    def __init__(self, scratch: Path, weights: int, rounds: int) -> None:
        self.folder, self.rounds = Path(mkdtemp(dir=scratch)), rounds
        self.files = [self.folder / f"site-{site}.npy" for site in range(SITES)]
        for file in self.files:
            np.save(file, [[weights]])
        self._launched = time.time()

    @property
    def first_result(self) -> float:
        """Seconds from the launch until every site holds the first averaged model."""
        return float(self._begun()[1] - self._launched)

    @property
    def round(self) -> float:
        """The mean, without the first round."""
        return float(np.diff(self._begun())[1:].mean())

    def _begun(self) -> np.ndarray:
        return np.max([np.loadtxt(file.with_suffix(".times")) for file in self.files], axis=0)

    def efdpc_command(self) -> list[object]:
        options = ["--trainer", f"{_PROGRAMS / 'efdpc_trainer.py'}:Nudge", "--rounds", self.rounds]
        return [
            sys.executable,
            "-m",
            "efdpc",
            "fedavg",
            *self.files,
            "--out",
            self.folder,
            *options,
        ]

    def efdpc(self) -> Run:
        with self.started(self.efdpc_command()) as process:
            self.finish(process)
        return self

    def flower(self, programs: Path, *words: str) -> Run:
        """`programs` is the bin folder of Flower's environment."""
        command = [programs / "python", _PROGRAMS / "flower_app.py", _port(), self.rounds, SITES]
        with ExitStack() as stack:
            server = stack.enter_context(self.started([*command, self.files[0], "server", *words]))
            for file in self.files:
                stack.enter_context(self.started([*command, file]))
            self.finish(server)
        return self

    def flower_secagg(self, programs: Path) -> Run:
        port, app = _port(), self.folder / "app"
        app.mkdir()
        for program in _PROGRAMS.glob("flower_*.py"):
            shutil.copy(program, app)
        project = _FLOWER_PROJECT.format(rounds=self.rounds, sites=SITES, data=self.files[0])
        (app / "pyproject.toml").write_text(project)
        (self.folder / "config.toml").write_text(
            f'[superlink]\ndefault = "here"\n'
            f'[superlink.here]\naddress = "127.0.0.1:{port}"\ninsecure = true\n'
        )
        link = [programs / "flower-superlink", "--insecure", "--host", "127.0.0.1", "--port", port]
        node = [programs / "flower-supernode", "--insecure", "--superlink", f"127.0.0.1:{port}"]
        with ExitStack() as stack:
            stack.enter_context(self.started([*link, "--disable-runtime-dependency-installation"]))
            _await_port(port)
            for file in self.files:
                own = ["--port", _port(), "--node-config", f'data="{file}"']
                stack.enter_context(self.started([*node, *own]))
            run = [programs / "flwr", "run", app, "here", "--stream"]
            self.finish(stack.enter_context(self.started(run)))
        return self

    def started(self, command: Sequence[object]) -> AbstractContextManager[psutil.Popen]:
        path = f"{Path(str(command[0])).parent}{os.pathsep}{os.environ['PATH']}"
        settings = _QUIET | {"FLWR_HOME": str(self.folder), "PATH": path}
        return running(command, self.folder / "log", settings)

    def finish(self, process: psutil.Popen) -> None:
        failed = process.wait(_PATIENCE)
        if failed or not self.files[0].with_suffix(".times").exists():
            raise RuntimeError((self.folder / "log").read_text()[-4000:])


def _port() -> int:
    with ExitStack() as stack:
        return int(reserve_address(stack).rpartition(":")[2])


def _await_port(port: int) -> None:
    for _ in range(1200):
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)
    raise TimeoutError(f"nothing listens on port {port}")
