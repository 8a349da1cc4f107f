"""Running coroutines from plain calls, also in a notebook, whose own event loop is busy."""

import asyncio
import threading
from collections.abc import Coroutine
from functools import cache
from typing import Any

#: The seconds that interrupted work gets to stop its processes and remove its files.
_CLEAN_UP_WAIT = 150.0


@cache
def _background_loop() -> asyncio.AbstractEventLoop:
    """There is one for good, since gRPC's asyncio API stumbles over loops that have closed."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="efdpc", daemon=True).start()
    return loop


def wait_for[T](work: Coroutine[Any, Any, T]) -> T:
    """Return the result of `work`. On Ctrl-C, cancel it and let it clean up first."""
    has_ended = threading.Event()

    async def run() -> T:
        try:
            return await work
        finally:
            has_ended.set()

    future = asyncio.run_coroutine_threadsafe(run(), _background_loop())
    try:
        return future.result()
    except KeyboardInterrupt:
        future.cancel()
        has_ended.wait(_CLEAN_UP_WAIT)
        raise
