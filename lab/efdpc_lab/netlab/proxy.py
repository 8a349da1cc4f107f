"""A TCP proxy for one link on loopback, which delays bytes, holds them, or ends connections.

A caller dials the proxy in place of the callee, and the proxy opens a connection of its own to the
callee. A `_Stream` then carries each direction of that connection: it reads a chunk, asks the
direction's `Pacer` when the chunk is due, and writes it out at that time. The proxy sees only TLS
records, and never changes them.
"""

import asyncio
import socket
import time
from asyncio import StreamReader, StreamWriter
from collections import Counter
from contextlib import ExitStack, suppress
from typing import Literal

from efdpc_common.rpc.waiting import Changes, all_of, cancel
from efdpc_lab.netlab.shapes import Pacer

#: A cut link ends its connections, old and new. A silent one holds their bytes and tells nobody.
Outage = Literal["cut", "silent"]

LOOPBACK = "127.0.0.1"
#: A stream reads up to this many seconds ahead of a slow link, so that a late timer does not leave
#: the link idle. Reading further ahead would hide the slowness from the sender.
_READ_AHEAD_SECONDS = 0.25
#: The event loop rounds a shorter sleep than this down to none.
_SHORTEST_SLEEP = 0.001
#: A stream stops reading while it holds this many chunks, which bounds its memory.
_MOST_QUEUED_CHUNKS = 8_192
#: This is Ethernet's segment size. With loopback's 64 kB segments, Linux gives the sender megabytes
#: of buffer at once, and its pings would queue there for longer than on any real link.
_SEGMENT_BYTES = 1_460
#: The proxy's own buffers are kept small for the same reason. Left alone, they would grow while
#: the network is ideal.
_BUFFER_BYTES = 2**14


class Direction:
    """One direction of a link. All of the link's connections share it, and so share its rate."""

    def __init__(self) -> None:
        self.pacer = Pacer()
        #: How many bytes have been delivered.
        self.delivered = 0
        #: The most seconds by which a busy machine has made a chunk late.
        self.lag = 0.0


class Link:
    """The proxy for one member's calls to another, which listens on `callee_port` on loopback."""

    def __init__(self, callee_port: int) -> None:
        #: This direction leads from the caller to the callee.
        self.out = Direction()
        #: This direction leads from the callee to the caller.
        self.back = Direction()
        #: How many chunks have been read and not yet delivered, over all connections.
        self.chunks_in_flight = 0
        #: How many connections have ended so far.
        self.connections_ended = 0
        self._callee_port = callee_port
        #: How many outages of each kind are in force. Faults may overlap.
        self._outages: Counter[Outage] = Counter()
        self._mended = Changes()
        self._connections: set[asyncio.Task[None]] = set()
        self._server: asyncio.Server | None = None

    async def open(self) -> int:
        """Start listening, and return the port to dial in place of the callee's."""
        listener = _tcp_socket()
        listener.bind((LOOPBACK, 0))
        self._server = await asyncio.start_server(self._accept, sock=listener, limit=_BUFFER_BYTES)
        return int(listener.getsockname()[1])

    async def aclose(self) -> None:
        if self._server:
            self._server.close()
        await cancel(self._connections)

    @property
    def down(self) -> bool:
        return self._outages.total() > 0

    def fail(self, outage: Outage) -> None:
        """Begin an outage. The link is down until each call has been matched by one of `mend`."""
        self._outages[outage] += 1
        if outage == "cut":
            self.hang_up()

    def mend(self, outage: Outage) -> None:
        self._outages[outage] -= 1
        self._mended.notify()

    async def until_up(self) -> None:
        await self._mended.until(lambda: not self.down)

    def hang_up(self) -> None:
        """End every open connection. That alone does not keep callers from connecting again."""
        for connection in self._connections:
            connection.cancel()

    def _accept(self, from_caller: StreamReader, to_caller: StreamWriter) -> None:
        if self._outages["cut"]:
            to_caller.transport.abort()
            return
        connection = asyncio.create_task(self._relay(from_caller, to_caller))
        self._connections.add(connection)

        def on_end(_: object) -> None:
            self._connections.discard(connection)
            self.connections_ended += 1
            to_caller.transport.abort()

        connection.add_done_callback(on_end)

    async def _relay(self, from_caller: StreamReader, to_caller: StreamWriter) -> None:
        """Connect to the callee and carry both directions. If one end fails, the other is reset."""
        with suppress(OSError), ExitStack() as cleanup:
            # Loopback answered the caller at once, but TCP's handshake should take a round trip.
            mean_rtt_ms = (self.out.pacer.shape.rtt_ms + self.back.pacer.shape.rtt_ms) / 2
            await _sleep_until(time.monotonic() + mean_rtt_ms / 1000)

            callee = cleanup.enter_context(_tcp_socket())
            await asyncio.get_running_loop().sock_connect(callee, (LOOPBACK, self._callee_port))
            from_callee, to_callee = await asyncio.open_connection(sock=callee, limit=_BUFFER_BYTES)
            # The transport now owns the socket, so the socket must be closed through it.
            cleanup.pop_all()
            cleanup.callback(to_callee.transport.abort)

            outward = _Stream(self, self.out, from_caller, to_callee)
            homeward = _Stream(self, self.back, from_callee, to_caller)
            await all_of([outward.carry(), homeward.carry()])


