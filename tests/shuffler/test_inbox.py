import pytest

from efdpc_common.errors import Failure, Refusal
from efdpc_common.protocol.rounds import PeakForm, SumForm
from efdpc_shuffler.inbox import Inbox
from efdpc_shuffler.mixing import lane_through
from support.members import FillableStore, Members

MEMBERS = Members(clients=4)
FORM = SumForm(size=32, modulus="words")  # as long as a seed, so every submission has 32 bytes
THREE = ("site-1", "site-2", "site-3")


@pytest.fixture
def store():
    return FillableStore()


def inbox_on(store):
    return Inbox(MEMBERS.federation, "shuffler-1", store, min_clients=3)


@pytest.fixture
def round(store):
    """Open, with a submission from all four."""
    round, inbox = MEMBERS.round(FORM, min_clients=3), inbox_on(store)
    inbox.open(round, now=0)
    for number, client in enumerate(MEMBERS.clients):
        inbox.submit(round.hash, client, bytes([number]) * 32)
    return round


def test_a_retry_is_accepted_and_a_different_second_submission_is_not(store, round):
    inbox = inbox_on(store)
    inbox.submit(round.hash, "site-1", bytes(32))
    with pytest.raises(Refusal, match="already made a different submission"):
        inbox.submit(round.hash, "site-1", b"x" * 32)
    assert inbox.share(round.hash, "site-1") == bytes(32)


def test_a_round_has_one_cohort_ever(store, round):
    inbox_on(store).freeze(round.hash, THREE)
    inbox = inbox_on(store)
    inbox.freeze(round.hash, THREE[::-1])
    for ask in (inbox.freeze, inbox.frozen):
        with pytest.raises(Refusal, match="frozen on site-1, site-2, site-3, not"):
            ask(round.hash, (*THREE, "site-4"))
    inbox.close(round.hash, "")
    with pytest.raises(Refusal, match="over"):
        inbox_on(store).open(round, now=0)


@pytest.mark.parametrize("cohort", [THREE[:2], ("site-1", "site-1", "site-2"), ()])
def test_a_cohort_below_min_clients_is_refused(store, round, cohort):
    with pytest.raises(Refusal, match="below min_clients = 3"):
        inbox_on(store).freeze(round.hash, cohort)


def test_a_name_repeated_in_a_request_does_not_pass_for_the_cohort(store, round):
    inbox = inbox_on(store)
    with pytest.raises(Refusal, match="not frozen"):
        inbox.frozen(round.hash, THREE)
    inbox.freeze(round.hash, THREE)
    with pytest.raises(Refusal):
        inbox.frozen(round.hash, (*THREE, "site-1"))


def test_it_must_have_heard_from_every_member_itself_before_the_freeze(store):
    round, inbox = MEMBERS.round(FORM, min_clients=3), inbox_on(store)
    inbox.open(round, now=0)
    for client in THREE:
        inbox.submit(round.hash, client, bytes(32))
    with pytest.raises(Refusal, match="no submission from site-4"):
        inbox.freeze(round.hash, (*THREE, "site-4"))
    inbox.freeze(round.hash, THREE)
    with pytest.raises(Refusal, match="already frozen"):
        inbox.submit(round.hash, "site-4", bytes(32))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"min_clients": 2}, "this shuffler's lowest is 3"),
        ({"federation": "0" * 64}, "another federation file"),
        ({"clients": ("site-1", "site-2", "server")}, "not clients of this federation: server"),
    ],
)
def test_a_round_against_its_own_rules_is_not_opened(store, changes, named):
    with pytest.raises(Refusal, match=named):
        inbox_on(store).open(MEMBERS.round(FORM, **changes), now=0)
    assert not store.entries


def test_only_invited_clients_submit(store):
    round, inbox = MEMBERS.round(FORM, clients=THREE, min_clients=3), inbox_on(store)
    inbox.open(round, now=0)
    with pytest.raises(Refusal, match="not invited"):
        inbox.submit(round.hash, "site-4", bytes(32))


def test_closing_erases_the_shares_and_keeps_the_reason(store, round):
    inbox = inbox_on(store)
    assert not inbox.expired(now=2 * round.deadline)
    assert inbox.expired(now=2 * round.deadline + 31) == [round.hash]
    inbox.close(round.hash, "too few came")
    inbox.close(round.hash, "a retry")
    assert store.entries == {f"ended/{round.hash}": b"too few came"}
    with pytest.raises(Refusal, match="aborted: too few came"):
        inbox.submit(round.hash, "site-1", bytes(32))


def test_what_could_not_be_stored_did_not_happen(store, round):
    inbox, store.full = inbox_on(store), True
    with pytest.raises(Failure):
        inbox.freeze(round.hash, THREE)
    with pytest.raises(Refusal, match="not frozen"):
        inbox.frozen(round.hash, THREE)


@pytest.mark.parametrize("route", ["ring", "direct"])
def test_a_lane_goes_to_its_next_hop_alone(route):
    round = MEMBERS.round(PeakForm(records=1, features=1, route=route))
    allowed = set()
    for lane in range(4):
        for asker in ["server", *MEMBERS.shufflers]:
            try:
                lane_through(MEMBERS["shuffler-1"], round, lane, asker)
            except Refusal:
                continue
            allowed.add((lane, asker))
    ring = {(0, "shuffler-2"), (1, "server"), (2, "shuffler-2")}
    assert allowed == (ring if route == "ring" else {(0, "server")})
