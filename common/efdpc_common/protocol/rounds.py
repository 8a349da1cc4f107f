"""A round, as every party knows it.

    OPEN ──▶ FROZEN ──▶ RELEASED
      └─────────┴─────▶ ABORTED, with a reason

Clients submit while it is open. Freezing fixes the cohort, and only then do shares move on.
"""

from enum import StrEnum
from functools import cached_property
from math import sqrt
from typing import Annotated, Literal, Protocol, Self

from pydantic import Field, model_validator

from efdpc_common.limits import (
    MAX_DEADLINE,
    MAX_FEATURES,
    MAX_NOISY_WORDS,
    MAX_PEAKS,
    MAX_SUBMISSION_BYTES,
)
from efdpc_common.protocol.identity import Name
from efdpc_common.protocol.identity import name_some as name_some
from efdpc_common.protocol.shares import Modulus
from efdpc_common.protocol.standing import Standing
from efdpc_common.reasons import Reason
from efdpc_common.storage.documents import Document

Route = Literal["ring", "direct"]
ID_PATTERN = "^[0-9a-f]{32}$"
Id = Annotated[str, Field(pattern=ID_PATTERN)]
Digest = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]
#: The names of some clients, sorted.
Cohort = tuple[str, ...]
#: A cost that is over this is nonsense: it is millions of times the largest budget.
_MOST_ASKED = 1e9

#: The smallest cohort that sites and shufflers accept by default. Of two, each can subtract itself.
DEFAULT_MIN_CLIENTS = 3
#: A job's phase while its next round is not yet due.
BETWEEN_ROUNDS = "waiting for the next round"
#: A noisy round's submission begins with so many random bytes, which its shuffler chose.
NONCE_BYTES = 16

#: Noise of a smaller scale is mostly 0. Noise of a larger one could reach ±2**63, where OpenDP
#: saturates, and several doses would then cancel.
_LEAST_SIGMA = 1
_LARGEST_SIGMA = 2**56
#: A float64 holds this exactly.
_LARGEST_SENSITIVITY = 2**53
#: The scale is raised by this factor, so that rounding can only add noise.
_ROOM_FOR_ROUNDING = 1 + 2**-40


class JobState(StrEnum):
    RUNNING = "running"
    FINISHED = "finished"
    FAILED = "failed"
    CANCELLED = "cancelled"
    #: The job's settings turned out not to fit the data.
    INVALID = "invalid"


class Roster(Protocol):
    """As much of a federation as the rules of rounds need. They need no keys and no addresses."""

    @property
    def fingerprint(self) -> str: ...

    @property
    def clients(self) -> Cohort: ...

    @property
    def shuffler_names(self) -> tuple[str, ...]: ...


class PeakForm(Document):
    """Each client sends so many records, which reach the server without their senders."""

    records: int = Field(ge=1, le=MAX_PEAKS)
    features: int = Field(ge=1, le=MAX_FEATURES)
    route: Route


class SumForm(Document):
    """Each client sends a vector of `size` bytes, of which the server gets only the total."""

    size: int = Field(ge=1, le=MAX_SUBMISSION_BYTES)
    modulus: Modulus

    @model_validator(mode="after")
    def _whole_words(self) -> Self:
        if self.modulus is Modulus.WORDS and self.size % 8:
            raise ValueError(f"{self.size} bytes are not whole words")
        return self


class NoisyForm(Document):
    """Each client sends a vector of 64-bit words, and each shuffler adds noise to their total.

    The form is in the round's hash, to which shares are bound. So a shuffler works out its noise
    from the very numbers by which the client was charged.
    """

    words: int = Field(ge=1, le=MAX_NOISY_WORDS)
    #: The most by which one row can move the vector, as a Euclidean length.
    sensitivity: int = Field(ge=1, le=_LARGEST_SENSITIVITY)
    #: What the round costs each client, as a rho of zero-concentrated differential privacy.
    rho: float = Field(gt=0)

    @property
    def sigma(self) -> float:
        """The scale of one shuffler's noise."""
        return self.sensitivity / sqrt(2 * self.rho) * _ROOM_FOR_ROUNDING

    @property
    def size(self) -> int:
        return 8 * self.words

    @property
    def modulus(self) -> Modulus:
        return Modulus.WORDS

    @model_validator(mode="after")
    def _usable_noise(self) -> Self:
        if not _LEAST_SIGMA <= self.sigma <= _LARGEST_SIGMA:
            raise ValueError(f"its noise would have the scale {self.sigma:g}, outside 1 to 2**56")
        return self


