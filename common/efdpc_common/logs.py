"""Structured logs, with one JSON object on each line.

A line has the time, the level, the member's name and an event, which is a short fixed phrase such
as "round open". The round and any other fields follow. Rows, shares and keys must never be logged.
"""

import json
import traceback
from collections.abc import Container
from contextlib import suppress
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple, TextIO

if TYPE_CHECKING:  # a health check logs too, and should not load NumPy for it
    from efdpc_common.protocol.rounds import Round


class _Sink(NamedTuple):
    """What is written to one stream."""

    #: The name that each line carries.
    member: str
    #: The events to write, or None for all.
    events: Container[str] | None


_sinks: dict[TextIO, _Sink] = {}


def log_to(stream: TextIO, member: str, only: Container[str] | None = None) -> None:
    """Write this process's log to `stream` from now on, under the name `member`.

    Until this is called, nothing is logged. If `only` is given, other events are left out.
    """
    _sinks[stream] = _Sink(member, only)


def log(
    event: str, round: Round | None = None, *, level: str = "info", **fields: str | float
) -> None:
    """Log an event. Fields are only text and numbers, so no array or key slips in by accident."""
    where = {"job": round.job_id, "round": round.id, "index": round.index} if round else {}
    for stream, sink in _sinks.items():
        if sink.events is not None and event not in sink.events:
            continue
        time = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = {"time": time, "level": level, "member": sink.member, "event": event}
        with suppress(OSError):  # a full disk or a closed pipe must not stop a round
            stream.write(json.dumps(head | where | fields) + "\n")
            stream.flush()


def warn(event: str, round: Round | None = None, **fields: str | float) -> None:
    """Log an event at the level "warning"."""
    log(event, round, level="warning", **fields)


def log_bug(error: BaseException, round: Round | None = None) -> str:
    """Log where an unexpected error arose, and return a text about it that others may be told.

    The error's own message is left out of both, because it may quote data.
    """
    frames = traceback.extract_tb(error.__traceback__)
    where = " > ".join(f"{frame.name}:{frame.lineno}" for frame in frames)
    log("internal error", round, level="error", kind=type(error).__name__, where=where)
    return f"internal error ({type(error).__name__}); its log says where"
