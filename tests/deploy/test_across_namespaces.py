"""The guide with its own addresses, and each organisation in a network namespace of its own.

As on Debian, a machine's own host name leads to 127.0.1.1 on that machine. Nothing here has a
route to anywhere else.
"""

import os
import shlex
import shutil
import subprocess

import pytest

from deploy.guide import Guide
from deploy.image import CHECKOUT

pytestmark = pytest.mark.slow

HOSPITALS = ("north", "south", "east")
NUMBERS = {"hub": 5, "north": 10, "south": 20, "east": 30}
HOST_NAMES = {"hub": "hub.example.org", "north": "mix.north.example.org"}
PATIENCE = 120


def can_make_namespaces():
    if not all(map(shutil.which, ("ip", "unshare", "nsenter"))) or os.geteuid() != 0:
        return False
    trial = ["unshare", "--net", "--mount", "ip", "link", "add", "switch", "type", "bridge"]
    return subprocess.run(trial, capture_output=True, timeout=PATIENCE).returncode == 0


class GuideOnFourMachines(Guide):
    def __init__(self, folder):
        super().__init__(folder)
        self._holders = {place: self._make_machine(place) for place in NUMBERS}
        self.shell("hub", "ip link add eth0 type bridge")
        for place in HOSPITALS:
            cable = f"ip link add to-{place} type veth peer name eth0 netns {self._holders[place]}"
            self.shell("hub", f"{cable}; ip link set to-{place} master eth0 up")
        for place, number in NUMBERS.items():
            self.shell(
                place,
                f"ip address add 192.0.2.{number}/24 dev eth0; ip link set eth0 up;"
                f"ip address add 2001:db8::{number}/64 dev eth0 nodad; ip link set lo up",
            )

    def _make_machine(self, place):
        """Return the id of a process that holds the machine's namespaces."""
        hosts = self.at(place) / "hosts"
        addresses = {one: f"192.0.2.{NUMBERS[one]}" for one in HOST_NAMES} | {place: "127.0.1.1"}
        hosts.write_text("".join(f"{addresses[one]} {name}\n" for one, name in HOST_NAMES.items()))
        script = f"mount --bind {shlex.quote(str(hosts))} /etc/hosts; echo ready; exec cat"
        holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-ec", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        self.enter_context(holder)
        assert holder.stdout.readline() == b"ready\n"
        return holder.pid

    def _on_machine(self, place):
        # nsenter's own --wd would leave the working folder on a mount of the outer namespace.
        enter = ["nsenter", "--net", "--mount", "--target", str(self._holders[place])]
        return [*enter, "env", f"--chdir={self.at(place)}"]

    def shell(self, place, script):
        command = [*self._on_machine(place), "sh", "-ec", script]
        done = subprocess.run(
            command, env=self._env, capture_output=True, text=True, timeout=PATIENCE
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def _localised(self, script):
        return script


def test_members_reach_each_other_though_their_own_names_lead_to_loopback(tmp_path):
    if not can_make_namespaces():
        pytest.skip("needs root, and ip, unshare and nsenter")
    with GuideOnFourMachines(tmp_path) as guide:
        guide.follow("Make the keys")
        for hospital in HOSPITALS:
            table = guide.at(hospital) / "patients.csv"
            shutil.copy(CHECKOUT / f"deploy/data/{hospital}.csv", table)
            guide.send("cards/*", hospital, "hub")
        guide.follow("Build the federation file")
        guide.send("federation.json", "hub", *HOSPITALS)
        guide.follow("Preview the job", only=["hub"])
        guide.follow("Start the members")
        guide.settle()
        guide.shell("north", "efdpc health --home client")
        guide.shell("hub", "efdpc submit subtypes.toml --home analyst --detach")
        guide.approve_study("subtypes", HOSPITALS)
        guide.shell("hub", "efdpc fetch subtypes --home analyst --out result")
        for hospital in HOSPITALS:
            assert (guide.at(hospital) / "client/results/subtypes/labels/patients.csv").exists()
        listening = {
            place: line["address"]
            for place, role in guide.running
            for line in guide.log(place, role)
            if line["event"] == "listening"
        }
        guide.stop()
    assert listening == {
        "hub": "[::]:7000",
        "north": "[::]:7000",
        "south": "192.0.2.20:7000",
        "east": "[2001:db8::30]:7000",
    }
