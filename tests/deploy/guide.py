"""The commands and files of docs/deploy.md and upkeep.md, run in one folder for each organisation.

Members are processes, started by `sh`. Commands that end by themselves run in this process, since
loading Python is nearly all of their cost; test_compose_up.py runs them as processes.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, chdir
from pathlib import Path
from unittest import mock

from deploy.image import CHECKOUT
from efdpc_client.approval.mailbox import list_awaiting_studies
from support.commands import efdpc_here

_PATIENCE = 120
_SERVICE = re.compile(r"efdpc (server|shuffler|client) (?!.*--preview)")


def sections_of(page):
    parts = re.split(r"(?m)^## (.+)\n", (CHECKOUT / "docs" / page).read_text())
    return dict(zip(parts[1::2], parts[2::2], strict=True))


class Guide(ExitStack):
    def __init__(self, folder, page="deploy.md"):
        """The sections of `page` count as unvisited until they have been followed."""
        super().__init__()
        self._folder = folder
        self._sections = sections_of("deploy.md") | sections_of(page)
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        unwanted = re.compile("EFDPC|PYTHONDONTWRITEBYTECODE")
        self._env = {k: v for k, v in os.environ.items() if not unwanted.match(k)} | {"PATH": path}
        #: The guide's addresses, each with the one on loopback that stands in for it.
        self.addresses = {}
        #: By organisation and role.
        self.running = {}
        self.unvisited = {title for title in sections_of(page) if self._blocks(title)}

    def at(self, place):
        (self._folder / place).mkdir(exist_ok=True)
        return self._folder / place

    def follow(self, title, only=None, status=0):
        """Do what a section says, or `only` some places' part. Returns what each printed."""
        self.unvisited.discard(title)
        printed = {}
        for kind, places, file, body in self._blocks(title):
            for place in re.split(", | and ", places):
                if only and place not in only:
                    continue
                if kind == "toml":
                    (self.at(place) / file).write_text(body)
                elif _SERVICE.match(body):
                    for line in body.splitlines():
                        self.start(place, line)
                else:
                    said = (self.run(place, line, status) for line in body.splitlines())
                    printed[place] = "".join(said)
        return printed

    def run(self, place, line, status=0):
        command, _, file = self._localised(line).partition(" > ")
        assert not re.search(r"[$`|&;<>*~#\\]", command), f"only a shell could run this: {line}"
        program, *words = shlex.split(command)
        if program in ("cp", "mv"):
            subprocess.run([program, *words], cwd=self.at(place), check=True, timeout=_PATIENCE)
            return ""
        assert program == "efdpc"
        with chdir(self.at(place)), mock.patch.dict(os.environ, self._env, clear=True):
            said = efdpc_here(*words, expect=status)
        if file:
            (self.at(place) / file).write_text(said)
        return said

    def approve_study(self, name, hospitals):
        """Approve a study at each hospital, once it has arrived there."""
        for hospital in hospitals:
            self.wait_for_study(hospital)
            self.run(hospital, f"efdpc approve {name} --home client")

    def wait_for_study(self, hospital):
        deadline = time.monotonic() + _PATIENCE
        while not list_awaiting_studies(self.at(hospital) / "client"):
            assert time.monotonic() < deadline, self.log(hospital, "client")
            time.sleep(0.05)

    def list_commands(self, title, organisation):
        blocks = self._blocks(title)
        return [body.strip() for _, names, _, body in blocks if names == organisation]

    def shown(self, title):
        """The output that a section prints as its example."""
        return re.search(r"(?s)```text\n(.*?)```", self._sections[title])[1]

    def send(self, pattern, sender, *receivers):
        for path in self.at(sender).glob(pattern):
            for receiver in receivers:
                shutil.copy(path, self.at(receiver) / path.relative_to(self.at(sender)))

    def start(self, place, line):
        role = _SERVICE.match(line)[1]
        with (self.at(place) / f"{role}.log").open("w") as log:
            self.running[place, role] = process = subprocess.Popen(
                [*self._on_machine(place), "sh", "-ec", f"exec {self._localised(line)}"],
                cwd=self.at(place),
                env=self._env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
        self.enter_context(process)
        self.callback(process.kill)

    def stop(self, *members):
        """Stop some members, each named by its organisation and role, or else all."""
        processes = [self.running.pop(member) for member in members or list(self.running)]
        for process in processes:
            process.terminate()
        assert {process.wait(_PATIENCE) for process in processes} == {0}

    def log(self, place, role):
        text = (self.at(place) / f"{role}.log").read_text()
        return [json.loads(line) for line in text.split("\n")[:-1]]

    def settle(self, client_event="joined"):
        """Until every running member has logged that it is ready."""
        for place, role in self.running:
            self.wait(place, role, client_event if role == "client" else "listening")

    def wait(self, place, role, event):
        """Until a member has logged an event since it was last started."""
        deadline = time.monotonic() + _PATIENCE
        process = self.running[place, role]
        while event not in (line["event"] for line in self.log(place, role)):
            assert process.poll() is None and time.monotonic() < deadline, self.log(place, role)
            time.sleep(0.05)

    def _on_machine(self, place):
        """What a member's command begins with. Here all organisations share one machine."""
        return []

    def _blocks(self, title):
        blocks = re.findall(r"(?s)```(sh|toml)\n(.*?)\n(.*?)```", self._sections[title])
        return [
            (kind, *re.fullmatch(r"# At ([a-z, ]+)(?:: (\S+))?", first).groups(), body)
            for kind, first, body in blocks
        ]

    def _localised(self, script):
        for example, local in self.addresses.items():
            script = script.replace(example, local)
        for address in re.findall(r"--address '?([^\s']+)", script):
            assert address in self.addresses.values(), f"{address} has no stand-in on loopback"
        return script
