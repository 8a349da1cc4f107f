"""Loads who a member is: its keys from its home folder, and the federation that it belongs to.

Every service and every analyst's command starts here. The checks catch mistakes of set-up that
would otherwise show only as failed TLS handshakes.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from efdpc_common.diagnostics import Setting
from efdpc_common.errors import InputError
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Card, Keys, Role

# A home folder holds these.
KEYS_FILE = "keys.json"
JOURNAL_FOLDER = "journal"


def load_keys(home: Path, role: Role | None = None) -> Keys:
    """Read the keys in a home folder. If a `role` is given, they must be for that role."""
    if not (home / KEYS_FILE).exists():
        raise InputError(
            "missing_keys",
            t"{home} holds no keys. Make them with `efdpc init`, or correct {Setting('home')}.",
        )
    keys = Keys.load(home / KEYS_FILE)
    if role and keys.card.role is not role:
        raise InputError(
            "wrong_role",
            t"{home} holds the keys of {keys.card.name}, whose role is {keys.card.role}.\n"
            t"This command is for the role {role}: give that member's folder as {Setting('home')}.",
        )
    return keys


@dataclass(frozen=True)
class Membership:
    """One member's keys, with the federation that lists it. Code usually calls this `me`."""

    keys: Keys
    federation: Federation
    #: Addresses to dial in place of those on the cards, by member's name. Whoever answers there
    #: must still have that member's certificate.
    detours: dict[str, str] = field(default_factory=dict)

    @property
    def card(self) -> Card:
        return self.keys.card

    @property
    def name(self) -> str:
        return self.keys.card.name

    @classmethod
    def load(
        cls,
        home: Path,
        federation_file: Path,
        role: Role | None = None,
        *,
        must_be_valid: bool = True,
    ) -> Self:
        """Read both files, and check that the member is listed and that TLS can succeed."""
        keys = load_keys(home, role)
        federation = Federation.load(federation_file)
        listed = federation.by_name.get(keys.card.name)
        if listed is None or listed.checksum() != keys.card.checksum():
            how = "lists another card for" if listed else "does not list"
            raise InputError(
                "not_in_federation",
                t"{federation_file} {how} {keys.card.name}.\n"
                t"Build it again with this member's card (`efdpc federate`), and hand it to all.",
            )
        # Only these two stop a member. With a shuffler's expired, no round can run, but results can
        # still be fetched. Logs, `efdpc status` and `efdpc health` name the others.
        for card in (keys.card, federation.server) if must_be_valid else ():
            if problem := card.validity_problem(datetime.now(UTC)):
                raise InputError(
                    "invalid_certificate",
                    t"{federation_file}: {problem}.\nIf this machine's clock is right, that member "
                    t"must run `efdpc init --replace`, and all need the new federation file.",
                )
        return cls(keys, federation)
