"""Members that stay away, or send what they should not: the right result, or a named abort."""

import os
import threading

import grpc
import numpy as np
import pytest

from efdpc_common.reasons import Reason
from efdpc_common.rpc.messages import round_message
from efdpc_common.tasks.clustering.model import Model
from efdpc_proto.v1 import shuffler_pb2 as pb
from efdpc_proto.v1.shuffler_pb2_grpc import ShufflerServiceStub
from support.consortium import PATIENCE
from support.rogue import Rogue

SHORT = 5  # seconds; a deadline that the test waits for
GOOD = [40, 0.5, 0.5, 1]  # mass, mean, radius


@pytest.fixture
def rogue(federation):
    return Rogue(federation.members)


def job_of_four(federation, **settings):
    return federation.job(clients=federation.members.clients, scale="none", **settings)


def rows_in(clustering):
    return clustering.pool.peaks.masses.sum()


def until_only_the_rogue_is_awaited(federation, since):
    """A shuffler logs a submission before it tells the server, so this asks the server."""
    job_id = federation.wait("server", "job submitted", since)["job"]
    reached = threading.Event()

    async def look(status):
        if status.waiting_for == ("site-4",):
            reached.set()

    federation.ask(lambda analyst: analyst.follow(job_id, look))
    assert reached.wait(PATIENCE)


def refusal(send, *arguments):
    with pytest.raises(grpc.RpcError) as caught:
        send(*arguments)
    return caught.value.details()


def test_a_client_that_never_comes_is_named_to_every_party(federation):
    since = len(federation.log)
    status, clustering = federation.run(job_of_four(federation, deadline=SHORT))
    assert (status.state, clustering) == ("failed", None)
    assert status.code is Reason.DEADLINE
    assert "min_clients is 4. Nothing came from site-4." in status.reason
    for shuffler in federation.members.shufflers:
        federation.wait(shuffler, "round aborted", since, reason=status.reason)
    federation.wait("site-1", "round ended", since, outcome="not released", reason=status.reason)


def test_a_client_that_reaches_only_some_shufflers_is_left_out_whole(federation, rogue):
    running = federation.begin(job := job_of_four(federation, min_clients=3, deadline=SHORT))
    round = rogue.next_round(job)
    parts = rogue.seal(round, [GOOD])
    rogue.send_all(round, {name: parts[name] for name in ("shuffler-1", "shuffler-3")})
    status, clustering = running.result()
    assert (status.state, rows_in(clustering), clustering.figures.dropped) == ("finished", 450, 0)
    assert clustering.figures.clients == tuple(federation.sites)


def test_a_client_that_sends_twice_counts_once(federation, rogue):
    running = federation.begin(job := job_of_four(federation))
    round = rogue.next_round(job)
    parts, others = rogue.seal(round, [GOOD]), rogue.seal(round, [GOOD])
    for _ in range(2):
        rogue.send("shuffler-1", round, parts["shuffler-1"])
    assert "different submission" in refusal(rogue.send, "shuffler-1", round, others["shuffler-1"])
    rogue.send_all(round, parts)
    assert rows_in(running.result()[1]) == 450 + 40


def test_submissions_of_the_wrong_size_are_refused_unread(federation, rogue):
    running = federation.begin(job := job_of_four(federation))
    round = rogue.next_round(job)
    parts = rogue.seal(round, [GOOD])
    part = parts["shuffler-1"]

    def claiming(size, data):
        return [pb.SubmitRequest(round_hash=round.hash, piece={"size": size, "data": data})]

    for messages, named in [
        (claiming(len(part) - 1, part[:-1]), f"not {len(part):,}"),
        (claiming(0, b""), "has 0 bytes"),
        (claiming(2**60, b"x"), "over the limit"),
        (claiming(len(part), part + b"x"), "came with"),
        (claiming(len(part), part[:-1]), "ended before its payload"),
        (claiming(len(part), bytes(5 * 2**20)), "larger than max"),
        ([], "ended before its payload"),
    ]:
        assert named in refusal(rogue.stream, "shuffler-1", messages)
    rogue.send_all(round, parts)
    assert rows_in(running.result()[1]) == 450 + 40


