"""Trouble with the machine, the files or the link, and not with the protocol."""

import re
import resource
import socket
import sys
import textwrap
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from efdpc_common.errors import Failure, InputError
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Role, make_keys
from efdpc_common.study.definition import Study, StudyBundle, StudyStep
from support.commands import efdpc_here
from support.members import Members
from support.tables import blobs, read_csv, write_csv

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")


def test_a_port_in_use_is_named(federation, tmp_path):
    federation.members.save(tmp_path)
    command = ["shuffler", "--home", tmp_path / "shuffler-1"]
    address = federation.members.keys["shuffler-1"].card.address
    shown = federation.efdpc(*command, expect=2)  # its twin is listening there
    assert f"Cannot listen on {address}: the port is in use" in shown
    with socket.create_server(("127.0.0.1", 0)) as other:
        listen = f"127.0.0.1:{other.getsockname()[1]}"
        assert "in use" in federation.efdpc(*command, "--listen", listen, expect=2)


def test_a_second_process_on_one_home_is_refused(federation):
    assert "Another efdpc process" in efdpc_here("server", *federation.options("server"), expect=2)


def test_an_expired_certificate_is_named_before_any_connection(tmp_path):
    members, long_ago = Members(), datetime.now(UTC) - timedelta(days=40)
    members.keys["server"] = make_keys("server", Role.SERVER, "[::1]:9", days=30, now=long_ago)
    members.federation = Federation(members=[keys.card for keys in members.keys.values()])
    members.save(tmp_path)
    options = ["--federation", tmp_path / "federation.json", "--home"]
    shown = efdpc_here("status", *options, tmp_path / "analyst", expect=2)
    assert "the certificate of server expired on" in shown and "init --replace" in shown
    shown = efdpc_here("health", *options, tmp_path / "server", expect=1)
    assert "server is not healthy: the certificate of server expired on" in shown


def test_mismatched_federation_files_are_named_on_both_sides(federation, tmp_path):
    newcomer = make_keys("site-5", Role.CLIENT).card
    other = tmp_path / "other.json"
    Federation(members=[*federation.members.federation.members, newcomer]).save(other)
    shown = federation.efdpc("status", "--federation", other, expect=2)
    assert "analyst and server have different federation files" in shown

    since = len(federation.log)
    try:
        for name in ("site-1", "shuffler-3"):
            federation.kill(name)
            federation.launch(name, [*federation.command(name), "--federation", other])
        assert (
            "different federation files"
            in federation.wait("site-1", "cannot join", since)["reason"]
        )
        federation.wait("shuffler-3", "listening", since)
        status, _ = federation.run(federation.job(deadline=3600), approve_for=["site-1"])
        assert "and shuffler-3 have different federation files" in status.reason
        shown = federation.efdpc("status", expect=1)
        assert "site-1      it has a different federation file" in shown
    finally:
        federation.kill("site-1")
        federation.kill("shuffler-3")


@contextmanager
def full_disk(federation, name):
    """Every write to a file fails, as it does when there is no space."""
    process, unlimited = psutil.Process(federation.processes[name].pid), resource.RLIM_INFINITY
    process.rlimit(resource.RLIMIT_FSIZE, (0, unlimited))
    try:
        yield
    finally:
        process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))


@linux_only
@pytest.mark.parametrize("name", ["shuffler-2", "site-2"])
def test_a_full_disk_aborts_by_name_and_the_next_job_runs(federation, name):
    with full_disk(federation, name):
        status, _ = federation.run(federation.job(deadline=3600))
    assert status.state == "failed"
    assert name in status.reason and "cannot write its journal" in status.reason
    assert str(federation.folder) not in status.reason
    assert federation.run(federation.job())[0].state == "finished"


@linux_only
def test_a_client_whose_disk_was_full_is_unwell_and_then_recovers_by_itself(federation):
    """It fills up once the site has submitted, so neither the end nor the labels are stored."""
    job, since = federation.job(scale="none"), len(federation.log)
    health = ["health", *federation.options("site-2")]
    federation.pause("site-3")
    running = federation.begin(job, approve_for=["site-3"])
    federation.wait("site-2", "submitted", since)
    with full_disk(federation, "site-2"):
        federation.resume("site-3")
        status, _ = running.result()
        assert (status.state, status.client_codes) == ("finished", {"site-2": "storage"})
        assert "cannot write its journal" in efdpc_here(*health, expect=1)
    federation.wait("site-2", "round ended", since, outcome="released")
    federation.wait("site-2", "job ended", since, times=2)
    federation.wait("site-2", "can write again", since)
    assert len(read_csv(federation.labels("site-2", job))) == 150
    efdpc_here(*health)


def test_results_that_could_not_be_written_are_written_later_even_after_a_restart(federation):
    job, since = federation.job(), len(federation.log)
    in_the_way = federation.labels("site-2", job).parents[1]
    in_the_way.parent.mkdir(exist_ok=True)
    in_the_way.touch()
    status, _ = federation.run(job)
    assert status.client_codes == {"site-2": "storage"}
    health = ["health", *federation.options("site-2")]
    assert "cannot write its results" in efdpc_here(*health, expect=1)
    federation.kill("site-2")
    in_the_way.unlink()
    since = len(federation.log)
    federation.revive()
    federation.wait("site-2", "job ended", since, job=status.id)
    assert len(read_csv(federation.labels("site-2", job))) == 150


