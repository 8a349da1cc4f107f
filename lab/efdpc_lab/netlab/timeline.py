"""Works out what each member was doing when, from the lines of its own log.

Some log lines begin a phase, which lasts until the next such line. All members run on this machine
and share its clock, so their times can be compared.
"""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from efdpc_common.storage.documents import Document

#: A member that is in this phase is doing nothing, and the timeline shows a gap.
_IDLE = ""
#: The phase that each event begins, by the first word of the member's name. The events must be
#: spelled as the services log them. Any other event changes nothing.
_PHASE_BEGUN_BY = {
    "server": {
        "round open": "collecting",
        "round frozen": "shuffling",
        "round delivered": "computing",
        "round released": _IDLE,
        "round aborted": _IDLE,
    },
    "shuffler": {
        "round open": "collecting",
        "round frozen": "shuffling",
        "lane mixed": "shuffling",
        "total made": "shuffling",
        "round released": _IDLE,
        "round aborted": _IDLE,
    },
    "site": {
        "round open": "computing",
        "submission stored": "uploading",
        "submitted": "waiting",
        "round declined": _IDLE,
        "round ended": "using the result",
        "job ended": _IDLE,
    },
}


class Event(NamedTuple):
    """One line of a member's log."""

    #: When it was logged, in seconds by the wall clock.
    time: float
    member: str
    name: str
    #: The whole line. Its "index" is the number of the round, if it has one.
    fields: Mapping[str, Any]

    @classmethod
    def of(cls, member: str, line: Mapping[str, Any]) -> Event:
        time = datetime.fromisoformat(line["time"]).timestamp()
        return cls(time, member, line["event"], line)


class Interval(NamedTuple):
    """A phase or a fault of one member, timed by the wall clock. `spans` makes it a `Span`."""

    member: str
    round: int | None
    phase: str
    start: float
    end: float


class Span(Document):
    """A line of `timeline.csv`: a phase or a fault of one member, during one trial."""

    trial: int
    member: str
    #: The number of the round, or None for a fault.
    round: int | None
    #: The name of the phase, or the kind of the fault.
    phase: str
    #: Both times are in seconds since the job was submitted.
    start: float
    end: float


def spans(
    trial: int, events: Iterable[Event], outages: Iterable[Interval], start: float, end: float
) -> list[Span]:
    """Make the timeline of a job that ran from `start` to `end`. Nothing in it outlasts `end`."""
    events_by_member: dict[str, list[Event]] = {}
    for event in events:
        events_by_member.setdefault(event.member, []).append(event)
    intervals: list[Interval] = []
    for member, own_events in events_by_member.items():
        intervals += _phases(member, own_events, end)
    intervals += outages
    intervals.sort(key=lambda interval: (interval.member, interval.start))
    return [
        Span(
            trial=trial,
            member=interval.member,
            round=interval.round,
            phase=interval.phase,
            start=_seconds_since(start, interval.start),
            end=_seconds_since(start, min(interval.end, end)),
        )
        for interval in intervals
        if interval.start <= end
    ]


def _phases(member: str, events: list[Event], end: float) -> Iterator[Interval]:
    """Step through one member's events, and yield each phase as it ends."""
    role, _, _ = member.partition("-")
    phase_begun_by = _PHASE_BEGUN_BY[role]
    current_round = 0
    phase = _IDLE
    phase_start = 0.0
    # A shuffler's work ends with the last lane or total that it made, and not when it later hears
    # that the round is over.
    last_output: float | None = None
    for event in events:
        next_phase = phase_begun_by.get(event.name)
        if next_phase is None or event.time > end:
            continue
        event_round = event.fields.get("index", current_round)
        if event_round < current_round:
            # A shuffler may hear that a round has ended only after the next has opened.
            continue
        if event_round == current_round and next_phase == phase:
            if phase == "shuffling":
                last_output = event.time
            continue
        if phase != _IDLE:
            yield Interval(member, current_round, phase, phase_start, last_output or event.time)
        current_round = event_round
        phase = next_phase
        phase_start = event.time
        last_output = None
    if phase != _IDLE:
        yield Interval(member, current_round, phase, phase_start, last_output or end)


def _seconds_since(start: float, time: float) -> float:
    return round(max(time - start, 0.0), 3)
