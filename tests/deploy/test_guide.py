"""Three hospitals follow docs/deploy.md, from the first key to a changed federation."""

import csv
import json
import re
import shutil
import socket
import tomllib
import warnings

import psutil
import pytest
from sklearn.metrics import adjusted_rand_score

from deploy.guide import Guide
from deploy.image import CHECKOUT
from efdpc.local.ports import reserve_address
from efdpc_client.privacy.policy import Policy
from efdpc_common.protocol.federation import Federation

HOSPITALS = ("north", "south", "east")


def on_loopback(guide):
    """A host name for a host name, IPv4 for IPv4, and IPv6 for IPv6."""
    try:
        ipv6 = reserve_address(guide, "::1")
    except OSError:
        warnings.warn("this machine has no [::1], so IPv6 is not tested", stacklevel=1)
        ipv6 = reserve_address(guide)
    return {
        "hub.example.org:7000": reserve_address(guide).replace("127.0.0.1", "localhost"),
        "mix.north.example.org:7000": reserve_address(guide).replace("127.0.0.1", "localhost"),
        "192.0.2.20:7000": reserve_address(guide),
        "[2001:db8::30]:7000": ipv6,
    }


def fingerprints(outputs):
    return {re.search(r"Fingerprint: (.+)", said)[1].replace(" ", "") for said in outputs}


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def set_up(guide):
    guide.addresses = on_loopback(guide)
    guide.follow("Make the keys")
    for hospital in HOSPITALS:
        shutil.copy(CHECKOUT / f"deploy/data/{hospital}.csv", guide.at(hospital) / "patients.csv")
        guide.send("cards/*", hospital, "hub")
    built = guide.follow("Build the federation file")
    guide.send("federation.json", "hub", *HOSPITALS)
    compared = guide.follow("Compare fingerprints")
    federation = Federation.load(guide.at("hub") / "federation.json")
    assert fingerprints([*built.values(), *compared.values()]) == {federation.fingerprint}
    guide.follow("Set each site's policy")


def preview_with_nothing_sent(guide):
    """Plain sockets wait at every member's address, and nobody calls."""
    home = contents(guide.at("north") / "client")
    listeners = []
    for address in guide.addresses.values():
        host, _, port = address.rpartition(":")
        family = socket.AF_INET6 if "[" in host else socket.AF_INET
        listener = socket.create_server((host.strip("[]"), int(port)), family=family)
        listeners.append(guide.enter_context(listener))
    assert "Nothing was sent." in guide.follow("Preview the job")["north"]
    for listener in listeners:
        listener.setblocking(False)
        with listener, pytest.raises(BlockingIOError):
            listener.accept()
    assert contents(guide.at("north") / "client") == home


def start_with_the_server_late_and_east_later(guide):
    guide.follow("Start the members", only=["north", "south"])
    guide.settle(client_event="peer unreachable")
    guide.follow("Start the members", only=["hub"])
    guide.settle()
    assert guide.follow("See who is missing", status=1)["hub"] == guide.shown("See who is missing")
    said = guide.run("north", "efdpc health --home client", status=1)
    assert "east-mix" in said and "south-mix" not in said
    guide.follow("Start the members", only=["east"])
    guide.settle()
    guide.follow("Logs and health")


def run_the_job(guide):
    guide.follow("Submit the job")
    for hospital in HOSPITALS:
        guide.wait_for_study(hospital)
    assert "Nothing in it is unusual" in guide.follow("Approve the job")["north"]
    guide.follow("Fetch the result")
    written = {path.name for path in (guide.at("hub") / "result").iterdir()}
    assert written == {"report.html", "model.json", "pool.json", "run.json"}
    truth, found = [], []
    for hospital in HOSPITALS:
        rows, labels = (
            list(csv.DictReader((guide.at(hospital) / file).read_text().splitlines()))
            for file in ("patients.csv", "client/results/subtypes/labels/patients.csv")
        )
        assert [row["patient_id"] for row in labels] == [row["patient_id"] for row in rows]
        truth += [row["subtype"] for row in rows]
        found += [row["cluster"] for row in labels]
        sockets = psutil.Process(guide.running[hospital, "client"].pid).net_connections()
        assert {one.status for one in sockets} == {psutil.CONN_ESTABLISHED}
    assert adjusted_rand_score(truth, found) > 0.9


def check_the_ledger_against_the_preview(guide):
    assert "released" in guide.follow("Read the ledger")["north"]
    preview = json.loads((guide.at("north") / "preview.json").read_text())
    approval, entry = map(json.loads, (guide.at("north") / "ledger.jsonl").read_text().splitlines())
    assert (approval["kind"], approval["decision"]["decided_by"]) == ("approved", "operator")
    assert preview == {"version": 1, "exact": True, "disclosures": [entry["contents"]]}
    assert entry["outcome"] == "released" and min(entry["contents"]["peaks"]["masses"]) >= 10
    for member in guide.running:
        assert entry["round_id"] in {line.get("round") for line in guide.log(*member)}, member


def add_west_and_replace_the_key_of_south(guide):
    shutil.copytree(guide.at("south") / "client", guide.at("old-south") / "client")
    guide.follow("Add a member")
    guide.follow("Replace a key")
    for hospital in ("west", "south"):
        guide.send("cards/*", hospital, "hub")
    title = "Change the federation file"
    assert guide.shown(title) in guide.follow(title)["hub"]
    guide.send("federation.json", "hub", *HOSPITALS, "west", "old-south")
    guide.stop()
    guide.follow("Start the members")
    guide.send("patients.csv", "east", "west")
    guide.start("west", "efdpc client patients.csv --home client")
    guide.settle()
    assert "7 of 7" in guide.follow("See who is missing")["hub"]
    said = guide.run("old-south", "efdpc client patients.csv --home client", status=2)
    assert "lists another card for south" in said
    # With its new key, south still knows that these rows are out.
    preview = "efdpc client patients.csv --home client --preview subtypes.toml"
    assert "release_again = false" in guide.run("south", preview, status=2)


@pytest.mark.timeout(480)
def test_three_hospitals_can_follow_the_guide(tmp_path):
    with Guide(tmp_path) as guide:
        set_up(guide)
        preview_with_nothing_sent(guide)
        start_with_the_server_late_and_east_later(guide)
        run_the_job(guide)
        check_the_ledger_against_the_preview(guide)
        add_west_and_replace_the_key_of_south(guide)
        guide.stop()
        assert not guide.unvisited


def test_the_guide_states_every_policy_setting_with_its_default():
    text = (CHECKOUT / "docs/deploy.md").read_text()
    rows = re.findall(r"(?m)^\| `(\w+)` \| `(.+?)` \|", text)
    stated = tomllib.loads("\n".join(f"{name} = {value}" for name, value in rows))
    assert stated == Policy().model_dump(mode="json", exclude={"version"})