def test_garbage_and_a_replay_from_another_round_are_dropped_and_counted(federation, rogue):
    earlier = None
    for kind in ("garbage", "replay"):
        running = federation.begin(job := job_of_four(federation))
        round = rogue.next_round(job)
        parts = rogue.seal(round, [GOOD])
        garbage = {name: os.urandom(len(part)) for name, part in parts.items()}
        rogue.send_all(round, garbage if kind == "garbage" else earlier[1])
        status, clustering = running.result()
        assert (status.state, rows_in(clustering)) == ("finished", 450)
        assert clustering.figures.dropped == job.peaks
        earlier = earlier or (round, parts)
    federation.wait("shuffler-1", "round released", round=earlier[0].id)
    assert "is over" in refusal(rogue.send_all, *earlier)


def test_a_peak_with_nan_or_an_enormous_mass_is_dropped_and_counted(federation, rogue):
    running = federation.begin(job := job_of_four(federation))
    round = rogue.next_round(job)
    bad = [[40, np.nan, 0, 1], [1e18, 0, 0, 1], [40, 1e300, 0, 1], [np.inf, 0, 0, 1], [1, 0, 0, 0]]
    rogue.send_all(round, rogue.seal(round, [GOOD, *bad]))
    status, clustering = running.result()
    assert (status.state, rows_in(clustering), clustering.figures.dropped) == ("finished", 490, 5)


def test_a_peak_as_far_out_as_a_record_allows_breaks_nothing(federation, rogue):
    running = federation.begin(job := job_of_four(federation))
    round = rogue.next_round(job)
    rogue.send_all(round, rogue.seal(round, [[5, 1e103, -1e103, 1e103], [10**9, 1, 1, 0]]))
    status, _ = running.result()
    assert (status.state, status.problems) == ("finished", {})


def test_a_second_different_cohort_is_refused(federation, rogue):
    since = len(federation.log)
    running = federation.begin(job := job_of_four(federation, min_clients=3))
    round = rogue.next_round(job)
    parts = rogue.seal(round, [GOOD])
    rogue.send("shuffler-1", round, parts.pop("shuffler-1"))
    federation.wait("shuffler-1", "submission stored", since, times=4)
    with Rogue(federation.members, "server").channel("shuffler-1") as channel:
        stub = ShufflerServiceStub(channel)
        too_few = pb.FreezeRequest(round_hash=round.hash, cohort=["site-1"])
        assert "below min_clients" in refusal(stub.Freeze, too_few, 30)
        stub.Freeze(pb.FreezeRequest(round_hash=round.hash, cohort=federation.sites), 30)
        lowered = pb.OpenRoundRequest(round=round_message(round.but(min_clients=1)))
        assert "lowest is 3" in refusal(next, stub.OpenRound(lowered, 30))
    rogue.send_all(round, parts)  # the real server now proposes all four
    status, clustering = running.result()
    assert (status.state, clustering) == ("failed", None)
    assert status.code is Reason.CONFLICT  # the shuffler's own code, carried over gRPC
    assert "shuffler-1 refused: the round is frozen on site-1, site-2, site-3, not" in status.reason


def test_too_few_clients_are_refused_at_once(federation):
    status, _ = federation.run(federation.job(clients=["site-1", "site-2"], deadline=3600))
    assert status.state == "failed"
    assert "lowest is 3" in status.reason or "min_clients of at least 3, not 2" in status.reason


def test_a_job_against_the_sites_policy_fails_at_once_with_their_reason(federation):
    since = len(federation.log)
    status, _ = federation.run(federation.job(min_rows=2, deadline=3600))
    assert set(status.client_codes.values()) == {Reason.POLICY}
    assert "declined: its policy needs min_rows of at least 5, not 2" in status.reason
    assert not [entry for entry in federation.log[since:] if entry["event"] == "submission stored"]


def test_reason_of_a_decline_reaches_only_the_analyst(federation):
    since = len(federation.log)
    status, _ = federation.run(federation.job(features=["x", "pulse"], deadline=3600))
    assert "pulse" in status.reason
    reason = federation.wait("site-2", "job ended", since, job=status.id)["reason"]
    assert "it needs all 3 clients" in reason and "pulse" not in reason
    assert "pulse" not in federation.wait("shuffler-1", "round aborted", since)["reason"]


def test_a_shuffler_that_never_returns_is_waited_for_and_named(federation):
    federation.kill("shuffler-2")
    status, clustering = federation.run(federation.job(min_clients=3, deadline=SHORT))
    assert (status.state, clustering) == ("failed", None)
    assert status.code is Reason.UNREACHABLE
    assert "shuffler-2 at 127.0.0.1" in status.reason and "did not answer" in status.reason
    shown = federation.efdpc("status", expect=1)
    assert "shuffler-2  connection refused" in shown and "site-4      not connected" in shown


