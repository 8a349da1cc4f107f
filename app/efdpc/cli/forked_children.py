"""Keeps a command's signal handlers out of the workers that a trainer forks.

A forked child inherits its parent's handlers, and Python forgets any signal that reaches one of
them before the child has got going. A pool that ends such a worker would wait for it forever. So
the signals are blocked while a thread forks. The kernel holds them until the child has gone back
to the default action, which is to end.
"""

import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

#: The signals whose handlers no child may keep.
_handled: set[signal.Signals] = set()
#: Its `mask` is the set of signals that this thread had blocked before it began to fork.
_forking_thread = threading.local()


@contextmanager
def reset_in_forked_children(signals: Iterable[signal.Signals]) -> Iterator[None]:
    """Give these signals their default action in every process that is forked meanwhile."""
    _handled.update(signals)
    try:
        yield
    finally:
        _handled.clear()


if sys.platform != "win32":

    def _block() -> None:
        _forking_thread.mask = signal.pthread_sigmask(signal.SIG_BLOCK, tuple(_handled))

    def _unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking_thread.mask)

    def _reset_and_unblock() -> None:
        for number in _handled:
            signal.signal(number, signal.SIG_DFL)
        _handled.clear()
        _unblock()

    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_reset_and_unblock)
