"""Resuming a job, deleting its results, and losing one of its clients."""

from datetime import UTC, datetime

import pytest

from efdpc_common.errors import InputError
from efdpc_common.protocol.rounds import Problem
from efdpc_common.reasons import Reason
from efdpc_common.tasks.description.job import DescribeJob
from support.growing import ROWS, Growing, clustering
from support.refusals import refused


def resume(growing, rounds=None):
    growing.server.resume(growing.id, rounds, now=0, accept_loss=False)


@pytest.mark.parametrize("cancelled", [False, True])
def test_a_growing_job_is_resumed_with_its_pool(tmp_path, cancelled):
    growing = Growing(tmp_path, rounds=3)
    growing.grow(2)
    if cancelled:
        growing.server.cancel(growing.id, "enough", now=0)
    else:
        growing.federation.run_round(growing.id)  # With no new rows, this last one is aborted.
    growing.tell_all()
    growing.server.finish(growing.id, "site-1", None, now=0)
    assert growing.record.state != "running" and growing.record.aborted == 1

    resume(growing, rounds=2)
    assert growing.server.unfinished_jobs("site-1") == [growing.id]
    growing.federation.restart_server()
    growing.federation.restart("site-3")
    growing.grow(2)
    assert growing.record.state == "finished" and growing.rows_in_pool() == 4 * 3 * ROWS
    resume(growing)
    assert growing.record.last_round == growing.record.opened - 1 + 3


def test_the_gate_judges_a_resumed_job_against_what_was_released_meanwhile(tmp_path):
    growing = Growing(tmp_path, rounds=2)
    growing.grow(2)
    for path in tmp_path.glob("site-*/*.csv"):
        path.unlink()
    growing.add_rows()
    assert growing.federation.run(clustering(name="other")).state == "finished"
    resume(growing)
    growing.federation.run_round(growing.id)
    assert set(growing.record.decline_codes.values()) == {Reason.ROWS_ALREADY_RELEASED}


def test_what_cannot_be_resumed_says_why(tmp_path):
    growing = Growing(tmp_path)
    growing.server.cancel(growing.id, "enough", now=0)
    with pytest.raises(InputError, match="before it had a model"):
        resume(growing)
    growing.add_rows()
    growing.id = growing.federation.run(clustering(name="once")).id
    with pytest.raises(InputError, match="`rounds` above 1"):
        resume(growing)


def test_a_site_takes_up_no_other_job_again_whatever_the_server_says(tmp_path):
    growing = Growing(tmp_path, rounds=1)
    first = growing.server.notice(growing.id, "site-1")
    growing.grow()
    outbox = growing.federation.outboxes["site-1"]
    again = first.but(began=2 * first.began, opened=2, released=1, counted=1)
    again = again.but(round=first.round.but(index=2))
    with refused(Reason.OUT_OF_TURN):
        outbox.query_of(again, outbox.accept(again, datetime.now(UTC)))


def test_deleting_erases_the_results_and_keeps_what_the_gates_need(tmp_path):
    growing = Growing(tmp_path, rounds=2)
    growing.grow()
    with pytest.raises(InputError, match="Cancel it first"):
        growing.server.delete(growing.id)
    growing.add_rows()
    for site in growing.sites:
        growing.federation.ask(growing.id, site)
    growing.federation.end_round(growing.id)  # No site has heard of the end yet.
    model, before = growing.model_at("site-1"), growing.back_up("server")
    growing.server.delete(growing.id)
    growing.federation.restart_server()

    assert {key.split("/")[0] for key in before.keys() - growing.back_up("server")} == {
        "broadcast",
        "findings",
    }
    for attempt in (growing.rows_in_pool, lambda: resume(growing)):
        with pytest.raises(InputError, match="were deleted"):
            attempt()
    growing.tell_all()
    assert growing.model_at("site-1") == model
    assert [line.outcome for line in growing.ledger("site-1")] == ["released"] * 2
    assert [one.index for one in growing.server.counted_rounds("site-1")] == [2]
    again = growing.server.submit("b" * 32, growing.job, now=0)
    growing.federation.run_round(again)
    assert set(growing.server.jobs[again].decline_codes.values()) == {Reason.ROWS_ALREADY_RELEASED}