@linux_only
def test_a_server_with_a_full_disk_says_so_and_goes_on_once_there_is_room(federation):
    job, since = federation.job(), len(federation.log)
    federation.pause("site-3")
    running = federation.begin(job, approve_for=["site-3"])
    federation.wait("shuffler-1", "submission stored", since, times=2)
    with full_disk(federation, "server"):
        federation.resume("site-3")
        with pytest.raises(Failure, match=r"server: cannot write its journal.*disk full"):
            running.result()
    federation.wait("server", "round released", since)
    status, clustering = federation.run(job)
    assert (status.state, clustering.pool.peaks.masses.sum()) == ("finished", 450)


def test_a_bad_cell_stays_at_its_site(federation):
    bad = write_csv(federation.data("site-2") / "bad.csv", [[1, 2], [3, "secret-4711"]])
    since = len(federation.log)
    try:
        status, _ = federation.run(federation.job(deadline=3600))
    finally:
        bad.unlink()
    assert "site-2 declined: it cannot read its table" in status.reason
    problem = federation.wait("site-2", "site problem", since)["reason"]
    assert "bad.csv" in problem and "line 3" in problem and '"y"' in problem
    assert "secret-4711" not in str(federation.log[since:])
    assert "bad.csv" not in str([e for e in federation.log[since:] if e["member"] != "site-2"])


def test_a_jobs_markers_reach_the_sites_and_their_notes_stay_there(federation):
    rows = [*blobs(30, 0)[0].tolist(), [1, "."], [-47110815, 2], [-47110815, 3]]
    table = write_csv(federation.data("site-2") / "survey.csv", [["cm", "kg"], *rows])
    since = len(federation.log)
    try:
        job = federation.job(missing="mean", missing_value=("y=.",), header_rows=2)
        _, clustering = federation.run(job)
    finally:
        table.unlink()
    assert clustering.model.columns == job.columns
    assert len(read_csv(federation.labels("site-2", job, "survey"))) == len(rows)
    federation.wait("site-2", "table note", since, times=3)
    notes = [event["reason"] for event in federation.events("site-2", "table note", since)]
    assert 'Missing cells by column: 1 in "y".' in notes and "repeats far" in notes[-1]
    assert not re.search("47110815|survey", str(federation.log[since:]))


@pytest.mark.parametrize("letter", "a語😀")
def test_a_long_refusal_arrives_in_any_script(federation, letter):
    job = federation.job()
    step = StudyStep(job_text=job.but(features=(letter * 3000,) * 2).as_json())
    vars(step)["job"] = job  # So only the server finds the mistake.
    bundle = StudyBundle(Study(name=job.name, steps=(step,)))
    with pytest.raises(InputError, match=f'the feature "{letter}+ … {letter}+" is listed 2 times'):
        federation.ask(lambda analyst: analyst.submit_study(bundle)).result()


def test_logs_carry_round_ids_and_no_rows_shares_or_keys(federation):
    since = len(federation.log)
    status, clustering = federation.run(federation.job(scale="none"))
    round_id = federation.wait("server", "round released", since)["round"]
    entries = [entry for entry in federation.log[since:] if entry.get("round") == round_id]
    assert {entry["member"] for entry in entries} == set(federation.running)
    assert {entry["job"] for entry in entries} == {status.id}
    values = [value for entry in federation.log[since:] for value in entry.values()]
    assert all(type(value) is int or (type(value) is str and len(value) <= 64) for value in values)
    numbers = [*blobs(150, 0)[0].ravel(), *clustering.pool.peaks.means.ravel()]
    assert not any(f"{number:.8f}"[:-1] in str(values) for number in numbers)


@pytest.mark.slow
def test_links_stay_open_through_a_long_local_pass(federation):
    """For over three keepalive pings, which is when a server would hang up on too many."""
    slow_client = """
        import time
        from efdpc.cli import main
        from efdpc_client.queries.catalogue import ANSWERS, PeaksQuery

        peaks = ANSWERS[PeaksQuery]
        ANSWERS[PeaksQuery] = lambda *arguments: time.sleep(42) or peaks(*arguments)
        main()
    """
    federation.kill("site-1")
    since = len(federation.log)
    arguments = federation.command("site-1")[3:]
    federation.launch("site-1", [sys.executable, "-c", textwrap.dedent(slow_client), *arguments])
    try:
        federation.wait("site-1", "joined", since)
        since = len(federation.log)
        status, _ = federation.run(federation.job(deadline=150))
        breaks = [
            e for e in federation.log[since:] if e["event"] in ("peer unreachable", "client left")
        ]
    finally:
        federation.kill("site-1")
    assert (status.state, breaks) == ("finished", [])


@pytest.mark.parametrize("name", ["server", "shuffler-1", "site-1"])
def test_sigterm_is_a_clean_exit(federation, name):
    process = federation.processes.pop(name)
    process.terminate()
    assert process.wait(30) == 0
