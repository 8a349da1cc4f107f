"""The event loop on which members and commands run."""

import asyncio
import sys
from collections.abc import Coroutine
from typing import Any


def run_on_new_loop[T](work: Coroutine[Any, Any, T]) -> T:
    """Do what `asyncio.run` does, on the faster uvloop wherever that exists."""
    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)
