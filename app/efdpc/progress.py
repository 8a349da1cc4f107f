"""Showing a job's progress on standard error.

A job goes through phases, one at a time. When a phase ends, a line gives its name and its duration.
In a terminal the present phase also has a live bar, which goes when the phase ends. In a pipe or a
file there are only the lines.
"""

import asyncio
import sys
import time
from collections.abc import Sequence
from functools import partial
from types import TracebackType
from typing import TYPE_CHECKING, Self, cast

from rich import progress as bars
from rich.console import Console
from rich.control import Control
from rich.segment import ControlType

from efdpc_common.protocol.rounds import name_some
from efdpc_common.study.approval import APPROVAL_PHASE

if TYPE_CHECKING:
    from efdpc.analyst import JobStatus
    from efdpc_common.tasks.jobs import Job
    from efdpc_common.tasks.training.job import FedAvgJob

#: Where there is no bar, members are named once they have kept a job waiting for so many seconds.
#: With less, ordinary waits would fill the log.
_LONG_WAIT = 10.0
#: The seconds for which the sites' verdicts must stay unchanged before they are printed. Automatic
#: approvals arrive sooner, and so print nothing.
_APPROVAL_LINE_DELAY = 1.0
#: How many of the awaited members are named beside a bar, where there is room for few.
_NAMES_BESIDE_A_BAR = 3
#: A bar's total is a little over 1, so that it never looks finished before the next phase begins.
_NEVER_QUITE_FULL = 1.001
#: The terminal's code for erasing the whole of the present line.
_ERASE_LINE = Control((ControlType.ERASE_IN_LINE, 2))


def make_bars(console: Console) -> bars.Progress:
    """Make a display in which each bar has a phase, the time left and a detail beside it."""
    return bars.Progress(
        bars.TextColumn("  {task.description:<14}", markup=False),
        bars.BarColumn(bar_width=24),
        bars.TimeRemainingColumn(compact=True),
        bars.TextColumn("{task.fields[detail]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


class Progress:
    """The display of one job's phases. Use it in a `with` block, and call `begin` for each."""

    def __init__(self, *, quiet: bool = False) -> None:
        # In a notebook too, the lines go to standard error. A live bar would need widgets there.
        self._console = Console(
            stderr=True, markup=False, highlight=False, quiet=quiet, force_jupyter=False
        )
        self._bars = make_bars(self._console)
        #: The present phase, its bar, and when it began. Between phases there is no name or bar.
        self._phase = ""
        self._bar: bars.TaskID | None = None
        self._began = 0.0
        #: The timer that will name the members who keep the job waiting.
        self._reminder: asyncio.TimerHandle | None = None
        self._approval_timer: asyncio.TimerHandle | None = None

    def __enter__(self) -> Self:
        self._bars.start()
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        self.await_members(())
        self._cancel_approval_line()
        if kind is None:  # A phase that an error cut short gets no line.
            self.begin("")
        if not self._bars.disable:
            self._bars.stop()

    def begin(self, phase: str, detail: str = "") -> None:
        """Go on to `phase`, unless it is the present one, and show `detail` beside its bar.

        An empty `phase` only ends the present one.
        """
        if phase != self._phase:
            self._end_phase()
            if phase:
                self._bar = self._bars.add_task(phase, total=None, detail="")
            self._phase = phase
            self._began = time.monotonic()
        if self._bar is not None:
            self._bars.update(self._bar, detail=detail)

    def _end_phase(self) -> None:
        if self._bar is not None:
            self._bars.remove_task(self._bar)
            self._bar = None
            self.say(f"  {self._phase:<14} {time.monotonic() - self._began:5.1f} s")

    def await_members(self, names: Sequence[str]) -> None:
        """Print whom the job is waiting for, unless this is called again within `_LONG_WAIT`.

        A terminal gets no such line, because the names can stand beside the bar there.
        """
        if self._reminder:
            self._reminder.cancel()
        if names and self._bars.disable:
            line = f"  {self._phase}: waiting for {name_some(names)}"
            self._reminder = asyncio.get_running_loop().call_later(_LONG_WAIT, self.say, line)

    def advance(self, phase: str, fraction: float) -> None:
        """Move the bar to `fraction`. A late report about another phase is ignored."""
        if self._bar is not None and phase == self._phase:
            self._bars.update(self._bar, total=_NEVER_QUITE_FULL, completed=fraction)

    def show(self, status: JobStatus, job: Job | None = None) -> None:
        """Show the status of a job on a federation of several machines."""
        if status.phase == APPROVAL_PHASE:
            self._show_approval(status)
            return
        self._cancel_approval_line()
        if job and job.task == "fedavg":
            self.training(status, cast("FedAvgJob", job))
        else:
            names = name_some(status.waiting_for, _NAMES_BESIDE_A_BAR)
            self.begin(status.phase, f"waiting for {names}" if names else "")
        self.await_members(status.waiting_for)

    def _show_approval(self, status: JobStatus) -> None:
        """Print who has approved once that has settled. The wait can take days, so `quiet` too."""
        self.begin(
            APPROVAL_PHASE, f"waiting for {name_some(status.waiting_for, _NAMES_BESIDE_A_BAR)}"
        )
        self._cancel_approval_line()
        line = f"Waiting for approval: {status.approval.describe_progress()}."
        print_line = partial(print, file=sys.stderr) if self._console.quiet else self.say
        loop = asyncio.get_running_loop()
        self._approval_timer = loop.call_later(_APPROVAL_LINE_DELAY, print_line, line)

    def _cancel_approval_line(self) -> None:
        if self._approval_timer:
            self._approval_timer.cancel()

    def training(self, status: JobStatus, job: FedAvgJob) -> None:
        """Show a training job's status. Its many short rounds are shown as one phase."""
        if job.is_noisy:  # Its plan names each phase, and decides how many rounds each takes.
            self.begin(status.phase or self._phase, f"round {status.round}")
            return
        if status.phase in ("scaling", "scoring", ""):
            self.begin(status.phase or self._phase)
            return
        has_scaling_round = job.on_tables and job.public_scaling() is None
        done = status.released - 1 if has_scaling_round else status.released
        detail = f"{min(done, job.rounds)} of {job.rounds} rounds"
        if status.waiting_for:
            detail += f", waiting for {name_some(status.waiting_for, _NAMES_BESIDE_A_BAR)}"
        self.begin("training", detail)
        # After the rounds of training, one more scores the last model.
        self.advance("training", done / (job.rounds + 1))

    def say(self, line: str) -> None:
        """Print a line above the bar."""
        self._console.print(line, soft_wrap=True)


class StillBar:
    """One bar that is drawn only when told, so that it can share a terminal with a log."""

    def __init__(self, phase: str) -> None:
        self._console = Console(stderr=True)
        self._bars = make_bars(self._console)
        self._bar = self._bars.add_task(phase, total=1, detail="")

    def draw(self, fraction: float) -> None:
        """Draw the bar over the present line, or erase it if `fraction` is 1.

        The cursor is left at the start of the line, so that the log's next line replaces the bar.
        """
        self._bars.update(self._bar, completed=fraction)
        with self._console.capture() as drawn:
            self._console.print(self._bars if fraction < 1 else "")
        self._console.control(_ERASE_LINE)
        print(drawn.get().rstrip(), end="\r", file=self._console.file, flush=True)
