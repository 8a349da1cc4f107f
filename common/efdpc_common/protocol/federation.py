"""The federation file, which holds every member's card.

All members must have the same file, because it is their only source of trust: it says who exists,
in which role, and with which certificate. They make sure by comparing its fingerprint.
"""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Self

from cryptography import x509
from pydantic import field_validator, model_validator

from efdpc_common.limits import MAX_CLIENTS, MAX_SHUFFLERS
from efdpc_common.protocol.identity import Card, Role
from efdpc_common.storage.documents import Versioned

#: The fewest and the most members of each role. One shuffler alone would hold every share.
_ALLOWED_COUNTS = {
    Role.SERVER: (1, 1),
    Role.SHUFFLER: (2, MAX_SHUFFLERS),
    Role.CLIENT: (1, MAX_CLIENTS),
    Role.ANALYST: (1, MAX_CLIENTS),
}


class Federation(Versioned):
    """The members of a federation, checked to fill every role and to be told apart."""

    #: The cards are kept in the order of their names, whatever their order in the file.
    members: tuple[Card, ...]

    @field_validator("members")
    @classmethod
    def _in_name_order(cls, members: tuple[Card, ...]) -> tuple[Card, ...]:
        return tuple(sorted(members, key=lambda card: card.name))

    @model_validator(mode="after")
    def _complete_and_distinct(self) -> Self:
        for role, (least, most) in _ALLOWED_COUNTS.items():
            count = len(self._with_role(role))
            if not least <= count <= most:
                wanted = f"exactly one {role}" if most == 1 else f"{least} to {most:,} {role}s"
                raise ValueError(f"a federation needs {wanted}, and these cards hold {count:,}")
        self._check_distinct("name", [card.name.lower() for card in self.members])
        self._check_distinct("certificate", [card.parsed.subject for card in self.members])
        self._check_distinct("address", [card.address for card in self.members])
        self._check_distinct("sealing key", [card.sealing_key for card in self.members])
        return self

    def _check_distinct(self, what: str, values: Sequence[object]) -> None:
        """Refuse members that share a value. `values` has each member's, or None if it has none."""
        commonest, count = Counter(value for value in values if value).most_common(1)[0]
        if count > 1:
            owners = zip(self.members, values, strict=True)
            names = [card.name for card, value in owners if value == commonest]
            raise ValueError(f"{' and '.join(names)} have the same {what}")

    def _with_role(self, role: Role) -> tuple[Card, ...]:
        return tuple(card for card in self.members if card.role is role)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the cards. It does not depend on how the file was ordered or indented."""
        return self.checksum()

    @cached_property
    def server(self) -> Card:
        return self._with_role(Role.SERVER)[0]

    @cached_property
    def shufflers(self) -> tuple[Card, ...]:
        """The shufflers' cards, in the order of the ring. Lane j starts at shuffler j."""
        return self._with_role(Role.SHUFFLER)

    @cached_property
    def shuffler_names(self) -> tuple[str, ...]:
        return tuple(card.name for card in self.shufflers)

    @cached_property
    def clients(self) -> tuple[str, ...]:
        """The clients' names, in order."""
        return tuple(card.name for card in self._with_role(Role.CLIENT))

    @cached_property
    def by_name(self) -> dict[str, Card]:
        return {card.name: card for card in self.members}

    @cached_property
    def by_certificate(self) -> dict[x509.Certificate, Card]:
        return {card.parsed: card for card in self.members}
