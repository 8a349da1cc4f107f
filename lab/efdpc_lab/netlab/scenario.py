"""The scenario file: experiments, each of which sweeps over networks and settings, with faults.

The fields of these classes are the settings that users write, and `docs/netlab.md` describes them.
This module checks each value alone. `trials` and `jobs` check that the values fit together.

A party is a name by which a scenario refers to members: either one member, such as "site-2", or
all the members of a role, such as "clients".
"""

import re
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from efdpc_common.errors import InputError
from efdpc_common.limits import (
    LEAST_EPSILON,
    MAX_CLUSTERS,
    MAX_EPSILON,
    MAX_LOCAL_SITES,
    MAX_PEAKS,
    MAX_SHUFFLERS,
)
from efdpc_common.protocol.identity import Name
from efdpc_common.protocol.rounds import Route
from efdpc_common.storage.documents import Document, Versioned
from efdpc_lab.netlab.shapes import Preset

#: The tasks for which netlab can make up a job. "noisy" is a clustering with noise.
Task = Literal["clustering", "fedavg", "noisy"]

#: This bundled scenario runs if the user names none.
DEFAULT = "latency"
#: A scenario is a short text, which the results quote in full. A larger file must be a mistake.
MAX_SCENARIO_BYTES = 2**16
#: No deadline, fault or wait for a fault may last more than this many seconds.
MAX_WAIT = 3_600.0
_BUNDLED_FOLDER = Path(str(files() / "scenarios"))


def _as_tuple(value: object) -> object:
    return tuple(value) if isinstance(value, list | tuple) else (value,)


def _check_distinct[T](values: tuple[T, ...]) -> tuple[T, ...]:
    if not values:
        raise ValueError("give at least one value")
    if len(set(values)) < len(values):
        raise ValueError("a value is listed twice; to run it again, set repeats")
    return values


def _check_party(name: str) -> str:
    if not re.fullmatch("server|shufflers|clients|(site|shuffler)-[0-9]{1,3}", name):
        raise ValueError('must be "server", "shufflers", "clients", "shuffler-N" or "site-N"')
    return name


#: The user may write one value or a list of different values. Either becomes a tuple.
type OneOrMore[T] = Annotated[
    tuple[T, ...], BeforeValidator(_as_tuple), AfterValidator(_check_distinct)
]
Party = Annotated[str, AfterValidator(_check_party)]
Milliseconds = Annotated[float, Field(ge=0, le=10_000)]
Rate = Annotated[float, Field(ge=0.01, le=100_000)]
Scale = Literal["none", "standard"]
Connections = Literal["warm", "cold"]
#: A job is submitted. Then each round's cohort is frozen, and its shares are delivered.
Milestone = Literal["submitted", "frozen", "delivered"]


def refers_to(party: str, member: str) -> bool:
    """Tell whether a name in a scenario covers a member of the federation."""
    if party == "clients":
        return member.startswith("site-")
    if party == "shufflers":
        return member.startswith("shuffler-")
    # A larger federation pads its numbers, and "site-1" must still cover "site-01".
    return _without_padding(party) == _without_padding(member)


def any_refers_to(parties: Iterable[str], member: str) -> bool:
    return any(refers_to(party, member) for party in parties)


def _without_padding(name: str) -> str:
    return re.sub("-0+", "-", name)


class LinkRule(Document):
    """Gives some links another shape than the experiment's. Later rules win."""

    between: tuple[Party, Party]
    #: If this is true, the rule covers only what the first party sends to the second.
    one_way: bool = False
    #: A preset replaces the whole shape. The three settings after it each replace one part.
    network: Preset | None = None
    rtt_ms: Milliseconds | None = None
    jitter_ms: Milliseconds | None = None
    mbit_s: Rate | None = None

    @model_validator(mode="after")
    def _changes_something(self) -> Self:
        settings = (self.network, self.rtt_ms, self.jitter_ms, self.mbit_s)
        if all(setting is None for setting in settings):
            raise ValueError("give network, rtt_ms, jitter_ms or mbit_s")
        return self

    def covers(self, sender: str, receiver: str) -> bool:
        first, second = self.between
        if refers_to(first, sender) and refers_to(second, receiver):
            return True
        return not self.one_way and refers_to(second, sender) and refers_to(first, receiver)


class Fault(Document):
    """Breaks the links between some members and others, for part of a trial."""

    #: A "cut" ends connections, and a "partition" leaves them open but holds their bytes. "late" is
    #: a partition of clients at the start, and "vanish" is one of clients that never ends.
    kind: Literal["cut", "partition", "late", "vanish"]
    members: OneOrMore[Party]
    #: The members are separated from these. None means all who are not among `members`.
    others: OneOrMore[Party] | None = None
    #: The fault is timed from the first time that the job passes this milestone.
    after: Milestone = "submitted"
    #: It begins this many seconds after the milestone.
    at: float = Field(default=0.0, ge=0, le=MAX_WAIT)
    #: It lasts this many seconds. None means until the end of the trial.
    seconds: float | None = Field(default=None, gt=0, le=MAX_WAIT)

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind in ("cut", "partition"):
            return self
        forbidden = {"others", "after", "at"} if self.kind == "late" else {"others", "seconds"}
        if given := forbidden & self.model_fields_set:
            raise ValueError(f'"{self.kind}" takes no {min(given)}; "partition" does')
        if self.kind == "late" and self.seconds is None:
            raise ValueError('"late" needs seconds: how long after the start the client comes')
        if not all(name.startswith(("clients", "site-")) for name in self.members):
            raise ValueError(f'"{self.kind}" is for clients; for other members use "partition"')
        return self

    def covers(self, one: str, other: str) -> bool:
        """Tell whether the fault breaks the link between two members, named in either order."""
        return self._separates(one, other) or self._separates(other, one)

    def _separates(self, inside: str, outside: str) -> bool:
        if not any_refers_to(self.members, inside):
            return False
        if self.others:
            return any_refers_to(self.others, outside)
        return not any_refers_to(self.members, outside)