def test_a_client_that_could_not_write_hears_of_the_job_until_it_can(tmp_path):
    growing = Growing(tmp_path, rounds=1)
    growing.grow()
    growing.server.finish(growing.id, "site-1", Problem(code=Reason.STORAGE, text="full"), now=0)
    growing.federation.restart_server()
    assert growing.server.unfinished_jobs("site-1") == [growing.id]
    growing.server.finish(growing.id, "site-1", None, now=0)
    assert growing.server.unfinished_jobs("site-1") == []
    assert not growing.server.finished[growing.id]["site-1"].problem


def without_the_last_site(growing):
    growing.grow()
    growing.remove(growing.sites[-1])
    changed = Problem(code=Reason.OTHER_FEDERATION, text="the federation file changed")
    growing.server.abort(growing.id, changed, now=0)


def test_a_growing_job_goes_on_without_a_removed_client_if_the_policies_allow(tmp_path):
    growing = Growing(tmp_path, sites=4)
    without_the_last_site(growing)
    growing.federation.run_round(growing.id)  # Having no new rows is no reason to end.
    growing.grow()
    assert (growing.record.state, growing.record.removed) == ("running", ("site-4",))
    assert growing.rows_in_pool() == (4 + 3) * ROWS


def test_it_ends_at_the_first_round_that_the_policies_refuse(tmp_path):
    growing = Growing(tmp_path)
    without_the_last_site(growing)
    growing.grow()
    assert (growing.record.state, growing.record.code) == ("failed", Reason.MEMBER_REMOVED)
    assert "site-3 was removed" in growing.record.reason
    assert "min_clients of at least 3" in growing.record.declines


def test_it_ends_at_a_shufflers_floor_too(tmp_path):
    growing = Growing(tmp_path, sites=4)
    without_the_last_site(growing)
    floor = Problem(
        code=Reason.TOO_FEW_CLIENTS,
        text="the round has min_clients = 3, and this shuffler's lowest is 4",
    )
    growing.server.abort(growing.id, floor, now=0)
    assert growing.record.code is Reason.MEMBER_REMOVED


def test_it_ends_without_waiting_for_a_round_if_its_own_min_clients_is_out_of_reach(tmp_path):
    growing = Growing(tmp_path, sites=4, min_clients=4, interval=86_400)
    growing.grow()
    growing.remove("site-4")
    growing.server.note_removals(growing.id, now=0)
    assert growing.record.state == "failed" and "needs 4 clients" in growing.record.reason
    with pytest.raises(InputError, match="site-4 was removed"):
        resume(growing)


def test_first_peaks_never_lack_a_site_that_is_in_the_scaling_totals(tmp_path):
    """Even if the others would allow it: the difference would be the removed site's mean."""
    growing = Growing(tmp_path, sites=4, scale="standard", policy={"release_again": True})
    without_the_last_site(growing)
    assert (growing.record.released, growing.record.code) == (1, Reason.MEMBER_REMOVED)


def test_repeated_jobs_add_nothing_for_the_gate_to_compare(tmp_path):
    growing = Growing(tmp_path)
    growing.server.cancel(growing.id, "enough", now=0)
    growing.add_rows()
    job = DescribeJob(task="describe", name="look", features=("x", "y"))
    first, *_ = [growing.federation.run(job).id for _ in range(4)]
    for _ in ("as it is", "after a restart"):
        releases = growing.federation.outboxes["site-1"].releases()
        assert [release.footprint.job_id for release in releases] == [first, first]
        growing.federation.restart("site-1")
    assert len(growing.ledger("site-1")) == 8
