"""The running account of a job's seconds per phase and bytes per link."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from efdpc_common.protocol.federation import Federation
from efdpc_common.protocol.figures import Link, Phase, RunFigures
from efdpc_common.protocol.identity import Card
from efdpc_common.protocol.lanes import Lane, submission_size
from efdpc_common.protocol.rounds import Cohort, PeakForm, PlainForm, Round
from efdpc_server.plans.plan import Phases


class Transfer(NamedTuple):
    """Some bytes that one member sent to another."""

    phase: str
    sender: str
    receiver: str
    size: int


def round_transfers(
    federation: Federation,
    round: Round,
    phases: Phases,
    cohort: Cohort,
    forwarded: Sequence[Sequence[int]],
    broadcast_size: int,
) -> Iterator[Transfer]:
    """Yield all that was sent in a round.

    For each lane or total, `forwarded` has the bytes that each of its hops sent on. Submissions
    need no measuring, because a receiver takes only one size.
    """
    server = federation.server
    if isinstance(round.form, PlainForm):
        for client in cohort:
            yield Transfer(phases.submitting, client, server.name, round.form.size)
    for number, sizes in enumerate(forwarded):
        shuffler = federation.shufflers[number]
        for client in cohort:
            size = submission_size(federation, round, client, number)
            yield Transfer(phases.submitting, client, shuffler.name, size)
        hops: Sequence[Card] = (shuffler, server)
        if isinstance(round.form, PeakForm):
            hops = Lane.of(federation, round.form, number).hops
        for (sender, receiver), size in zip(pairwise(hops), sizes, strict=False):
            yield Transfer(phases.delivering, sender.name, receiver.name, size)
    for client in cohort:
        yield Transfer(phases.broadcasting, server.name, client, broadcast_size)


def add_costs(
    figures: RunFigures, seconds: Iterable[tuple[str, float]], transfers: Iterable[Transfer] = ()
) -> RunFigures:
    """Return the figures with more seconds in some phases, and more bytes on some links."""
    times = {phase.name: phase.seconds for phase in figures.phases}
    for name, spent in seconds:
        times[name] = times.get(name, 0.0) + max(spent, 0.0)  # The clock may have been set back.
    phases = tuple(Phase(name=name, seconds=spent) for name, spent in times.items())

    sizes = Counter(
        {(link.phase, link.sender, link.receiver): link.bytes for link in figures.links}
    )
    for phase, sender, receiver, size in transfers:
        sizes[phase, sender, receiver] += size
    links = tuple(
        Link(phase=phase, sender=sender, receiver=receiver, bytes=size)
        for (phase, sender, receiver), size in sizes.items()
    )
    return figures.but(phases=phases, links=links)
