"""Running a command's coroutine so that a signal lets it clean up."""

import asyncio
import signal
import sys
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any

from efdpc.cli.forked_children import reset_in_forked_children
from efdpc_common.rpc.event_loop import run_on_new_loop

#: A shell reports a process that a signal killed with this plus the signal's number. So do we.
_SIGNAL_EXIT_BASE = 128


def run_until_signal[T](work: Coroutine[Any, Any, T], *, service: bool = False) -> T:
    """Run `work`, and return its result. If a signal asks us to stop, cancel it and then exit.

    Cancelling lets its `finally` and `with` blocks run. For a `service` a signal is the normal end,
    so the exit code is 0. For any other command the code says which signal it was.
    """
    received: list[int] = []

    async def main() -> T:
        task = asyncio.ensure_future(work)

        def stop(number: int) -> None:
            if not received:  # A second Ctrl-C must not cut the cleaning up short.
                task.cancel()
            received.append(number)

        with _on_stop_signals(stop):
            return await task

    try:
        return run_on_new_loop(main())
    except asyncio.CancelledError:
        sys.exit(0 if service else _SIGNAL_EXIT_BASE + received[0])


@contextmanager
def _on_stop_signals(stop: Callable[[int], None]) -> Iterator[None]:
    """Have the running loop call `stop` at each signal that stops a command.

    The loop's own `add_signal_handler` is missing on Windows.
    """
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: object) -> None:
        loop.call_soon_threadsafe(stop, number)

    earlier = {number: signal.signal(number, handle) for number in _stop_signals()}
    try:
        with reset_in_forked_children(earlier):
            yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _stop_signals() -> list[signal.Signals]:
    """List the signals that stop a command. Under `nohup`, a closed terminal must not stop it."""
    usual = [signal.SIGINT, signal.SIGTERM]
    if sys.platform == "win32":
        return [*usual, signal.SIGBREAK]
    under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return usual if under_nohup else [*usual, signal.SIGHUP]
