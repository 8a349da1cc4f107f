"""The linking attack: a coalition follows each share along its lane, from sender to server.

A lane is a list of encrypted items that passes from member to member. Each such step is a hop, at
which one layer is taken off every item and the items are reordered. The coalition labels each item
with its supposed sender, and carries the labels from hop to hop:

- At the hop of one of its members, that member's key tells exactly which item became which.
- At an outsider's hop, it looks for an item's bytes among those that went in. Failing that, it
  bets that the order was kept: the order of the cohort, or the order of arrival.

The server's hop uncovers each item's share ID, so one lane followed to its end links every peak.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.lanes import SHARE_ID_BYTES, Lane
from efdpc_common.protocol.rounds import PeakForm, Round
from efdpc_common.storage.arrays import Ints
from efdpc_lab.audit.recordings import MemberView

#: Two items count as the same if they have this many bytes in a row in common. Far fewer would
#: match by chance. It is also the step of the search, so it must divide a layer's header.
_MATCH_BYTES = 16


class _Hop(NamedTuple):
    """What a member knows of its own hop on one lane."""

    #: The items as they reached the member.
    incoming: list[bytes]
    #: The items as they left it, with one layer off and in their new order.
    outgoing: list[bytes]
    #: For each outgoing item, the index of the incoming item that it was.
    source: Ints


class MemberKnowledge:
    """What one member can work out about a peak round from its own transcript and key."""

    def __init__(self, federation: Federation, round: Round, view: MemberView) -> None:
        #: The member's own hops, by lane number.
        self.hops = _own_hops(federation, round, view)
        #: For each shuffler of which the member knows this, its clients in order of arrival.
        self.arrivals = _known_arrivals(round, view)


def _own_hops(federation: Federation, round: Round, view: MemberView) -> dict[int, _Hop]:
    """Recover the member's own reordering of each lane, by peeling the items one at a time."""
    assert isinstance(round.form, PeakForm)
    hops = {}
    for sight in view.saw("peeled", round):
        lane = Lane.of(federation, round.form, sight.lane)
        hop = lane.hop_of(view.keys.card.name)
        assert hop is not None
        before, after = sight.data
        incoming = split_items(before, lane.item_size(hop))
        peeled = [lane.peel(round.hash, hop, view.keys, item)[0] for item in incoming]
        index_of = {item: index for index, item in enumerate(peeled)}
        outgoing = split_items(after, len(peeled[0]))
        source = np.array([index_of[item] for item in outgoing])
        hops[lane.number] = _Hop(incoming, outgoing, source)
    return hops


def _known_arrivals(round: Round, view: MemberView) -> dict[str, list[str]]:
    """A shuffler sees its own clients arrive, and the server hears of every shuffler's."""
    arrivals: dict[str, list[str]] = {}
    for sight in view.saw("heard", round):
        shuffler, *clients = sight.names
        arrivals.setdefault(shuffler, []).extend(clients)
    for sight in view.saw("submitted", round):
        arrivals.setdefault(view.keys.card.name, []).extend(sight.names)
    return arrivals


def split_items(data: bytes, size: int) -> list[bytes]:
    """Split a lane's bytes into items of `size` bytes."""
    return [data[start : start + size] for start in range(0, len(data), size)]


def guess_senders(
    federation: Federation,
    round: Round,
    coalition: Mapping[str, MemberKnowledge],
    pool: Sequence[bytes],
    *,
    by_time: bool,
) -> dict[bytes, str]:
    """Return the coalition's guess at the sender of each share ID.

    `pool` has the peaks' share IDs, sorted by the peaks' contents. With `by_time`, the coalition
    bets that outsiders keep the order of arrival, and otherwise that they keep the cohort's order.
    """
    assert isinstance(round.form, PeakForm)
    lanes = [Lane.of(federation, round.form, number) for number in range(len(federation.shufflers))]
    server = coalition.get(federation.server.name)
    if server is None:
        # Only the server can open a share. Shufflers can only bet that an item's place in their
        # lane is its peak's place in the pool, which is shorter because it has no dummies.
        own_lane = next(lane for lane in lanes if lane.hops[0].name in coalition)
        senders = _follow_lane(round, own_lane, coalition, by_time)
        return dict(zip(pool, senders, strict=False))

    # A lane with no outsider on it gives certain answers. Without one, all the lanes vote.
    certain_lanes = [lane for lane in lanes if all(card.name in coalition for card in lane.hops)]
    votes: defaultdict[bytes, Counter[str]] = defaultdict(Counter)
    for lane in certain_lanes or lanes:
        senders = _follow_lane(round, lane, coalition, by_time)
        for item, sender in zip(server.hops[lane.number].outgoing, senders, strict=True):
            votes[item[:SHARE_ID_BYTES]][sender] += 1
    return {share_id: counts.most_common(1)[0][0] for share_id, counts in votes.items()}


def _follow_lane(
    round: Round, lane: Lane, coalition: Mapping[str, MemberKnowledge], by_time: bool
) -> list[str]:
    """Return each item's supposed sender, in the order in which the coalition last saw the lane."""
    clients = _starting_order(round, lane, coalition, by_time)
    senders = np.repeat(clients, lane.form.records)
    last_seen: list[bytes] = []
    for card in lane.hops:
        if card.name not in coalition:
            continue
        hop = coalition[card.name].hops[lane.number]
        if last_seen and last_seen != hop.incoming:  # An outsider has had the lane since.
            senders = senders[match_bytes(last_seen, hop.incoming)]
        senders = senders[hop.source]
        last_seen = hop.outgoing
    return [str(sender) for sender in senders]


def _starting_order(
    round: Round, lane: Lane, coalition: Mapping[str, MemberKnowledge], by_time: bool
) -> list[str]:
    """Return the order in which the coalition supposes that the clients' items enter the lane."""
    first_shuffler = lane.hops[0].name
    if by_time and first_shuffler not in coalition:
        for member in coalition.values():
            if first_shuffler in member.arrivals:
                return member.arrivals[first_shuffler]
    return sorted(round.clients)


def match_bytes(before: list[bytes], after: list[bytes]) -> list[int]:
    """For each item after an outsider's hop, guess the index that it had before the hop.

    If a layer hid nothing, an item's first or last bytes could be found inside the larger item
    that it came from. An item that matches none is taken to have kept its place.
    """
    inner_size = len(after[0])
    layer_size = len(before[0]) - inner_size
    # The inner item may begin anywhere within the bytes that the layers added.
    offsets: set[int] = set()
    for start in range(0, layer_size + 1, _MATCH_BYTES):
        offsets.update((start, start + inner_size - _MATCH_BYTES))
    index_of = {
        item[offset : offset + _MATCH_BYTES]: index
        for index, item in enumerate(before)
        for offset in offsets
    }
    matches = []
    for place, item in enumerate(after):
        head, tail = item[:_MATCH_BYTES], item[-_MATCH_BYTES:]
        matches.append(index_of.get(head, index_of.get(tail, place)))
    return matches