class _Stream:
    """One direction of one connection. One task reads chunks into a queue, and one delivers them.

    An empty chunk stands for the end of the stream, which is delayed like any other.
    """

    def __init__(
        self, link: Link, direction: Direction, reader: StreamReader, writer: StreamWriter
    ) -> None:
        self._link = link
        self._direction = direction
        self._reader = reader
        self._writer = writer
        #: Each chunk is queued with the time at which it is due.
        self._queue: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(_MOST_QUEUED_CHUNKS)
        #: This stream's part of the link's `chunks_in_flight`.
        self._in_flight = 0

    async def carry(self) -> None:
        """Run until the end of the stream has been delivered."""
        if self._writer.is_closing():
            raise ConnectionResetError
        # With no write buffer, aborting the connection at its end loses nothing.
        self._writer.transport.set_write_buffer_limits(0)
        try:
            await all_of([self._read_chunks(), self._deliver_chunks()])
        finally:
            self._count_in_flight(-self._in_flight)

    async def _read_chunks(self) -> None:
        pacer = self._direction.pacer
        unsent = b""
        while True:
            if not unsent:
                unsent = await self._reader.read(pacer.shape.chunk_size)
            # The link may have become slower during that wait, so the size is looked up again.
            size = pacer.shape.chunk_size
            chunk, unsent = unsent[:size], unsent[size:]
            self._count_in_flight(1)
            due = pacer.arrival(time.monotonic(), len(chunk))
            await self._queue.put((due, chunk))
            if not chunk:
                return
            await _sleep_until(pacer.busy_until - _READ_AHEAD_SECONDS)

    async def _deliver_chunks(self) -> None:
        direction, writer = self._direction, self._writer
        while True:
            due, chunk = await self._queue.get()
            # Only a late timer counts as lag. A chunk may also be overdue because of an outage.
            if due > time.monotonic():
                await _sleep_until(due)
                direction.lag = max(direction.lag, time.monotonic() - due)
            await self._link.until_up()
            self._count_in_flight(-1)
            if writer.is_closing():
                raise ConnectionResetError
            if not chunk:
                writer.write_eof()
                return
            writer.write(chunk)
            direction.delivered += len(chunk)
            await writer.drain()

    def _count_in_flight(self, change: int) -> None:
        self._in_flight += change
        self._link.chunks_in_flight += change


async def _sleep_until(due: float) -> None:
    """Never return before `due`. The loop's own clock is coarse, and can wake a task early."""
    while (remaining := due - time.monotonic()) > 0:
        await asyncio.sleep(max(remaining, _SHORTEST_SLEEP))


def _tcp_socket() -> socket.socket:
    """Make a socket with a small receive buffer and small segments."""
    sock = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    sock.setblocking(False)
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _BUFFER_BYTES)
    with suppress(OSError):  # macOS accepts this option only on a connected socket.
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, _SEGMENT_BYTES)
    return sock