class PlainForm(Document):
    """Each client sends its vector to the server as it is, and the shufflers take no part."""

    size: int = Field(ge=1, le=MAX_SUBMISSION_BYTES)


#: The forms of the rounds in which shufflers add the shares up.
AddedForm = SumForm | NoisyForm
Form = PeakForm | SumForm | NoisyForm | PlainForm


class Round(Document):
    """One collection of submissions. It says how answers travel, and not what they mean."""

    #: The fingerprint of the federation file.
    federation: Digest
    job_id: Id
    #: It covers the job's settings and the round's query: see `Job.digest_with`.
    job_digest: Digest
    #: It is random, so that no two rounds have the same hash.
    id: Id
    #: The round's place among those of its job, from 1.
    index: int = Field(ge=1)
    #: The digest of the broadcast that the round builds on.
    previous: Digest
    #: The clients that are invited.
    clients: tuple[Name, ...]
    #: Nothing is released for a smaller cohort.
    min_clients: int = Field(ge=1)
    #: The seconds that clients have to submit. The shufflers then have as long again to deliver.
    deadline: float = Field(gt=0, le=MAX_DEADLINE)
    form: Form

    @cached_property
    def hash(self) -> str:
        """Submissions are bound to this, so parties that were told different things cannot mix."""
        return self.checksum()

    @cached_property
    def seats(self) -> dict[str, int]:
        """Each invited client's position among `clients`."""
        return {client: seat for seat, client in enumerate(self.clients)}


class Notice(Document):
    """Where a job stands, for one client. It replaces all earlier notices of that job."""

    job_id: Id
    #: The job is left as JSON, so that a client can decline one that it cannot read.
    job: str
    state: JobState
    #: Why the job failed or, while it runs, why its last round was aborted.
    reason: str
    code: Reason | None = None
    #: The round in progress, if there is one.
    round: Round | None
    #: The name of that round's query.
    query: str = ""
    #: The index of the last released round whose cohort included this client, or 0.
    counted: int
    #: The digest of the job's latest broadcast.
    broadcast: Digest
    #: These three are as in `Standing`.
    began: float = 0.0
    opened: int = 0
    released: int = 0
    #: Whether the broadcast was deleted, or is older than the one that the sites have.
    keep_nothing: bool = False
    #: After a restore, the server cannot say how the rounds up to this index ended.
    last_lost_round: int = 0
    #: The id of the study under which the job was started or last resumed.
    study_id: str = ""

    @property
    def standing(self) -> Standing:
        return Standing(
            began=self.began,
            ended=self.state is not JobState.RUNNING,
            opened=self.opened,
            released=self.released,
            counted=self.counted,
        )


class CountedRound(Document):
    """The last round of one job in which the server counted a client's submission."""

    job_id: Id
    #: The job's name.
    name: Name
    index: int


class AskedCost(Document):
    """What the rounds of one noisy job have asked of a client's privacy budget."""

    job_id: Id
    #: The job's name.
    name: Name
    rho: Annotated[float, Field(gt=0, le=_MOST_ASKED)]


class Welcome(Document):
    """What a client is told as it joins."""

    #: The ids of the jobs that it has yet to finish.
    roster: tuple[str, ...]
    counted: tuple[CountedRound, ...] = ()
    #: The ids of the jobs of which the server knew less than the client had heard.
    lost: tuple[Id, ...] = ()
    asked: tuple[AskedCost, ...] = ()
    #: The ids of the studies that the server will announce next. All others have ended.
    open_studies: tuple[Id, ...] = ()


class Problem(Document):
    """Why a round was aborted, or why a client stays out of one."""

    code: Reason
    text: str