class Sweep(Document):
    """The settings of an experiment. Every combination of the `OneOrMore` settings is run."""

    task: OneOrMore[Task] = ("clustering",)
    #: This preset shapes every link. Each of the next three settings replaces a part, if given.
    network: OneOrMore[Preset] = ("ideal",)
    rtt_ms: OneOrMore[Milliseconds] | None = None
    jitter_ms: OneOrMore[Milliseconds] | None = None
    mbit_s: OneOrMore[Rate] | None = None
    #: With "cold", every connection to a shuffler is closed before the job.
    connections: OneOrMore[Connections] = ("warm",)
    route: OneOrMore[Route] = ("ring",)
    #: None means one client for each file, or the demo's usual number.
    clients: OneOrMore[Annotated[int, Field(ge=1, le=MAX_LOCAL_SITES)]] | None = None
    shufflers: OneOrMore[Annotated[int, Field(ge=2, le=MAX_SHUFFLERS)]] = (3,)
    peaks: OneOrMore[Annotated[int, Field(ge=1, le=MAX_PEAKS)]] = (128,)
    #: Each client draws this many of its rows. None means that it uses them all.
    rows: OneOrMore[Annotated[int, Field(ge=1, le=10**7)]] | None = None
    #: None means "standard" for the user's files, and "none" for the demo.
    scale: OneOrMore[Scale] | None = None
    #: FedAvg trains for this many rounds. Clustering always has one.
    rounds: OneOrMore[Annotated[int, Field(ge=1, le=1_000)]] = (20,)
    #: This many random clients vanish before the job.
    dropouts: OneOrMore[Annotated[int, Field(ge=0, le=MAX_LOCAL_SITES)]] = (0,)

    # The remaining settings cannot be swept.

    #: None means the number of known classes or, without any, as many as the server finds.
    clusters: int | None = Field(default=None, ge=1, le=MAX_CLUSTERS)
    min_rows: int = Field(default=5, ge=1)
    #: What each job of the task "noisy" costs.
    epsilon: float = Field(default=4.0, ge=LEAST_EPSILON, le=MAX_EPSILON)
    #: None means all the clients but the dropouts.
    min_clients: int | None = Field(default=None, ge=1)
    #: The server waits this many seconds in one phase of a round.
    deadline: float = Field(default=60.0, gt=0, le=MAX_WAIT)
    #: Each combination is run this many times.
    repeats: int = Field(default=1, ge=1, le=100)
    link: tuple[LinkRule, ...] = ()
    fault: tuple[Fault, ...] = ()


class Experiment(Sweep):
    """One `[[experiment]]` table of the file."""

    name: Name
    about: str = Field(default="", max_length=2_000)

    @property
    def swept(self) -> tuple[str, ...]:
        """The names of the settings that have several values."""
        names = []
        for name in Sweep.model_fields:
            value = getattr(self, name)
            # Link rules and faults are tuples too, but all of them apply to every trial.
            if name not in ("link", "fault") and isinstance(value, tuple) and len(value) > 1:
                names.append(name)
        return tuple(names)


class Scenario(Versioned, Sweep):
    """The whole file. Its own settings are the defaults of its experiments."""

    title: str = Field(default="Network experiment", max_length=200)
    about: str = Field(default="", max_length=2_000)
    #: This fixes the clients' rows, the dropouts, the jitter and the order of the trials.
    seed: int = Field(default=0, ge=0, lt=2**32)
    #: The experiments as the file gives them. `experiments` has them with the defaults filled in.
    experiment: tuple[Experiment, ...] = ()

    @model_validator(mode="after")
    def _names_are_distinct(self) -> Self:
        names = [experiment.name for experiment in self.experiment]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f'two experiments are called "{name}"; rename one')
        return self

    @property
    def experiments(self) -> list[Experiment]:
        """The experiments to run. A file that lists none is itself one experiment."""
        experiments = []
        for experiment in self.experiment or [Experiment(name="sweep")]:
            inherited = {
                name: getattr(self, name)
                for name in Sweep.model_fields
                if name not in experiment.model_fields_set
            }
            experiments.append(experiment.but(**inherited))
        return experiments


def bundled() -> dict[str, Path]:
    """Return the files of the scenarios that come with efdpc, by name."""
    return {path.stem: path for path in sorted(_BUNDLED_FOLDER.glob("*.toml"))}


def load_scenario(name: str) -> tuple[Scenario, str]:
    """Return a scenario and its text. `name` is a bundled scenario's, or a TOML file's path."""
    path = bundled().get(name, Path(name))
    if path.suffix.lower() != ".toml":
        raise InputError(
            "unknown_scenario",
            t'There is no bundled scenario "{name}".\n'
            t"Give one of {', '.join(bundled())}, or a file whose name ends in .toml.",
        )
    # A missing file is left for `Scenario.load` to report.
    if path.exists() and (not path.is_file() or path.stat().st_size > MAX_SCENARIO_BYTES):
        raise InputError(
            "scenario_too_large",
            t"{path}: a scenario is a file of at most {MAX_SCENARIO_BYTES:,} bytes.",
        )
    return Scenario.load(path), path.read_text(encoding="utf-8-sig")
