"""A job's seconds and bytes, by phase and by role. The macros in `costs.html` show them.

`run.json` has the bytes of every link between two members, which can be thousands. Here they are
added up by the roles at the two ends: "clients", "shufflers" and "server".
"""

from collections import Counter
from dataclasses import dataclass, field

from efdpc_common.protocol.figures import RunFigures


@dataclass
class PhaseCost:
    #: How long the phase took, or None if it has traffic but was not timed by itself.
    seconds: float | None = None
    #: The bytes sent in the phase, by the sender's role and the receiver's.
    flows: Counter[tuple[str, str]] = field(default_factory=Counter)


@dataclass(frozen=True)
class Costs:
    #: The cost of each phase, by its name.
    phases: dict[str, PhaseCost]
    #: The bytes that each client sent to the shufflers.
    uploads: dict[str, int]
    #: The totals over the whole job.
    seconds: float
    bytes: int


def costs(figures: RunFigures) -> Costs:
    service_roles = _service_roles(figures)
    phases = {phase.name: PhaseCost(phase.seconds) for phase in figures.phases}
    uploads: Counter[str] = Counter()
    for link in figures.links:
        sender_role = service_roles.get(link.sender, "clients")
        receiver_role = service_roles.get(link.receiver, "clients")
        phase = phases.setdefault(link.phase, PhaseCost())
        phase.flows[sender_role, receiver_role] += link.bytes
        if (sender_role, receiver_role) == ("clients", "shufflers"):
            uploads[link.sender] += link.bytes
    return Costs(
        phases=phases,
        uploads=dict(uploads),
        seconds=sum(phase.seconds for phase in figures.phases),
        bytes=sum(link.bytes for link in figures.links),
    )


def _service_roles(figures: RunFigures) -> dict[str, str]:
    """Give the roles of the server and the shufflers, by name. Every other member is a client.

    The figures do not name the server. Nor is it simply the member that they do not list, because
    they leave out a client that took part only in an earlier round. But clients and shufflers send
    only to shufflers and to the server, so the server is the receiver that is no shuffler.
    """
    known_senders = {*figures.clients, *figures.shufflers}
    roles = {link.receiver: "server" for link in figures.links if link.sender in known_senders}
    for shuffler in figures.shufflers:
        roles[shuffler] = "shufflers"
    return roles
