"""Every shuffler hears of every ended round: with the next round, or else in a call of its own."""

import asyncio
from types import SimpleNamespace

import pytest

from efdpc_server.rounds import closer as closing
from efdpc_server.rounds.closer import Closer

SHUFFLERS = {name: SimpleNamespace(name=name) for name in ("one", "two")}


def calls_after(monkeypatch, reason, confirming, running=("job",)):
    """Return the shufflers that were offered the news, and those that got a call."""
    called = []

    async def close_round(peer, round_hash, told_reason, within):
        assert (round_hash, told_reason) == ("hash", reason)
        called.append(peer.name)

    async def scenario():
        erased = asyncio.Event()
        coordinator = SimpleNamespace(
            rounds_to_erase=lambda: {"hash": reason},
            running_jobs=lambda: running,
            mark_erased=lambda round_hash: erased.set(),
        )
        closer = Closer(coordinator, SHUFFLERS)
        closer.close_ended_rounds()
        offered = [name for name in SHUFFLERS if closer.rounds_to_erase_at(name) == ["hash"]]
        for name in confirming:
            closer.confirm(name, ["hash", "some other"])
        await asyncio.wait_for(erased.wait(), 60)
        return offered

    monkeypatch.setattr(closing, "close_round", close_round)
    return asyncio.run(scenario()), sorted(called)


@pytest.mark.parametrize(
    ("confirming", "called"), [(["one", "two"], []), (["one"], ["two"]), ([], ["one", "two"])]
)
def test_only_a_shuffler_that_does_not_confirm_gets_a_call(monkeypatch, confirming, called):
    assert calls_after(monkeypatch, "", confirming) == (["one", "two"], called)


def test_an_abort_is_never_passed_off_as_a_release(monkeypatch):
    assert calls_after(monkeypatch, "too late", []) == ([], ["one", "two"])


def test_the_last_round_waits_for_no_other(monkeypatch):
    assert calls_after(monkeypatch, "", [], running=()) == ([], ["one", "two"])