def test_a_shuffler_lost_after_the_freeze_is_named_too(federation, rogue):
    since = len(federation.log)

    def pause_site_3():
        federation.wait("server", "verdict stored", since, client="site-3")
        federation.pause("site-3")

    job = job_of_four(federation, deadline=SHORT)
    running = federation.begin(job, before_approval=pause_site_3)
    round = rogue.next_round(job)
    parts = rogue.seal(round, [GOOD])
    rogue.send("shuffler-2", round, parts.pop("shuffler-2"))
    # A shuffler reports in order. So a server that has heard of site-3 has heard of that part too.
    federation.resume("site-3")
    federation.wait("shuffler-2", "submission stored", since, times=4)
    until_only_the_rogue_is_awaited(federation, since)
    rogue.send("shuffler-1", round, parts.pop("shuffler-1"))
    federation.kill("shuffler-2")
    rogue.send_all(round, parts)
    status, _ = running.result()
    federation.wait("server", "round frozen", since)
    assert status.state == "failed" and "shuffler-2 at 127.0.0.1" in status.reason
    federation.revive()
    federation.wait("shuffler-2", "round aborted", since, round=round.id)  # and erases its shares


def test_two_jobs_at_once_each_get_their_own_result(federation):
    jobs = [
        federation.job(clusters=2, scale="none"),
        federation.job(clusters=3, features=("y", "x")),
    ]
    for job, running in [(job, federation.begin(job)) for job in jobs]:
        status, clustering = running.result()
        assert (status.state, rows_in(clustering)) == ("finished", 450)
        assert len(clustering.model.clusters) == job.clusters
        assert clustering.model.columns.features == job.features


def test_a_cancelled_job_ends_for_everyone(federation):
    since = len(federation.log)
    running = federation.begin(job := job_of_four(federation, deadline=3600))
    federation.wait("shuffler-1", "submission stored", since, times=3)
    until_only_the_rogue_is_awaited(federation, since)
    assert "waiting for site-4" in federation.efdpc("status", expect=1)
    federation.efdpc("cancel", job.name)
    status, _ = running.result()
    assert (status.state, status.reason) == ("cancelled", "analyst cancelled the job")
    federation.wait("shuffler-1", "round aborted", since)
    federation.wait("site-1", "round ended", since, outcome="not released", code="cancelled")


def test_what_a_cancelled_job_released_can_still_be_fetched(federation, tmp_path):
    since = len(federation.log)
    running = federation.begin(job := federation.job(scale="none", rounds=2, interval=3600))
    federation.wait("server", "round released", since)
    federation.efdpc("cancel", job.name)
    running.result()
    said = federation.efdpc("fetch", job.name, "--out", tmp_path, expect=1)
    assert "cancelled" in said and len(Model.load(tmp_path / "model.json").clusters) == 3
    assert "No job goes by" in federation.efdpc("fetch", "other", "--out", tmp_path, expect=2)


def test_no_file_of_a_shuffler_holds_a_share_once_its_round_is_over(federation, rogue):
    def holders(part):
        files = (federation.folder / "shuffler-1" / "journal").iterdir()
        return [file.name for file in files if part[64:96] in file.read_bytes()]

    since = len(federation.log)
    running = federation.begin(job := job_of_four(federation))
    round = rogue.next_round(job)
    parts = rogue.seal(round, [GOOD])
    rogue.send("shuffler-1", round, part := parts.pop("shuffler-1"))
    assert holders(part)
    rogue.send_all(round, parts)
    running.result()
    federation.wait("shuffler-1", "round released", since, round=round.id)
    assert not holders(part)


def test_a_total_is_given_for_one_full_cohort_only(federation, rogue):
    since = len(federation.log)
    job = federation.job(clients=federation.members.clients, min_clients=3)
    running, round = federation.begin(job), rogue.next_round(job)
    federation.wait("shuffler-1", "submission stored", since, times=3)
    with Rogue(federation.members, "server").channel("shuffler-1") as channel:

        def total(cohort):
            request = pb.TotalRequest(round_hash=round.hash, cohort=cohort)
            return [reply.piece.data for reply in ShufflerServiceStub(channel).Total(request, 30)]

        assert "below min_clients" in refusal(total, ["site-1"] * 3)
        assert total(federation.sites) == total(federation.sites)
        assert "is frozen on" in refusal(total, federation.sites[:2])
        assert "is frozen on" in refusal(total, [*federation.sites, "site-1"])
    federation.ask(lambda analyst: analyst.cancel(round.job_id)).result()
    assert running.result()[0].state == "cancelled"
