"""The ledger: a site's history as its operator reads it. A preview shows the same `Disclosure`.

Each submission has a number, which the site itself gives it. Under that number the journal holds:

    history/NUMBER      its `Entry`
    contents/NUMBER     its `Disclosure`
    footprint/NUMBER    its `Footprint`, unless that repeats one that its job already has
    charge/NUMBER       its `Charge`, if its round is a noisy one
    outcome/NUMBER      how its round ended, once that is known

Each is written once, and never changed or erased. Nothing that the server says goes into a key,
so the server cannot make one line take the place of another. In a journal that began in format 1,
the first few numbers have a footprint and no line.
"""

from datetime import datetime
from typing import Any, Literal, Self, cast

from pydantic import Field

from efdpc_common.geometry.peaks import Peaks
from efdpc_common.storage.arrays import Vector
from efdpc_common.storage.documents import Document, Versioned, is_unset
from efdpc_common.storage.store import Store, stored
from efdpc_common.tasks.preparation import Preparation

#: "unknown" means that the server forgot the round, or the site did.
#: The submission is then taken to be released.
#: "nothing sent" is for a decision on a study, and for a job that only brought the site a model.
Outcome = Literal["pending", "released", "not released", "unknown", "nothing sent"]
#: The `kind` of a line that stands in for submissions which were lost with part of the journal.
FORGOTTEN = "forgotten"


class Disclosure(Document):
    """What one submission says, before it is split into shares."""

    #: The name of the query that it answers.
    kind: str
    #: How many rows lie behind it, those withheld included.
    rows: int
    withheld: int = 0
    #: How many rows had a missing cell, whether they were dropped or filled.
    incomplete: int = 0
    #: For an update, how many further rows are kept out of training.
    held_out: int = Field(default=0, exclude_if=lambda rows: not rows)
    columns: tuple[str, ...] = ()
    #: The means are in the site's own units, and the radii in scaled units.
    peaks: Peaks | None = None
    totals: dict[str, Any] | None = None
    #: Only a preview has this. One update for each round would fill a ledger.
    update: Vector | None = None
    #: What was done to each row before it was summed.
    preparation: Preparation | None = Field(default=None, exclude_if=is_unset)
    #: Whatever else it holds that is not one figure for each of the `columns`, under plain labels.
    counts: dict[str, Any] | None = Field(default=None, exclude_if=is_unset)
    #: For a noisy round, the parts of its vector, in words.
    asked: tuple[str, ...] = Field(default=(), exclude_if=is_unset)
    #: And the counts of cells that took a default. Those do not leave the site.
    kept_here: dict[str, Any] | None = Field(default=None, exclude_if=is_unset)


class Decision(Document):
    """Who approved or rejected which study. The line's `job_id` and `name` are the study's."""

    study_digest: str
    analyst: str
    decided_by: Literal["operator", "policy"]
    #: For a rejection, the reason that the analyst was given.
    reason: str = ""


class Entry(Versioned):
    """One line of the ledger."""

    time: datetime
    job_id: str
    #: The job's name.
    name: str
    round_id: str
    #: The round's place among those of its job.
    index: int
    kind: str
    rows: int
    withheld: int
    incomplete: int
    peaks: int
    bytes: int
    #: The SHA-256 of what each receiver got.
    digests: dict[str, str]
    outcome: Outcome = "pending"
    #: What a noisy round cost, as a rho. It is spent whatever the outcome.
    cost: float | None = Field(default=None, exclude_if=is_unset)
    #: Set if the `kind` is "approved" or "rejected".
    decision: Decision | None = Field(default=None, exclude_if=is_unset)

    @classmethod
    def of_nothing(cls, job_id: str, name: str, kind: str, now: datetime) -> Self:
        """Return a line that goes with no submission."""
        return cls(
            time=now,
            job_id=job_id,
            name=name,
            round_id="",
            index=0,
            kind=kind,
            rows=0,
            withheld=0,
            incomplete=0,
            peaks=0,
            bytes=0,
            digests={},
            outcome="nothing sent",
        )


def key_of(part: str, number: int) -> str:
    """Return a key of the history. Numbers are padded, so that keys sort as their numbers do."""
    return f"{part}/{number:012}"


def numbers_of(part: str, store: Store) -> list[int]:
    return [int(key) for key in store.keys(f"{part}/")]


def read_ledger(store: Store) -> dict[int, Entry]:
    """Return every entry by its number, oldest first."""
    return {number: read_entry(store, number) for number in numbers_of("history", store)}


def read_entry(store: Store, number: int) -> Entry:
    entry = Entry.parse(stored(store, key_of("history", number)), "the ledger")
    return entry.but(outcome=read_outcome(store, number))


def read_outcome(store: Store, number: int) -> Outcome:
    return cast(Outcome, (store.get(key_of("outcome", number)) or b"pending").decode())


def read_disclosure(store: Store, number: int) -> Disclosure:
    return Disclosure.parse(stored(store, key_of("contents", number)), "the ledger")
