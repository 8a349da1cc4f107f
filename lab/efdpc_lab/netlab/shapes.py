"""The model of a link: its delay, jitter and rate, and when bytes arrive as a result.

Nothing here touches a socket or a clock. `proxy` asks a `Pacer` when each chunk of bytes is due,
and holds the chunk until then.
"""

from dataclasses import dataclass
from random import Random
from typing import Literal

Preset = Literal["ideal", "lan", "cross-country", "intercontinental", "mobile"]

#: A chunk holds as many bytes as the link sends in this many seconds, within the two limits below.
#: Smaller chunks would flow more evenly, and cost the proxy more work.
_CHUNK_SECONDS = 0.01
_SMALLEST_CHUNK = 512
_LARGEST_CHUNK = 2**18


@dataclass(frozen=True)
class Shape:
    """How one direction of a link treats bytes. The defaults make it ideal."""

    #: The round-trip time, of which this direction takes half.
    rtt_ms: float = 0.0
    #: Each chunk is delayed further by a random time of up to this much.
    jitter_ms: float = 0.0
    #: The rate, or None for no limit.
    mbit_s: float | None = None

    def seconds_to_send(self, size: int) -> float:
        """Return how long `size` bytes take at this rate, apart from any delay."""
        return size * 8 / (self.mbit_s * 1e6) if self.mbit_s else 0.0

    @property
    def chunk_size(self) -> int:
        """The most bytes to move at once, so that a slow link trickles rather than bursts."""
        if not self.mbit_s:
            return _LARGEST_CHUNK
        size = int(_CHUNK_SECONDS / self.seconds_to_send(1))
        return min(max(size, _SMALLEST_CHUNK), _LARGEST_CHUNK)


PRESETS: dict[Preset, Shape] = {
    "ideal": Shape(),
    "lan": Shape(rtt_ms=1, jitter_ms=0.1, mbit_s=1000),
    "cross-country": Shape(rtt_ms=60, jitter_ms=2, mbit_s=100),
    "intercontinental": Shape(rtt_ms=200, jitter_ms=5, mbit_s=50),
    "mobile": Shape(rtt_ms=100, jitter_ms=40, mbit_s=5),
}


class Pacer:
    """Schedules the chunks that travel in one direction of a link.

    A chunk waits until the earlier ones have been sent, is sent at the link's rate, and then
    travels for the link's delay.
    """

    def __init__(self) -> None:
        #: By this time, the link will have sent every chunk that it was given.
        self.busy_until = 0.0
        self._last_arrival = 0.0
        self.reshape(Shape(), "")

    def reshape(self, shape: Shape, seed: str) -> None:
        """Use `shape` for all later chunks, with jitter that is drawn from `seed`."""
        self.shape = shape
        self._random = Random(seed)

    def arrival(self, now: float, size: int) -> float:
        """Schedule a chunk of `size` bytes that is handed over `now`, and return when it is due."""
        shape = self.shape
        self.busy_until = max(now, self.busy_until) + shape.seconds_to_send(size)
        delay_ms = shape.rtt_ms / 2 + self._random.uniform(0, shape.jitter_ms)
        # TCP keeps bytes in order, so jitter never lets a chunk overtake an earlier one.
        self._last_arrival = max(self._last_arrival, self.busy_until + delay_ms / 1000)
        return self._last_arrival
