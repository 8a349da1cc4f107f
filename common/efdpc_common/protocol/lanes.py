"""Lanes, which carry the shares of a peak round from the clients to the server.

There is one lane for each shuffler, and each record sends one of its shares down each lane. A lane
is a list of hops. With three shufflers and the route "ring", they are:

              hop 0         hop 1         hop 2         hop 3
    lane 0    shuffler 0 →  shuffler 1 →  shuffler 2 →  server
    lane 1    shuffler 1 →  shuffler 2 →  shuffler 0 →  server
    lane 2    shuffler 2 →  shuffler 0 →  shuffler 1 →  server

With the route "direct", a lane goes from its first shuffler straight to the server.

What travels is called an item: a share, behind the random ID by which the server finds the other
shares of the same record. The client seals an item in one layer of encryption (HPKE) for each hop,
the server's innermost. Each hop peels its layer and reorders the items, so nobody else can match
what went in with what came out. A layer is bound to the round's hash, the lane and the hop, and
opens nowhere else.

The functions at the end say how large a submission is, in a sum round too.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke

from efdpc_common.errors import Refusal
from efdpc_common.limits import MAX_LANE_BYTES, MAX_SUBMISSION_BYTES
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Card, Keys
from efdpc_common.protocol.records import record_size
from efdpc_common.protocol.rounds import NONCE_BYTES, Form, NoisyForm, PeakForm, Round
from efdpc_common.protocol.shares import SEED_BYTES
from efdpc_common.reasons import Reason

#: An ID of 128 random bits is, in practice, never drawn twice.
SHARE_ID_BYTES = 16
#: This lane carries every client's full shares, and the others carry only seeds. So all the items
#: of a lane have one length, and the length cannot give a sender away.
FULL_LANE = 0
#: A layer adds a 32-byte X25519 public key and a 16-byte GCM tag.
_LAYER_BYTES = 48
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.AES_256_GCM)


@dataclass(frozen=True)
class Lane:
    """One lane of a peak round."""

    #: The round's number of records, their number of features, and the route.
    form: PeakForm
    #: The position, among the federation's shufflers, of the one at which the lane starts.
    number: int
    #: The cards of the shufflers in the order in which the lane passes them, and then the server's.
    hops: tuple[Card, ...]

    @classmethod
    def of(cls, federation: Federation, form: PeakForm, number: int) -> Lane:
        """Return the lane that starts at the shuffler with this number."""
        ring = federation.shufflers[number:] + federation.shufflers[:number]
        shufflers = ring if form.route == "ring" else ring[:1]
        return cls(form, number, (*shufflers, federation.server))

    def hop_of(self, name: str) -> int | None:
        """Return the hop at which the lane reaches this member, or None if it never does."""
        for hop, card in enumerate(self.hops):
            if card.name == name:
                return hop
        return None

    def item_size(self, hop: int) -> int:
        """Return the bytes in one item as it reaches a hop, with that hop's layer still on."""
        share_size = record_size(self.form) if self.number == FULL_LANE else SEED_BYTES
        layers = len(self.hops) - hop
        return SHARE_ID_BYTES + share_size + _LAYER_BYTES * layers

    def capacity(self, hop: int, clients: int) -> int:
        """Return the most bytes that can reach a hop from so many clients."""
        return clients * self.form.records * self.item_size(hop)

    def seal(self, round_hash: str, shares: Iterable[bytes]) -> bytes:
        """Wrap each share, which starts with its ID, in all its layers. Return them end to end."""
        items = list(shares)
        for hop in reversed(range(len(self.hops))):
            key = self.hops[hop].public_sealing_key
            binding = self._binding(round_hash, hop)
            items = [_SUITE.encrypt(item, key, binding) for item in items]
        return b"".join(items)

    def peel(self, round_hash: str, hop: int, keys: Keys, sealed: bytes) -> list[bytes]:
        """Take this hop's layer off each of the items in `sealed`, and return them sorted.

        The peeled bytes look random to whoever saw only the input. So sorting them is a random
        permutation, but one that is never stored, and that a retry repeats exactly.

        An item that does not decrypt is dropped. So is a duplicate, since a copy of someone's item
        would otherwise mark that item in the output.
        """
        size = self.item_size(hop)
        key = keys.private_sealing_key
        binding = self._binding(round_hash, hop)
        peeled = set()
        for start in range(0, len(sealed) - size + 1, size):
            try:
                peeled.add(_SUITE.decrypt(sealed[start : start + size], key, binding))
            except InvalidTag:
                continue  # The server will count the record as incomplete.
        return sorted(peeled)

    def _binding(self, round_hash: str, hop: int) -> bytes:
        """Return HPKE's "info" for a layer. The layer opens only if both sides give the same."""
        return b"efdpc/1" + bytes.fromhex(round_hash) + bytes([self.number, hop])


def submission_size(federation: Federation, round: Round, client: str, shuffler: int) -> int:
    """Return how many bytes a client must send to the shuffler with this number.

    The size follows from the round alone, so it says nothing about the client's rows.
    """
    if isinstance(round.form, PeakForm):
        return Lane.of(federation, round.form, shuffler).capacity(hop=0, clients=1)
    nonce = NONCE_BYTES if isinstance(round.form, NoisyForm) else 0
    if shuffler == full_share_holder(federation, round, client):
        return nonce + round.form.size
    return nonce + SEED_BYTES


def full_share_holder(federation: Federation, round: Round, client: str) -> int:
    """Return the number of the shuffler that gets a client's full share in a sum round.

    The clients take the shufflers in turn, so that no shuffler gets all the large uploads.
    """
    return round.seats[client] % len(federation.shufflers)


def check_sizes(federation: Federation, form: Form, clients: int) -> None:
    """Refuse a peak round in which a submission or a lane would be over its limit."""
    if not isinstance(form, PeakForm):
        return
    # A record of very few features is shorter than a seed, so either kind of lane may be larger.
    full_lane = Lane.of(federation, form, FULL_LANE)
    seed_lane = Lane.of(federation, form, FULL_LANE + 1)
    per_client = max(lane.capacity(hop=0, clients=1) for lane in (full_lane, seed_lane))
    per_lane = per_client * clients
    if per_client > MAX_SUBMISSION_BYTES or per_lane > MAX_LANE_BYTES:
        raise Refusal(
            Reason.OVER_LIMIT,
            f"{form.records:,} peaks of {form.features:,} features from each of {clients:,} "
            f"clients make a lane of {per_lane:,} bytes. The limit is "
            f"{MAX_LANE_BYTES:,}, and {MAX_SUBMISSION_BYTES:,} for one client: lower `peaks`.",
        )
