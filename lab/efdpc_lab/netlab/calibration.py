"""Checks the proxy against known delays and rates, on this machine as busy as it is now.

Every run begins with this check, and its report shows each setting beside what was measured. That
tells the reader how far to trust the other figures.
"""

import asyncio
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, suppress
from statistics import median

from efdpc_common.errors import Failure
from efdpc_common.reasons import Reason
from efdpc_lab.netlab.proxy import LOOPBACK, Link
from efdpc_lab.netlab.results import ProxyCheck
from efdpc_lab.netlab.shapes import Shape

# One low and one high value of each setting are checked.
_RTTS_MS = (10.0, 100.0)
_RATES_MBIT_S = (1.0, 100.0)
#: A round-trip time is the median of this many pings, so that one slow ping does not decide it.
_PINGS = 3
#: A rate is measured on a transfer that should take this many seconds. A longer one would be more
#: exact, and would delay the start of every run.
_TRANSFER_SECONDS = 0.3
#: The checks should take about a second in all. After this many, something must be stuck.
_TIME_LIMIT = 60.0


async def check_proxy() -> tuple[ProxyCheck, ...]:
    try:
        async with asyncio.timeout(_TIME_LIMIT):
            delays = [await _check_delay(rtt_ms) for rtt_ms in _RTTS_MS]
            rates = [await _check_rate(mbit_s) for mbit_s in _RATES_MBIT_S]
    except TimeoutError:
        raise Failure(
            Reason.DEADLINE, f"A proxy on loopback did not pass its check within {_TIME_LIMIT:g} s."
        ) from None
    return (*delays, *rates)


async def _check_delay(rtt_ms: float) -> ProxyCheck:
    shape = Shape(rtt_ms=rtt_ms)
    seconds = await _time_exchanges(out=shape, back=shape, size=1, count=_PINGS)
    measured_ms = median(seconds) * 1000
    return ProxyCheck(setting="rtt_ms", set=rtt_ms, measured=round(measured_ms, 2))


async def _check_rate(mbit_s: float) -> ProxyCheck:
    size = int(mbit_s * 1e6 / 8 * _TRANSFER_SECONDS)
    (seconds,) = await _time_exchanges(out=Shape(mbit_s=mbit_s), back=Shape(), size=size, count=1)
    measured_mbit_s = size * 8 / 1e6 / seconds
    return ProxyCheck(setting="mbit_s", set=mbit_s, measured=round(measured_mbit_s, 3))


async def _time_exchanges(out: Shape, back: Shape, size: int, count: int) -> list[float]:
    """Send `size` bytes through a proxy `count` times, and time each until it is acknowledged."""
    async with _receiver(size) as port, aclosing(Link(port)) as link:
        reader, writer = await asyncio.open_connection(LOOPBACK, await link.open())
        with closing(writer):
            # The receiver's first byte shows that the connection is open from end to end.
            await reader.readexactly(1)
            link.out.pacer.reshape(out, "")
            link.back.pacer.reshape(back, "")
            seconds = []
            for _ in range(count):
                began = time.monotonic()
                writer.write(bytes(size))
                await reader.readexactly(1)
                seconds.append(time.monotonic() - began)
            return seconds


@asynccontextmanager
async def _receiver(size: int) -> AsyncIterator[int]:
    """Yield the port of a server that sends a byte at once, and one for every `size` it gets."""

    async def acknowledge(reader: StreamReader, writer: StreamWriter) -> None:
        with closing(writer), suppress(asyncio.IncompleteReadError, OSError):
            while True:
                writer.write(b".")
                await reader.readexactly(size)

    with closing(await asyncio.start_server(acknowledge, LOOPBACK, 0)) as server:
        yield server.sockets[0].getsockname()[1]
