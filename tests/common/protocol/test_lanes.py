"""A peak's whole way from a client to the pool, with no sockets."""

from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from efdpc_client.rounds.submission import make_submission
from efdpc_common.errors import Refusal
from efdpc_common.geometry.peaks import Peaks
from efdpc_common.protocol.lanes import Lane, check_sizes, submission_size
from efdpc_common.protocol.records import from_records, record_size, to_records
from efdpc_common.protocol.rounds import PeakForm
from efdpc_server.rounds.reconstruction import reconstruct
from efdpc_shuffler.mixing import mix
from support.members import Members

members_with = cache(lambda shufflers: Members(shufflers=shufflers))
FORM = PeakForm(records=6, features=2, route="ring")


def some_peaks(count, seed=0):
    random = np.random.default_rng(seed)
    means = random.normal(size=(count, 2))
    return Peaks(masses=random.integers(5, 99, count), means=means, radii=random.random(count))


def submit_all(members, round, by_client):
    return [
        make_submission(members.federation, round, client, to_records(peaks, round.form))
        for client, peaks in zip(members.clients, by_client, strict=True)
    ]


def carry(members, round, submissions):
    delivered = []
    for number, first in enumerate(members.shufflers):
        lane = Lane.of(members.federation, round.form, number)
        sealed = b"".join(parts[first] for parts in submissions)
        for hop, card in enumerate(lane.hops[:-1]):
            sealed = mix(members[card.name], round, lane, hop, sealed)
        delivered.append(sealed)
    return delivered


def pool_of(members, round, delivered):
    records = reconstruct(members["server"], round, delivered)
    return from_records(records, round.form, min_rows=5, max_rows=1000)[0]


@settings(max_examples=20)
@given(
    st.lists(
        arrays(float, st.tuples(st.integers(0, 6), st.just(2)), elements=st.floats(-1e100, 1e100)),
        min_size=3,
        max_size=3,
    ),
    st.sampled_from([2, 3, 5]),
    st.sampled_from(["ring", "direct"]),
)
def test_the_pool_is_every_peak_bit_for_bit_and_sizes_tell_nothing(means, shufflers, route):
    members = members_with(shufflers)
    round = members.round(FORM.but(route=route))
    by_client = [some_peaks(len(one)).but(means=one) for one in means]
    submissions = submit_all(members, round, by_client)
    for number, shuffler in enumerate(members.shufflers):
        lane = Lane.of(members.federation, round.form, number)
        sizes = {len(parts[shuffler]) for parts in submissions}
        assert sizes == {6 * lane.item_size(0)}
        assert sizes == {submission_size(members.federation, round, "site-1", number)}
        items = lane.peel(round.hash, 0, members.keys[shuffler], submissions[0][shuffler])
        assert [len(item) for item in items] == [lane.item_size(1)] * 6
    pool = pool_of(members, round, carry(members, round, submissions))
    assert sorted(to_records(pool, FORM.but(records=18))) == sorted(
        to_records(Peaks.join(by_client), FORM.but(records=18))
    )


def test_a_ring_lane_passes_every_shuffler_and_a_direct_one_only_its_own():
    federation = members_with(3).federation

    def hops(route):
        return [card.name for card in Lane.of(federation, FORM.but(route=route), 1).hops]

    assert hops("ring") == ["shuffler-2", "shuffler-3", "shuffler-1", "server"]
    assert hops("direct") == ["shuffler-2", "server"]


def test_a_shufflers_output_order_says_nothing_of_its_input_order():
    members = members_with(2)
    round = members.round(FORM.but(records=400))
    lane, me = Lane.of(members.federation, round.form, 1), members["shuffler-2"]
    items = [lane.seal(round.hash, [bytes(48)]) for _ in range(400)]
    mixed = mix(me, round, lane, 0, b"".join(items))
    assert mixed == mix(me, round, lane, 0, b"".join(reversed(items)))
    places = [mixed.index(mix(me, round, lane, 0, item)) for item in items]
    assert abs(np.corrcoef(places, range(400))[0, 1]) < 0.33  # over six standard deviations


def test_a_layer_opens_only_in_its_own_round_lane_and_hop():
    members = members_with(3)
    round, keys = members.round(FORM), members.keys["shuffler-2"]
    lane = Lane.of(members.federation, FORM, 1)
    sealed = lane.seal(round.hash, [bytes(48)])
    assert len(lane.peel(round.hash, 0, keys, sealed)) == 1
    assert not lane.peel(members.round(FORM).hash, 0, keys, sealed)
    assert not Lane(FORM, 2, lane.hops).peel(round.hash, 0, keys, sealed)
    assert not Lane(FORM, 1, (lane.hops[-1], *lane.hops)).peel(round.hash, 1, keys, sealed)
    assert not lane.peel(round.hash, 0, members.keys["server"], sealed)


def test_a_copied_submission_counts_once_and_a_lost_share_loses_only_its_record():
    members = members_with(3)
    round = members.round(FORM)
    first, second, _ = submit_all(members, round, [some_peaks(6, seed) for seed in range(3)])
    assert len(pool_of(members, round, carry(members, round, [first, second, first]))) == 12
    second["shuffler-2"] = bytes(100) + second["shuffler-2"][100:]
    assert len(pool_of(members, round, carry(members, round, [first, second]))) == 11


@pytest.mark.parametrize(
    "record",
    [
        [7, np.nan, 0, 1],
        [7, 0, np.inf, 1],
        [np.nan, 0, 0, 1],
        [1001, 0, 0, 1],
        [4, 0, 0, 1],
        [-7, 0, 0, 1],
        [7.5, 0, 0, 1],
        [7, 0, 0, -1],
        [7, 1e300, 0, 1],
    ],
)
def test_a_record_that_no_honest_client_sends_is_dropped_and_counted(record):
    records = [np.array(one, "<f8").tobytes() for one in (record, [9, 1, 2, 3], [0, 0, 0, 0])]
    peaks, invalid = from_records(records, FORM, min_rows=5, max_rows=1000)
    assert (peaks.masses.tolist(), invalid) == ([9], 1)


@pytest.mark.filterwarnings("error")
@given(st.lists(st.binary(min_size=record_size(FORM), max_size=record_size(FORM)), max_size=8))
def test_arbitrary_records_decode_to_valid_peaks_or_none(records):
    peaks, invalid = from_records(records, FORM, min_rows=5, max_rows=1000)
    assert ((peaks.masses >= 5) & (peaks.masses <= 1000) & (peaks.radii >= 0)).all()
    assert len(peaks) + invalid == sum(np.frombuffer(record)[0] != 0 for record in records)


@given(st.lists(st.binary(max_size=600), min_size=3, max_size=3))
def test_arbitrary_lanes_reconstruct_to_nothing(lanes):
    members = members_with(3)
    assert reconstruct(members["server"], members.round(FORM), lanes) == []


def test_a_round_too_large_to_hold_is_refused_from_its_form_alone():
    with pytest.raises(Refusal, match="lower `peaks`"):
        check_sizes(members_with(3).federation, FORM.but(records=4096, features=20_000), 100)
