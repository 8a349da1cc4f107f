"""Breaks and mends links during one trial, as the scenario's faults say.

A fault waits for a milestone of the job, such as its submission. It begins `at` seconds after the
job first passes that milestone, and it lasts for its `seconds` or else until the trial ends.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from efdpc_lab.netlab.network import Network
from efdpc_lab.netlab.proxy import Link, Outage
from efdpc_lab.netlab.scenario import Fault, Milestone, any_refers_to
from efdpc_lab.netlab.timeline import Interval


@dataclass
class _Downtime:
    """A fault that has begun. Its times are by the wall clock, as the members' logs are."""

    fault: Fault
    start: float
    #: This is None for as long as the fault lasts.
    end: float | None = None


class FaultInjector:
    """Applies the faults of one trial to the network, and calls `on_fault` as each begins."""

    def __init__(
        self, network: Network, faults: Collection[Fault], on_fault: Callable[[], None]
    ) -> None:
        self._network = network
        self._on_fault = on_fault
        #: The job has yet to pass the milestones of these faults.
        self._waiting = list(faults)
        self._timers: list[asyncio.TimerHandle] = []
        self._downtimes: list[_Downtime] = []

    def passed(self, milestone: Milestone) -> None:
        """Schedule the faults that were waiting for this milestone."""
        due = [fault for fault in self._waiting if fault.after == milestone]
        for fault in due:
            self._waiting.remove(fault)
            self._schedule(fault.at, partial(self._begin, fault))

    def close(self) -> None:
        """Mend every link, and begin no more faults."""
        self._waiting.clear()
        for timer in self._timers:
            timer.cancel()
        for downtime in self._downtimes:
            if downtime.end is None:
                self._end(downtime)

    def separated_for_good(self, one: str, other: str) -> bool:
        """Tell whether a fault has begun that keeps two members apart until the trial ends."""
        begun = (downtime.fault for downtime in self._downtimes)
        return any(fault.seconds is None and fault.covers(one, other) for fault in begun)

    def outages(self) -> Iterator[Interval]:
        """Yield an interval of the timeline for each member named by a fault that has begun."""
        members = sorted({member for ends in self._network.links for member in ends})
        for downtime in self._downtimes:
            fault = downtime.fault
            for member in members:
                if any_refers_to(fault.members, member):
                    end = downtime.end or time.time()
                    yield Interval(member, None, fault.kind, downtime.start, end)

    def _begin(self, fault: Fault) -> None:
        downtime = _Downtime(fault, time.time())
        self._downtimes.append(downtime)
        for link in self._links_broken_by(fault):
            link.fail(_outage(fault))
        if fault.seconds:
            self._schedule(fault.seconds, partial(self._end, downtime))
        self._on_fault()

    def _end(self, downtime: _Downtime) -> None:
        downtime.end = time.time()
        for link in self._links_broken_by(downtime.fault):
            link.mend(_outage(downtime.fault))

    def _schedule(self, delay: float, action: Callable[[], None]) -> None:
        """With no delay, act at once, so that no byte gets through before the fault begins."""
        if delay:
            self._timers.append(asyncio.get_running_loop().call_later(delay, action))
        else:
            action()

    def _links_broken_by(self, fault: Fault) -> list[Link]:
        links = self._network.links.items()
        return [link for (caller, callee), link in links if fault.covers(caller, callee)]


def _outage(fault: Fault) -> Outage:
    return "cut" if fault.kind == "cut" else "silent"
