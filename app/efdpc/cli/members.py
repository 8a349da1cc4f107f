"""`efdpc init`, `federate` and `fingerprint`, which set up a federation across machines.

Each member runs `init`, and hands over the card that it makes. Someone combines the cards with
`federate`, and hands the federation file back to all. Each then checks it with `fingerprint`. The
work is done in `efdpc.homes`.
"""

from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from efdpc.cli.options import DEFAULT_FEDERATION, Home
from efdpc.cli.text import say, say_table

if TYPE_CHECKING:
    from efdpc_common.protocol.federation import Federation
    from efdpc_common.protocol.identity import Card

RoleChoice = StrEnum("RoleChoice", ["server", "shuffler", "client", "analyst"])

#: How many days a certificate lasts by default, and at most: three years, and a hundred.
_DEFAULT_DAYS = 1095
_MOST_DAYS = 36_500
#: How many hexadecimal digits of a card's checksum are shown. They help people to tell cards apart.
#: The federation's fingerprint, which covers every card, is shown whole.
_CARD_DIGITS = 16
#: Digits are shown in groups of so many, to be read aloud.
_GROUP_DIGITS = 4


def init(
    name: Annotated[str, Argument(metavar="NAME", help="What the others call this member.")],
    role: Annotated[RoleChoice, Option(help="What it does.")],
    home: Home,
    address: Annotated[
        str | None,
        Option(metavar="HOST:PORT", help="Where the others reach a server or a shuffler."),
    ] = None,
    cards: Annotated[
        Path | None, Option(metavar="DIR", help="Where to put the card.  [default: the home]")
    ] = None,
    days: Annotated[
        int, Option(min=1, max=_MOST_DAYS, metavar="N", help="How long the certificate lasts.")
    ] = _DEFAULT_DAYS,
    replace: Annotated[
        bool, Option("--replace", help="Make new keys in place of those there. The journal stays.")
    ] = False,
) -> None:
    """Make a member's keys, and the public card that it hands to the others."""
    from efdpc.homes import init_home, publish_card
    from efdpc_client.privacy.policy import POLICY_FILE
    from efdpc_common.errors import InputError
    from efdpc_common.protocol.identity import Role

    for option, folder in (("--home", home), ("--cards", cards)):
        if folder and folder.exists() and not folder.is_dir():
            raise InputError("not_a_directory", t"{folder} is a file. Give a folder as {option}.")
    card, is_new = init_home(home, name, Role(role), address, days=days, replace=replace)
    card_file = publish_card(card, cards or home)
    say(
        f"{'Made' if is_new else 'Kept'} the keys of the {role} {name} in {home}. They stay there.",
        f"Its card is {card_file}. Hand that over for `efdpc federate`.",
        f"It expires on {_expiry_date(card)}.",
        f"Card fingerprint: {_card_fingerprint(card)}",
    )
    if (home / POLICY_FILE).exists():
        say(
            f"{home / POLICY_FILE} says what this site allows. Read it before you start the client."
        )


def federate(
    cards: Annotated[
        list[Path], Argument(metavar="CARD...", help="Every member's card, or folders of cards.")
    ],
    out: Annotated[
        Path, Option(metavar="FILE", envvar="EFDPC_FEDERATION", help="Where to write it.")
    ] = DEFAULT_FEDERATION,
) -> None:
    """Combine the members' cards into the federation file."""
    from efdpc import homes

    federation = homes.federate(cards)
    earlier = homes.write_federation(federation, out)
    _describe(federation)
    if earlier:
        changes = "; ".join(homes.changes(earlier, federation))
        say(f"Changes: {changes or 'none'}.")
    say("", f"Wrote {out}. Hand it to every member, and compare fingerprints by another channel.")


def fingerprint(
    file: Annotated[
        Path, Argument(metavar="[FILE]", envvar="EFDPC_FEDERATION", help="The federation file.")
    ] = DEFAULT_FEDERATION,
) -> None:
    """Show a federation file's members, and the fingerprint that they compare."""
    from efdpc_common.protocol.federation import Federation

    federation = Federation.load(file)
    say(f"{file} lists:")
    _describe(federation)


def _describe(federation: Federation) -> None:
    """Print the members, any certificates that expire soon, and the fingerprint."""
    from efdpc_common.protocol.expiry import WHAT_TO_DO, expiries

    rows = [
        (card.name, card.role, card.address or "", _expiry_date(card), _card_fingerprint(card))
        for card in federation.members
    ]
    say_table(("member", "role", "address", "expires", "card"), rows, left=5)
    for expiry in expiries(federation.members, datetime.now(UTC)):
        say(f"note: {expiry}. {WHAT_TO_DO}.")
    say("", f"Fingerprint: {_grouped(federation.fingerprint)}")


def _expiry_date(card: Card) -> str:
    return f"{card.parsed.not_valid_after_utc:%Y-%m-%d}"


def _card_fingerprint(card: Card) -> str:
    return _grouped(card.checksum()[:_CARD_DIGITS])


def _grouped(digits: str) -> str:
    starts = range(0, len(digits), _GROUP_DIGITS)
    return " ".join(digits[start : start + _GROUP_DIGITS] for start in starts)
