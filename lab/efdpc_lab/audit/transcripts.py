"""The transcript of one member of an audited federation: what it saw, kept as files.

`recorder` runs inside each member's process, and saves a `TranscriptEntry` in the member's home
folder for each message of interest. After a job, the audit's own process takes them with `collect`.
One file goes the other way: it names the `Weakness` that the members must act out.
"""

import time
from enum import StrEnum
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, Field

from efdpc_common.protocol.rounds import Round
from efdpc_common.storage.documents import Document

#: This folder, in each member's home, holds the member's transcript.
SEEN_FOLDER = "seen"
#: This file, beside the members' homes, holds the value of the present `Weakness`.
WEAKNESS_FILE = "weakness"


class Weakness(StrEnum):
    """A flaw that the members act out on purpose, to show that an attack would notice it."""

    NONE = "none"
    #: Shufflers keep the order of a lane.
    UNMIXED = "unmixed"
    #: Shufflers forward shares in the order in which they arrived.
    BY_ARRIVAL = "as they came"
    #: Clients mask every record with the same seeds.
    ONE_SEED = "one seed"
    #: The first client leaves a job after one round.
    DROPOUT = "dropout"


class TranscriptEntry(Document):
    """One entry in a transcript: something that a member made, received or passed on."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    kind: Literal[
        # A client made the records or the vector in `data`, and has yet to split them.
        "made",
        # A client gave those records the share IDs in `data`, in the same order.
        "ids",
        # A client received the broadcast in `data[0]`.
        "broadcast",
        # A shuffler received the payload in `data[0]` from the client `names[0]`.
        "submitted",
        # The server heard from the shuffler `names[0]` that the clients `names[1:]` have submitted.
        "heard",
        # A lane reached this member as `data[0]`, and was `data[1]` with one layer taken off.
        "peeled",
        # The server ended `round` with the records, the total or the plain vectors in `data`, from
        # the cohort `names`.
        "delivered",
    ]
    #: When it happened, in nanoseconds. It only puts a member's entries in order.
    time: int = Field(default_factory=time.monotonic_ns)
    #: The hash of the round that it belongs to. A broadcast has none.
    round_hash: str = ""
    #: The round itself, which only "delivered" has.
    round: Round | None = None
    #: The members involved, as `kind` describes.
    names: tuple[str, ...] = ()
    #: The number of the lane, which only "peeled" has.
    lane: int = 0
    #: The bytes that were seen, as `kind` describes.
    data: tuple[bytes, ...] = ()

    def keep(self, home: Path) -> None:
        """Add this entry to the transcript of the member whose home is `home`."""
        self.save(home / SEEN_FOLDER / f"{self.time}-{id(self)}.json", mode=0o600)


def peek(home: Path) -> dict[Path, TranscriptEntry]:
    """Read a member's transcript, by file, and leave the files where they are."""
    return {path: TranscriptEntry.load(path) for path in (home / SEEN_FOLDER).glob("[0-9]*.json")}


def collect(home: Path) -> list[TranscriptEntry]:
    """Return what the member has seen since the last call, oldest first, and delete the files."""
    sights = peek(home)
    for path in sights:
        path.unlink()
    return sorted(sights.values(), key=lambda sight: sight.time)
