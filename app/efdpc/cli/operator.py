"""What a running client shows the person who operates it, beside its log.

A pass over a large table can take minutes. At a terminal it gets a progress bar, and elsewhere a
line in the log now and then. A short pass shows nothing.
"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from efdpc.cli.text import printable
from efdpc_client.site import Observer
from efdpc_common.diagnostics import JOB, LOG, Diagnostic
from efdpc_common.errors import InputError
from efdpc_common.logs import log, warn

if TYPE_CHECKING:
    from efdpc.progress import StillBar


class _Timing(NamedTuple):
    """When the progress of a pass is shown, in seconds."""

    #: A pass that ends sooner than this is never shown.
    first_after: float
    #: The least time between two showings.
    then_every: float


#: A bar is redrawn in place, so it can come early and often. Each line in a log stays there.
_AT_A_TERMINAL = _Timing(first_after=1.0, then_every=0.2)
_IN_THE_LOG = _Timing(first_after=10.0, then_every=30.0)


class Operator(Observer):
    """Shows a client's progress, and the mistakes and oddities that it finds in its tables."""

    def __init__(self, *, previewing: bool = False) -> None:
        #: A preview is for a person, wherever its output goes, so it may quote cells.
        self._previewing = previewing
        #: The phase of the present pass, and how much of that pass is done.
        self._phase = ""
        self._fraction = 0.0
        #: When the pass began, and when it may next be shown, by `time.monotonic`.
        self._began = 0.0
        self._next_showing = 0.0
        self._bar: StillBar | None = None

    def progress(self, phase: str, fraction: float) -> None:
        now = time.monotonic()
        at_terminal = sys.stderr.isatty()
        timing = _AT_A_TERMINAL if at_terminal else _IN_THE_LOG

        # One phase can have several passes, and nothing announces the start of one.
        is_new_pass = phase != self._phase or fraction < self._fraction or self._fraction >= 1
        if is_new_pass:
            self._phase = phase
            self._began = now
            self._next_showing = now + timing.first_after
            self._erase()
        self._fraction = fraction

        if fraction >= 1:
            self._erase()
        elif fraction > 0 and now >= self._next_showing:
            self._next_showing = now + timing.then_every
            if at_terminal:
                self._draw()
            else:
                left = (now - self._began) * (1 - fraction) / fraction
                log("progress", phase=phase, fraction=round(fraction, 3), seconds_left=round(left))

    def problem(self, error: InputError) -> None:
        # The message may quote a cell, which must not end up in a log that someone collects.
        if sys.stderr.isatty():
            self._erase()
            lines = [printable(line) for line in f"error: {error.bind_frontend(JOB)}".splitlines()]
            print("\n".join(lines), file=sys.stderr)

    def note(self, table: Path, note: Diagnostic) -> None:
        warn("table note", reason=LOG.render_note(note))
        if self._previewing or sys.stderr.isatty():
            self._erase()
            print(printable(f"note: {table}: {JOB.render_note(note)}"), file=sys.stderr)

    def _draw(self) -> None:
        from efdpc.progress import StillBar

        self._bar = self._bar or StillBar(self._phase)
        self._bar.draw(self._fraction)

    def _erase(self) -> None:
        if self._bar:
            self._bar.draw(1)  # Drawing a full bar erases it.
        self._bar = None
