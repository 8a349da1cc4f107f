"""What compose.yaml, the Dockerfile and the sample files promise, read without running them."""

import json
import os
import runpy
import tomllib
from pathlib import Path

import pytest

from deploy.image import CHECKOUT, Image, in_context, run
from deploy.stack import COMPOSE, SERVICES, command, mounts, services, tool
from efdpc_client.privacy.policy import Policy, write_first_policy

SHARED = {"cards", "federation"}


@pytest.mark.parametrize("profile", [None, "fedavg", "study", "noisy"])
def test_compose_accepts_the_file_and_reads_it_as_these_tests_do(profile):
    if not (compose := tool("docker-compose")):
        assert not os.environ.get("CI"), "docker-compose is missing; .ci/run installs it"
        pytest.skip("needs docker-compose")
    words = [compose, *(["--profile", profile] if profile else []), "config", "--format", "json"]
    theirs = json.loads(run(*words, cwd=CHECKOUT))["services"]
    assert theirs.keys() == services(profile).keys()
    assert {"fedavg", "study", "noisy"} & theirs.keys() == {profile} - {None}
    for name, service in theirs.items():
        ours = SERVICES[name]
        assert service["command"] == command(ours)
        assert service.get("depends_on", {}).keys() == ours.get("depends_on", {}).keys()
        volumes = [
            (v["source"].replace(str(CHECKOUT), "."), v["target"], v.get("read_only", False))
            for v in service["volumes"]
        ]
        assert volumes == mounts(ours)


def test_a_service_mounts_one_members_keys_and_only_that_members_table():
    for name, service in SERVICES.items():
        sources = {mount.source for mount in mounts(service)}
        member = "analyst" if name in ("fedavg", "study", "noisy") else name.removesuffix("-keys")
        assert sources & COMPOSE["volumes"].keys() - SHARED <= {member}
        tables = {source for source in sources if "deploy/data" in source}
        assert tables == (
            {f"./deploy/data/{name}.csv"} if "client" in command(service)[:1] else set()
        )
        assert not {".", "./deploy"} & sources


def test_only_federate_can_write_the_federation_file_and_no_member_the_cards():
    def writers(volume):
        pairs = ((name, mount) for name, service in SERVICES.items() for mount in mounts(service))
        return {name for name, mount in pairs if mount.source == volume and not mount.read_only}

    assert writers("federation") == {"federate"}
    assert all(command(SERVICES[name])[0] == "init" for name in writers("cards"))


def test_no_port_is_published_and_root_gets_no_network_and_no_volume():
    assert Image(Path()).user == "10001:10001"
    for service in SERVICES.values():
        assert not {"ports", "expose", "privileged"} & service.keys()
        assert service["read_only"] and service["cap_drop"] == ["ALL"]
        if "user" in service or "cap_add" in service:
            assert service["network_mode"] == "none"
            assert not {mount.source for mount in mounts(service)} & COMPOSE["volumes"].keys()


def test_the_image_is_built_once_and_never_pulled_by_its_name():
    assert [name for name, service in SERVICES.items() if "build" in service] == ["federate"]
    assert {(s["image"], s["pull_policy"]) for s in SERVICES.values()} == {("efdpc:local", "never")}


def test_the_image_gets_every_package_and_no_keys_or_tables():
    wheel = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    for package in wheel["targets"]["wheel"]["packages"]:
        assert in_context(f"{package}/__init__.py")
        assert not in_context(f"{package}/__pycache__/a.pyc")
    for path in ("client/keys.json", "server/journal/journal.sqlite", "deploy/data/north.csv"):
        assert not in_context(path)


def test_policy_differs_from_default_only_in_budget_and_approval(tmp_path):
    write_first_policy(tmp_path)
    with_a_budget = Policy.load(tmp_path / "policy.toml").but(epsilon=4, exact=True)
    assert Policy.load(CHECKOUT / "deploy/policy.toml") == with_a_budget.but(approval="automatic")
    assert not {"--min-clients", "--again"} & {w for s in SERVICES.values() for w in command(s)}


def test_the_sample_tables_are_what_their_generator_writes(tmp_path):
    runpy.run_path(str(CHECKOUT / "deploy/data/generate.py"))["write_tables"](tmp_path)
    committed = {path.name: path.read_text() for path in CHECKOUT.glob("deploy/data/*.csv")}
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == committed


def test_the_result_folders_step_goes_on_where_a_mount_refuses_another_owner(tmp_path):
    """Colima's and Lima's do. No real file is touched: each of the programs is a stand-in."""
    for program, status in (("stat", 0), ("chown", 1), ("chmod", 1)):
        (tmp_path / program).write_text(f"#!/bin/sh\nexit {status}\n")
        (tmp_path / program).chmod(0o755)
    (script,) = command(SERVICES["result-folder"])
    said = run(
        "/bin/sh", "-c", script.replace("$$", "$"), cwd=tmp_path, env={"PATH": str(tmp_path)}
    )
    assert "keeps its own owner" in said
