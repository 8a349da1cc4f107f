"""All the links of one local federation, each through a proxy of its own.

A link belongs to a caller and a callee, and carries bytes both ways. Shapes and byte counts belong
to one direction, and so to a sender and a receiver. The analyst reaches the server with no proxy.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress

from efdpc_common.protocol.federation import Federation
from efdpc_common.rpc.open_files import allow_open_files
from efdpc_lab.netlab.proxy import LOOPBACK, Direction, Link
from efdpc_lab.netlab.shapes import Shape

#: The network has settled once no byte has moved for this many seconds. A shorter time could miss
#: a reply that a member is still preparing, and a longer one would lengthen every run.
_QUIET_SECONDS = 0.05
#: A link holds a listening socket and one socket to each end. Each member is allowed as many.
_FILES_PER_LINK = 3
#: These open files are for all else that the process does.
_SPARE_FILES = 256


class Network:
    """Opens, shapes and measures all the proxies together."""

    def __init__(self) -> None:
        #: The links, by the names of their caller and their callee.
        self.links: dict[tuple[str, str], Link] = {}

    async def open_links(self, federation: Federation) -> dict[str, dict[str, str]]:
        """Open the proxies. For each caller, return the address at which to dial each callee."""
        server, shufflers = federation.server, federation.shufflers
        calls = [(client, card) for client in federation.clients for card in (server, *shufflers)]
        calls += [(server.name, shuffler) for shuffler in shufflers]
        # A shuffler fetches lanes from the one before it in the ring.
        calls += [(card.name, shufflers[place - 1]) for place, card in enumerate(shufflers)]
        files = _FILES_PER_LINK * (len(calls) + len(federation.members)) + _SPARE_FILES
        allow_open_files(files, f"A network of {len(calls):,} links")

        addresses: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for caller, callee in calls:
            host, _, port = (callee.address or "").rpartition(":")
            if host != LOOPBACK:
                raise ValueError(f"{callee.name} is not a member of a local federation")
            link = Link(int(port))
            self.links[caller, callee.name] = link
            proxy_port = await link.open()
            addresses[caller][callee.name] = f"{LOOPBACK}:{proxy_port}"
        return addresses

    async def aclose(self) -> None:
        for link in self.links.values():
            await link.aclose()

    def reshape(self, shape: Callable[[str, str], Shape], seed: str) -> None:
        """Give each direction the `shape` for its sender and receiver. Connections stay open."""
        for sender, receiver, direction in self._directions():
            # With a seed of its own, a direction's jitter does not depend on what the others carry.
            direction.pacer.reshape(shape(sender, receiver), f"{seed}/{sender}/{receiver}")

    def make_ideal(self) -> None:
        self.reshape(lambda sender, receiver: Shape(), "")

    def take_counts(self) -> tuple[Counter[tuple[str, str]], float]:
        """Return the bytes by sender and receiver, and the worst lag, and start both from zero."""
        delivered: Counter[tuple[str, str]] = Counter()
        worst_lag = 0.0
        for sender, receiver, direction in self._directions():
            delivered[sender, receiver] += direction.delivered
            worst_lag = max(worst_lag, direction.lag)
            direction.delivered = 0
            direction.lag = 0.0
        return delivered, worst_lag

    @property
    def connections_ended(self) -> int:
        """How many connections have ended so far, on all links."""
        return sum(link.connections_ended for link in self.links.values())

    def hang_up_on(self, callees: Collection[str]) -> None:
        """End every connection that was made to one of these members."""
        for (_, callee), link in self.links.items():
            if callee in callees:
                link.hang_up()

    async def settle(self, within: float) -> None:
        """Wait up to `within` seconds for the bytes in flight, and the replies to them, to arrive.

        Bytes that are held by a link that is down are not waited for.
        """
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                previous_total = None
                while True:
                    total = sum(direction.delivered for _, _, direction in self._directions())
                    links_up = (link for link in self.links.values() if not link.down)
                    busy = any(link.chunks_in_flight for link in links_up)
                    if total == previous_total and not busy:
                        return
                    previous_total = total
                    await asyncio.sleep(_QUIET_SECONDS)

    def _directions(self) -> Iterator[tuple[str, str, Direction]]:
        """Yield every direction of every link, after the names of its sender and its receiver."""
        for (caller, callee), link in self.links.items():
            yield caller, callee, link.out
            yield callee, caller, link.back
