"""Making a member's home, and a federation file from the members' cards.

A *home* is the folder with a member's secret keys and, later, its journal. A *card* is the public
part of those keys, with the member's name, role and address. The *federation file* lists all cards,
and so says whom each member will talk to.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

from efdpc_client.privacy.policy import write_first_policy
from efdpc_common.errors import InputError
from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.identity import Card, Keys, Role, make_keys
from efdpc_common.protocol.membership import JOURNAL_FOLDER, KEYS_FILE, load_keys

CARD_SUFFIX = ".card.json"
#: A service can listen on these hosts, which mean every interface, but nobody can dial them.
_WILDCARD_HOSTS = ("0.0.0.0", "[::]")


def init_home(
    home: Path, name: str, role: Role, address: str | None, *, days: int, replace: bool
) -> tuple[Card, bool]:
    """Make or update a member's home. Return its card, and whether its keys are new.

    A home that has keys keeps them unless `replace` is set, and keeps its address unless another is
    given. The certificate of new keys lasts for `days`.
    """
    old = _existing_keys(home, name, role)
    address = address or (old.card.address if old else None)
    # These are made even if the old keys will stay, because that checks the name and the address.
    keys = make_keys(name, role, address, days=days)
    if address and address.rpartition(":")[0] in _WILDCARD_HOSTS:
        raise InputError(
            "unspecified_address",
            t"The others cannot dial {address}. Give the address at which they reach {name}.\n"
            t"To listen on every interface, start the {role} with --listen {address}.",
        )
    if old and not replace:
        why_invalid = old.card.validity_problem(datetime.now(UTC))
        if why_invalid:
            raise InputError(
                "invalid_certificate", t"{home}: {why_invalid}. Add --replace to make new keys."
            )
        keys = old.but(card=old.card.but(address=address))

    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A client that has run without a policy file has the default one, and must keep it.
    if role is Role.CLIENT and old is None and not (home / JOURNAL_FOLDER).exists():
        write_first_policy(home)
    if old is None or keys.checksum() != old.checksum():
        keys.save(home / KEYS_FILE, mode=0o600, indent=1)
    return keys.card, old is None or replace


def _existing_keys(home: Path, name: str, role: Role) -> Keys | None:
    """Load the keys in `home`, if it has any. They must be this member's."""
    if not (home / KEYS_FILE).exists():
        return None
    keys = load_keys(home)
    if (keys.card.name, keys.card.role) != (name, role):
        raise InputError(
            "home_in_use",
            t"{home} is the home of the {keys.card.role} {keys.card.name}.\n"
            t"Each member needs a folder of its own: give another as --home.",
        )
    return keys


def publish_card(card: Card, folder: Path) -> Path:
    """Write `card` into `folder` under its member's name, and return the file's path."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{card.name}{CARD_SUFFIX}"
    card.save(path, indent=1)
    return path


def federate(sources: Iterable[Path]) -> Federation:
    """Make a federation from card files, or folders of them. The same card may come twice."""
    cards: dict[str, Card] = {}
    first_paths: dict[str, Path] = {}
    for source in sources:
        for path in _card_files(source):
            card = _load_valid_card(path)
            if card.name not in cards:
                cards[card.name] = card
                first_paths[card.name] = path
            elif cards[card.name].checksum() != card.checksum():
                first = first_paths[card.name]
                raise InputError(
                    "conflicting_cards",
                    t"{first} and {path} are different cards for {card.name}. Keep the newer one.",
                )
    return Federation.checked(members=list(cards.values()))


def _card_files(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source]
    paths = sorted(source.glob(f"*{CARD_SUFFIX}"))
    if not paths:
        raise InputError("no_cards", t"{source} holds no card (NAME{CARD_SUFFIX}).")
    return paths


def _load_valid_card(path: Path) -> Card:
    if path.name == KEYS_FILE:
        raise InputError(
            "secret_keys_as_card", t"{path} holds secret keys. Give the member's card instead."
        )
    card = Card.load(path)
    why_invalid = card.validity_problem(datetime.now(UTC))
    if why_invalid:
        raise InputError(
            "invalid_certificate",
            t"{path}: {why_invalid}. Ask for a new card (`efdpc init --replace`).",
        )
    return card


def write_federation(federation: Federation, out: Path) -> Federation | None:
    """Write the federation file, and return the federation that it replaces, if any.

    A file of any other kind is never overwritten, because it may hold keys.
    """
    if out.suffix.lower() != ".json":
        raise InputError(
            "federation_file_not_json",
            t"The federation file is JSON: give --out a name like {out.stem}.json.",
        )
    try:
        earlier = Federation.load(out) if out.exists() else None
    except InputError:
        raise InputError(
            "not_a_federation_file",
            t"{out} exists, and is not a federation file. Give another name as --out.",
        ) from None
    out.parent.mkdir(parents=True, exist_ok=True)
    federation.save(out, indent=1)
    return earlier


def changes(earlier: Federation, later: Federation) -> list[str]:
    """List what changed between two federations, for members to check before they accept it."""
    lines = [f"removed {name}" for name in earlier.by_name if name not in later.by_name]
    for card in later.members:
        was = earlier.by_name.get(card.name)
        if was is None:
            lines.append(f"added the {card.role} {card.name}")
            continue
        same_but_for_address = was.but(address=card.address).checksum() == card.checksum()
        if not same_but_for_address:
            lines.append(f"new keys for {card.name}")
        if was.address != card.address:
            lines.append(f"{card.name} moved to {card.address}")
    return lines
