"""What was measured: `netlab.json`, and its three tables again as CSV files.

The fields of these classes are a stored format. Their names and their order are those of the JSON
keys and of the CSV columns.
"""

import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from efdpc_common.storage.documents import Document, Versioned
from efdpc_lab.netlab.timeline import Span
from efdpc_lab.netlab.trials import Point

#: The value of one setting at one point.
Value = str | int | float | None


class _TrialIdentity(Document):
    """The first columns of `results.csv`. They need a class of their own to precede `Point`'s."""

    trial: int
    experiment: str
    repeat: int


class Measurement(Point, _TrialIdentity):
    """A line of `results.csv`: which trial it is, the trial's settings, and then these figures."""

    outcome: Literal["finished", "failed"]
    #: The time from submitting the job until the clients had said that they used its result.
    seconds: float
    #: The server spent this long waiting for submissions, over all rounds.
    collecting_seconds: float
    #: It spent this long waiting for the shufflers to deliver.
    shuffling_seconds: float
    #: It spent this long computing from what they delivered.
    computing_seconds: float
    #: This much time passed after the last round.
    closing_seconds: float
    #: How many rounds were released, including those for scaling and scoring.
    released: int
    #: The fewest clients in one of those rounds.
    cohort: int
    #: The bytes on all links together.
    wire_bytes: int
    #: The most bytes that one client sent on the wire.
    upload_bytes: int
    #: The most bytes that one client sent as shares, without headers or pings.
    payload_bytes: int
    #: The clusters' adjusted Rand index against the known classes.
    ari: float | None = None
    #: Their adjusted Rand index against the clusters from the same job on an ideal network.
    agreement: float | None = None
    #: The fraction of rows that FedAvg's model puts in the right class.
    accuracy: float | None = None
    #: The most by which a proxy was late.
    lag_ms: float
    #: The machine's load over the minute before the trial ended.
    load_average: float
    #: Why the job failed, if it did.
    reason: str


class Traffic(Document):
    """A line of `links.csv`: what one member sent another during one trial."""

    trial: int
    sender: str
    receiver: str
    #: The TCP payload that the proxies delivered, which includes TLS, HTTP/2 and pings.
    bytes: int


class Fit(Document):
    """A straight line: seconds = base_seconds + round_trips × the round-trip time."""

    experiment: str
    #: The values that the experiment's other swept settings have along this line.
    settings: dict[str, Value]
    round_trips: float
    #: The standard error of `round_trips`. It needs three points or more, as does `r_squared`.
    error: float | None
    r_squared: float | None
    base_seconds: float
    #: The round trips divided by the number of rounds.
    per_round: float
    #: The round trips in each of the server's phases, each from a line of its own.
    by_phase: dict[str, float]


class ProxyCheck(Document):
    """A value that a proxy was set to, and the value that was then measured through it."""

    setting: Literal["rtt_ms", "mbit_s"]
    set: float
    measured: float


class Heading(Document):
    """Introduces one experiment."""

    name: str
    about: str
    #: The names of the settings that have several values.
    swept: tuple[str, ...]


class Results(Versioned):
    """The whole of `netlab.json`."""

    title: str
    about: str
    #: The text of the scenario's file.
    scenario: str
    #: Words on which rows were used.
    data: str
    #: Words on the software and the platform.
    machine: str
    cores: int
    #: How many trials were planned. There are fewer results than that if the run was stopped.
    planned: int
    proxy: tuple[ProxyCheck, ...]
    #: The experiments that have at least one result.
    experiments: tuple[Heading, ...]
    fits: tuple[Fit, ...]
    results: tuple[Measurement, ...]
    timeline: tuple[Span, ...]
    links: tuple[Traffic, ...]

    def write(self, folder: Path) -> None:
        self.save(folder / "netlab.json", indent=1)
        _write_csv(folder / "results.csv", Measurement, self.results)
        _write_csv(folder / "timeline.csv", Span, self.timeline)
        _write_csv(folder / "links.csv", Traffic, self.links)


def _write_csv(path: Path, kind: type[Document], rows: Iterable[Document]) -> None:
    columns = list(kind.model_fields)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(columns)
        for row in rows:
            writer.writerow(_csv_cell(getattr(row, column)) for column in columns)


def _csv_cell(value: object) -> object:
    """Drop the ".0" of a whole number, so that a script can match rtt_ms = 100 as text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value
